"""Starts the commands that the cost benchmarks compare, and reads their CPU time."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
PYTHON = [sys.executable]
GRADSLEUTH = [sys.executable, "-m", "gradsleuth"]
WATCHED = [*GRADSLEUTH, "run", "--json", "result.json"]
# Otherwise glibc hands large blocks back and forth, at a cost that depends on the heap's layout.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
STEADY = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}
MEGABYTE = 1e6


class Failed(Exception):
    """A row has no figure. The text says why."""


@dataclass
class Measured:
    process: subprocess.Popen
    folder: Path
    # CPU seconds of the command and all that it started.
    cpu: float = 0.0
    # The same by the start of the loop and by the end of each turn, and the first process's part.
    clocks: list[float] = field(default_factory=list)
    launcher_clocks: list[float] = field(default_factory=list)

    @property
    def said(self) -> dict:
        lines = reversed((self.folder / "stdout").read_text().splitlines())
        return json.loads(next(line for line in lines if line.startswith('{"loop"')))

    @property
    def result(self) -> dict:
        return json.loads((self.folder / "result.json").read_text())

    def failure(self, what: str) -> Failed:
        command, stderr = " ".join(map(str, self.process.args)), self.folder / "stderr"
        return Failed(f"{command} {what}:\n{stderr.read_text()[-3000:]}")


def workload(launcher, *arguments):
    return [*launcher, str(HERE / "cost_workloads.py"), *map(str, arguments)]


def check_watched(watched: Measured, steps: int, plain: Measured | None = None) -> None:
    """A probe that had switched itself off would be cheap."""
    if watched.result["steps"] != steps or watched.result.get("problems"):
        raise watched.failure("was not watched to its end")
    if plain is not None and plain.said["loss"] != watched.said["loss"]:
        raise watched.failure("computed another loss")


def start(command, folder: Path, variables=STEADY_HEAP) -> Measured:
    environment = {**os.environ, **variables, **STEADY}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with open(folder / "stdout", "w") as stdout, open(folder / "stderr", "w") as stderr:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        return Measured(subprocess.Popen(command, cwd=folder, env=environment, **streams), folder)


def finish(runs: list[Measured], check=True) -> list[Measured]:
    for run in runs:
        _, status, usage = os.wait4(run.process.pid, 0)
        run.process.returncode = os.waitstatus_to_exitcode(status)
        run.cpu = usage.ru_utime + usage.ru_stime
    for run in runs:
        if check and run.process.returncode:
            raise run.failure("failed")
    return runs


def new_folder(scratch) -> Path:
    return Path(tempfile.mkdtemp(dir=scratch))


def together(*commands, scratch, variables=STEADY_HEAP, check=True) -> list[Measured]:
    return finish([start(command, new_folder(scratch), variables) for command in commands], check)


def in_turns(*commands, scratch, ranks: int, enough: Callable[[Measured], bool]) -> list[Measured]:
    """Let each workload train for one turn while the others wait, until the first has had enough.

    Whatever slows the machine for longer than a turn then slows all of them alike.
    """
    runs, doors = [], []
    with contextlib.ExitStack() as sockets:
        for command in commands:
            folder, door = new_folder(scratch), sockets.enter_context(socket.socket(socket.AF_UNIX))
            door.bind(str(folder / "turns"))
            door.listen()
            doors.append(door)
            runs.append(start(command, folder))
        players = []
        for run, door in zip(runs, doors, strict=True):
            lines = [sockets.enter_context(_accepted(door, run)) for _ in range(ranks)]
            _await_pause(run, lines)
            players.append((run, lines, psutil.Process(run.process.pid).children(recursive=True)))
        for run, _, children in players:
            _read_clocks(run, children)
        while not enough(runs[0]):
            for run, lines, children in players:
                for line in lines:
                    line.sendall(b".")
                _await_pause(run, lines)
                _read_clocks(run, children)
            # None keeps the place after a certain other, whose leavings in the caches it would get.
            players.insert(len(runs[0].clocks) % len(players), players.pop())
    return finish(runs)


def _accepted(door: socket.socket, run: Measured) -> socket.socket:
    door.settimeout(1)
    while run.process.poll() is None:
        with contextlib.suppress(TimeoutError):
            return door.accept()[0]
    raise run.failure("ended before its first step")


def _await_pause(run: Measured, lines: list[socket.socket]) -> None:
    if not all(line.recv(1) for line in lines):
        run.process.wait()
        raise run.failure("ended in the middle")


def _read_clocks(run: Measured, children: list[psutil.Process]) -> None:
    run.launcher_clocks.append(_cpu_seconds(run.process.pid))
    run.clocks.append(run.launcher_clocks[-1] + sum(_cpu_seconds(one.pid) for one in children))


def _cpu_seconds(pid: int) -> float:
    """By `clock_getcpuclockid`'s formula, which Python does not offer. /proc counts only ticks."""
    return time.clock_gettime(~pid << 3 | 2)
