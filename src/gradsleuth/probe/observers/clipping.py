"""Where each call that clips gradients falls between backward and the step."""

import torch

from gradsleuth.probe.events import Backward, Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import Fit
from gradsleuth.trace.loop import Clip

ON_TIME = "on time"
MAX_PENDING = 64


class Clipping(Observer):
    name = "clipping"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._pending: list[tuple[int, str]] = []
        self._has_gradients = self._scaled = self._just_stepped = False

    def before_forward(self, forward: Forward, call: Call) -> None:
        if forward.grad:
            self._just_stepped = False

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        if self._pending:
            self._pending = [
                (site, "between backwards" if timing == ON_TIME else timing)
                for site, timing in self._pending
            ]
        self._has_gradients, self._scaled = True, backward.scaled
        self._just_stepped = False

    def on_unscale(self) -> None:
        self._scaled = False

    def on_clip(self, site: int, empty: bool) -> None:
        if self._just_stepped:
            # In time still, if another optimizer steps on the same gradients.
            timing = "after step"
        elif not self._has_gradients:
            timing = "before backward"
        else:
            timing = "empty" if empty else "scaled" if self._scaled else ON_TIME
        if site and len(self._pending) < MAX_PENDING:
            self._pending.append((site, timing))

    def on_skipped_step(self, fit: Fit) -> None:
        self._pending, self._has_gradients = [], False

    def after_step(self, step: Step) -> None:
        pending, self._pending = self._pending, []
        if self._just_stepped:
            pending = [(site, ON_TIME) for site, _ in pending]
        covered = any(timing == ON_TIME for _, timing in pending)
        for site, timing in pending:
            self.probe.count_for(step, Clip(site, timing, step.site, covered))
        self._has_gradients, self._just_stepped = False, True
