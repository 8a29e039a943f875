"""Which calls, and which loaders, give the batches that each optimizer learns from."""

from typing import Any

from gradsleuth.probe.events import Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.trace.loop import LearntFrom


class Sources(Observer):
    name = "sources"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._arrived = False
        # The first pass after the latest batch. A later one may be on rows from anywhere.
        self._taker: Forward | None = None

    def on_batch(self, batch: Any) -> None:
        self._arrived = True

    def on_wake(self) -> None:
        self._arrived = False

    def before_forward(self, forward: Forward, call: Call) -> None:
        if self._arrived:
            self._arrived, self._taker = False, forward

    def after_step(self, step: Step) -> None:
        taker, self._taker = self._taker, None
        if not step.backwards or not step.backwards[-1].forwards or step.fit.pace.muted:
            return
        # Backward meets the passes in reverse.
        backward = step.backwards[-1]
        first = backward.forwards[-1]
        loader = first.loader.record.id if first is taker and first.loader else 0
        self.probe.count(LearntFrom(step.fit.id, first.site, loader, step.site, backward.site))
