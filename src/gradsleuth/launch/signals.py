"""Passes signals and the exit status between the user and the script, as if we were not there."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import NoReturn

# All that would end us, and that only another process or a timer sends.
_NAMES = (
    *("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGABRT", "SIGUSR1", "SIGUSR2", "SIGALRM"),
    *("SIGVTALRM", "SIGPROF", "SIGXCPU", "SIGPWR", "SIGPOLL", "SIGSTKFLT"),
)
# How long a signal to the whole process group may take to reach another member.
GROUP_DELAY_S = 0.2


class _Bystander:
    """An idle process in our group, which dies of any signal that is sent to the whole group.

    The terminal and job schedulers signal the group, so the script has had that signal already,
    and a second one would cut its checkpoint short. `kill` signals us alone.
    """

    def __init__(self) -> None:
        self._process = self._start()

    def _start(self) -> subprocess.Popen[bytes] | None:
        program = shutil.which("cat") if os.name == "posix" else None
        if program is None:
            return None
        quiet = subprocess.DEVNULL
        return subprocess.Popen(
            # It must leave no core dump of its own.
            ["/bin/sh", "-c", 'ulimit -c 0; exec "$0"', program],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
        )

    def got(self, number: int) -> bool:
        if self._process is None:
            return number == signal.SIGINT
        try:
            status = self._process.wait(GROUP_DELAY_S)
        except subprocess.TimeoutExpired:
            return False
        self.close()
        self._process = self._start()
        return status == -number

    def close(self) -> None:
        if self._process is not None:
            self._process.communicate()


def numbered(*names: str) -> list[int]:
    """Those of the signals that this system has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


@contextlib.contextmanager
def handled(
    numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    # Under `nohup` the script has inherited our indifference, and we keep ours.
    heeded = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


@contextlib.contextmanager
def relayed_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    bystander = _Bystander()

    def relay(number: int, frame: FrameType | None) -> None:
        if not bystander.got(number):
            child.send_signal(number)

    first, last = numbered("SIGRTMIN", "SIGRTMAX") or (0, -1)
    numbers = [*numbered(*_NAMES), *range(first, last + 1)]
    with contextlib.closing(bystander), handled(numbers, relay):
        yield


def exit_like(status: int) -> NoReturn:
    """End as the script did: with its status, or of its signal."""
    if status < 0 and sys.platform != "win32":
        import resource

        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        # The script's own core dump is the one of interest.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError, ValueError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
