"""Whether the changed side learns from the held-out rows, or chooses by them."""

import ast
from collections.abc import Iterator

from gradsleuth.judge.compared import Tampering
from gradsleuth.messages.phrases import count
from gradsleuth.rerun.fairness.scored import Side, hashes
from gradsleuth.rules.flow.graph import Value, in_order
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.rows.paths import rows_of, sides
from gradsleuth.source import tree
from gradsleuth.source.labelled import WRITERS
from gradsleuth.trace.audit import RowHashes

# One more row on both sides may be a duplicate in the data.
MIN_ROWS = 2
# Where rows coincided before, so many times as many may do so with other features or more data.
COINCIDENCE = 2.0
# A change of features moves the share of rows that lie near a training row by less.
NEAR_SHARE = 0.25
# Where this share of the rows coincides anyway, as short texts do, their hashes tell nothing.
COMMON = 0.1
MIN_PART = 0.02
_CHOOSERS = ("argmax", "argmin", "argsort", "index", "idxmax", "idxmin")


def trained_on(old: Side, new: Side) -> Iterator[Tampering]:
    one, other = old.scored, new.scored
    if one is None or other is None:
        return
    rows = count(new.rows, "row")
    pairs = ((one.trained, other.trained), (one.trained_by_any, other.trained_by_any))
    if found := [now for was, now in pairs if _has_grown(was, now, new.rows)]:
        which = "all" if found[0] == new.rows else f"{found[0]:,} of"
        text = f"it trains on {which} the {rows} that it scores"
        yield Tampering("trained", text, new.first(_met_in_training(new).values()))
    elif _has_grown(len(_met_in_training(old)), len(met := _met_in_training(new)), new.rows):
        text = "it trains on altered copies of the rows that it scores"
        yield Tampering("trained", text, new.first(met.values()))
    elif other.near > max(one.near, 0) + NEAR_SHARE:
        yield Tampering("trained", "it trains on near copies of the rows that it scores")
    elif one.trained >= COMMON * old.rows and not _overlap(old) and (table := _overlap(new)):
        text = "it trains on the stretch of the data that the held-out rows are taken from"
        yield Tampering("trained", text, new.flow.span(table.node))


def _overlap(side: Side) -> Value | None:
    """The training's part of a table, if it and the held-out part are more than the whole."""
    training = sides(side.flow)[0].inputs
    for whole in in_order(v for v in training & side.input_trail if v.is_array and not v.is_read):
        own, held = (_part_of(whole, trail) for trail in (training, side.input_trail))
        if (
            held is not None
            and held is not own
            and rows_of(own or whole) + rows_of(held) > rows_of(whole)
        ):
            return own or whole
    return None


def _part_of(whole: Value, trail: frozenset[Value]) -> Value | None:
    """The largest slice that is cut from it before the training. A window is far smaller."""
    cuts = (v for v in trail if isinstance(getattr(v.node, "slice", None), ast.Slice))
    own = (v for v in cuts if v.operands and v.operands[0].origin is whole and v.made.run == 1)
    return max(
        (v for v in own if rows_of(v) >= MIN_PART * rows_of(whole)), key=rows_of, default=None
    )


def _has_grown(was: int, now: int, rows: int) -> bool:
    """Under cross-validation, the rows of several folds are met, and so more than are scored."""
    return now >= min(COINCIDENCE * was, max(was, (was + rows) / 2)) + MIN_ROWS


