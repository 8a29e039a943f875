"""The user's line behind an operation."""

import functools
import itertools
import os
import sys
from types import CodeType, FrameType

import torch

from gradsleuth.probe.packages import USER, package_of
from gradsleuth.probe.sites import frames_from
from gradsleuth.trace.experiments import Place

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_package_of = functools.cache(package_of)


def user_place() -> Place | None:
    """The innermost expression of the user's that is being executed."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _package_of(frame.f_code.co_filename) != USER:
        frame = frame.f_back
    if frame is None:
        return None
    return _place(frame.f_code.co_filename, frame.f_code, frame.f_lasti)


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_OURS)


def is_validating() -> bool:
    """Whether torch.distributions is checking its arguments, which can only end in an error."""
    folder = os.path.join(_TORCH, "distributions")
    return any(
        frame.f_code.co_filename.startswith(folder) for frame in frames_from(sys._getframe())
    )


def definition(code: CodeType) -> Place | None:
    if _package_of(code.co_filename) != USER:
        return None
    return Place(code.co_filename, code.co_firstlineno)


# Equal code objects can come from different files, so the file is a part of the key.
@functools.lru_cache(maxsize=4096)
def _place(file: str, code: CodeType, offset: int) -> Place:
    line, end_line, column, end_column = next(
        itertools.islice(code.co_positions(), offset // 2, None)
    )
    if line is None or end_line is None or column is None or end_column is None:
        return Place(file, line or code.co_firstlineno)
    return Place(file, line, column, end_line, end_column)
