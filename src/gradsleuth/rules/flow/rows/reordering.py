"""Rows that are reordered or filtered among the inputs and not among the labels, or the reverse."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow, Value, descendants
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.flow.rows.columns import added_columns, label_names
from gradsleuth.rules.flow.rows.paths import (
    MIN_ROWS,
    carriers,
    once_each,
    repeats,
    results,
    row_index,
    rows_of,
    sides,
    trail,
)
from gradsleuth.rules.flow.rows.spelling import (
    holder_before,
    indexed,
    is_pandas,
    named,
    variable_of,
)
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Before, Change, Edit, Keyword, Remove, Replace, edit
from gradsleuth.source.names import fresh

_LISTINGS = ("glob", "rglob", "iglob", "listdir", "iterdir", "scandir")
_REORDERS = ("sorted", "sort", "sort_values", "sort_index", "shuffle", "permutation", "sample")
_FILTERS = ("dropna", "drop_duplicates", "query", "merge")
_NATURAL = "lambda name: (len(str(name)), str(name))"
_TOGETHER = "reorder and filter the inputs and the labels together, with the same indices"


def one_sided_orders(flow: Flow) -> Iterator[Lead]:
    for inputs, labels in branches(flow):
        for own, other, what in ((inputs, labels, "inputs"), (labels, inputs, "labels")):
            alone, theirs = results(own - other), results(other - own)
            yield from _indexings(flow, alone, theirs, what)
            yield from _calls(flow, alone, other, theirs, what)


def branches(flow: Flow) -> Iterator[tuple[frozenset[Value], frozenset[Value]]]:
    """The paths of inputs and of labels to where they meet: in the loss, or before in a frame."""
    training, held_out = sides(flow)
    pairs = [(training.inputs, training.labels), (held_out.inputs, held_out.labels)]
    for name, column in added_columns(training.labels):
        frames = [p for v in column.children for p in v.operands[:1] if p.look.kind == "frame"]
        if name in label_names(flow) and frames:
            pairs.append((trail(frames[:1]), trail([column])))
    return (pair for pair in pairs if results(pair[0] - pair[1]) and results(pair[1] - pair[0]))


def parted(flow: Flow, at: ast.AST, step: Value, what: str, likely: float, *edits: Edit) -> Lead:
    other = "labels" if what == "inputs" else "inputs"
    found = finding(
        "warning",
        f"the {what} are reordered or filtered without their {other}",
        flow.span(at, "the inputs and the labels part here"),
        flow.span(step.node, f"this arranges the {what}"),
        seen=f"{flow.quote(step.node)} arranges the {what}, and nothing does the same to the "
        f"{other} before they meet",
        help=_TOGETHER,
    )
    return lead(found, likely, edits)


def _picker(value: Value) -> Value | None:
    """The index by which a value picks rows of a table."""
    index = row_index(value)
    if index is None or rows_of(value.operands[0]) < MIN_ROWS or repeats(index):
        return None
    if index.look.kind == "number":
        return index if isinstance(index.node, ast.Name | ast.Subscript) else None
    is_of_numbers = index.look.low is not None and len(index.shape) == 1
    return index if is_of_numbers else None


def _indexings(flow: Flow, own: list[Value], other: list[Value], what: str) -> Iterator[Lead]:
    # A graph's labelled nodes, or the masked tokens, are picked from the output and not the input.
    outputs = descendants([*flow.used_as("input"), *flow.used_as("input", held_out=True)])
    theirs = [index for value in (*other, *outputs - set(own)) if (index := row_index(value))]
    origins = {index.origin for index in theirs}
    digests = {(index.shape, index.look.digest) for index in theirs if index.shape}
    texts = {ast.unparse(index.node) for index in theirs if not index.shape}
    picks = {value: index for value in own if (index := _picker(value))}
    matched = {
        value.node
        for value, index in picks.items()
        if index.origin in origins
        or (index.shape, index.look.digest) in digests
        or ast.unparse(index.node) in texts
    }
    for step in once_each(value for value in picks if value.node not in matched):
        index, table = picks[step], step.operands[0]
        partner = _partner(step, other)
        if partner is not None and isinstance(partner.node, ast.Subscript):
            if _gives_way(index, _picker(partner)):
                name, naming = named(index.node, "order")
                whole = partner.node.value
                same = Replace(partner.node, f"{tree.atom(whole)}[{name}]")
                change = edit("take both by the same index", *naming, same)
                yield parted(flow, partner.node, step, what, LIKELY, change)
        elif index.shape and (held := holder_before(_of_length(other, rows_of(table)), step)):
            name, naming = named(index.node, "order")
            follow = After(step.node, f"{held[0]} = {indexed(*held, name)}")
            both = edit(f"take the same rows of `{held[0]}`", *naming, follow)
            yield parted(flow, step.node, step, what, LIKELY, both, *_undone(step, table))
        elif rows_of(step) == rows_of(table):
            yield parted(flow, step.node, step, what, POSSIBLE, *_undone(step, table))


def _gives_way(index: Value, other: Value | None) -> bool:
    """Of two indices, the later is to be changed, or the one that the other was looked up by."""
    if other is None:
        return bool(index.shape)
    if not index.shape:
        return other.origin in [part.origin for part in index.origin.operands]
    return index.order < other.order


def _of_length(values: list[Value], rows: int) -> list[Value]:
    return [value for value in values if rows_of(value) == rows]


def _partner(step: Value, other: list[Value]) -> Value | None:
    """The other side's own choice of as many rows, nearby."""
    is_single = not (index := row_index(step)) or not index.shape
    found = [
        value
        for value in other
        if isinstance(value.node, ast.Subscript) and value.operands
        if not isinstance(value.node.slice, ast.Constant | ast.Tuple)
        if tree.scope(value.node) is tree.scope(step.node) and value.made.run == step.made.run
        if (is_single and isinstance(step.node, ast.Subscript)) or rows_of(value) == rows_of(step)
        if rows_of(value.operands[0]) == rows_of(step.operands[0])
    ]
    return min(found, key=lambda value: abs(value.order - step.order), default=None)


