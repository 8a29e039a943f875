"""Does a model that predicts the next element get to see it?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gradsleuth.experiments.checks.dependence import MIN_EFFECT, Model, changed_at, only_comparison
from gradsleuth.experiments.tape.ops import (
    Inconclusive,
    Input,
    LossCall,
    Tape,
    View,
    reached_from,
)
from gradsleuth.probe.data.scoring import CLASSES
from gradsleuth.trace.experiments import Dependence

# Shifted targets match exactly, but for the ends of packed or padded sequences.
SHIFTED = 0.95
# Targets that also match in place, such as long runs of one value, say nothing about intent.
UNSHIFTED = 0.7
MIN_TARGETS = 16
CUTS = 4


@dataclass(frozen=True)
class Shift:
    """The targets are `input`, one position later along `axis`."""

    input: Input
    axis: int
    # The targets' shape, in the input's order of axes.
    shape: tuple[int, ...]


def check_future_leak(tape: Tape, weights: Sequence[Tensor]) -> Dependence:
    try:
        model = Model(tape, weights, only_comparison(tape))
        shift = find_shift(model)
        if shift is None:
            raise Inconclusive("the targets are not the inputs shifted by one position")
        return _check(model, shift)
    except Inconclusive as why:
        return why.as_result(Dependence, test="future-leak")


def find_shift(model: Model) -> Shift | None:
    # An encoder may be given the whole sequence, so prefer the decoder's input, which comes later.
    for dropped in (0, 1):
        for given in reversed(model.inputs):
            value = model.value(given)
            for axis in range(min(value.ndim, 3)):
                shape = list(value.shape)
                shape[axis] -= dropped
                target = model.comparison.target
                if shape[axis] < 3 or torch.Size(shape).numel() != target.numel():
                    continue
                if _is_shifted(
                    value, target.reshape(shape), _counted(model.comparison).reshape(shape), axis
                ):
                    return Shift(given, axis, tuple(shape))
    return None


def _counted(comparison: LossCall) -> Tensor:
    target = comparison.target
    return (
        target >= 0
        if comparison.task.kind == CLASSES
        else torch.ones_like(target, dtype=torch.bool)
    )


def _is_shifted(value: Tensor, target: Tensor, counted: Tensor, axis: int) -> bool:
    length = value.shape[axis] - 1
    target, counted = target.narrow(axis, 0, length), counted.narrow(axis, 0, length)

    def matches(by: int) -> float:
        same = value.narrow(axis, by, length).to(target.device) == target
        return float(same[counted].float().mean())

    return int(counted.sum()) >= MIN_TARGETS and matches(1) >= SHIFTED and matches(0) < UNSHIFTED


def _encodes_it_first(model: Model, shift: Shift) -> bool:
    """An autoencoder reads the sequence once for its code, or draws the code at random."""
    derived = reached_from(model.ops, [shift.input.view.buffer])
    most = model.value(shift.input).numel() // 2
    readings = [
        op
        for op in model.ops
        if op.name == "embedding"
        and isinstance(tokens := op.args[1], View)
        and tokens.buffer in derived
        and math.prod(tokens.shape) > most
    ]
    return len(readings) > 1 or any(op.name.startswith(("randn", "normal")) for op in model.ops)


def _check(model: Model, shift: Shift) -> Dependence:
    value, axis = model.value(shift.input), shift.axis
    length = value.shape[axis]
    counted = _counted(model.comparison).reshape(shift.shape)
    if model.effect(shift.input, value).numel() != counted.numel():
        raise Inconclusive("the targets are not one for each position")
    # A prompt may be read in both directions, so only positions that have a target count.
    positions = [t for t in range(length - 1) if counted.select(axis, t).any()]
    effect = 0.0
    for last in positions[:: -max(len(positions) // CUTS, 1)]:
        moved = model.effect(shift.input, changed_at(value, axis, slice(last + 1, None)))
        seen = (moved.reshape(shift.shape) * counted).narrow(axis, 0, last + 1)
        effect = max(effect, float(seen.max()))
    name = shift.input.name
    if effect < MIN_EFFECT:
        summary = f"no output depends on later positions of `{name}`"
        return Dependence(test="future-leak", status="passed", summary=summary, input=name)
    if _encodes_it_first(model, shift):
        reason = "outputs depend on later positions, as they should if this is an autoencoder"
        raise Inconclusive(reason, shift.input.call)
    # The last two, since a model may drop the last position.
    changed = 1 + length - shift.shape[axis]
    ending = changed_at(value, axis, slice(length - changed, None))
    culprit = model.where_it_spreads(shift.input, ending, changed / length)
    return Dependence(
        test="future-leak",
        status="failed",
        summary=f"changing later positions of `{name}` moves earlier outputs "
        f"by {effect:.2g} of their spread",
        place=(culprit and culprit.place) or shift.input.call,
        input=name,
        effect=effect,
        operation=culprit.name if culprit else "",
        call=shift.input.call,
    )
