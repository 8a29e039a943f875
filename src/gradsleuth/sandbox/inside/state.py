"""Which shadow this process is in, and how to replace a function there."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

import wrapt

from gradsleuth.sandbox.mirror import Mirror
from gradsleuth.sandbox.programs import HELD_BACK, leave_note
from gradsleuth.trace.plan import Sandbox

_SYSTEM = ("/proc", "/sys", *(f"/dev/{name}" for name in ("fd", "pts", "stdout", "stderr")))

# As wrapt calls it: with the function, its instance, and the arguments.
Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


class _Busy(threading.local):
    """Set while we work on the shadow ourselves, so that our own calls are left alone."""

    now = 0

    def __enter__(self) -> None:
        self.now += 1

    def __exit__(self, *_: object) -> None:
        self.now -= 1


class _State:
    def __init__(self) -> None:
        self.sandbox, self.mirror = Sandbox(""), Mirror("")
        self._noted: set[tuple[str, str]] = set()

    def move(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.mirror.move(sandbox.root, (*_SYSTEM, *sandbox.writable))
        self._noted.clear()

    def path(self, name: str) -> str:
        return os.path.join(self.sandbox.root, "run", name)

    def note(self, name: str, line: str) -> None:
        """Tell our own process something, once."""
        if (name, line) not in self._noted:
            self._noted.add((name, line))
            with busy:
                leave_note(self.path(name), line)


busy, state = _Busy(), _State()


def hold_back(what: str) -> None:
    state.note(HELD_BACK, what)


def wrap(module: str, name: str, wrapper: Wrapper) -> None:
    """Wrap a function once its module is imported, if this version of the library has it."""
    wrapt.register_post_import_hook(functools.partial(_wrap, name, wrapper), module)


def _wrap(name: str, wrapper: Wrapper, module: ModuleType) -> None:
    with contextlib.suppress(AttributeError):
        wrapt.wrap_function_wrapper(module, name, wrapper)


def argument(args: tuple[Any, ...], kwargs: Mapping[str, Any], position: int, name: str) -> Any:
    return args[position] if len(args) > position else kwargs.get(name)


def rebind(replacements: Mapping[int, Any], modules: Iterable[str], *, classes: bool) -> None:
    """Give modules that took a function by name the one that replaced it, found by its `id`."""
    for name in modules:
        if not issubclass(type(module := sys.modules.get(name)), ModuleType):
            continue
        # A lazy module would load on any other access.
        space = object.__getattribute__(module, "__dict__")
        for key, value in list(space.items()):
            if id(value) in replacements:
                space[key] = replacements[id(value)]
            elif classes and issubclass(type(value), type) and value.__module__ == name:
                for field, held in list(vars(value).items()):
                    if type(held) is staticmethod and id(held.__func__) in replacements:
                        setattr(value, field, staticmethod(replacements[id(held.__func__)]))
