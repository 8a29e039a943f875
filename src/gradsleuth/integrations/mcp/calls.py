"""One command in a process of its own, so that it can be cancelled and has a folder of its own."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.abc import Process
from mcp.server.mcpserver.exceptions import ToolError

from gradsleuth.rerun.follow import GRACE_S

POLL_S = 0.25
# A client may give up on a call of which it hears nothing.
HEARTBEAT_S = 5.0
# Of a script's output, only the end is ever read.
TAIL_BYTES, MAX_COMPLAINT = 64 * 1024, 2000
_OURS = "gradsleuth: "

# Is told the seconds so far, and what is being done.
OnProgress = Callable[[float, str], Awaitable[None]]


@dataclass(frozen=True)
class Done:
    status: int
    stdout: str
    stderr: str

    def failure(self) -> ToolError:
        last = self.stderr.strip()[-MAX_COMPLAINT:]
        return ToolError(last or f"gradsleuth ended with status {self.status}")


async def call(
    words: Sequence[str],
    folder: str,
    on_progress: OnProgress | None = None,
    environment: Mapping[str, str] | None = None,
    keeps_stdout: bool = True,
) -> Done:
    if not os.path.isdir(folder):
        raise ToolError(f"there is no folder {folder}, seen from {os.getcwd()}")
    env = {**(environment or os.environ), "NO_COLOR": "1", "PYTHONIOENCODING": "utf-8:replace"}
    with tempfile.TemporaryDirectory() as scratch:
        out, err = Path(scratch, "stdout"), Path(scratch, "stderr")
        with out.open("wb") as stdout, err.open("wb") as stderr:
            # The protocol has our own input and output, and the script must get neither.
            process = await anyio.open_process(
                [sys.executable, "-P", "-m", "gradsleuth", *words],
                stdin=subprocess.DEVNULL,
                stdout=stdout if keeps_stdout else subprocess.DEVNULL,
                stderr=stderr,
                cwd=folder,
                env=env,
            )
        try:
            await _follow(process, err, on_progress)
        finally:
            await _end(process)
        assert process.returncode is not None
        return Done(process.returncode, out.read_text("utf-8", "replace"), _tail(err))


async def _follow(process: Process, stderr: Path, on_progress: OnProgress | None) -> None:
    began, told, told_at = time.monotonic(), "", 0.0
    while process.returncode is None:
        with anyio.move_on_after(POLL_S):
            await process.wait()
        ours = (line for line in _tail(stderr).split("\n")[-2::-1] if line.startswith(_OURS))
        text, now = next(ours, told or "starting").removeprefix(_OURS), time.monotonic() - began
        if on_progress and (text != told or now > told_at + HEARTBEAT_S):
            told, told_at = text, now
            await on_progress(now, text)


async def _end(process: Process) -> None:
    """Asked to end, a command stops its executions and removes its shadows."""
    with anyio.CancelScope(shield=True):
        for stop in (process.terminate, process.kill):
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError), anyio.move_on_after(2 * GRACE_S):
                    stop()
                    await process.wait()
        await process.aclose()


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
        return file.read().decode(errors="replace")
