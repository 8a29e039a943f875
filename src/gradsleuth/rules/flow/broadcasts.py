"""Operands that are broadcast along the wrong axis, with no error since the sizes happen to fit."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.layout import rows_axis
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit

_ELEMENTWISE = ("Add", "Sub", "Mult", "Div", "masked_fill", "masked_fill_")
# A softmax follows its mask within so many operations.
_NEAR = 2


def misaligned(flow: Flow) -> Iterator[Lead]:
    for value in ops.named(flow, *_ELEMENTWISE):
        arrays = ops.arrays_in(value)
        whole = next((array for array in arrays if array.shape == value.shape), None)
        for part in (array for array in arrays if whole and array is not whole and array.shape):
            assert whole is not None
            if value.node not in flow.nodes_behind_loss:
                continue
            yield from _axis_dropped(flow, whole, part) or _rows_astray(flow, whole, part)
            if ops.name_of(value) == "Add":
                yield from _positions_by_row(flow, whole, part)
    yield from _queries_masked(flow)


def _lead(flow: Flow, node: ast.AST, code: str, message: str, seen: str, odds: float) -> Lead:
    found = finding("error", message, flow.span(node), seen=seen, help=f"use `{code}`")
    return lead(found, odds, [edit(f"use `{code}`", Replace(node, code))])


def _axis_dropped(flow: Flow, whole: Value, part: Value) -> list[Lead]:
    for statistic in ops.nearby(part, _NEAR):
        source, axes = ops.subject(statistic), ops.along(statistic)
        if ops.name_of(statistic) not in ops.REDUCTIONS or source is None or len(axes) != 1:
            continue
        is_dropped = statistic.shape == part.shape and len(part.shape) == len(whole.shape) - 1
        if is_dropped and source.shape == whole.shape and axes[0] > 0:
            code = f"{tree.text(statistic.node)}[{':, ' * axes[0]}None]"
            message = "this statistic is broadcast along another axis than the one it was taken on"
            seen = f"axis {axes[0]} of {whole.shape} is dropped, so the others shift to the right"
            return [_lead(flow, statistic.node, code, message, seen, LIKELY)]
    return []


def _rows_astray(flow: Flow, whole: Value, part: Value) -> list[Lead]:
    missing = len(whole.shape) - len(part.shape)
    if not missing or (rows_axis(flow, whole), rows_axis(flow, part)) != (0, 0):
        return []
    code = f"{tree.atom(part.node)}[:{', None' * missing}]"
    message = "the rows of this are broadcast along an axis that is not the rows"
    seen = f"{part.shape} meets {whole.shape} from the right, where the sizes happen to fit"
    return [_lead(flow, part.node, code, message, seen, LIKELY)]


def _positions_by_row(flow: Flow, whole: Value, part: Value) -> Iterator[Lead]:
    if len(whole.shape) != 3 or part.shape != (whole.shape[0], 1, whole.shape[2]):
        return
    table = part.origin
    cut = next(iter(tree.find(table.node, ast.Slice)), None)
    is_table = isinstance(table.node, ast.Subscript) and rows_axis(flow, table) is None
    if is_table and cut and cut.upper and rows_axis(flow, whole) == 0:
        assert isinstance(table.node, ast.Subscript)
        steps = f"{tree.atom(whole.node)}.size(1)"
        code = f"{tree.atom(table.node.value)}[:{steps}].transpose(0, 1)"
        message = "this table of positions is indexed by the row, and not by the step"
        seen = f"{part.shape} is added to {whole.shape}: all steps of a row get the same position"
        yield _lead(flow, table.node, code, message, seen, LIKELY)


def _queries_masked(flow: Flow) -> Iterator[Lead]:
    for softmax in ops.named(flow, "softmax"):
        for masked in ops.nearby(softmax, _NEAR):
            mask = masked.operand(ops.argument(masked, 0, "mask"))
            if ops.name_of(masked) != "masked_fill" or mask is None or len(mask.shape) < 2:
                continue
            is_last = ops.along(softmax) == [len(softmax.shape) - 1]
            if is_last and mask.shape[-1] == 1 and mask.shape[-2] == softmax.shape[-1] > 1:
                shaped = (v for v in ops.nearby(mask, _NEAR) if v.shape == mask.shape)
                node = list(shaped)[-1].node
                node = node if isinstance(node, ast.Call | ast.Subscript) else mask.node
                code = f"{tree.atom(node)}.transpose(-1, -2)"
                message = "this mask hides queries, and not keys"
                seen = f"a mask of {mask.shape} is the same all along the axis of the softmax"
                yield _lead(flow, node, code, message, seen, POSSIBLE)
