import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value, ancestors, in_order
from gradsleuth.rules.flow.layout import indices, layout, paddings
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, flow_rule, lead
from gradsleuth.rules.flow.padding_masks import inverted_masks, padded_labels
from gradsleuth.rules.rule import Mending, finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Before, Change, Keyword, Replace, edit

_MASK_KEYWORDS = {
    "TransformerEncoder": "src_key_padding_mask",
    "TransformerEncoderLayer": "src_key_padding_mask",
    "MultiheadAttention": "key_padding_mask",
}
_MASK = "is_real"
# A mask is applied within so many operations before the one that needs it.
_NEAR = 3


@dataclass(frozen=True)
class Reading:
    """An operation that takes padding for data."""

    value: Value
    padded: Value
    message: str
    help: str
    likelihood: float
    # It may use `_MASK`.
    change: Change


@flow_rule(
    subject=paddings,
    absent="no batch is padded",
    needs=("padding",),
    explains=("input-ignored",),
    mending=Mending(changes_loss=True),
    checklist="outputs and shapes",
)
def padding_counted(flow: Flow) -> Iterator[Lead]:
    """The padding of a batch is taken for data.

    Where rows of several lengths are padded to one, the last position of a short row is padding,
    and a recurrent state fades on the way there. A mean, an attention layer or a loss with no mask
    counts the padding too, and a mask of the wrong polarity counts nothing else.

    It is reported only if the edit makes the model clearly better.

    ```diff
    - summary = outputs[:, -1]
    + summary = outputs[range(len(outputs)), (tokens != PAD).sum(1) - 1]
    ```
    """
    if not paddings(flow):
        return
    yield from inverted_masks(flow)
    yield from padded_labels(flow)
    readings = list(itertools.chain(_last_step(flow), _final_state(flow), _unmasked(flow)))
    for one in readings:
        share = paddings(flow)[one.padded].share
        found = finding(
            "error",
            one.message,
            flow.span(one.value.node),
            flow.span(one.padded.node, f"{one.padded.shape}, padded on the right"),
            seen=f"{share:.0%} of the positions of a batch are padding",
            help=one.help,
            share=share,
        )
        scope = tree.scope(one.value.node)
        near = [other.change for other in readings if tree.scope(other.value.node) is scope]
        mask = _mask_before(flow, one)
        edits = [edit(one.help, mask, *some) for some in ([one.change], near) if mask]
        yield lead(found, one.likelihood, edits)


def _mask_before(flow: Flow, reading: Reading) -> Before | None:
    """Made from the padded batch where the function first reads it, before it may be rebound."""
    scope, padding = tree.scope(reading.value.node), paddings(flow)[reading.padded]
    for value in in_order(ancestors([reading.value])):
        is_named = isinstance(value.node, ast.Name) and isinstance(value.node.ctx, ast.Load)
        if is_named and value.origin is reading.padded and tree.scope(value.node) is scope:
            test = f"{tree.text(value.node)} != {padding.fill:g}"
            test = f"({test}).any(-1)" if len(value.shape) == 3 else test
            return Before(value.node, f"{_MASK} = {test if padding.axis else f'({test}).T'}")
    return None


def _padded_axis(flow: Flow, value: Value | None, *axes: int) -> Value | None:
    found = layout(flow, value)
    return next((found[at].padded for at in axes if at < len(found) and found[at].padded), None)


def _last_step(flow: Flow) -> Iterator[Reading]:
    for value in ops.computed(flow):
        source = ops.subject(value)
        if not isinstance(value.node, ast.Subscript) or source is None or not value.look.grad:
            continue
        for at, index in indices(value.node, len(source.shape)):
            if at in (0, 1) and tree.number(index) == -1:
                assert at is not None
                pair = [f"range(len({_MASK}))", f"{_MASK}.sum(1) - 1"][:: 1 if at else -1]
                change = Replace(value.node, f"{tree.atom(source.node)}[{', '.join(pair)}]")
                if padded := _padded_axis(flow, source, at):
                    message = "this reads the last position, which in most rows is padding"
                    help = "read each row at its own last step"
                    yield Reading(value, padded, message, help, LIKELY, change)


def _final_state(flow: Flow) -> Iterator[Reading]:
    for call in ops.named(flow, "LSTM", "GRU", "RNN"):
        given, target = ops.subject(call), tree.target(call.node)
        padded = _padded_axis(flow, given, 0, 1) if ops.is_layer_call(call) else None
        if given is None or padded is None or not isinstance(target, ast.Tuple):
            continue
        if not any(map(flow.trained, target.elts[:1])):
            code = (
                f"torch.nn.utils.rnn.pack_padded_sequence({tree.text(given.node)}, "
                f"{_MASK}.sum(1).cpu(), batch_first={not _padded_axis(flow, given, 0)}, "
                "enforce_sorted=False)"
            )
            message = "this layer's final state is the one after the padding"
            help = "pack the sequences, so that each row stops at its own end"
            yield Reading(call, padded, message, help, LIKELY, Replace(given.node, code))


def _is_masked(value: Value) -> bool:
    return any(one.look.dtype == "bool" for one in ops.nearby(value, _NEAR + 1))


def _unmasked(flow: Flow) -> Iterator[Reading]:
    for value in ops.named(flow, "mean", "softmax", *_MASK_KEYWORDS):
        name, source = ops.name_of(value), ops.subject(value)
        if source is None or not source.look.grad or not isinstance(value.node, ast.Call):
            continue
        if name in _MASK_KEYWORDS:
            has_mask = any("mask" in (k.arg or "mask") for k in value.node.keywords)
            has_mask |= len(value.node.args) > (3 if name == "MultiheadAttention" else 1)
            if not has_mask and (padded := _padded_axis(flow, source, 0, 1)):
                keyword = _MASK_KEYWORDS[name]
                message, change = (
                    "this attends to padding",
                    Keyword(value.node, keyword, f"~{_MASK}"),
                )
                yield Reading(value, padded, message, f"pass `{keyword}`", POSSIBLE, change)
            continue
        axes = ops.along(value)
        if len(axes) != 1 or not axes[0] or not (padded := _padded_axis(flow, source, *axes)):
            continue
        spread = [":" if at in (0, *axes) else "None" for at in range(len(source.shape))]
        mask = f"{_MASK}[{', '.join(spread)}]" if "None" in spread else _MASK
        array, at = tree.atom(source.node), axes[0]
        if name == "mean":
            mean = Replace(value.node, f"(({array} * {mask}).sum({at}) / {mask}.sum({at}))")
            help = "average over each row's own steps"
            yield Reading(value, padded, "this mean counts the padding", help, POSSIBLE, mean)
        elif not _is_masked(source):
            hidden = Replace(source.node, f'{array}.masked_fill(~{mask}, float("-inf"))')
            help = "mask the padding before the softmax"
            yield Reading(value, padded, "this gives weight to padding", help, POSSIBLE, hidden)