def _undone(step: Value, table: Value) -> Iterator[Edit]:
    if tree.stands_alone(step.node):
        yield edit("leave the rows in their order", Remove(step.node))
    elif (
        step is not table and rows_of(step) == rows_of(table) and tree.holds(step.node, table.node)
    ):
        yield edit("leave the rows in their order", Replace(step.node, tree.text(table.node)))


def _calls(
    flow: Flow, own: list[Value], path: frozenset[Value], other: list[Value], what: str
) -> Iterator[Lead]:
    for step in once_each(own):
        node, name = step.node, tree.called(step.node)
        if not isinstance(node, ast.Call):
            continue
        if _is_listing(step):
            yield from _listed(flow, step, other, what)
            continue
        tables = [v for v in carriers(step) if rows_of(v) >= MIN_ROWS]
        # A generator has no length of its own.
        tables = tables or [step] * (name == "sorted" and rows_of(step) >= MIN_ROWS)
        if name not in (*_REORDERS, *_FILTERS) or not tables or _is_listing(tables[0].origin):
            continue
        # A vocabulary is sorted too, and has no labels.
        if tables[0].look.type == "set" or not _of_length(list(path), rows_of(tables[0])):
            continue
        # To sort may be the task.
        if what == "labels" and tables[0].origin in path and not is_pandas(step):
            continue
        twins = [v for v in once_each(other) if tree.called(v.node) == name]
        if any(twin.order < step.order for twin in twins):
            continue
        edits = [*_in_step(step, twins, other), *_undone(step, tables[0])]
        if name == "merge":
            if getattr(tree.argument(node, None, "how"), "value", "") == "left":
                continue
            edits = [
                edit("keep the left table's order", Keyword(node, "how", '"left"')),
                *edits[:-1],
            ]
        at = twins[0].node if twins else node
        yield parted(flow, at, step, what, POSSIBLE if name in _FILTERS else LIKELY, *edits)


