"""Hides the checkpoints that a run wrote after it broke, so that a script resumes from before."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gradsleuth.trace.base import Record
from gradsleuth.trace.process import Header, Progress

_ENDINGS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar", ".pkl", ".distcp")
_NUMBERED = re.compile(r"(checkpoint|ckpt|step|epoch|iter)\D*\d+$", re.IGNORECASE)
# A folder of data may hold millions of files, and checkpoints lie near the top.
MAX_ENTRIES = 100_000
# A script may save once more after its last word in the trace.
LAST_SAVE_S = 600.0


def last_good_time(records: Sequence[Record], step: int) -> float:
    """The latest time at which a trace shows its run short of a step."""
    started = next((record.started for record in records if isinstance(record, Header)), 0.0)
    before = (r.seconds for r in records if isinstance(r, Progress) and r.steps <= step)
    return started + max(before, default=0.0)


def written_between(root: str, start: float, end: float) -> list[str]:
    found = set()
    for path in _checkpoints(root):
        with contextlib.suppress(OSError):
            if start < os.stat(path).st_mtime <= end + LAST_SAVE_S:
                found.add(_whole(path, root, start))
    return sorted(found)


def _whole(path: str, root: str, start: float) -> str:
    """A folder such as `checkpoint-500` is one checkpoint, and half of it would not load."""
    folder = os.path.dirname(path)
    if folder == root or not _NUMBERED.search(os.path.basename(folder)):
        return path
    is_new = all(entry.stat().st_mtime > start for entry in Path(folder).iterdir())
    return folder if is_new else path


def _checkpoints(root: str) -> Iterator[str]:
    folders, seen = [root], 0
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if (seen := seen + 1) > MAX_ENTRIES:
                    return
                if entry.name.startswith(".") or entry.name == "site-packages":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif entry.name.endswith(_ENDINGS):
                    yield entry.path
