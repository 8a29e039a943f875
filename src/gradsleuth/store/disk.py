"""Bounds the disk that saved runs take."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gradsleuth.trace.late import KEPT_SUFFIX

# A day of trying things out. Most runs take well under a megabyte, so this is the usual limit.
MAX_RUNS = 20
# For the few that are large: thousands of layers on many ranks.
MAX_BYTES = 200_000_000
# Kept steps have a limit of their own, and stay in so many earlier runs.
RUNS_WITH_STEPS = 2
# The first records of a small model, with the plan and the manifest.
ROOM_BYTES = 64 << 10


def prune(folders: Sequence[Path], in_use: Callable[[Path], bool]) -> None:
    """Make room for one more run. `folders` come oldest first, and the newest always stays."""
    total = with_steps = 0
    for kept, folder in enumerate(reversed(folders), 1):
        steps = list(folder.glob(f"*{KEPT_SUFFIX}"))
        with_steps += bool(steps)
        total += size_of(folder)
        for step in steps:
            with contextlib.suppress(OSError):
                total -= step.stat().st_size
                if with_steps > RUNS_WITH_STEPS and not in_use(folder):
                    step.unlink()
        if kept > 1 and (kept >= MAX_RUNS or total > MAX_BYTES) and not in_use(folder):
            shutil.rmtree(folder, ignore_errors=True)


def why_unwritable(folder: Path) -> str:
    """Empty if the folder has room for what a run writes at its start."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(ROOM_BYTES))
    except OSError as error:
        return error.strerror or str(error)
    return ""


def size_of(folder: Path) -> int:
    return sum(status.st_size for status in _statuses(folder))


def last_written(folder: Path) -> float:
    return max((status.st_mtime for status in _statuses(folder)), default=0.0)


def _statuses(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in names:
            # Another gradsleuth may be removing it.
            with contextlib.suppress(OSError):
                yield os.lstat(os.path.join(parent, name))
