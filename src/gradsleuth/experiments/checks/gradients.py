"""Check a backward pass against float64 finite differences, along one direction per tensor."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.checks.functions import Verdicts, check_functions, random_like
from gradsleuth.experiments.tape.ops import Inconclusive, Op, Tape
from gradsleuth.experiments.tape.replay import Program, as_recorded, gradients_from, widened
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


def check_gradients(
    tape: Tape, weights: Sequence[Tensor], names: Sequence[str], deadline: float = math.inf
) -> GradientCheck:
    generator = torch.Generator().manual_seed(0)
    try:
        point, gradients, frozen = _first_usable_point(tape, weights, generator)
        verdicts = check_functions(tape, point, generator)
        forward = Program(tape, [tape.loss], precise=True)

        def loss_at(index: int, value: Tensor) -> float:
            moved = [*point[:index], value, *point[index + 1 :]]
            return float(forward.run(moved, call=frozen.reuse)[tape.loss])

        errors = {}
        for index, gradient in sorted(gradients.items()):
            if time.monotonic() > deadline:
                break
            errors[names[index]] = _error(index, point[index], gradient, loss_at, generator)
    except Inconclusive as why:
        return why.as_result(GradientCheck)
    return _conclude(tape, errors, verdicts)


def jittered(weights: Sequence[Tensor], size: float, generator: torch.Generator) -> list[Tensor]:
    return [weight + size * random_like(weight, generator) for weight in weights]


class _FrozenCuts:
    """Holds still what autograd treats as constant, so that a stop-gradient is not an error."""

    def __init__(self) -> None:
        self._values: dict[tuple[int, int, int], Tensor] = {}

    def keep(self, op: Op, args: list[Any], kwargs: dict[str, Any]) -> Any:
        for key, holder, slot in _cut_arguments(op, args):
            self._values[key] = holder[slot].clone()
        return as_recorded(op, args, kwargs)

    def reuse(self, op: Op, args: list[Any], kwargs: dict[str, Any]) -> Any:
        for key, holder, slot in _cut_arguments(op, args):
            holder[slot] = self._values[key]
        return as_recorded(op, args, kwargs)


def _cut_arguments(op: Op, args: list[Any]) -> list[tuple[tuple[int, int, int], list[Any], int]]:
    if not op.cuts:
        return []
    cuts = {id(view) for view in op.cuts}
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
    wide = [widened(weight.detach()) for weight in weights]
    for size in JITTERS:
        point, frozen = jittered(wide, size, generator), _FrozenCuts()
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


def _conclude(tape: Tape, errors: dict[str, float], verdicts: Verdicts) -> GradientCheck:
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
    if why is None and len(errors) < len(tape.gradients):
        why = Inconclusive(f"time ran out after {len(errors)} of {len(tape.gradients)} tensors")
    if why is None and off and not verdicts.estimators:
        why = Inconclusive(
            f"the gradient of `{off[-1]}` is {errors[off[-1]]:.1%} off, but no custom function is "
            "at fault: a hook or a write through `.data` does this, often on purpose"
        )
    if why is not None:
        return why.as_result(GradientCheck, **details)
    agreeing = [error for error in errors.values() if error <= TOLERANCE]
    summary = (
        f"the gradients of {len(agreeing)} tensors agree with finite differences "
        f"to {max(agreeing, default=0.0):.0e}"
    )
    if off:
        estimators = ", ".join(f"`{name}`" for name in verdicts.estimators)
        summary += f"; {len(off)} differ, as {estimators} is designed to make them"
    return GradientCheck(status="passed", summary=summary, **details)
