"""Attaches the probe to this process, and takes it off again."""

import atexit
import gc
import multiprocessing
import os
import pkgutil
import platform
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

import torch

from gradsleuth.probe.hooks import (
    backward,
    distributed,
    forward,
    loaders,
    losses,
    metrics,
    optimizers,
    provenance,
    rescaling,
    schedulers,
)
from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet, guarded
from gradsleuth.probe.observers.all import OBSERVERS
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api.patching import Patches
from gradsleuth.probe.tracebacks import remove_our_frames
from gradsleuth.trace.base import Record
from gradsleuth.trace.file import SUFFIX, Writer
from gradsleuth.trace.plan import RELEASE, STOP, Plan
from gradsleuth.trace.process import Header

# How long a halted process waits for the launcher to end its parent first.
RELEASE_WAIT_S = 10.0
_HOOKS = (
    provenance,
    forward,
    losses,
    backward,
    rescaling,
    optimizers,
    schedulers,
    loaders,
    metrics,
    distributed,
)

Sink = Callable[[list[Record]], None]


class Session:
    """The patches, and the probe that they report to."""

    def __init__(self, plan: Plan, sink: Sink) -> None:
        self.plan = plan
        self.probe = _new_probe(plan, sink)
        self.outlet = Outlet(self.probe)
        self.patches = Patches()
        for hooks in _HOOKS:
            try:
                hooks.install(self.patches, self.outlet)
            except Exception as error:
                for name in _names(hooks):
                    self.probe.fail(name, error)

    def adopt_existing_modules(self) -> None:
        def adopt(probe: Probe) -> None:
            for thing in gc.get_objects():
                # `isinstance` would wake lazy proxies through `__class__`.
                if issubclass(type(thing), torch.nn.Module):
                    probe.registry.adopt(thing)

        guarded(self.probe, "existing modules", adopt)

    def note_error(self, error: BaseException) -> None:
        guarded(self.probe, "crashes", lambda probe: probe.emit("on_error", "other", error, None))

    def finish(self, ending: str) -> None:
        self.outlet.probe = None
        guarded(self.probe, "finish", Probe.finish, ending)

    def close(self, ending: str) -> None:
        self.finish(ending)
        self.patches.remove()


def _names(hooks: ModuleType) -> set[str]:
    """Those under which the rules know a module's hooks."""
    kinds = (kind for kind in vars(hooks).values() if isinstance(kind, type))
    return {kind.name for kind in kinds if issubclass(kind, Hook) and hasattr(kind, "name")}


def _new_probe(plan: Plan, sink: Sink) -> Probe:
    probe = Probe(plan, sink)
    capability = torch.backends.cpu.get_cpu_capability()
    versions = (platform.python_version(), str(torch.__version__), capability)
    probe.write(Header(os.getpid(), time.time(), *versions))
    probe.listen([*OBSERVERS, *map(pkgutil.resolve_name, plan.observers)])
    return probe


class _Process:
    """A session that lasts as long as its process, and writes to the run's folder."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self._folder = folder
        self._stop_file = str(folder / STOP)
        self._held: list[Record] = []
        self._writer = self._new_writer()
        self.session = Session(plan, self._write)
        self._connect()
        self._excepthook, sys.excepthook = sys.excepthook, self._uncaught
        self.session.patches.wrap(os, "_exit", _HardExit(self.session.outlet, self.at_exit))
        # Handlers run in reverse order, so this one comes after all of the script's.
        atexit.register(self.at_exit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

    def _new_writer(self) -> Writer:
        # Nodes that share the folder may share a pid.
        return Writer(self._folder / f"{os.getpid()}-{os.urandom(4).hex()}{SUFFIX}")

    def _connect(self) -> None:
        probe = self.session.probe
        probe.should_stop = lambda: os.path.exists(self._stop_file)
        probe.halt = self._halt

    def _write(self, records: list[Record]) -> None:
        probe = self.session.probe
        self._held += records
        if torch.utils.data.get_worker_info() is not None:
            self.session.outlet.probe, self._held = None, []
        # Launchers and helper processes import torch too. They leave no trace.
        elif probe.registry.models or probe.fits.recorded or probe.backwards or probe.crashed:
            held, self._held = self._held, []
            self._writer.write(held)

    def _forked(self) -> None:
        session, parent = self.session, self.session.probe
        if session.outlet.probe is None:
            return
        session.outlet.probe = None
        with suppress(Exception):
            parent.flow.leave()
            if parent.local.in_loader or parent.local.starting_epoch:
                return
            self._held, self._writer = [], self._new_writer()
            session.probe = session.outlet.probe = _new_probe(session.plan, self._write)
            self._connect()
            for info in list(parent.registry.modules.values()):
                if (module := info.ref()) is not None:
                    session.probe.registry.adopt(module)

    def _uncaught(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        with suppress(Exception):
            traceback = remove_our_frames(error)
        self.session.note_error(error)
        self._excepthook(kind, error, traceback)

    def at_exit(self) -> None:
        if self.session.outlet.probe is None:
            return
        # The interpreter leaves this behind even if the script has an excepthook of its own.
        error = getattr(sys, "last_value", None)
        if error is None:
            self.session.finish("exit")
        elif isinstance(error, KeyboardInterrupt):
            self.session.finish("interrupt")
        else:
            self.session.note_error(error)
            self.session.finish("crash")

    def _halt(self) -> None:
        """End the process so that no handler, `finally` or atexit of the script's can save."""
        with suppress(OSError):
            Path(self._stop_file).touch()
        self.session.finish("stop")
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        # A parent that saw this process end would carry on, and might save what it was sent.
        deadline = time.monotonic() + RELEASE_WAIT_S
        while not (self._folder / RELEASE).exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        with suppress(Exception):
            for child in multiprocessing.active_children():
                child.terminate()
        os._exit(0)


class _HardExit(Hook):
    """Forked workers, and some scripts, leave by `os._exit`, which runs no atexit handler."""

    name = "exit"

    def __init__(self, outlet: Outlet, finish: Callable[[], None]) -> None:
        super().__init__(outlet)
        self._finish = finish

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        self._finish()


_process: _Process | None = None


def attach_to_process(folder: Path, plan: Plan) -> None:
    global _process
    _process = _Process(folder, plan)
