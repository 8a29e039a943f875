"""Check a backward pass against float64 finite differences, along one direction per tensor."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.checks.functions import Verdicts, check_functions, random_like
from gradsleuth.experiments.tape.float64 import widened
from gradsleuth.experiments.tape.memory import is_big
from gradsleuth.experiments.tape.ops import Inconclusive, Op, Tape, reached_from
from gradsleuth.experiments.tape.replay import Program, as_recorded, gradients_from
from gradsleuth.trace.experiments import GradientCheck

# Correct models stay under 2e-5, and a backward that is 1% off gives 1e-2.
TOLERANCE = 1e-3
# The first suits float64. The others are tried when it fails, since it may straddle a kink.
STEP_SIZES = (1e-6, 1e-7, 1e-5)
# The loss is trusted to this share of itself, which is some thousand roundings.
LOSS_RESOLUTION = 1e-13
# Zero biases sit on ReLU's kink, and a zero head hides every gradient, so the weights are moved a
# little first. Smaller moves are for steps whose shapes depend on the weights.
JITTERS = (1e-3, 1e-6, 0.0)
# In a hurry, tensors of so many values in all are checked, the smallest first: every layer has one.
HURRIED_VALUES = 1 << 21
# So many tensors, from the first layer to the last, make a check, and after this share of its time
# it takes no more. Every custom function is checked by itself in any case.
ENOUGH_TENSORS, HURRY_SHARE = 4, 0.3


def check_gradients(
    tape: Tape, weights: Sequence[Tensor], names: Sequence[str], deadline: float = math.inf
) -> GradientCheck:
    """With a deadline, a big or slow model has only some of its tensors checked."""
    generator = torch.Generator().manual_seed(0)
    hurry_at = time.monotonic() + HURRY_SHARE * (deadline - time.monotonic())
    chosen = tape if deadline == math.inf else _with_small_gradients(tape, weights)
    try:
        point, gradients, frozen = _first_usable_point(chosen, weights, generator)
        verdicts = check_functions(tape, point, generator)
        forward = Program(tape, [tape.loss], precise=True)

        def loss_at(index: int, value: Tensor) -> float:
            moved = [*point[:index], value, *point[index + 1 :]]
            return float(forward.run(moved, call=frozen.reuse)[tape.loss])

        errors: dict[int, float] = {}
        for index in _spread_out(sorted(gradients)):
            if time.monotonic() > (deadline if len(errors) < ENOUGH_TENSORS else hurry_at):
                break
            errors[index] = _error(index, point[index], gradients[index], loss_at, generator)
    except Inconclusive as why:
        return why.as_result(GradientCheck)
    named = {names[index]: errors[index] for index in sorted(errors)}
    return _conclude(tape, named, verdicts, min(len(gradients), ENOUGH_TENSORS))


def _with_small_gradients(tape: Tape, weights: Sequence[Tensor]) -> Tape:
    by_size = sorted(tape.gradients, key=lambda index: weights[index].numel())
    before = itertools.accumulate((weights[index].numel() for index in by_size), initial=0)
    fitting = [
        i for i, n in zip(by_size, before, strict=False) if n + weights[i].numel() <= HURRIED_VALUES
    ]
    return replace(tape, gradients={i: tape.gradients[i] for i in fitting or by_size[:1]})


def _spread_out(indices: list[int]) -> list[int]:
    """In an order of which any beginning covers the model evenly."""
    return [indices[n] for n in sorted(range(len(indices)), key=lambda n: f"{n:032b}"[::-1])]


def jittered(weights: Iterable[Tensor], size: float, generator: torch.Generator) -> list[Tensor]:
    """A big tensor that is not all zeros closes no gate, and is not worth a copy."""
    return [
        weight
        if is_big([weight]) and weight.count_nonzero()
        else random_like(weight, generator).mul_(size).add_(weight)
        for weight in weights
    ]


class _FrozenCuts:
    """Holds still what autograd treats as constant, so that a stop-gradient is not an error."""

    def __init__(self, tape: Tape) -> None:
        # What no weight reaches stands still by itself, as all of a frozen backbone does.
        self._moving = reached_from(tape.ops, range(len(tape.parameters)))
        self._values: dict[tuple[int, int, int], Tensor] = {}

    def keep(self, op: Op, args: list[Any], kwargs: dict[str, Any]) -> Any:
        for key, holder, slot in _cut_arguments(op, args, self._moving):
            self._values[key] = holder[slot].clone()
        return as_recorded(op, args, kwargs)

    def reuse(self, op: Op, args: list[Any], kwargs: dict[str, Any]) -> Any:
        for key, holder, slot in _cut_arguments(op, args, self._moving):
            holder[slot] = self._values[key]
        return as_recorded(op, args, kwargs)


def _cut_arguments(
    op: Op, args: list[Any], moving: set[int]
) -> list[tuple[tuple[int, int, int], list[Any], int]]:
    if not op.cuts:
        return []
    cuts = {id(view) for view in op.cuts if view.buffer in moving}
    found = []
    for i, arg in enumerate(op.args):
        if id(arg) in cuts:
            found.append(((op.position, i, -1), args, i))
        elif type(arg) is list:
            found += [((op.position, i, j), args[i], j) for j, v in enumerate(arg) if id(v) in cuts]
    return found


def _first_usable_point(
    tape: Tape, weights: Sequence[Tensor], generator: torch.Generator
) -> tuple[list[Tensor], dict[int, Tensor], _FrozenCuts]:
    program = Program(tape, [tape.loss, *tape.gradient_taps], precise=True)
    for size in JITTERS:
        point = jittered((widened(weight.detach()) for weight in weights), size, generator)
        frozen = _FrozenCuts(tape)
        try:
            taken = program.run(point, call=frozen.keep)
        except Inconclusive as why:
            refusal = why
            continue
        gradients = {i: g.to_dense() for i, g in gradients_from(tape, taken).items()}
        if all(value.isfinite().all() for value in (taken[tape.loss], *gradients.values())):
            return point, gradients, frozen
        refusal = Inconclusive("the step is not finite in float64", tape.loss.place)
    raise refusal


def _error(
    index: int,
    weight: Tensor,
    gradient: Tensor,
    loss_at: Callable[[int, Tensor], float],
    generator: torch.Generator,
) -> float:
    """Along the gradient, so that the slope is large, plus noise, so that nothing hides."""
    direction = random_like(weight, generator)
    if gradient.any():
        # An embedding's padding row is given no gradient on purpose.
        direction = direction * (gradient != 0)
        direction = gradient / gradient.norm() + 0.5 * direction / direction.norm()
    direction = direction / direction.norm()
    claimed = float((gradient.conj() * direction).real.sum())
    best = math.inf
    for step in STEP_SIZES:
        up, down = (
            loss_at(index, weight + step * direction),
            loss_at(index, weight - step * direction),
        )
        measured = (up - down) / (2 * step)
        floor = LOSS_RESOLUTION * max(abs(up), 1.0) / step / TOLERANCE
        best = min(best, abs(claimed - measured) / max(abs(claimed), abs(measured), floor))
        if best <= TOLERANCE:
            break
    return best


def _conclude(
    tape: Tape, errors: dict[str, float], verdicts: Verdicts, enough: int
) -> GradientCheck:
    details: dict[str, Any] = {"errors": errors, "estimators": tuple(verdicts.estimators)}
    if verdicts.wrong:
        worst = verdicts.wrong[0]
        return GradientCheck(
            status="failed",
            summary=f"the gradient that `{worst.name}.backward` returns is {worst.error:.1%} off",
            place=worst.backward or worst.call,
            wrong=tuple(verdicts.wrong),
            **details,
        )
    off = [name for name, error in errors.items() if error > TOLERANCE]
    why = verdicts.unchecked[0] if verdicts.unchecked else None
    if why is None and len(errors) < enough:
        why = Inconclusive(f"time ran out after {len(errors)} of {len(tape.gradients)} tensors")
    if why is None and off and not verdicts.estimators:
        why = Inconclusive(
            f"the gradient of `{off[-1]}` is {errors[off[-1]]:.1%} off, but no custom function is "
            "at fault: a hook or a write through `.data` does this, often on purpose"
        )
    if why is not None:
        return why.as_result(GradientCheck, **details)
    agreeing = [error for error in errors.values() if error <= TOLERANCE]
    of_all = f" of the {len(tape.gradients)}" if len(errors) < len(tape.gradients) else ""
    summary = (
        f"the gradients of {len(agreeing)}{of_all} tensors agree with finite differences "
        f"to {max(agreeing, default=0.0):.0e}"
    )
    if off:
        estimators = ", ".join(f"`{name}`" for name in verdicts.estimators)
        summary += f"; {len(off)} differ, as {estimators} is designed to make them"
    return GradientCheck(status="passed", summary=summary, **details)
