"""Starts an execution as a fork of a process that has imported its libraries, where that is alike.

Nine tenths of a small training's time goes to imports. The other end is `inside/server.py`.
"""

import contextlib
import itertools
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path, PurePath

from gradsleuth.launch.process import Child
from gradsleuth.rerun import preload
from gradsleuth.sandbox.environment import PER_SHADOW
from gradsleuth.sandbox.shadow import link_downloads
from gradsleuth.sandbox.start import STREAMS, Start, cold
from gradsleuth.sandbox.workspace import Workspace
from gradsleuth.trace.plan import FOLDER_VARIABLE

# Set to 0, it makes every execution a new process.
FORK_VARIABLE = "GRADSLEUTH_FORK"
# One for the first execution, and one for re-runs if a library has noted that they are offline.
MAX_SERVERS = 2
_POLL_S = 0.05
_USES_HUB = re.compile(
    r"\w+ (huggingface_hub|\w*transformers|datasets|accelerate|peft|diffusers|timm|trl|evaluate)\b"
)
# Neither `-m` nor `-P` would leave the path and the flags as a script finds them.
_PROGRAM = "import sys; del sys.path[0]; from gradsleuth.rerun.inside.server import main; main()"


class _Forked:
    """A child of the server, which tells us its pid and later its status."""

    def __init__(self, news: Connection) -> None:
        self._news, self._waiting = news, threading.Lock()
        self.pid: int = news.recv()
        self.returncode: int | None = None

    def wait(self) -> int:
        with self._waiting:
            if self.returncode is None:
                with self._news:
                    try:
                        self.returncode = int(self._news.recv())
                    except (EOFError, OSError):  # The server was killed.
                        self.kill()
                        self.returncode = -signal.SIGKILL
            return self.returncode

    def kill(self) -> None:
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


@dataclass(frozen=True)
class _Server:
    start: Start
    statements: tuple[str, ...]
    requests: socket.socket
    # What its imports depended on.
    variables: frozenset[str]
    packages: frozenset[str]
    files: frozenset[str]

    def suits(self, start: Start, statements: Sequence[str], folder: str) -> bool:
        """Whether a new process would come to the state that the server is in."""
        ours, edits = self.start, start.shadow.edits
        variables = self.variables - {*PER_SHADOW, FOLDER_VARIABLE}
        beside = [*edits, *(str(path) for path in _modules_in(folder))]
        names = {os.path.relpath(path, folder).split(os.sep)[0] for path in beside}
        return (
            set(self.statements) <= set(statements)
            and preload.settings_in(self.statements) == preload.settings_in(statements)
            and all(ours.env.get(name) == start.env.get(name) for name in variables)
            and self.packages.isdisjoint(name.removesuffix(".py") for name in names)
            and self.files.isdisjoint(edits)
            # A fork could read them in the memory that it inherits.
            and ours.env.keys().isdisjoint(start.access.withheld)
            and ours.shadow.overlaid == start.shadow.overlaid
            and ours.access.sockets >= start.access.sockets
            and set(ours.access.writable) >= set(start.access.writable)
        )

    def fork(self, start: Start) -> _Forked:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(self.requests, [os.fsencode(start.save())], [theirs.fileno()])
            news = Connection(ours.detach())
        return _Forked(news)


def _modules_in(folder: str) -> list[Path]:
    return [*Path(folder).glob("*.py"), *Path(folder).glob("*/__init__.py")]


class Starter:
    """Starts the executions of one command. Any thread may call it."""

    def __init__(self, workspace: Workspace, ours: Sequence[str], late: Callable[[], bool]) -> None:
        """`ours` are the modules that plans will name. Once it is `late`, nothing is waited for."""
        self._workspace, self._ours, self._late = workspace, tuple(ours), late
        self._cleanup = contextlib.ExitStack()
        self._servers: list[_Server] = []
        self._turn = threading.Lock()
        # Elsewhere, a process that has loaded the system's frameworks cannot fork.
        can_fork = sys.platform == "linux" and os.environ.get(FORK_VARIABLE) != "0"
        self._tries = MAX_SERVERS if can_fork else 0

    def close(self) -> None:
        self._cleanup.close()

    def start(self, start: Start) -> Child:
        with self._turn:
            server = self._server_for(start) if self._servers or self._tries else None
        if server is not None:
            with contextlib.suppress(OSError, EOFError):  # The server was killed.
                return server.fork(start)
        return cold(start)

    def _server_for(self, start: Start) -> _Server | None:
        shadow = start.shadow
        command = [shadow.user_path(word) for word in start.command]
        if (entry := preload.entry_of(command, shadow.origin)) is None:
            return None
        statements = preload.statements_for(command, shadow.origin, shadow.edits)
        if any(
            shadow.user_path(start.env[name]) != start.env[name]
            for name in start.env
            if name.startswith("HF_")
        ):
            # Its cache lies in each mirror, and these would keep the server's.
            statements = tuple(itertools.takewhile(lambda it: not _USES_HUB.match(it), statements))
        for server in self._servers:
            if server.suits(start, statements, entry[0]):
                return server
        # Each change of the imports is tried too seldom to be worth a server.
        is_worth_one = not self._servers or statements == self._servers[0].statements
        has_import = len(statements) > len(preload.settings_in(statements))
        if not (has_import and self._tries and is_worth_one):
            return None
        self._tries -= 1
        if (new := self._serve(start, statements)) and new.suits(start, statements, entry[0]):
            self._servers.append(new)
            return new
        self._tries = 0
        return None

    def _serve(self, like: Start, statements: tuple[str, ...]) -> _Server | None:
        """None if the libraries left it unable to fork."""
        workspace = self._workspace
        shadow = workspace.new_shadow(overlaid=like.shadow.overlaid)
        # Libraries keep the paths that they find on import, and a shadow's are soon gone.
        old, new = (os.path.join(*PurePath(it.root).parts[-2:], "") for it in (like.shadow, shadow))
        env = {name: value.replace(old, new) for name, value in like.env.items()}
        start = replace(like, shadow=shadow, env=env, command=())
        requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        out, err = (shadow.run / name for name in STREAMS)
        with theirs, out.open("ab") as stdout, err.open("ab") as stderr:
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), start.save()],
                cwd=shadow.cwd,
                env={name: value for name, value in env.items() if name != FOLDER_VARIABLE},
                stdout=stdout,
                stderr=stderr,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        for undo in (process.wait, process.kill, requests.close):
            self._cleanup.callback(undo)
        ours_end, their_end = socket.socketpair()
        with Connection(ours_end.detach()) as news, contextlib.suppress(OSError, EOFError):
            with their_end:
                socket.send_fds(requests, [b"load"], [their_end.fileno()])
            news.send((statements, self._ours))
            while not news.poll(_POLL_S):
                if self._late():
                    raise EOFError
            loaded = news.recv()
            if not self._servers:
                # A library may make its folder of settings on import, and expect it later.
                for entry, path in list(shadow.written()):
                    if not os.path.lexists(path):
                        shadow.keep(entry, path, workspace.downloads)
                link_downloads(like.shadow)
            return _Server(start, statements, requests, *loaded)
        process.kill()
        return None
