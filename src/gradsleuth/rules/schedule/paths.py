"""Each scheduler, beside the learning rates that it really produced."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.rules.subjects import observed, present
from gradsleuth.trace.loop import Scheduler

PLATEAU = "ReduceLROnPlateau"


@dataclass(frozen=True)
class Schedule:
    scheduler: Scheduler
    training: Training

    @property
    def per_step(self) -> bool:
        return self.scheduler.calls >= 0.9 * self.training.steps

    @property
    def steps_per_call(self) -> float:
        return self.training.steps / max(self.scheduler.calls, 1)

    @property
    def epochs(self) -> float | None:
        length = self.training.steps_per_epoch
        return self.training.steps / length if length else None


def schedules(run: Run, *kinds: str) -> Iterator[Schedule]:
    for scheduler in run.all(Scheduler):
        training = run.training(scheduler.fit)
        if training is not None and training.rates and (not kinds or scheduler.kind in kinds):
            yield Schedule(scheduler, training)


def schedulers(*kinds: str) -> Callable[[Run], list[Schedule]]:
    """The subject of a rule about stepped schedulers of these kinds, or of any."""

    def stepped(run: Run) -> list[Schedule]:
        found = present(schedules(run, *kinds), f"there is no {' or '.join(kinds) or 'scheduler'}")
        moved = (s for s in found if s.scheduler.calls or s.scheduler.position > 0)
        return observed(moved, "the scheduler was not stepped")

    return stepped


def settled_below(training: Training, share: float) -> int | None:
    """The step from which the rate stays under a share of its peak for good."""
    rates = training.rates
    high = [i for i, (_, rate) in enumerate(rates) if rate >= share * training.peak_rate]
    return rates[high[-1] + 1][0].start if high and high[-1] + 1 < len(rates) else None
