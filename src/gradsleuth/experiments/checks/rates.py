"""Train briefly at smaller and larger learning rates, with clones of the user's optimizer."""

import inspect
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from msgspec.structs import replace
from torch.optim import Optimizer

from gradsleuth.experiments.checks.learners import REFUSALS, Learner, Outcome, blew_up
from gradsleuth.experiments.tape.ops import Inconclusive
from gradsleuth.probe.data.scoring import Baseline, Comparison, measure
from gradsleuth.probe.torch_api import replaying
from gradsleuth.trace.experiments import RateSweep, Trial

# Rates are tried at this many to a decade. Finer steps are lost in the noise of a short training.
PER_DECADE = 2
# No optimizer has a use for rates outside these.
LEAST_RATE, GREATEST_RATE = 1e-7, 30.0
# A rate works if it makes this share of the best rate's progress.
WORKS = 0.8
# Below this skill, the best rate has learnt too little to rank the others by.
LEARNT = 0.1
# The current rate fails only when it makes less than this share of the best rate's progress.
FAILS = 0.5
# Fewer steps rank rates by luck.
MIN_STEPS = 20
# With fewer batches, none can be spared to be held out.
MIN_BATCHES_TO_HOLD_OUT = 8
MAX_HELD_OUT = 8
# A real run that reached this skill has a rate that learns, so no far better one hides behind a
# worse neighbour.
ALIVE = 0.2
# A rate is blamed only if a trial has twice the real run's skill. Above this, none can.
BEYOND_DOUBT = 0.55
# Half decades are tried only around a rate that has beaten such a run by this factor.
WORTH_REFINING = 1.25
# A trial that changes the weights and the skill by less than this leaves nothing to smaller rates.
STILL = 0.01
# That is judged from about so many values of each tensor.
SAMPLED_WEIGHTS = 4096


@dataclass(frozen=True)
class Recipe:
    """How the user turns gradients into an update."""

    # Gives new optimizers for the learner's parameters, at the user's rates.
    optimizers: Callable[[], Sequence[Optimizer]]
    batches_per_step: int = 1
    max_norm: float | None = None


def sweep(
    learner: Learner, recipe: Recipe, steps: int, deadline: float = math.inf, reached: float = 0.0
) -> RateSweep:
    """`reached` is the skill that the real run got to. The higher, the fewer rates are tried."""
    try:
        return _Sweep(learner, recipe, steps, deadline).run(reached)
    except Inconclusive as why:
        return why.as_result(RateSweep)


def sweep_nearby(learner: Learner, recipe: Recipe, steps: int, deadline: float) -> RateSweep:
    """Only the run's own rate and its neighbours. Too few steps give figures, and blame no rate."""
    found = replace(_Sweep(learner, recipe, steps, deadline).nearby(), partial=True)
    if steps >= MIN_STEPS:
        return found
    why = f"there was time for only {steps} steps at each rate, too few to rank them"
    return unranked(found, why)


def unranked(found: RateSweep, why: str) -> RateSweep:
    """Its figures, without a judgement of any rate."""
    return replace(found, status="inconclusive", summary=why, best=None, low=None, high=None)


