"""The one way in which the probe patches torch."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

from gradsleuth.probe.torch_api.internals import hide_from_compiler, is_dynamo_compiling

# `warnings` and `logging` look through frames whose file name has these words in it, so a warning
# that passes a wrapper still names the line that it names without us.
WRAPPER_FILE = "<gradsleuth: importlib._bootstrap>"


class Around(Protocol):
    """Callbacks around a patched call. None may raise. A token of None means: not watched."""

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...
    def after(self, token: Any, result: Any) -> None: ...
    def failed(self, token: Any, error: BaseException) -> None: ...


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
    hide_from_compiler(wrapper)
    functools.update_wrapper(wrapper, original)
    wrapper.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
    return wrapper


class Patches:
    """Wraps attributes, and puts them back."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def wrap(self, owner: object, name: str, around: Around) -> None:
        original = vars(owner)[name]
        wrapper = _wrapper_for(original, around)
        setattr(owner, name, wrapper)

        def undo() -> None:
            # Whoever has patched over ours still calls it, so it stays, and does nothing.
            if vars(owner).get(name) is wrapper:
                setattr(owner, name, original)

        self._undo.append(undo)

    def on_removal(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def remove(self) -> None:
        while self._undo:
            self._undo.pop()()
