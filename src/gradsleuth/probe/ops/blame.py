"""Makes a call from frames that pose as its real callers.

torch calls a function mode in an op's place, and the mode calls the op. A warning from the op
would then name the mode's line, and be filtered and counted as the mode's.
"""

import functools
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

# Softmax warns furthest up: four frames above its own.
PYTHON_LEVELS = 4

_CALL = (lambda _posing, args, kwargs: _posing(*args, **kwargs)).__code__

Call = tuple[Callable[..., Any], Any, dict[str, Any]]


def from_callers(call: Call, frame: FrameType | None) -> tuple[Call, int]:
    """The same call, and the number of frames that it adds. `frame` has called the mode."""
    levels = 1
    if frame is not None and frame.f_code.co_name == "handle_torch_function":
        # A Python function has handed itself over, and is about to be called a second time.
        frame, levels = frame.f_back and frame.f_back.f_back, PYTHON_LEVELS
    added = 0
    while frame is not None and added < levels:
        code = _at(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)
        call, added = (FunctionType(code, frame.f_globals), call, {}), added + 1
        frame = frame.f_back
    return call, added


def is_posing(code: CodeType) -> bool:
    return code.co_qualname == _CALL.co_qualname and code.co_varnames == _CALL.co_varnames


@functools.lru_cache(maxsize=4096)
def _at(file: str, line: int, name: str) -> CodeType:
    return _CALL.replace(co_filename=file, co_firstlineno=line, co_name=name)