class _Sweep:
    def __init__(self, learner: Learner, recipe: Recipe, steps: int, deadline: float) -> None:
        self._learner, self._recipe, self._steps, self._deadline = learner, recipe, steps, deadline
        self._current = _fastest_rate(recipe.optimizers())
        self._batch, self._stepped = 0, False
        spare = learner.batches >= MIN_BATCHES_TO_HOLD_OUT
        self._trained_on = learner.batches - min(learner.batches // 4, MAX_HELD_OUT) * spare
        self._held_out = range(self._trained_on, learner.batches)
        learner.reset()
        self._start = _some_weights(learner)
        first = [learner.score(batch) for batch in self._held_out or range(learner.batches)]
        self._supervised = all(outcome.call for outcome in first)
        self._first_loss = self._baseline = self._mean(first)
        if not math.isfinite(self._first_loss):
            raise Inconclusive("the loss is not finite")
        if self._supervised:
            constant = _constant_loss([outcome.call for outcome in first if outcome.call])
            self._baseline = constant if constant > 0 else self._first_loss
        if self._baseline == 0:
            raise Inconclusive("the loss is already 0")

    def run(self, reached: float) -> RateSweep:
        """Whole decades first, until both ends are clearly worse. Then the halves near the top."""
        trials, alive = {0: self._trial(0)}, reached >= ALIVE
        for direction in (PER_DECADE, -PER_DECADE):
            notch = direction
            while self._allowed(notch, direction):
                trials[notch] = self._trial(notch)
                gains = trials[notch].skill > trials[notch - direction].skill
                if self._past_the_best(trials, notch, direction) or (alive and not gains):
                    break
                notch += direction
        ranked = sorted(trials, key=lambda n: -trials[n].skill)
        beaten = trials[ranked[0]].skill >= WORTH_REFINING * reached and reached < BEYOND_DOUBT
        for notch in ranked if beaten or not alive else ():
            if self._progress(trials[notch]) >= FAILS * self._best_progress(trials) > 0:
                for half in {notch - 1, notch + 1} - trials.keys():
                    trials[half] = self._trial(half)
        return self._conclude(trials)

    def nearby(self) -> RateSweep:
        return self._conclude({notch: self._trial(notch) for notch in (0, PER_DECADE, -PER_DECADE)})

    def _allowed(self, notch: int, direction: int) -> bool:
        rate = self._current * 10 ** (notch / PER_DECADE)
        return rate <= GREATEST_RATE if direction > 0 else rate >= LEAST_RATE

    def _past_the_best(self, trials: dict[int, Trial], notch: int, direction: int) -> bool:
        trial, best = trials[notch], self._best_progress(trials)
        if direction > 0 and trial.train_loss > self._first_loss + abs(self._first_loss):
            return True
        if direction < 0 and self._stood_still(trial):
            return True
        return best >= LEARNT and self._progress(trial) < FAILS * best

    def _stood_still(self, latest: Trial) -> bool:
        """The loss alone cannot say: a network that a high rate killed ends where it began."""
        if not abs(latest.skill - self._skill(self._first_loss)) < STILL:
            return False
        moved = _some_weights(self._learner) - self._start
        return bool(moved.norm() < STILL * self._start.norm())

    def _progress(self, trial: Trial) -> float:
        """Skill beyond what the first weights, or a constant, already have."""
        return trial.skill - max(self._skill(self._first_loss), 0.0)

    def _best_progress(self, trials: dict[int, Trial]) -> float:
        return max(self._progress(trial) for trial in trials.values())

    def _skill(self, loss: float) -> float:
        return (self._baseline - loss) / abs(self._baseline)

    def _trial(self, notch: int) -> Trial:
        factor = 10 ** (notch / PER_DECADE)
        try:
            train, held_out = self._train(factor)
        except REFUSALS as error:
            if not self._stepped or not blew_up(self._learner, self._batch, error):
                raise
            train, held_out = math.inf, None
        loss = train if held_out is None else held_out
        if time.monotonic() > self._deadline:
            raise Inconclusive("time ran out before every rate was tried")
        if not math.isfinite(loss + train):
            return Trial(self._current * factor, math.inf, None, -math.inf)
        return Trial(self._current * factor, train, held_out, self._skill(loss))

    def _train(self, factor: float) -> tuple[float, float | None]:
        """The training and held-out losses towards the end."""
        learner, recipe = self._learner, self._recipe
        learner.reset()
        _same_noise(learner)
        optimizers = recipe.optimizers()
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["lr"] * factor
        # One look at the end would be at the mercy of the last batch.
        looks = {self._steps - 1 - i * (self._steps // 10) for i in range(3)}
        late, held_out = [], []
        for step in range(self._steps):
            for parameter in learner.parameters:
                parameter.grad = None
            for part in range(recipe.batches_per_step):
                self._batch = (step * recipe.batches_per_step + part) % self._trained_on
                outcome = learner.learn(self._batch)
                if not math.isfinite(outcome.loss) or time.monotonic() > self._deadline:
                    return math.inf, None
                if step >= min(looks):
                    late.append(self._sum(outcome))
            if recipe.max_norm is not None:
                torch.nn.utils.clip_grad_norm_(learner.parameters, recipe.max_norm)
            with replaying.no_collectives(Inconclusive("the optimizer talks to other ranks")):
                for optimizer in optimizers:
                    optimizer.step()
            self._stepped = True
            if step in looks and self._held_out:
                held_out.append(self._mean([learner.score(batch) for batch in self._held_out]))
        train = sum(total for total, _ in late) / max(sum(count for _, count in late), 1)
        return train, sum(held_out) / len(held_out) if held_out else None

    def _sum(self, outcome: Outcome) -> tuple[float, int]:
        if not self._supervised or outcome.call is None:
            return outcome.loss, 1
        found = measure(outcome.call)
        return (found.loss * found.count, found.count) if found else (0.0, 0)

    def _mean(self, outcomes: Sequence[Outcome]) -> float:
        sums = [self._sum(outcome) for outcome in outcomes]
        return sum(total for total, _ in sums) / max(sum(count for _, count in sums), 1)

    def _conclude(self, trials: dict[int, Trial]) -> RateSweep:
        ordered = tuple(trials[notch] for notch in sorted(trials))
        top = max(trials, key=lambda notch: trials[notch].skill)
        best = self._best_progress(trials)
        if best < LEARNT:
            return RateSweep(
                status="inconclusive",
                summary=f"no rate from {ordered[0].rate:.2g} to {ordered[-1].rate:.2g} "
                f"learns much in {self._steps} steps",
                current=self._current,
                steps=self._steps,
                baseline=self._baseline,
                trials=ordered,
            )
        idle = [notch for notch in trials if not self._progress(trials[notch]) >= WORKS * best]
        working = [n for n in trials if not any(min(n, top) <= i <= max(n, top) for i in idle)]
        low, high = min(working), max(working)
        fails = self._progress(trials[0]) < FAILS * best
        span = f"{trials[low].rate:.2g} to {trials[high].rate:.2g}"
        summary = (
            f"rates from {span} work" if low < high else f"a rate of {trials[top].rate:.2g} works"
        )
        summary += f"; over {self._steps} steps {self._current:.2g} reaches a skill of "
        summary += (
            f"{max(trials[0].skill, 0):.2f}, and {trials[top].rate:.2g} of {trials[top].skill:.2f}"
        )
        return RateSweep(
            status="failed" if fails else "passed",
            summary=summary,
            current=self._current,
            best=trials[top].rate,
            low=trials[low].rate,
            high=trials[high].rate,
            steps=self._steps,
            baseline=self._baseline,
            trials=ordered,
        )


def _constant_loss(calls: Sequence[Comparison]) -> float:
    """That of the one best constant for all these batches."""
    baseline = Baseline()
    for call in calls:
        measure(call, baseline, learn=True)
    found = [one for call in calls if (one := measure(call, baseline))]
    return sum(one.baseline * one.count for one in found) / max(sum(one.count for one in found), 1)


def _some_weights(learner: Learner) -> torch.Tensor:
    flat = (parameter.detach().flatten() for parameter in learner.parameters)
    return torch.cat([values[:: len(values) // SAMPLED_WEIGHTS | 1].cpu() for values in flat])


def _same_noise(learner: Learner) -> None:
    """Each rate meets the same dropout. `torch.manual_seed` would also seed devices not in use."""
    torch.default_generator.manual_seed(0)
    for device in {parameter.device for parameter in learner.parameters}:
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(0)


def _fastest_rate(optimizers: Sequence[Optimizer]) -> float:
    for optimizer in optimizers:
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        if closure is not None and closure.default is closure.empty:
            raise Inconclusive(
                f"{type(optimizer).__name__} needs a closure, and picks its own steps"
            )
    rates = [
        float(group.get("lr") or 0) for optimizer in optimizers for group in optimizer.param_groups
    ]
    if not max(rates) > 0:
        raise Inconclusive("the optimizer has no positive learning rate to scale")
    return max(rates)
