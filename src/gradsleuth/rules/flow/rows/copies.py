"""Rows that are copied before they are split, and other ways for one row to be on both sides."""

import ast
import re
from collections.abc import Iterator

from gradsleuth.findings import Finding
from gradsleuth.rules.experiment.results import proven
from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value, descendants
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.flow.rows.paths import carriers, results, rows_of, sides, trail
from gradsleuth.rules.flow.rows.spelling import callers_of, is_random, substituted
from gradsleuth.rules.flow.rows.splitting import Split, by_groups, random_split, shared_rows
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Edit, Remove, Replace, edit
from gradsleuth.source.names import bound_names, spell

_JOINS = ("concatenate", "cat", "concat", "vstack", "hstack")
_UNIONS = ("BitOr", "Add", "maximum", "logical_or")
_RESAMPLINGS = ("resample", "fit_resample", "repeat", "repeat_interleave", "tile")
# Fewer rows that are repeated may be the centres of classes.
MIN_ORIGINALS = 50
_SIDE = re.compile(r"(?<![a-z])(train|valid|val|test)(?![a-z])")


def copies_on_both_sides(flow: Flow) -> Iterator[Lead]:
    """Each label is there several times, beside copies of its input that may differ a little."""
    if (split := random_split(flow)) is None or not split.rows:
        return
    training = sides(flow)[0]
    early = [v for v in results(shared_rows(flow)) if v.order < split.draw.order]
    inputs = [v for v in early if v in training.inputs and len(v.shape) > 1]
    # The held-out labels may never have been seen, and so be missing from what is shared.
    labels = [
        v for v in results(training.labels) if v.order < split.draw.order and _is_of_classes(v)
    ]
    grown = [[v for v in side if rows_of(v) == split.rows] for side in (inputs, labels)]
    joined = [next((v for v in side if _joined_to_itself(v)), None) for side in grown]
    if joined[0] and joined[1]:
        originals = _joined_to_itself(joined[0])
        found, edits = _copied(flow, joined[0], split, originals)
        yield lead(proven(found, "copies of each row", split.rows / originals), CERTAIN, edits)
    elif grown[0] and grown[1] and (originals := _originals(inputs, labels, split.rows)):
        found, edits = _copied(flow, grown[0][0], split, originals)
        yield lead(found, LIKELY, edits)


def mirrored_pairs(flow: Flow) -> Iterator[Lead]:
    """A graph's edges are listed in both directions, and that list gives the held-out ones too."""
    for call in flow.calls("argwhere", "nonzero"):
        edges = flow.at(call)[0]
        table = ops.subject(edges)
        both = ops.arrays_in(table.origin) if table and ops.name_of(table.origin) in _UNIONS else []
        if table is None or len(both) != 2 or ops.name_of(both[1]) not in ops.PERMUTATIONS:
            continue
        is_mirrored = ops.back_through(both[1], ops.PERMUTATIONS) is both[0].origin
        held_out = [v for v in descendants([edges]) - flow.behind_loss if _is_held_out_part(v)]
        if is_mirrored and held_out and edges in flow.behind_loss:
            found = finding(
                "warning",
                "each edge is listed in both directions before the edges are split",
                flow.span(call, "gives (a, b) and (b, a)"),
                flow.span(held_out[0].node, "most of these are training edges, turned round"),
                seen=f"{rows_of(edges):,} pairs stand for {rows_of(edges) // 2:,} edges",
                help="split the edges in one direction, and mirror the training edges afterwards",
            )
            half = spell(call, "torch.triu" if table.look.kind == "tensor" else "numpy.triu")
            change = Replace(table.node, f"{half}({tree.text(table.node)})")
            yield lead(found, LIKELY, [edit("list each edge once", change)])


def _is_held_out_part(value: Value) -> bool:
    is_stored = isinstance(getattr(value.node, "ctx", None), ast.Store)
    named = value.node if is_stored else tree.target(value.node)
    return value.is_array and side_of(tree.last_name(named)) not in ("", "train")


def _is_of_classes(value: Value) -> bool:
    return value.look.kind == "frame" or 1 < value.look.distinct < min(rows_of(value), 500) / 3


def _originals(inputs: list[Value], labels: list[Value], rows: int) -> int:
    """The rows of the one labelled table that each of the many comes from; 0 if there is none."""
    for table in (v for v in inputs if not is_random(v)):
        count = rows_of(table)
        own = {v.look.digest for v in labels if rows_of(v) == count and v.look.kind != "frame"}
        if MIN_ORIGINALS <= count < rows and rows % count == 0 and len(own) == 1:
            return count
    return 0


def _joined_to_itself(value: Value) -> int:
    """The rows of a table from which each part of a longer one is made; 0 if there is none."""
    lists = [v.origin for v in value.operands if v.look.kind == "list"]
    pieces = lists[0].operands if tree.called(value.node) in _JOINS and lists else []
    if len(pieces) < 2:
        return 0
    common = frozenset.intersection(*(trail([piece]) for piece in pieces))
    sizes = [rows_of(v) for v in results(common) if v.is_array][-1:]
    return next((n for n in sizes if MIN_ORIGINALS <= n < rows_of(value)), 0)


