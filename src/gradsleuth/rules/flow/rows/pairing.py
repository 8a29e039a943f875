"""Inputs and labels that each go through a like step, and come out of it in two orders."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead
from gradsleuth.rules.flow.rows.paths import (
    MIN_ROWS,
    once_each,
    results,
    row_index,
    rows_of,
)
from gradsleuth.rules.flow.rows.reordering import branches, parted
from gradsleuth.rules.flow.rows.spelling import is_literally_true, is_pandas
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit
from gradsleuth.source.names import spell

_JOINS = ("concatenate", "cat", "vstack", "hstack")
_SHUFFLES = ("sample", "sort_values", "shuffle")


def unlike_twins(flow: Flow) -> Iterator[Lead]:
    for ours, theirs in branches(flow):
        inputs, labels = results(ours - theirs), results(theirs - ours)
        yield from _joined_in_another_order(flow, inputs, labels)
        yield from _split_apart(flow, inputs, labels)
        yield from _loaded_apart(flow, inputs, labels)
        yield from _repeated_otherwise(flow, inputs, labels)
        yield from _looked_up_by_name(flow, labels)


def _joined_in_another_order(
    flow: Flow, inputs: list[Value], labels: list[Value]
) -> Iterator[Lead]:
    def joins(values: list[Value]) -> Iterator[tuple[Value, list[int]]]:
        for value in once_each(values):
            if isinstance(value.node, ast.List | ast.Tuple):
                sizes = [rows_of(value.operand(part)) for part in value.node.elts]
                if sizes and min(sizes) >= MIN_ROWS:
                    yield value, sizes

    for step, wanted in joins(inputs):
        for joined, sizes in joins(labels):
            if sizes != wanted and sorted(sizes) == sorted(wanted) == sorted(set(wanted)):
                parts = getattr(joined.node, "elts", [])
                moves = [
                    Replace(part, tree.text(parts[sizes.index(size)]))
                    for part, size in zip(parts, wanted, strict=True)
                ]
                change = edit("join the labels in the inputs' order", *moves)
                yield parted(flow, joined.node, step, "inputs", LIKELY, change)


def _split_apart(flow: Flow, inputs: list[Value], labels: list[Value]) -> Iterator[Lead]:
    own, other = (
        [v for v in s if tree.called(v.node) == "train_test_split"] for s in (inputs, labels)
    )
    for step, twin in zip(own[:1], other[:1], strict=False):
        first, second = step.node, twin.node
        assert isinstance(first, ast.Call) and isinstance(second, ast.Call)
        settings = [{k.arg: tree.text(k.value) for k in call.keywords} for call in (first, second)]
        if settings[0] != settings[1] or not {"random_state", "shuffle"} & set(settings[0]):
            shared = ", ".join(f"{k}={v}" for k, v in ({"random_state": "0"} | settings[0]).items())
            changes = [
                Replace(c, f"{tree.text(c.func)}({', '.join(map(tree.text, c.args))}, {shared})")
                for c in (first, second)
            ]
            yield parted(flow, second, step, "inputs", LIKELY, edit("split both alike", *changes))


def _loaded_apart(flow: Flow, inputs: list[Value], labels: list[Value]) -> Iterator[Lead]:
    """Each side has a loader of its own, and a loader shuffles by itself."""
    ours, theirs = ([v for v in s if tree.called(v.node) == "DataLoader"] for s in (inputs, labels))
    for pair in zip(ours[:1], theirs[:1], strict=False):
        flags = [tree.argument(loader.node, 2, "shuffle") for loader in pair]
        if shuffles := [flag for flag in flags if flag and is_literally_true(flag)]:
            change = edit("load both in their order", *(Replace(f, "False") for f in shuffles))
            yield parted(flow, shuffles[-1], pair[0], "inputs", LIKELY, change)


def _copies(value: Value) -> tuple[int, bool] | None:
    """How often each row is repeated, and whether its copies stand side by side."""
    name, tables = tree.called(value.node), [v for v in value.operands if rows_of(v)]
    if name in _JOINS and tables:
        tables = tables[0].origin.operands
        if len({rows_of(table) for table in tables}) != 1:
            return None
    elif name not in ("repeat", "repeat_interleave", "tile"):
        return None
    rows = rows_of(tables[0]) if tables else 0
    if rows < MIN_ROWS or rows_of(value) <= rows:
        return None
    # torch's `repeat` is NumPy's `tile`.
    is_adjacent = name == "repeat_interleave" or (name == "repeat" and value.look.kind == "array")
    return rows_of(value) // rows, is_adjacent


def _repeated_otherwise(flow: Flow, inputs: list[Value], labels: list[Value]) -> Iterator[Lead]:
    ours = [(value, way) for value in once_each(inputs) if (way := _copies(value))]
    theirs = [(value, way) for value in once_each(labels) if (way := _copies(value))]
    for (step, (times, is_adjacent)), (twin, other) in zip(ours, theirs, strict=False):
        if other != (times, not is_adjacent) or rows_of(step) != rows_of(twin):
            continue
        table = next(v for v in twin.operands if rows_of(v))
        table = table.origin.operands[0] if tree.called(twin.node) in _JOINS else table
        given, is_tensor = tree.atom(table.node), twin.look.kind == "tensor"
        if is_adjacent:
            code = f"{given}.{'repeat_interleave' if is_tensor else 'repeat'}({times}, 0)"
        else:
            join = "torch.cat" if is_tensor else spell(twin.node, "numpy.concatenate")
            code = f"{join}([{given}] * {times})"
        change = edit("repeat the labels as the inputs are", Replace(twin.node, code))
        yield parted(flow, twin.node, step, "inputs", LIKELY, change)


def _looked_up_by_name(flow: Flow, labels: list[Value]) -> Iterator[Lead]:
    """`series[i]` finds the row whose index is `i`, and that is no longer the one at place `i`."""
    for value in once_each(labels):
        index = row_index(value)
        if (
            index is None
            or not is_pandas(series := value.operands[0])
            or series.look.kind == "frame"
        ):
            continue
        if tree.last_name(getattr(value.node, "value", None)) in ("iloc", "iat", "values"):
            continue
        if index.look.kind == "text" or "bool" in index.look.dtype:
            continue
        behind = ancestors([series], lambda v: tree.called(v.node) == "reset_index")
        step = next((v for v in results(behind) if tree.called(v.node) in _SHUFFLES), None)
        is_reset = any(tree.called(v.node) == "reset_index" for v in behind)
        if step is not None and is_pandas(step) and not is_reset:
            code = f"{tree.atom(series.node)}.iloc[{tree.text(index.node)}]"
            change = edit("take the label by its position", Replace(value.node, code))
            yield parted(flow, value.node, step, "inputs", POSSIBLE, change)
