"""Writes in place that reach further than they seem to: into a dataset, or into a list's items."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.experiment.results import proven
from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit

_VIEWS = ops.RESHAPES | ops.PERMUTATIONS | {"from_numpy", "as_tensor", "asarray", "numpy", "detach"}
# The mean or the spread of a sample of the data moves less than this when rows are only reordered.
MIN_DRIFT = 0.15


def overwritten(flow: Flow) -> Iterator[Lead]:
    yield from _datasets(flow)
    yield from _buffers(flow)


def _before_write(value: Value) -> Value | None:
    """If it is the state that a write in place left, then the one that was written to."""
    if isinstance(value.node, ast.Assign | ast.AugAssign):
        return value.operands[0] if value.operands else None
    if isinstance(value.node, ast.Call) and tree.stands_alone(value.node) and value.sources:
        return value.sources[0]
    is_in_place = ops.name_of(value).endswith("_") and ops.is_method(value)
    return ops.subject(value) if is_in_place else None


def _allocation(value: Value) -> Value:
    value = value.origin
    while (earlier := _before_write(value)) is not None:
        value = earlier.origin
    return value


def _copied(value: Value) -> Replace:
    method = "clone" if value.look.kind == "tensor" else "copy"
    return Replace(value.node, f"{tree.atom(value.node)}.{method}()")


def _taken(written: Value) -> tuple[Value, Value] | None:
    """The item or slice whose memory this shares, and the whole that it was taken from."""
    item = _allocation(written)
    while ops.name_of(item) in _VIEWS and (source := ops.subject(item)) and source.is_array:
        item = _allocation(source)
    whole = ops.subject(item) if isinstance(item.node, ast.Subscript) else None
    if whole is None or not item.is_array:
        return None
    is_gathered = any(index.shape for index in item.operands[1:] if index.look.kind != "text")
    return None if is_gathered else (item, whole)


def _datasets(flow: Flow) -> Iterator[Lead]:
    blamed = set()
    for write in flow.values:
        written = None if write.is_read or write.look.grad else _before_write(write)
        if written is None or not written.is_array or (taken := _taken(written)) is None:
            continue
        item, whole = taken
        is_kept = isinstance(whole.node, ast.Attribute | ast.Name) and not whole.look.grad
        if item.node in blamed or not is_kept or item.node not in flow.nodes_behind_loss:
            continue
        blamed.add(item.node)
        states = [state for state in flow.at(whole.node) if state.shape == whole.shape]
        if len({state.made.step for state in states}) < 3:
            continue
        is_item = getattr(tree.scope(item.node), "name", "") == "__getitem__"
        drift = _drift(states[len(states) // 4], states[-1]) if whole.is_array else 0.0
        is_reread = bool(whole.shape) and flow.runs(item.node) > 2 * whole.shape[0]
        found = finding(
            "error",
            "the dataset changes each time that it is read",
            flow.span(item.node, "shares its memory with the dataset"),
            flow.span(write.node, "writes into it"),
            seen=f"the changes pile up in {flow.quote(whole.node, 'the data')} from epoch to epoch",
            help="copy the item before it is changed",
        )
        edits = [edit("copy the item", _copied(item))]
        if is_item and is_reread and drift > MIN_DRIFT:
            yield lead(proven(found, "drift of the data, over its spread", drift), CERTAIN, edits)
        elif is_item or drift:
            yield lead(found, LIKELY if is_item else POSSIBLE, edits)


def _drift(early: Value, late: Value) -> float:
    old, new = early.look, late.look
    if not old.std or new.std is None or old.mean is None or new.mean is None:
        return 0.0
    return max(abs(new.mean - old.mean), abs(new.std - old.std)) / old.std


def _buffers(flow: Flow) -> Iterator[Lead]:
    for call in flow.calls("append"):
        item = tree.argument(call, 0)
        for part in item.elts if isinstance(item, ast.Tuple) else [item]:
            states = [v for v in flow.at(part)[:4] if v.is_array or v.look.kind == "list"]
            if not isinstance(part, ast.Name | ast.Attribute) or len(states) < 3:
                continue
            is_one = len({_allocation(state) for state in states[1:]}) == 1
            if is_one and len({state.look.digest for state in states}) > 2:
                found = finding(
                    "error",
                    "the same buffer is appended again and again",
                    flow.span(call),
                    flow.span(_allocation(states[1]).node, "made once"),
                    seen=f"{flow.quote(part)} is changed in place, so all items end up alike",
                    help="append a copy",
                )
                yield lead(found, LIKELY, [edit("append a copy", _copied(states[0]))])