def _copied(
    flow: Flow, copies: Value, split: Split | None, originals: int
) -> tuple[Finding, list[Edit]]:
    scope = tree.scope(split.call) if split else None
    call = next((c for c in callers_of(flow, copies) if tree.scope(c.node) is scope), copies)
    # A helper that makes the data out of nothing is not the one that copies it.
    step = call if any(rows_of(part) for part in call.operands) else copies
    found = finding(
        "warning",
        "copies of one row are on both sides of the split",
        flow.span(step.node, "rows are copied here, before the split"),
        flow.span(split.call if split else None, "this deals single rows out at random"),
        seen=f"{originals:,} rows become {rows_of(copies):,} before they are split",
        help="split first, and then oversample or augment the training rows alone",
    )
    edits = list(_after_the_split(step, split)) if split else []
    if split and originals and split.rows % originals == 0:
        numbers = f"{spell(split.call, 'numpy.arange')}({split.rows})"
        # The copies of a row are either a whole table apart, or side by side.
        ways = [f"{numbers} % {originals}", f"{numbers} // {split.rows // originals}"]
        for way in ways if tree.called(copies.node) in _JOINS else ways[::-1]:
            edits.append(edit("keep each row's copies on one side", *by_groups(flow, split, way)))
    return found, edits


def _after_the_split(call: Value, split: Split) -> Iterator[Edit]:
    """For `x, y = copy(x, y)`, before a split that gives a pair of variables for each."""
    statement, parts = tree.statement(call.node), getattr(tree.target(split.call), "elts", [])
    if not isinstance(statement, ast.Assign) or len(parts) != 2 * len(split.call.args):
        return
    names = dict(zip(map(ast.unparse, split.call.args), map(ast.unparse, parts[::2]), strict=True))
    stored, read = (
        {node.id for node in tree.find(side, ast.Name)}
        for side in (statement.targets[0], statement.value)
    )
    if stored == set(names) and stored <= read:
        own = (node for node in tree.find(statement, ast.Name) if node.id in names)
        moved = After(split.call, substituted(statement, {node: names[node.id] for node in own}))
        yield edit("copy the training rows only, after the split", Remove(statement), moved)


def became_one(flow: Flow) -> Iterator[Lead]:
    """Where rows may have come to be on both sides, given that some are."""
    yield from _misnamed(flow)
    (training, held_out), shared = sides(flow), shared_rows(flow)
    for value in reversed(results(shared & training.inputs)):
        if originals := _joined_to_itself(value) or _resampled(value):
            found, edits = _copied(flow, value, random_split(flow), originals)
            yield lead(found, LIKELY, edits)
            return
    tables = descendants(v for v in shared if rows_of(v) or v.look.kind == "object")
    firsts = [
        next((v for v in results(own.inputs - shared) if v in tables), None)
        for own in (training, held_out)
    ]
    # A side that takes as many rows as there are has taken no part.
    whole = [v for v in firsts if v and rows_of(v) and rows_of(v) in map(rows_of, carriers(v))]
    for value in whole[:1] or [v for v in firsts[1:] if v and rows_of(v) >= MIN_ORIGINALS / 2]:
        at = flow.span(value.node, "this takes rows that the other side has too")
        advice = "split once, and take both sets from that split"
        yield lead(finding("warning", "", at, seen="", help=advice), POSSIBLE)


def _resampled(value: Value) -> int:
    """The rows of a table from which a longer one is drawn; 0 if it is not."""
    is_picked = isinstance(value.node, ast.Subscript)
    rows = max(map(rows_of, carriers(value)[:1] if is_picked else value.operands), default=0)
    if tree.called(value.node) == "fit_resample":
        return rows
    is_drawn = is_picked or tree.called(value.node) in _RESAMPLINGS
    return rows if is_drawn and MIN_ORIGINALS <= rows < rows_of(value) else 0


def _misnamed(flow: Flow) -> Iterator[Lead]:
    """A variable that is called after one side, and is made from the other's alone."""
    for statement in flow.code.find(ast.Assign):
        own, made = side_of(ast.unparse(statement.targets[0])), flow.first(statement.value)
        words = [node for node in tree.find(statement.value, ast.expr) if side_of(_words(node))]
        given = {side_of(_words(node)) for node in words}
        if not own or made is None or made.look.kind == "number" or len(given) != 1:
            continue
        other = given.pop()
        swaps = [Replace(node, tree.text(node).replace(other, own)) for node in words]
        known = bound_names(tree.file_of(statement).tree) - bound_names(statement)
        exist = all(isinstance(s.node, ast.Constant) or s.code in known for s in swaps)
        if exist and (other == "train") != (own == "train"):
            at = flow.span(statement.value, f"this is `{other}` data")
            found = finding("warning", "", at, seen="", help=f"read the `{own}` data here")
            yield lead(found, LIKELY, [edit(f"read the `{own}` data", *swaps)])
            return


def _words(node: ast.AST) -> str:
    text = getattr(node, "value", None)
    return text if isinstance(text, str) else tree.last_name(node)


def side_of(text: str) -> str:
    """The one split that a name or a text speaks of, if there is one."""
    found = set(_SIDE.findall(text))
    return found.pop() if len(found) == 1 else ""
