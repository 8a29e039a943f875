"""Starts a command in its shadow. As a program, this enters the sandbox and becomes the command."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gradsleuth.sandbox import confine, overlay
from gradsleuth.sandbox.access import Access
from gradsleuth.sandbox.mirror import Mirror
from gradsleuth.sandbox.shadow import Shadow, write_edits
from gradsleuth.trace.plan import Sandbox

STREAMS = ("stdout", "stderr")
# In a shadow's `run` folder: why the command was never reached.
UNSTARTED = "unstarted"


@dataclass(frozen=True)
class Start:
    """All that it takes to start one execution."""

    command: tuple[str, ...]
    env: Mapping[str, str]
    shadow: Shadow
    access: Access
    # Whether the kernel is to refuse what the shadow does not take.
    confined: bool
    has_input: bool = False

    @property
    def sandbox(self) -> Sandbox:
        shadow, access = self.shadow, self.access
        # In a mirror, the temporary folder may go by a shorter name.
        temporary = () if shadow.overlaid else (self.env["TMPDIR"],)
        return Sandbox(
            shadow.root,
            (*access.writable, *temporary),
            access.sockets,
            tuple(shadow.edits),
            shadow.overlaid,
            access.publishes,
        )

    def save(self) -> str:
        (path := Path(self.shadow.root, "start")).write_bytes(pickle.dumps(self))
        return str(path)


def load(path: str) -> Start:
    start: Start = pickle.loads(Path(path).read_bytes())
    return start


def enter(start: Start) -> None:
    """Put this process, which has one thread, in the sandbox for good."""
    shadow, access = start.shadow, start.access
    writable = (str(shadow.run), *access.writable)
    if shadow.overlaid:
        downloads = shadow.downloads and Mirror(shadow.downloads).image
        overlay.enter(shadow.root, shadow.origin, access, downloads, start.command)
        write_edits(shadow)
        overlay.drop_privileges()
    else:
        os.chdir(shadow.cwd)
    if start.confined:
        everything = os.sep if shadow.overlaid else shadow.root
        confine.restrict((everything, *writable), sockets=access.sockets, overlaid=shadow.overlaid)


def cold(start: Start) -> subprocess.Popen[bytes]:
    """A new process that leads its own session. Its output goes to the shadow's `run` folder."""
    out, err = (start.shadow.run / name for name in STREAMS)
    enters = start.confined or start.shadow.overlaid
    with out.open("ab") as stdout, err.open("ab") as stderr:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, start.save()] if enters else start.command,
            cwd=None if enters else start.shadow.cwd,
            env=None if enters else start.env,
            stdin=None if start.has_input else subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )


def give_up(start: Start, error: OSError) -> None:
    (start.shadow.run / UNSTARTED).write_text(str(error), errors="replace")
    os._exit(127)


def _become(start: Start) -> None:
    try:
        enter(start)
        # Python ignores these, and the command would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if start.command:
            os.execvpe(start.command[0], list(start.command), start.env)
    except OSError as error:
        give_up(start, error)


if __name__ == "__main__":
    _become(load(sys.argv[1]))
