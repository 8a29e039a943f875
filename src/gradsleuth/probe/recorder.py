"""Reduces what the probe sees, and writes it on a timer."""

import threading
import time
from collections.abc import Callable

from gradsleuth.trace.base import Record
from gradsleuth.trace.loop import Event, Tally

FIRST_INTERVAL_S = 0.5
# The interval grows with the run, so that rewritten records fill the trace only logarithmically.
INTERVAL_SHARE = 0.02
# Far more than a real loop shows. Past it, new patterns go uncounted.
MAX_PATTERNS = 5_000
# A new pattern is written at once, and again at this count, by which the rules are sure of it.
CERTAIN_COUNT = 8


class Recorder:
    def __init__(self, sink: Callable[[list[Record]], None]) -> None:
        self._sink = sink
        self._lock = threading.RLock()
        self._queue: list[Record] = []
        self._latest: dict[object, Callable[[], Record]] = {}
        self._tallies: dict[Event, list[int]] = {}
        self._written: dict[Event, int] = {}
        self._flushed = self.started = time.monotonic()
        self.due = self.started + FIRST_INTERVAL_S
        self.broken = False

    def write(self, record: Record) -> None:
        if not self.broken:
            self._queue.append(record)

    def update(self, key: object, snapshot: Callable[[], Record]) -> None:
        """Write the state of something that keeps changing, as it is at the next flush."""
        self._latest[key] = snapshot

    def count(self, event: Event, step: int, times: int = 1) -> None:
        tally = self._tallies.get(event)
        if tally is not None:
            tally[0] += times
            tally[2] = max(tally[2], step)
            if tally[0] - times < CERTAIN_COUNT <= tally[0]:
                self.hurry()
        elif len(self._tallies) < MAX_PATTERNS:
            self._tallies[event] = [times, step, step]
            self.hurry()

    def hurry(self) -> None:
        self.due = min(self.due, self._flushed + FIRST_INTERVAL_S)

    def flush(self) -> None:
        with self._lock:
            latest, self._latest = self._latest, {}
            changing = [snapshot() for snapshot in list(latest.values())]
            for event, (count, first, last) in list(self._tallies.items()):
                if self._written.get(event) != count:
                    self._written[event] = count
                    changing.append(Tally(event, count, first, last))
            queue, self._queue = self._queue, []
            self._flushed = now = time.monotonic()
            self.due = now + max(FIRST_INTERVAL_S, INTERVAL_SHARE * (now - self.started))
            if self.broken:
                return
            try:
                self._sink(queue + changing)
            except OSError:
                # After a partial write nothing more can be appended. What is there stays readable.
                self.broken = True
