"""Masks that hide the data and keep the padding, and padded labels that count in the loss."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.layout import paddings
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Keyword, Replace, edit

_SAME = ops.CASTS | ops.COPIES | ops.RESHAPES | ops.PERMUTATIONS | {"expand", "expand_as"}
_CLASSIFYING = ("cross_entropy", "nll_loss", "CrossEntropyLoss", "NLLLoss")
_OPPOSITES: dict[type, str] = {ast.Eq: "!=", ast.NotEq: "==", ast.Lt: ">=", ast.GtE: "<"}
# A mask that is passed on by more operations than this is no longer the same mask.
_MAX_STEPS = 8


def _mask_of(flow: Flow, value: Value) -> tuple[Value, bool] | None:
    """The first (rows, steps) mask behind a value, and whether the value is true on padding."""
    found, is_flipped = None, False
    for _ in range(_MAX_STEPS):
        value = value.origin
        padding, node = paddings(flow).get(value), value.node
        if padding and (value.look.low, value.look.high, value.look.distinct) == (0, 1, 2):
            found = value, bool(padding.fill) != is_flipped
        is_zero = isinstance(node, ast.Compare) and tree.number(node.comparators[0]) == 0
        is_flipped ^= ops.name_of(value) in ("Invert", "logical_not", "Sub")
        is_flipped ^= is_zero and isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq)
        arrays = ops.arrays_in(value)
        if len(arrays) != 1 or arrays[0].look.distinct > 2:
            break
        value = arrays[0]
    return found


def _masks_used(flow: Flow) -> Iterator[tuple[Value, Value, bool]]:
    """Each use, its mask, and whether it hides the places where that is true."""
    for value in ops.computed(flow):
        name, node = ops.name_of(value), value.node
        uses: list[tuple[ast.AST | None, bool]] = []
        for keyword in node.keywords if isinstance(node, ast.Call) else ():
            if (keyword.arg or "").endswith("key_padding_mask"):
                uses.append((keyword.value, True))
        if name == "scaled_dot_product_attention":
            uses.append((tree.argument(node, 3, "attn_mask"), False))
        elif name in ("masked_fill", "masked_fill_"):
            uses.append((ops.argument(value, 0, "mask"), True))
        elif value.look.grad and (name == "Mult" or isinstance(node, ast.Subscript)):
            factors = [array for array in ops.arrays_in(value) if not array.look.grad]
            uses += [(factor.node, False) for factor in factors]
        for part, hides in uses:
            if (mask := value.operand(part)) and mask.is_array:
                yield value, mask, hides


def inverted_masks(flow: Flow) -> Iterator[Lead]:
    uses = [(*use, *found) for use in _masks_used(flow) if (found := _mask_of(flow, use[1]))]
    blamed = set()
    for use, mask, hides, first, is_padding in uses:
        if hides == is_padding:
            continue
        # If another use has the mask the right way round, the fault is in this use.
        is_shared = any(other[3].node is first.node and other[2] == other[4] for other in uses)
        place = first if isinstance(first.node, ast.Compare) and not is_shared else mask
        if place.node in blamed:
            continue
        blamed.add(place.node)
        inverted = finding(
            "error",
            "this mask hides the data and keeps the padding",
            flow.span(place.node, f"true {'on padding' if is_padding else 'on real steps'}"),
            flow.span(use.node, f"{'hides' if hides else 'keeps'} what is true"),
            seen="only the padding of each row gets through",
            help="invert the mask",
        )
        changes = (Replace(one.node, _inverted(one)) for one in (place, mask))
        yield lead(inverted, LIKELY, (edit("invert the mask", change) for change in changes))


def _inverted(mask: Value) -> str:
    node = mask.node
    if isinstance(node, ast.Compare) and (opposite := _OPPOSITES.get(type(node.ops[0]))):
        return f"{tree.atom(node.left)} {opposite} {tree.atom(node.comparators[0])}"
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Invert):
        return tree.atom(node.operand)
    return f"(~{tree.atom(node)})" if mask.look.dtype == "bool" else f"(1 - {tree.atom(node)})"


def padded_labels(flow: Flow) -> Iterator[Lead]:
    for loss in ops.named(flow, *_CLASSIFYING):
        labels = loss.operand(tree.argument(loss.node, 1, "target"))
        if labels is None or not loss.look.grad or loss.shape:
            continue
        behind = (paddings(flow).get(v) for v in (labels.origin, ops.back_through(labels, _SAME)))
        padding, options = next(filter(None, behind), None), ops.settings(flow, loss)
        if padding is None or options is None or padding.fill < 0:
            continue
        assert isinstance(options.node, ast.Call)
        ignored = tree.argument(options.node, None, "ignore_index")
        if ignored is None or ops.number(options, ignored) not in (None, padding.fill):
            setting = f"`ignore_index={padding.fill:g}`"
            found = finding(
                "error",
                "the padding of the labels counts in the loss",
                flow.span(options.node),
                flow.span(labels.node, f"padded with {padding.fill:g}"),
                seen=f"{padding.share:.0%} of the labels of a batch are padding",
                help=f"pass {setting}",
                share=padding.share,
            )
            change = Keyword(options.node, "ignore_index", f"{padding.fill:g}")
            yield lead(found, POSSIBLE, [edit(f"pass {setting}", change)])
