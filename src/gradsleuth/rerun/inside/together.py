"""Halts all the ranks of a job after the same step, so that each ends with its experiments.

Otherwise the first to halt leaves the others waiting in a collective. They agree through the file
that asks them to stop, and never through a collective of ours.
"""

import os
import time
from pathlib import Path

from msgspec.structs import replace

from gradsleuth.probe.events import Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.plan import FOLDER_VARIABLE, STOP

# A rank that is not training, as in a long evaluation, waits this long and two steps for the next.
PATIENCE_S = 2.0


class Together(Observer):
    name = "halting together"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._file: Path | None = None
        # The latest watched step's number and time, and the seconds that a step takes.
        self._last = (0, time.monotonic())
        self._pace = 0.0

    def after_step(self, step: Step) -> None:
        probe, folder = self.probe, os.environ.get(FOLDER_VARIABLE)
        if folder is None or internals.group_size() < 2:
            return
        now, (before, then) = time.monotonic(), self._last
        if self._file is not None and probe.step > before:
            self._pace = (now - then) / (probe.step - before)
        self._last, self._file = (probe.step, now), Path(folder, STOP)
        probe.should_stop = self._is_overdue
        if self._file.exists():
            # No rank can end the step after this one without us, so each will read this by then.
            with self._file.open("a") as file:
                file.write(f"{probe.step + 2}\n")
            last = min(map(int, self._file.read_text().split()))
            probe.plan = replace(probe.plan, steps=min(last, probe.plan.steps or last))

    def _is_overdue(self) -> bool:
        try:
            asked = self._file.stat().st_mtime if self._file else time.time()
        except OSError:
            return False
        return time.time() - asked > PATIENCE_S + 2 * self._pace
