"""Runs the user's command to its end, or halts it."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gradsleuth.launch.signals import relayed_to
from gradsleuth.messages.errors import UsageError
from gradsleuth.trace.plan import RELEASE, STOP

POLL_S = 0.25
# The pause grows to this share of the run's age, but stays well within a halted process's patience.
POLL_SHARE, MAX_POLL_S = 0.02, 2.0
# Once one process has halted, the other ranks get this long to write what they saw.
HALT_GRACE_S = 3.0
# These free shared memory once their clients are gone, and then end by themselves.
_CLEANERS = ("multiprocessing.resource_tracker", "torch_shm_manager")


class Child(Protocol):
    """As much of a `Popen` as it takes to follow a process."""

    pid: int
    returncode: int | None

    def wait(self) -> int: ...

    def kill(self) -> None: ...


@dataclass(frozen=True)
class Ending:
    # Negative for a signal. Meaningless if we halted it.
    status: int
    halted: bool


def start(command: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    try:
        # The script keeps every descriptor that the shell gave us, as in `--data <(zcat ...)`.
        return subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


def request_stop(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / STOP).touch()


def kill_with_descendants(child: Child) -> None:
    """A rank that waits in a collective never sees the request to stop, and has its own session."""
    import psutil

    doomed = []
    with contextlib.suppress(psutil.Error):
        doomed = psutil.Process(child.pid).children(recursive=True)
    # SIGKILL, since any signal that they could catch might make them save a checkpoint.
    child.kill()
    for process in doomed:
        with contextlib.suppress(psutil.Error):
            if not any(name in part for part in process.cmdline() for name in _CLEANERS):
                process.kill()


def end_of(child: Child) -> threading.Event:
    """A thread's wait returns the moment that the child ends, where a timed one would sleep on."""
    ended = threading.Event()

    def wait() -> None:
        child.wait()
        ended.set()

    threading.Thread(target=wait, daemon=True).start()
    return ended


def follow(
    child: subprocess.Popen[bytes], folder: Path, poll: Callable[[], Sequence[str]]
) -> Ending:
    """Wait for the child. `poll`, called now and then, gives each watched process's ending."""
    ended = end_of(child)
    first_halt: float | None = None
    began, pause = time.monotonic(), POLL_S
    with relayed_to(child):
        while not ended.wait(pause):
            endings = poll()
            if "stop" not in endings:
                pause = min(max(POLL_SHARE * (time.monotonic() - began), POLL_S), MAX_POLL_S)
                continue
            first_halt, pause = first_halt or time.monotonic(), POLL_S
            if all(endings) or time.monotonic() > first_halt + HALT_GRACE_S:
                kill_with_descendants(child)
                ended.wait()
    halted = first_halt is not None or "stop" in poll()
    if (folder / STOP).exists():
        with contextlib.suppress(OSError):
            (folder / RELEASE).touch()
    return Ending(child.returncode, halted)
