"""How far the real training got, which tells the experiments how much is left to find out."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.data.scoring import Measured, measure

# So many batches stand for the end of the training, and for one validation.
BATCHES = 8


@dataclass(slots=True)
class Standing:
    _trained: deque[Measured] = field(default_factory=lambda: deque(maxlen=BATCHES))
    # By the step that each validation came before.
    _held_out: dict[int, list[Measured]] = field(default_factory=dict)

    def add(self, batch: Batch) -> None:
        scores = self._held_out.setdefault(batch.step, []) if batch.held_out else self._trained
        if batch.comparison is None or (batch.held_out and len(scores) >= BATCHES):
            return
        if found := measure(batch.comparison):
            scores.append(Measured(found.count, found.loss, found.baseline))

    @property
    def skill(self) -> float:
        """That of the best validation, as the rules take it, or else of the last training steps."""
        return max(map(_skill, self._held_out.values()), default=_skill(self._trained))


def _skill(scores: Iterable[Measured]) -> float:
    loss = sum(score.loss * score.count for score in scores)
    baseline = sum(score.baseline * score.count for score in scores)
    return 1 - loss / baseline if loss < baseline else 0.0
