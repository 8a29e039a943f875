"""A process that imports a script's libraries once, and forks for each execution.

Each child enters a sandbox of its own, gets the probe, and runs the script as Python would.
"""

import atexit
import contextlib
import gc
import importlib
import importlib.machinery
import linecache
import os
import runpy
import select
import signal
import socket
import sys
import types
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from gradsleuth.probe.boot import boot
from gradsleuth.sandbox import confine, inside, overlay
from gradsleuth.sandbox.inside.state import rebind
from gradsleuth.sandbox.start import STREAMS, Start, enter, give_up, load
from gradsleuth.trace.plan import FOLDER_VARIABLE, STARTED, Plan

_REAP_EVERY_S = 0.01
# What the probe and the preludes patch.
_PATCHED = ("torch", "numpy.random", "random")
# It comes with Arrow, and starts again in a child.
_HARMLESS_THREADS = ("jemalloc_bg_thd",)


def main() -> NoReturn:
    requests, start = socket.socket(fileno=int(sys.argv[1])), load(sys.argv[2])
    os.set_inheritable(requests.fileno(), False)
    # Handlers run in reverse order. Taking torch apart after the last would cost a second.
    status = [1]
    atexit.register(lambda: _leave(status[0]))
    with _next_request(requests)[1] as news:
        # Imports make little garbage, and looking for it is a good part of their time.
        gc.disable()
        loaded = _load(start, *news.recv())
        names = _Names()
        gc.freeze()
        gc.enable()
        _check_threads()
        news.send(loaded)
    child = load(_serve(requests))
    _move_in(start, child)
    with names.following():
        boot(str(child.shadow.run))
    (child.shadow.run / STARTED).write_text(sys.executable)
    status[0] = _run(child.command[1:])
    sys.exit()


def _next_request(requests: socket.socket) -> tuple[str, Connection]:
    message, handles, _, _ = socket.recv_fds(requests, 8192, 1)
    if not handles:
        os._exit(0)
    return os.fsdecode(message), Connection(handles[0])


@contextlib.contextmanager
def _variables_read() -> Iterator[set[str]]:
    kind, read = type(os.environ), set[str]()
    original = kind.__getitem__

    def get(environment: Any, name: Any) -> Any:
        # Who goes through them all is after names of their own, as tqdm is.
        if sys._getframe(1).f_code.co_name not in ("__iter__", "copy"):
            read.add(os.fsdecode(name))
        return original(environment, name)

    kind.__getitem__ = get  # type: ignore[method-assign]
    yield read
    kind.__getitem__ = original  # type: ignore[method-assign]


def _load(
    start: Start, statements: Sequence[str], ours: Sequence[str]
) -> tuple[frozenset[str], ...]:
    """Returns the variables, packages and files that the imports depended on.

    An import runs a library's code, so it is confined as the script would be.
    """
    shadow, access = start.shadow, start.access
    with contextlib.ExitStack() as place:
        if shadow.overlaid:
            # Landlock would forbid the children to mount their own.
            place.enter_context(overlay.visit(shadow.root, shadow.origin, access))
            if start.confined:
                confine.restrict_calls(sockets=access.sockets, overlaid=True)
        elif start.confined:
            workspace = os.path.dirname(shadow.root)
            confine.restrict((workspace, *access.writable), sockets=access.sockets)
        inside.install(start.sandbox)
        # So that a library which asks for a GPU does not start CUDA, after which no fork works.
        asked = "PYTORCH_NVML_BASED_CUDA_CHECK"
        os.environ.setdefault(asked, "1")
        with _variables_read() as variables:
            for statement in statements:
                exec(statement, {"os": os})
            if "torch" in sys.modules:
                _rehearse(ours)
        if asked not in start.env:
            del os.environ[asked]
    spaces = [vars(it) for it in list(sys.modules.values()) if type(it) is types.ModuleType]
    files = {Path(space["__file__"]) for space in spaces if type(space.get("__file__")) is str}
    folders = {folder: os.path.realpath(folder) for folder in {file.parent for file in files}}
    return (
        frozenset(variables),
        frozenset(name.partition(".")[0] for name in sys.modules) - {"__main__"},
        frozenset(os.path.join(folders[file.parent], file.name) for file in files),
    )


def _rehearse(ours: Sequence[str]) -> None:
    """Do once what every child would do."""
    # Every optimizer imports this, and it takes as long as torch itself.
    import torch._dynamo  # noqa: F401

    from gradsleuth.probe.attach import Session

    for name in ours:
        importlib.import_module(name)
    # The probe keeps what it has compiled.
    Session(Plan(), lambda _: None).close("exit")


