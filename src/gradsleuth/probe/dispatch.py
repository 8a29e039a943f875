"""Hands events to the observers, and switches off one that fails."""

import signal
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from traceback import walk_tb
from typing import Any, Protocol, TypeVar

from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.base import Record
from gradsleuth.trace.process import ObserverFailed


class Listener(Protocol):
    name: str

    def __init__(self, probe: Any) -> None: ...

    def handlers(self) -> dict[str, Callable[..., Any]]: ...


SomeObserver = TypeVar("SomeObserver", bound=Listener)


class Dispatcher:
    def __init__(self, write: Callable[[Record], None]) -> None:
        self.write = write
        # Observers and hooks, by name.
        self.failed: set[str] = set()
        self._observers: list[Listener] = []
        self._route()

    def listen(self, kinds: Iterable[type[Listener]]) -> None:
        for kind in kinds:
            try:
                self._observers.append(kind(self))
            except Exception as error:
                self.fail(kind.name, error)
        self._route()

    def observer(self, kind: type[SomeObserver]) -> SomeObserver | None:
        return next((o for o in self._observers if isinstance(o, kind)), None)

    def hears(self, event: str) -> bool:
        return bool(self._handlers[event])

    def emit(self, event: str, *args: Any) -> None:
        for name, handler in self._handlers[event]:
            try:
                handler(*args)
            except Exception as error:
                self.fail(name, error)

    def ask(self, question: str) -> list[Any]:
        answers = []
        for name, handler in self._handlers[question]:
            try:
                answers.append(handler())
            except Exception as error:
                self.fail(name, error)
        return answers

    def fail(self, name: str, error: Exception) -> None:
        if _is_from_a_signal_handler(error):
            raise error
        # The script is about to meet the same error, and it is the script's.
        if name not in self.failed and not internals.is_kernel_assertion(error):
            self.failed.add(name)
            self.write(ObserverFailed(name, _describe(error)))
            self._route()

    def switch_off(self, also: str, kept: Collection[str], reason: str) -> None:
        """Stop nearly every observer, for something that the script does."""
        for name in {also, *(observer.name for observer in self._observers)}.difference(kept):
            self.failed.add(name)
            self.write(ObserverFailed(name, reason, expected=True))
        self._route()

    def _route(self) -> None:
        self._observers = [o for o in self._observers if o.name not in self.failed]
        handlers: dict[str, list[tuple[str, Callable[..., Any]]]] = defaultdict(list)
        for observer in self._observers:
            for event, handler in observer.handlers().items():
                handlers[event].append((observer.name, handler))
        self._handlers = handlers


def _is_from_a_signal_handler(error: Exception) -> bool:
    """Python runs a handler wherever it happens to be, and a script's time-out may land in ours."""
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__))


def _describe(error: Exception) -> str:
    traceback = error.__traceback__
    place = ""
    while traceback is not None:
        module = traceback.tb_frame.f_globals.get("__name__", "")
        if module.startswith("gradsleuth"):
            place = f" in {module}:{traceback.tb_lineno}"
        traceback = traceback.tb_next
    return f"{type(error).__name__}: {str(error)[:200]}{place}"
