"""Skill is `1 - loss / L0`, where L0 is the loss of the best constant prediction."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gradsleuth.trace.measures import Score

# The end of a run is its last part by steps, but never fewer batches than can be averaged.
LATE_SHARE = 0.3
MIN_BATCHES = 5
# Above this skill a batch's baseline says little of its loss, so pairing the two cancels no luck.
NEAR_CHANCE = 0.5


@dataclass(frozen=True)
class Curve:
    """The sampled scores of one supervised loss, in order."""

    scores: tuple[Score, ...]
    # The script's own loss at every step, in our units, where the two are known to be proportional.
    dense: tuple[tuple[int, float], ...] = ()

    @property
    def site(self) -> int:
        return self.scores[0].site

    @property
    def kind(self) -> str:
        return self.scores[0].kind

    @cached_property
    def late(self) -> Sequence[Score]:
        start = (1 - LATE_SHARE) * self.scores[-1].fit_step
        late = [score for score in self.scores if score.fit_step >= start]
        return late if len(late) >= MIN_BATCHES else self.scores[-MIN_BATCHES:]

    @cached_property
    def baseline(self) -> float:
        """L0, from the later half, by when the targets' mean is well known."""
        return mean([score.baseline for score in self.scores[len(self.scores) // 2 :]])

    @property
    def first_loss(self) -> float:
        return self.scores[0].loss

    @property
    def final_loss(self) -> float:
        return mean(self._late_dense or [score.loss for score in self.late])

    @property
    def final(self) -> float:
        """Skill at the end. NaN once the loss is."""
        return self._ending[1]

    @property
    def noise(self) -> float:
        """The standard error of `final`."""
        return self._ending[0]

    def below(self, skill: float) -> bool:
        """Whether it surely ended below a skill."""
        # A loss far above the baseline is noisy in proportion, and no less a failure for it.
        hopeless = all(score.loss > score.baseline for score in self.late)
        return hopeless or self.final + 2 * self.noise < skill

    def decides_better_than(self, skill: float) -> bool:
        """Whether it puts right this share of what always naming one class gets wrong."""
        labels = per_class([score.labels for score in self.late])
        if self.final_error is None or not any(labels):
            return False
        return self.final_error < (1 - skill) * (1 - max(labels) / sum(labels))

    @cached_property
    def _late_dense(self) -> list[float]:
        start = (1 - LATE_SHARE) * self.dense[-1][0] if self.dense else 0
        return [loss for step, loss in self.dense if step >= start]

    @cached_property
    def _ending(self) -> tuple[float, float]:
        """The more precise of two estimates, as (noise, skill).

        Setting each sampled loss against its own batch's baseline cancels the batch's luck near
        chance. Elsewhere, and with tiny batches, the loss of every step does better.
        """
        paired, floor = _paired(self.late), mean([score.baseline for score in self.late])
        residuals = [score.loss - (1 - paired) * score.baseline for score in self.late]
        estimates = [(_standard_error(residuals) / floor if floor > 0 else math.inf, paired)]
        if self._late_dense and self.baseline > 0:
            ratio = mean(self._late_dense) / self.baseline
            floors = [score.baseline for score in self.scores[len(self.scores) // 2 :]]
            errors = (_standard_error(self._late_dense), ratio * _standard_error(floors))
            estimates.append((math.hypot(*errors) / self.baseline, 1 - ratio))
            # A few sampled rows can all be easy ones, and then seem precise too.
            noise, skill = estimates[1]
            if paired > NEAR_CHANCE or abs(skill - paired) > 3 * noise:
                return noise, skill
        return min(estimates, key=lambda estimate: estimate[0])

    def between(self, start: float, end: float) -> float:
        """Skill over the steps from `start` up to `end`; NaN where none was sampled."""
        return _paired([score for score in self.scores if start <= score.fit_step < end])

    @cached_property
    def smoothed(self) -> list[tuple[int, float]]:
        """Skill over each few consecutive samples, with the step of the last."""
        width = min(MIN_BATCHES, len(self.scores))
        return [
            (part[-1].fit_step, _skill(mean([score.loss for score in part]), self.baseline))
            for start in range(len(self.scores) - width + 1)
            for part in [self.scores[start : start + width]]
        ]

    @property
    def best(self) -> float:
        return max((skill for _, skill in self.smoothed if not math.isnan(skill)), default=math.nan)

    @property
    def final_error(self) -> float | None:
        errors = [score.error for score in self.late if score.error is not None]
        return mean(errors) if errors else None

    @property
    def final_spread(self) -> float | None:
        spreads = [score.spread for score in self.late if score.spread is not None]
        return statistics.median(spreads) if spreads else None


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else math.nan


def per_class(counts: Sequence[Sequence[int]]) -> list[int]:
    """The sum of several batches' counts."""
    return [sum(column) for column in zip(*filter(None, counts), strict=False)]


def _skill(loss: float, baseline: float) -> float:
    return 1 - loss / baseline if baseline > 0 else math.nan


def _paired(scores: Sequence[Score]) -> float:
    return _skill(mean([score.loss for score in scores]), mean([s.baseline for s in scores]))


def _standard_error(values: Sequence[float]) -> float:
    centre = mean(values)
    squares = sum((value - centre) * (value - centre) for value in values)
    if len(values) < 2 or not math.isfinite(squares):
        return math.inf
    return math.sqrt(squares / (len(values) - 1) / len(values))
