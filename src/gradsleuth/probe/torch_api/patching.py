"""The one way in which we patch torch."""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any, Protocol

from gradsleuth.probe.torch_api.internals import hide_from_compiler, is_dynamo_compiling
from gradsleuth.probe.torch_api.rewriting import rewritten

# `warnings` and `logging` look through frames whose file name has these words in it, so a warning
# that passes a frame of ours still names the line that it names without us.
WRAPPER_FILE = "<gradsleuth: importlib._bootstrap>"


class Around(Protocol):
    """Callbacks around a patched call. None may raise. A token of None means: not watched.

    An argument may come by position or by name, and one that was left out may come as its default.
    """

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def after(self, token: Any, result: Any) -> None: ...
    def failed(self, token: Any, error: BaseException) -> None: ...


@dataclass(frozen=True, slots=True)
class _Several:
    """For a `watch()` block in a process that is watched already."""

    arounds: tuple[Around, ...]

    @hide_from_compiler
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tokens = []
        for around in self.arounds:
            if (token := around.before(args, kwargs)) is not None:
                tokens.append((around, token))
        return tokens[::-1] or None

    @hide_from_compiler
    def after(self, token: Any, result: Any) -> None:
        for around, own in token:
            around.after(own, result)

    @hide_from_compiler
    def failed(self, token: Any, error: BaseException) -> None:
        for around, own in token:
            around.failed(own, error)


class _Slot:
    """Where a rewritten function finds its listeners."""

    def __init__(self, function: FunctionType) -> None:
        self.original: CodeType = function.__code__
        self.code = rewritten(function, self)
        self.listeners: tuple[Around, ...] = ()
        self.around: Around = _Several(())

    def plug(self, function: FunctionType, listeners: tuple[Around, ...]) -> None:
        self.listeners = listeners
        self.around = listeners[0] if len(listeners) == 1 else _Several(listeners)
        function.__code__ = self.code if listeners and self.code else self.original


_slots: weakref.WeakKeyDictionary[FunctionType, _Slot] = weakref.WeakKeyDictionary()


def _wrapper_for(original: Callable[..., Any], around: Around) -> Callable[..., Any]:
    before, after, failed = around.before, around.after, around.failed

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(*args, **kwargs)
        token = before(args, kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            # A bare `raise` does not add this frame back, so the traceback is as without us.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            if token is not None:
                failed(token, error)
            raise
        if token is not None:
            after(token, result)
        return result

    wrapper.__code__ = wrapper.__code__.replace(co_filename=WRAPPER_FILE)
    return functools.update_wrapper(hide_from_compiler(wrapper), original)


class Patches:
    """Listens to calls of functions, and leaves them as they were found."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def wrap(self, owner: object, name: str, around: Around) -> None:
        """Rewrite a function in place. One without Python source is replaced by a wrapper."""
        function = inspect.unwrap(vars(owner)[name])
        if isinstance(function, FunctionType):
            slot = _slots.get(function) or _slots.setdefault(function, _Slot(function))
            if slot.code is not None:
                return self._listen(function, slot, around)
        return self.on_removal(_replaced(owner, name, _wrapper_for(vars(owner)[name], around)))

    def _listen(self, function: FunctionType, slot: _Slot, around: Around) -> None:
        slot.plug(function, (*slot.listeners, around))
        self.on_removal(
            lambda: slot.plug(function, tuple(a for a in slot.listeners if a is not around))
        )

    def on_removal(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def remove(self) -> None:
        while self._undo:
            self._undo.pop()()


@contextmanager
def intercepted(owner: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Send calls of `owner.name` to `around(original, *args, **kwargs)`, which may change them.

    It is for experiments, and not for watching: the function is no longer the same object.
    """
    original, active = getattr(owner, name), True

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs) if active else original(*args, **kwargs)

    undo = _replaced(owner, name, wrapper)
    try:
        yield
    finally:
        active = False
        undo()


def _replaced(owner: object, name: str, wrapper: Callable[..., Any]) -> Callable[[], None]:
    own = vars(owner).get(name)
    setattr(owner, name, wrapper)

    def undo() -> None:
        # Whoever has patched over ours still calls it, so it stays, and does nothing.
        if vars(owner).get(name) is wrapper:
            delattr(owner, name) if own is None else setattr(owner, name, own)

    return undo
