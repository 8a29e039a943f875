"""Follows one confined process: its output, its time limits, and Ctrl-C."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gradsleuth.analysis.folder import Traces
from gradsleuth.analysis.run import Run
from gradsleuth.launch.process import (
    HALT_GRACE_S,
    Child,
    end_of,
    kill_with_descendants,
    request_stop,
)
from gradsleuth.launch.signals import handled, numbered
from gradsleuth.trace.remedies import TrainingEnded

# A halted script waits for us to notice, and many take less than a second in all.
POLL_S = 0.05
# How long a script gets to write its trace once it has been asked to end.
GRACE_S = 5.0

# Says, of the runs as far as they have come, that the rest is not worth waiting for.
GiveUp = Callable[[Sequence[Run]], bool]
# Says, when the time for training is up, that it should go on. It is asked again this often.
GoesOn = Callable[[Sequence[Run]], bool]
ASK_EVERY_S = 2.0


@dataclass(frozen=True)
class Limits:
    # By `time.monotonic()`.
    deadline: float
    # Seconds from the first weight update, given those that came before it.
    training: Callable[[float], float]
    # Seconds that the experiments may take once the script has ended.
    afterwards: float
    give_up: GiveUp | None = None
    goes_on: GoesOn | None = None


@dataclass(frozen=True)
class Followed:
    status: int
    halted: bool
    # The clock cut it short, so that it has no equal in another execution.
    timed_out: bool
    abandoned: bool


@contextlib.contextmanager
def interruptions() -> Iterator[threading.Event]:
    """Turn Ctrl-C and its kin into a flag, so that the work so far can still be reported."""
    flag = threading.Event()
    with handled(numbered("SIGINT", "SIGTERM", "SIGHUP"), lambda *_: flag.set()):
        yield flag


def follow(
    child: Child,
    folder: Path,
    limits: Limits,
    interrupted: threading.Event,
    on_poll: Callable[[int], None],
) -> Followed:
    """Wait for a child that leads its own session, and leave none of its processes behind."""
    traces, ended = Traces(folder), end_of(child)
    stop_at, kill_at = limits.deadline, limits.deadline + limits.afterwards + GRACE_S
    steps, endings, timed_out, told = 0, [""], False, False
    started, training, abandoned = time.monotonic(), False, False
    finishing = False
    try:
        while not ended.wait(POLL_S) and (now := time.monotonic()) < kill_at:
            if traces.read() and (runs := traces.runs()):
                steps = max(run.steps for run in runs)
                endings = [run.progress.ending for run in runs]
                finishing = any(run.all(TrainingEnded) and not run.progress.ending for run in runs)
                if abandoned := bool(limits.give_up and not any(endings) and limits.give_up(runs)):
                    break
            on_poll(steps)
            if steps and not training:
                training, stop_at = True, min(stop_at, now + limits.training(now - started))
            if "stop" in endings:
                if all(endings):
                    break
                # A rank that is at its experiments is waited for, and one that is stuck is not.
                kill_at = kill_at if finishing else min(kill_at, now + HALT_GRACE_S)
            elif interrupted.is_set() and not told:
                told, kill_at = True, min(kill_at, now + GRACE_S)
                _signal_group(child, signal.SIGINT)
            elif finishing and not told:
                # Only the experiments are left, and they keep to their own time.
                kill_at = max(kill_at, limits.deadline + GRACE_S)
            elif now >= stop_at and not timed_out:
                last = limits.deadline - limits.afterwards
                if steps and now < last and limits.goes_on and limits.goes_on(traces.runs()):
                    stop_at = min(now + ASK_EVERY_S, last)
                    continue
                timed_out, kill_at = True, now + (limits.afterwards if steps else 0) + GRACE_S
                request_stop(folder)
        halted = not ended.is_set()
    finally:
        kill_session(child)
    traces.read()
    halted = halted or any(run.progress.ending == "stop" for run in traces.runs())
    on_poll(steps)
    return Followed(0 if halted else child.wait(), halted, timed_out and halted, abandoned)


def _signal_group(child: Child, number: int) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(child.pid, number)


def kill_session(child: Child) -> None:
    if child.returncode is None:
        kill_with_descendants(child)
    # Those whose parent has ended are no longer its descendants.
    _signal_group(child, getattr(signal, "SIGKILL", signal.SIGTERM))
    child.wait()
