"""Follows one confined process: its output, its time limits, and Ctrl-C."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gradsleuth.analysis.folder import Traces
from gradsleuth.launch.process import HALT_GRACE_S, POLL_S, request_stop

# How long a script gets to write its trace once it has been asked to end.
GRACE_S = 5.0


@dataclass(frozen=True)
class Limits:
    # By `time.monotonic()`.
    deadline: float
    # Seconds from the first weight update, given those that came before it.
    training: Callable[[float], float]
    # Seconds that the experiments may take once the script has ended.
    afterwards: float


@dataclass(frozen=True)
class Followed:
    status: int
    halted: bool
    # The clock cut it short, so that it has no equal in another execution.
    timed_out: bool


@contextlib.contextmanager
def interruptions() -> Iterator[threading.Event]:
    """Turn Ctrl-C and its kin into a flag, so that the work so far can still be reported."""
    flag = threading.Event()
    names = ("SIGINT", "SIGTERM", "SIGHUP")
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    previous = {
        number: signal.signal(number, lambda *_: flag.set())
        for number in numbers
        if signal.getsignal(number) is not signal.SIG_IGN
    }
    try:
        yield flag
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def follow(
    child: subprocess.Popen[bytes],
    folder: Path,
    limits: Limits,
    interrupted: threading.Event,
    on_poll: Callable[[int], None],
) -> Followed:
    """Wait for a child that leads its own session, and leave none of its processes behind."""
    traces, ended = Traces(folder), threading.Event()

    def wait() -> None:
        child.wait()
        ended.set()

    threading.Thread(target=wait, daemon=True).start()
    stop_at, kill_at = limits.deadline, limits.deadline + limits.afterwards + GRACE_S
    steps, endings, timed_out, told = 0, [""], False, False
    started, training = time.monotonic(), False
    try:
        while not ended.wait(POLL_S) and (now := time.monotonic()) < kill_at:
            if traces.read() and (runs := traces.runs()):
                steps = max(run.steps for run in runs)
                endings = [run.progress.ending for run in runs]
            on_poll(steps)
            if steps and not training:
                training, stop_at = True, min(stop_at, now + limits.training(now - started))
            if "stop" in endings:
                if all(endings):
                    break
                kill_at = min(kill_at, now + HALT_GRACE_S)
            elif interrupted.is_set() and not told:
                told, kill_at = True, min(kill_at, now + GRACE_S)
                _signal_group(child, signal.SIGINT)
            elif now >= stop_at and not timed_out:
                timed_out, kill_at = True, now + (limits.afterwards if steps else 0) + GRACE_S
                request_stop(folder)
        halted = not ended.is_set()
    finally:
        _kill(child)
    traces.read()
    halted = halted or any(run.progress.ending == "stop" for run in traces.runs())
    on_poll(steps)
    return Followed(0 if halted else child.returncode, halted, timed_out and halted)


def _signal_group(child: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(child.pid, number)


def _kill(child: subprocess.Popen[bytes]) -> None:
    """torchrun gives each rank a session of its own, which a signal to the group would miss."""
    kill = getattr(signal, "SIGKILL", signal.SIGTERM)
    others = list(_descendants(child.pid)) if child.returncode is None else []
    _signal_group(child, kill)
    for pid in others:
        with contextlib.suppress(OSError):
            os.kill(pid, kill)
    child.wait()


def _descendants(pid: int) -> Iterator[int]:
    """Known on Linux only. Elsewhere a halted rank ends itself after a few seconds."""
    children: dict[int, list[int]] = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError, IndexError):
            parent = int(status.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(status.parent.name))
    waiting = [pid]
    while waiting:
        found = children.pop(waiting.pop(), [])
        waiting += found
        yield from found
