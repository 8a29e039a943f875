"""Which calls, and which loaders, give the batches that each optimizer learns from."""

import weakref
from typing import Any

from gradsleuth.probe.events import Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.trace.loop import LearntFrom

# Those of training, validation and test are told apart, and not those of a thousand clients.
LAST_SIBLING = 2


class Sources(Observer):
    name = "sources"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._arrived = False
        # The first pass after the latest batch. A later one may be on rows from anywhere.
        self._taker: Forward | None = None
        self._places: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
        # For each record, which of its loaders is being read.
        self._siblings: dict[int, int] = {}

    def on_epoch(self, loader: Any, number: int) -> None:
        if loader not in self._places:
            earlier = sum(known == number for known, _ in self._places.values())
            self._places[loader] = (number, earlier)
        self._siblings[number] = self._places[loader][1]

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
        sibling = min(self._siblings.get(loader, 0), LAST_SIBLING)
        self.probe.count(
            LearntFrom(step.fit.id, first.site, loader, step.site, backward.site, sibling)
        )
