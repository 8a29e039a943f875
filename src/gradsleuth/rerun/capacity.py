"""How many executions fit side by side, judged by what the first one used."""

import contextlib
import math
import os
import sys
import time
from pathlib import Path

import psutil

_SAMPLE_EVERY_S = 0.5
# Helper threads, such as a progress bar's, use this much of a core without needing one.
_SLACK = 0.25
# A change may need more than the first execution did.
_MEMORY_MARGIN = 1.5
_ACCELERATORS = ("/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/accel", "/dev/dxg", "/dev/neuron")


class Usage:
    def __init__(self) -> None:
        self._seconds: dict[int, float] = {}
        self._bytes, self._next = 0, 0.0
        # Two executions could not share a device's memory. Only Linux shows whether one is used.
        self._alone = sys.platform != "linux"

    def sample(self, pid: int) -> None:
        if self._alone or time.monotonic() < self._next:
            return
        self._next = time.monotonic() + _SAMPLE_EVERY_S
        with contextlib.suppress(psutil.Error, OSError):
            family = [leader := psutil.Process(pid), *leader.children(recursive=True)]
            self._bytes = max(self._bytes, sum(process.memory_info().rss for process in family))
            for process in family:
                self._seconds |= {t.id: t.user_time + t.system_time for t in process.threads()}
                files = (os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir())
                self._alone |= any(file.startswith(_ACCELERATORS) for file in files)

    def workers(self) -> int:
        """The threads of an execution are left as they are, since their number changes its sums."""
        if self._alone or not self._bytes:
            return 1
        # Set against the busiest thread and not the clock, which a loaded machine would stretch.
        seconds = list(self._seconds.values())
        cores = max(math.ceil(sum(seconds) / (max(seconds, default=0) or 1) - _SLACK), 1)
        return max(int(min(_cores() / cores, _free_bytes() / (_MEMORY_MARGIN * self._bytes))), 1)


def _container_limit(name: str) -> list[int]:
    with contextlib.suppress(OSError, ValueError):  # It says "max" if there is none.
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    return []


def _cores() -> float:
    quota = _container_limit("cpu.max")
    return min(len(os.sched_getaffinity(0)), quota[0] / quota[1] if quota else math.inf)


def _free_bytes() -> float:
    limit, used = _container_limit("memory.max"), _container_limit("memory.current")
    return min(psutil.virtual_memory().available, sum(limit) - sum(used) if limit else math.inf)