def _in_step(step: Value, twins: list[Value], other: list[Value]) -> Iterator[Edit]:
    """Edits that make the other side follow a call that reorders."""
    if tree.stands_alone(step.node) and tree.called(step.node) == "shuffle":
        moved = tree.argument(step.node, 0)
        held = holder_before(_of_length(other, rows_of(step)), step)
        if moved is not None and held is not None:
            order, own = fresh(step.node, "order"), tree.text(moved)
            code = (
                f"{order} = torch.randperm(len({own})).tolist()\n"
                f"{own}[:] = {indexed(own, step, order)}\n"
                f"{held[0]}[:] = {indexed(*held, order)}"
            )
            gone = [Remove(v.node) for v in (step, *twins[:1]) if tree.stands_alone(v.node)]
            yield edit("shuffle both by one permutation", Before(step.node, code), *gone)
    elif not twins and (key := tree.argument(step.node, None, "key")):
        yield from _sorted_together(step, key, other)
    elif twins:
        undone = [
            c for v in (step, twins[0]) for e in _undone(v, carriers(v)[0]) for c in e.changes
        ]
        yield edit("leave both in their order", *undone)
    if is_pandas(step):
        name = variable_of(step.node) or tree.atom(step.node)
        for value in other:
            column = value.look.columns[:1] if value.look.type == "Series" else ()
            is_later = value.order > step.order and tree.scope(value.node) is tree.scope(step.node)
            if column and is_later and column[0] in step.look.columns and value.operands:
                yield edit(f"read both from `{name}`", Replace(value.operands[0].node, name))
            elif column and is_later and isinstance(value.node, ast.expr):
                aligned = f"{tree.atom(value.node)}.loc[{name}.index]"
                yield edit(f"take the rows that `{name}` has", Replace(value.node, aligned))


def _sorted_together(step: Value, key: ast.expr, other: list[Value]) -> Iterator[Edit]:
    given = tree.argument(step.node, 0) or tree.receiver(step.node)
    near = [
        v for v in _of_length(other, rows_of(step)) if tree.scope(v.node) is tree.scope(step.node)
    ]
    later = next(
        (v for v in near if v.order > step.order and isinstance(v.node, ast.ListComp | ast.Call)),
        None,
    )
    held = holder_before(near, step)
    if given is None or not (held or later):
        return
    order, items = fresh(step.node, "order"), fresh(step.node, "items")
    flag = tree.argument(step.node, None, "reverse")
    settings = f"key=lambda row: {tree.atom(key)}({items}[row])"
    settings += f", reverse={tree.text(flag)}" if flag else ""
    code = f"{items} = list({tree.text(given)})\n{order} = sorted(range(len({items})), {settings})"
    code += f"\n{held[0]} = {indexed(*held, order)}" if held else ""
    arranged = f"[{items}[row] for row in {order}]"
    changes: list[Change] = [Before(step.node, code), Replace(step.node, arranged)]
    if tree.stands_alone(step.node):
        changes[1] = Replace(tree.statement(step.node), f"{tree.text(given)}[:] = {arranged}")
    if later and not held:
        changes.append(Replace(later.node, indexed(tree.atom(later.node), later, order)))
    yield edit("sort both by one order", *changes)


def _is_listing(value: Value) -> bool:
    return tree.called(value.node) in _LISTINGS


def _listed(flow: Flow, step: Value, other: list[Value], what: str) -> Iterator[Lead]:
    """Files come in the order of the disk or of the alphabet, and a sheet in that of numbers."""
    sorts = [
        v for v in descendants([step], lambda v: v.is_array) if tree.called(v.node) == "sorted"
    ]
    twins = [value for value in once_each(other) if _is_listing(value)]
    if not sorts:
        wrapped = [
            Replace(v.node, f"sorted({tree.text(v.node)}, key={_NATURAL})" if not twins else
                    f"sorted({tree.text(v.node)})")
            for v in (step, *twins)
        ]  # fmt: skip
        yield parted(flow, step.node, step, what, LIKELY, edit("sort the files", *wrapped))
    elif not twins and isinstance(call := sorts[0].node, ast.Call) and not call.keywords:
        by_number = edit("sort the files by their numbers", Keyword(call, "key", _NATURAL))
        yield parted(flow, call, sorts[0], what, LIKELY, by_number)
