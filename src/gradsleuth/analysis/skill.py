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


@dataclass(frozen=True)
class Curve:
    """The sampled scores of one supervised loss, in order."""

    scores: tuple[Score, ...]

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
        return mean([score.loss for score in self.late])

    @cached_property
    def final(self) -> float:
        """Skill at the end, against the baseline of the same batches. NaN once the loss is."""
        return _skill(self.final_loss, mean([score.baseline for score in self.late]))

    @cached_property
    def noise(self) -> float:
        """The standard error of `final`."""
        gaps = [score.loss - score.baseline for score in self.late]
        if len(gaps) < 2 or not math.isfinite(sum(gaps)) or self.baseline <= 0:
            return math.inf
        return statistics.stdev(gaps) / math.sqrt(len(gaps)) / self.baseline

    def between(self, start: float, end: float) -> float:
        """Skill over the steps from `start` up to `end`; NaN where none was sampled."""
        losses = [score.loss for score in self.scores if start <= score.fit_step < end]
        return _skill(mean(losses), self.baseline)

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


def _skill(loss: float, baseline: float) -> float:
    return 1 - loss / baseline if baseline > 0 else math.nan
