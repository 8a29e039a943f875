"""The folder named by `--run-dir`, which the nodes of one job share, and later jobs may reuse.

Each job gets a numbered folder inside it. A launcher joins the latest one while another launcher
is at work there, and otherwise starts the next. Only `mkdir` decides a race, so no lock is needed.
"""

import contextlib
import secrets
import threading
from collections.abc import Iterator
from pathlib import Path

from gradsleuth.trace.plan import STOP

HEARTBEAT_S = 5.0
# NFS may show a file's old modification time for a minute.
DEAD_AFTER_S = 90.0
_JOB = "job-"
_LAUNCHER = "launcher-"
# Written after the first launcher's heartbeat, so that a folder just made is not taken for spent.
_BEGUN = "begun"


def latest_job(shared: Path) -> Path | None:
    return _job(shared, number) if (number := _latest_number(shared)) else None


def has_launchers(folder: Path) -> bool:
    """Whether a node of the job has yet to end, or was killed."""
    return any(folder.glob(f"{_LAUNCHER}*"))


@contextlib.contextmanager
def joined(shared: Path) -> Iterator[Path]:
    """The folder of the job that this launcher is part of, for as long as it is."""
    shared.mkdir(parents=True, exist_ok=True)
    # Its time comes from the file server's clock, as the other nodes' heartbeats do.
    heartbeat = shared / f"{_LAUNCHER}{secrets.token_hex(8)}"
    heartbeat.touch()
    number = _latest_number(shared)
    if not number or not _is_under_way(_job(shared, number), heartbeat.stat().st_mtime):
        number += 1
    (folder := _job(shared, number)).mkdir(exist_ok=True)
    heartbeat = heartbeat.rename(folder / heartbeat.name)
    (folder / _BEGUN).touch()
    ended = threading.Event()
    beating = threading.Thread(target=_beat, args=(heartbeat, ended), daemon=True)
    beating.start()
    try:
        yield folder
    finally:
        ended.set()
        beating.join()
        with contextlib.suppress(OSError):
            heartbeat.unlink()


def _job(shared: Path, number: int) -> Path:
    return shared / f"{_JOB}{number}"


def _latest_number(shared: Path) -> int:
    names = (path.name.removeprefix(_JOB) for path in shared.glob(f"{_JOB}*"))
    return max((int(name) for name in names if name.isdecimal()), default=0)


def _is_under_way(folder: Path, now: float) -> bool:
    if not (folder / _BEGUN).exists():
        # A folder of the user's own that happens to have such a name is not ours to write in.
        empty = folder.is_dir() and all(p.name.startswith(_LAUNCHER) for p in folder.iterdir())
        if empty or not (folder / _BEGUN).exists():
            return empty
    if (folder / STOP).exists():
        return False
    for heartbeat in folder.glob(f"{_LAUNCHER}*"):
        with contextlib.suppress(OSError):
            if now - heartbeat.stat().st_mtime < DEAD_AFTER_S:
                return True
    return False


def _beat(heartbeat: Path, ended: threading.Event) -> None:
    while not ended.wait(HEARTBEAT_S):
        with contextlib.suppress(OSError):
            heartbeat.touch()