def _check_threads() -> None:
    """A child has none of them, and would wait for ever on OpenMP's or CUDA's."""
    # OpenBLAS ends its own before each fork.
    if not (pid := os.fork()):
        os._exit(0)
    os.waitpid(pid, 0)
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            name = (task / "comm").read_text().strip()
            if task.name != str(os.getpid()) and name not in _HARMLESS_THREADS:
                sys.exit(f"an import has started the thread {name}")


class _Names:
    """A library that takes a function by name would have taken the one that we put in its place."""

    def __init__(self) -> None:
        homes = tuple(f"{name}." for name in _PATCHED)
        self._takers: dict[int, set[str]] = {}
        held = []
        for name, module in list(sys.modules.items()):
            if issubclass(type(module), types.ModuleType) and not name.startswith("gradsleuth"):
                space = object.__getattribute__(module, "__dict__")
                for key, value in space.items():
                    if callable(value) and f"{name}.".startswith(homes):
                        held.append((space, key, value))
                    elif callable(value):
                        self._takers.setdefault(id(value), set()).add(name)
        self._taken = [entry for entry in held if id(entry[2]) in self._takers]

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        yield
        new = {id(old): space[key] for space, key, old in self._taken if space[key] is not old}
        rebind(new, {name for old in new for name in self._takers[old]}, classes=False)


def _serve(requests: socket.socket) -> str:
    """Returns only in a child, with the file that says what it is to do."""
    children: dict[int, Connection] = {}
    while True:
        if select.select([requests], [], [], _REAP_EVERY_S if children else None)[0]:
            path, news = _next_request(requests)
            if not (pid := os.fork()):
                os.setsid()
                # Only now may it be signalled as a group.
                news.send(os.getpid())
                requests.close()
                for connection in (news, *children.values()):
                    connection.close()
                return path
            children[pid] = news
        for pid in list(children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with children.pop(pid) as news, contextlib.suppress(OSError):
                    news.send(os.waitstatus_to_exitcode(status))


def _move_in(server: Start, start: Start) -> None:
    inside.install(start.sandbox)
    if not start.has_input:
        _open_as(0, os.devnull, os.O_RDONLY)
    for number, name in enumerate(STREAMS, 1):
        _open_as(number, str(start.shadow.run / name), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(number, (server.shadow.run / name).read_bytes())  # What the imports printed.
    try:
        enter(start)
    except OSError as error:
        give_up(start, error)
    # What the imports have set stays.
    for name in server.env.keys() - start.env.keys():
        os.environ.pop(name, None)
    for name, value in start.env.items():
        if os.environ.get(name) == server.env.get(name) or name == FOLDER_VARIABLE:
            os.environ[name] = value
    old, new = server.shadow.mirror.image, start.shadow.mirror.image
    sys.path[:] = [entry.replace(old, new, 1) for entry in sys.path]
    sys.path_importer_cache.clear()
    sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    sys.modules["multiprocessing.process"].ORIGINAL_DIR = os.getcwd()  # type: ignore[attr-defined]
    sys.orig_argv = list(start.command)


def _open_as(number: int, path: str, flags: int) -> None:
    if (handle := os.open(path, flags, 0o666)) != number:
        os.dup2(handle, number)
        os.close(handle)


def _run(words: Sequence[str]) -> int:
    """As `python *words` would, up to its exit status."""
    ours = vars(sys.modules["__main__"])
    script = sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__main__")
    vars(script).update({name: ours[name] for name in ours if name.startswith("__")})
    # From 3.13 on, the text of our `-c` would be shown for the script's own `exec`.
    getattr(linecache, "_interactive_cache", linecache.cache).clear()
    try:
        if words[0] == "-m":
            sys.argv[:] = ["-m", *words[2:]]
            sys.path.insert(0, os.getcwd())
            runpy._run_module_as_main(words[1])  # type: ignore[attr-defined]
        else:
            sys.argv[:] = words
            path = os.path.join(os.getcwd(), words[0])
            sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
            loader = importlib.machinery.SourceFileLoader("__main__", path)
            vars(script).update(__file__=path, __cached__=None, __loader__=loader)
            exec(loader.source_to_code(loader.get_data(path), path), vars(script))
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return (ending.code or 0) & 0xFF
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
        vars(sys)["last_exc"] = error
        sys.excepthook(type(error), error, error.__traceback__)
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _leave(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    if status < 0:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)
