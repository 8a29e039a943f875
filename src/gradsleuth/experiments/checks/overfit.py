"""Try to fit one small batch. A model that cannot is broken, whatever the data."""

import math
import time

import torch
from torch import Tensor

from gradsleuth.experiments.checks.learners import REFUSALS, Learner, Outcome, blew_up
from gradsleuth.experiments.tape.memory import is_big
from gradsleuth.experiments.tape.ops import Inconclusive
from gradsleuth.messages.phrases import count
from gradsleuth.probe.data.scoring import ABSOLUTE, Comparison, measure
from gradsleuth.trace.experiments import Overfit

# Adam's, so that the answer is about the model and not the user's optimizer. Likeliest first.
RATES = (3e-3, 3e-2, 3e-4, 0.3)
# A big model takes smaller steps, and there may be time for only one rate.
BIG_RATES = (3e-4, 3e-5, 3e-3, 3e-2)
STEPS = 300
# The share of the constant prediction's error that a fit removes. Dropout keeps it below 1.
FITTED = 0.9
# Noise, penalties and bottlenecks all leave more than this within reach.
STUCK = 0.5
MIN_ROWS, MAX_ROWS = 10, 100
# With fewer weights for each target value, a sound model may lack the capacity to memorise.
WEIGHTS_PER_TARGET = 10


def overfit(learner: Learner, steps: int = STEPS, deadline: float = math.inf) -> Overfit:
    """Uses the learner's first batch."""
    try:
        return _overfit(learner, steps, deadline)
    except Inconclusive as why:
        return why.as_result(Overfit)


def _overfit(learner: Learner, steps: int, deadline: float) -> Overfit:
    learner.reset()
    first = learner.score(0)
    if not math.isfinite(first.loss):
        raise Inconclusive("the loss is not finite")
    if first.call is not None and _errors(first.call)[1] == 0:
        raise Inconclusive("a constant fits this batch, since its targets are all alike")
    best_loss, fitted, taken, rates = first.loss, -math.inf, 0, []
    finished = False
    for rate in BIG_RATES if is_big(learner.parameters) else RATES:
        learner.reset()
        rates.append(rate)
        optimizer = _WideAdam(learner.parameters, rate)
        for taken in range(1, steps + 1):
            if time.monotonic() > deadline:
                raise Inconclusive(f"time ran out with the loss at {best_loss:.3g}")
            try:
                outcome = learner.learn(0)
            except REFUSALS as error:
                if taken > 1 and blew_up(learner, 0, error):
                    break
                raise
            if not math.isfinite(outcome.loss):
                break
            best_loss, fitted = min(best_loss, outcome.loss), max(fitted, _fitted(first, outcome))
            if fitted >= FITTED:
                break
            optimizer.step()
        else:
            finished = True
        if fitted >= FITTED:
            break

    rows = len(first.call.target) if first.call else None
    doubt = (
        _why_it_need_not_fit(learner, first, fitted) if finished else "it diverged at every rate"
    )
    figure = f"the loss went from {first.loss:.3g} to {best_loss:.3g}"
    if fitted >= FITTED:
        summary = f"one batch was fitted in {count(taken, 'step')}: {figure}"
    elif doubt:
        summary = f"{figure} on one batch, which proves nothing: {doubt}"
    else:
        summary = (
            f"one batch of {rows} rows cannot be fitted at any of {len(rates)} rates: {figure}"
        )
    return Overfit(
        status="passed" if fitted >= FITTED else "inconclusive" if doubt else "failed",
        summary=summary,
        rows=rows,
        steps=taken,
        rates=tuple(rates),
        first_loss=first.loss,
        best_loss=best_loss,
        fitted=fitted if first.call else None,
    )


class _WideAdam:
    """Adam on float32 copies of 16-bit weights, in which its epsilon and its steps round to 0."""

    def __init__(self, parameters: list[Tensor], rate: float) -> None:
        self._pairs = [
            (p, p.detach().to(torch.promote_types(p.dtype, torch.float32))) for p in parameters
        ]
        wide = [wide for _, wide in self._pairs]
        # The fused kernel makes no temporary copies.
        fuses = all(t.is_floating_point() and (t.is_cpu or t.is_cuda) for t in wide)
        self._adam = torch.optim.Adam(wide, lr=rate, fused=(fuses and is_big(wide)) or None)

    def step(self) -> None:
        for parameter, wide in self._pairs:
            gradient, parameter.grad = parameter.grad, None
            wide.grad = None if gradient is None else gradient.to_dense().to(wide.dtype)
        self._adam.step()
        self._adam.zero_grad()
        for parameter, wide in self._pairs:
            parameter.detach().copy_(wide)


def _fitted(first: Outcome, outcome: Outcome) -> float:
    if outcome.call is not None:
        error, of_constant = _errors(outcome.call)
        return 1 - error / of_constant if of_constant else 0.0
    # With no baseline to go by, ask for a hundredfold fall.
    vanished = first.loss > 0 and 0 <= outcome.loss <= first.loss / 100
    return float(vanished)


def _errors(call: Comparison) -> tuple[float, float]:
    """Of the prediction and of the best constant: wrong labels, or a squared distance.

    Unlike the loss, these reach 0 under label smoothing, soft targets and penalties.
    """
    if (found := measure(call)) is None:
        return 0.0, 0.0
    if found.error is not None and found.constant_error is not None:
        return found.error, found.constant_error
    power = 2 if call.task.kind == ABSOLUTE else 1
    return found.loss**power, found.baseline**power


def _why_it_need_not_fit(learner: Learner, first: Outcome, fitted: float) -> str:
    if first.call is None:
        return "the least value of this loss is unknown"
    target = first.call.target
    if fitted >= STUCK:
        return f"it removed {fitted:.0%} of the error, and noise or a penalty may hold the rest"
    if not MIN_ROWS <= len(target) <= MAX_ROWS:
        return f"the test needs {MIN_ROWS} to {MAX_ROWS} rows, and the batch has {len(target)}"
    if sum(p.numel() for p in learner.parameters) < WEIGHTS_PER_TARGET * target.numel():
        return "the model is too small to memorise it"
    return ""
