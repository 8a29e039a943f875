"""Follows a run's traces, prints findings as they become certain, and stops a doomed run."""

import contextlib
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gradsleuth.analysis.folder import Traces
from gradsleuth.judge.apply import judge
from gradsleuth.judge.config import Config
from gradsleuth.judge.result import Result
from gradsleuth.launch.process import request_stop
from gradsleuth.report.terminal import Terminal
from gradsleuth.trace.plan import STOP

if TYPE_CHECKING:
    from gradsleuth.integrations.tensorboard import Board

# Judging takes a core from the training, so it is kept to this share of the time.
MAX_BUSY_SHARE = 0.0005
MAX_PAUSE_S = 30.0
# A job of more ranks than one node holds is read for only this share of the time.
FEW_RANKS = 8
MAX_READING_SHARE = 0.02
# A training that is over sooner than this gets its findings once, in the report.
FIRST_PAUSE_S = 1.5


class Announcer:
    """Prints each error and warning once."""

    def __init__(self, terminal: Terminal | None) -> None:
        self._terminal = terminal
        self._shown: set[tuple[str, str | None, int | None]] = set()

    def announce(self, result: Result) -> None:
        for finding in result.findings:
            key = (finding.rule, finding.file, finding.line)
            if self._terminal and finding.severity != "note" and key not in self._shown:
                self._shown.add(key)
                self._terminal.live(finding, result)


class Live:
    def __init__(
        self,
        folder: Path,
        config: Config,
        terminal: Terminal | None,
        root: str,
        board: "Board | None" = None,
    ) -> None:
        self.traces = Traces(folder)
        self.asked_to_stop = False
        self._folder, self._config, self._root = folder, config, root
        self._announcer, self._board = Announcer(terminal), board
        self._endings: list[str] = []
        self._unjudged = False
        self._began = self._next = self._next_read = 0.0

    def poll(self) -> list[str]:
        """How each watched process has ended; empty text for one that goes on."""
        if self._read():
            self._unjudged = True
            if not self._began:
                self._began = time.monotonic()
                self._next = self._began + (0 if self._config.stop_on else FIRST_PAUSE_S)
            self._endings = [run.progress.ending for run in self.traces.runs()]
        # The report is about to follow a run that has ended.
        if self._unjudged and not all(self._endings) and time.monotonic() >= self._next:
            started = time.process_time()
            # If this fails, so will the report, and say why. Until then the script needs us here.
            with contextlib.suppress(Exception):
                self._judge()
            pause = 0 if self._config.stop_on else (time.process_time() - started) / MAX_BUSY_SHARE
            now = time.monotonic()
            self._unjudged, self._next = False, now + min(pause, MAX_PAUSE_S, now - self._began)
        return self._endings

    def _read(self) -> bool:
        if (started := time.monotonic()) < self._next_read:
            return False
        # Between two judgements the traces matter only to tell when a process has halted.
        if started < self._next and not (self._folder / STOP).exists():
            return False
        grew = self.traces.read()
        # Every node of a large job reads every rank's trace, from one file server.
        if len(self._endings) > FEW_RANKS:
            now = time.monotonic()
            self._next_read = now + min((now - started) / MAX_READING_SHARE, MAX_PAUSE_S)
        return grew

    def _judge(self) -> None:
        result = replace(judge(self.traces.runs(), self._config, live=True), root=self._root)
        self._announcer.announce(result)
        if self._config.stop_on and result.reaches(self._config.stop_on):
            self.asked_to_stop = True
            request_stop(self._folder)
        if self._board is not None:
            self._board.add(result)