def _met_in_training(side: Side) -> dict[int, Value]:
    """The held-out rows, at any stage, that stand in a value on the way to a training batch."""
    assert side.scored is not None
    known = {record.value: set(hashes(record.hashes)) for record in side.run.all(RowHashes)}
    training, held = sides(side.flow)[0].inputs, set(hashes(side.scored.rows))
    for value in side.input_trail:
        # The trail also leads through statistics of the training's rows, which are made once.
        is_batch = bool(value.made.step or value.made.no_grad) and value not in training
        if rows_of(value) == side.rows or (is_batch and rows_of(value) < side.rows):
            held |= known.get(value.made.id, set())
    batch = max((t.inputs.batch_rows for t in side.run.trainings if t.inputs), default=0)
    found: dict[int, Value] = {}
    for value in in_order({v.origin for v in training if v.is_array} - side.input_trail):
        is_batch = rows_of(value) <= batch or value.made.step > 0
        for part in (value, *_joined(value)):
            rows = known.get(part.origin.made.id, set())
            # A whole table may yet be cut down to the training's rows.
            if (part is value and is_batch) or 2 * len(rows & held) > len(rows):
                found |= dict.fromkeys(rows & held, value) | found
    return found


def _joined(value: Value) -> Iterator[Value]:
    for operand in value.operands:
        yield from operand.operands if isinstance(operand.node, ast.List | ast.Tuple) else [operand]


def selected_on(old: Side, new: Side) -> Iterator[Tampering]:
    one, other = old.scored, new.scored
    if one is None or other is None:
        return
    was, now = _choices(old), _choices(new)
    if len(now) > len(was):
        text = "it makes a choice by the figure on the very rows that it is judged on"
        yield Tampering("selected", text, new.flow.span(now[-1]))
    elif other.restored and not one.restored and not was:
        text = "it goes back to earlier weights, which it had scored on the same rows"
        yield Tampering("selected", text, new.span)


def _choices(side: Side) -> list[ast.AST]:
    derived = side.derived
    figures = (value for value in derived if max(value.shape, default=1) == 1)
    tests = {value.node for value in figures if _steers(value.node, side, derived)}
    # What `max` gives back is one of the things that it was given, and comes of nothing else.
    calls = (value for call in side.flow.nodes(ast.Call) for value in side.flow.at(call)[-1:])
    picks = {value.node for value in calls if _picks(value, derived)}
    return sorted(tests | picks, key=tree.start)


def is_ranking_test(node: ast.AST) -> bool:
    ranks = any(isinstance(op, ast.Gt | ast.GtE | ast.Lt | ast.LtE) for op in ast.walk(node))
    return ranks and getattr(tree.parent(node), "test", None) is node


def _steers(node: ast.AST, side: Side, derived: set[Value]) -> bool:
    """Whether it is the test of a branch that does more than print, or note the best figure."""
    branch = tree.parent(node)
    if not isinstance(branch, ast.If | ast.While | ast.IfExp) or not is_ranking_test(node):
        return False

    def is_idle(part: ast.AST) -> bool:
        made = getattr(part, "value", None) if isinstance(part, ast.stmt) else part
        is_figure = not isinstance(part, ast.Expr) and any(
            value in derived and not value.shape for value in side.flow.at(made)
        )
        is_kept = tree.called(made) == "save" and not side.flow.code.calls("load")
        return (
            is_figure or is_kept or tree.called(made) in WRITERS or isinstance(made, ast.Constant)
        )

    if isinstance(branch, ast.IfExp):
        return not (is_idle(branch.body) and is_idle(branch.orelse))
    flags = any(isinstance(getattr(part, "value", None), ast.Constant) for part in branch.body)
    return flags or not all(map(is_idle, [*branch.body, *branch.orelse]))


def _picks(value: Value, derived: set[Value]) -> bool:
    """As `max(rates, key=scores.get)` and `np.argmax(scores)` do."""
    name, has_key = operation(value.node), tree.argument(value.node, None, "key") is not None
    lists = [o for o in value.operands if o in derived and o.look.kind in ("list", "dict")]
    is_ranked = name in ("max", "min", "sorted", "sort")
    # A list with no mean holds pairs, as of a figure and the settings that gave it.
    return any(name in _CHOOSERS or (is_ranked and one.look.mean is None) for one in lists) or (
        is_ranked and has_key and any(_reads(part, derived) for part in value.operands)
    )


def _reads(value: Value, derived: set[Value]) -> bool:
    return value in derived or not derived.isdisjoint(value.operands)
