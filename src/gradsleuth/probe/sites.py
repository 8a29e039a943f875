"""Finds the user's line behind an event."""

import inspect
import itertools
import linecache
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import Any

from msgspec.structs import replace

from gradsleuth.probe.packages import OURS, USER, package_of
from gradsleuth.probe.torch_api.rewriting import TOKEN
from gradsleuth.trace.base import Record
from gradsleuth.trace.process import Site, SourceFile
from gradsleuth.trace.source_text import decode

# Enough callers to tell two uses of a helper apart, and to find a `no_grad` around it.
MAX_USER_FRAMES = 5
# Code that is generated without end must not grow the trace without end.
MAX_SITES = 20_000
MAX_SOURCE_CHARACTERS = 4 << 20


class Sites:
    def __init__(self, write: Callable[[Record], None]) -> None:
        self._write = write
        self._packages: dict[str, str] = {}
        self._ids: dict[tuple[object, ...], int] = {}
        # Keys hold a code object's address, which is quick to hash. This keeps it from reuse.
        self._codes: list[CodeType] = []
        self._places: dict[Site, int] = {}
        self._files: set[str] = set()
        self._start_folder = os.getcwd()
        self.records: dict[int, Site] = {}

    def package(self, code: CodeType) -> str:
        path = code.co_filename
        if (package := self._packages.get(path)) is None:
            package = self._packages[path] = package_of(path)
        return package

    def here(self, frame: FrameType | None = None) -> int:
        """The innermost line of the user's at or above a frame."""
        frame = start = frame or sys._getframe(1)
        packages = self._packages
        key: list[object] = [""]
        while frame is not None:
            code = frame.f_code
            package = packages.get(code.co_filename)
            if package is None:
                package = self.package(code)
            if package is USER:
                key += (id(code), frame.f_lasti)
                if len(key) > 2 * MAX_USER_FRAMES:
                    break
            elif package and len(key) == 1:
                key[0] = package
            frame = frame.f_back
        site = self._ids.get(tuple(key))
        if site is None:
            site = self._chain((f.f_code, f.f_lasti) for f in frames_from(start))
        return site

    def of_traceback(self, traceback: TracebackType | None) -> int:
        entries = []
        outer = traceback.tb_frame.f_back if traceback else None
        while traceback is not None:
            entries.append((traceback.tb_frame.f_code, traceback.tb_lasti))
            traceback = traceback.tb_next
        return self._chain([*entries[::-1], *((f.f_code, f.f_lasti) for f in frames_from(outer))])

    def builder(self, instance: object) -> tuple[int, int]:
        """The line that is building an object, and a line inside its class's own `__init__`."""
        own = {
            getattr(inspect.unwrap(init), "__code__", None)
            for kind in type(instance).__mro__
            if (init := vars(kind).get("__init__")) is not None
        }
        inside = 0
        for frame in frames_from(sys._getframe(1)):
            is_user = self.package(frame.f_code) is USER
            if frame.f_code.co_name == "__init__" and frame.f_code in own:
                own.remove(frame.f_code)
                inside = self.here(frame) if is_user else inside
            elif is_user or self.package(frame.f_code):
                return self.here(frame), inside
        return 0, inside

    def add(
        self, file: str, line: int, column: int = 0, end_line: int = 0, end_column: int = 0
    ) -> int:
        """A site for a place that was noted earlier."""
        site = Site(len(self.records) + 1, self.snapshot(file), line, column, end_line, end_column)
        self.records[site.id] = site
        self._write(site)
        return site.id

    def called_by_user(self) -> bool:
        """Whether the patched function now running was called straight from the user's code."""
        for frame in frames_from(sys._getframe(1)):
            code = frame.f_code
            if not code.co_filename.startswith((OURS, "<gradsleuth")):
                if TOKEN in code.co_varnames and frame.f_back is not None:
                    code = frame.f_back.f_code
                return self.package(code) is USER
        return False

    def _chain(self, stack: Iterable[tuple[CodeType, int]]) -> int:
        via, places = "", []
        for code, offset in stack:
            package = self.package(code)
            if package is USER:
                places.append((code, offset))
            elif package and not places:
                via = package
        return self._site(via, places[:MAX_USER_FRAMES])

    def _site(self, via: str, places: list[tuple[CodeType, int]]) -> int:
        key = (via, *(part for code, offset in places for part in (id(code), offset)))
        if key in self._ids or len(self._ids) >= MAX_SITES:
            return self._ids.get(key, 0)
        if not places:
            return self._ids.setdefault(key, 0)
        caller = self._site("", places[1:])
        code, offset = places[0]
        self._codes.append(code)
        position = next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None))
        line, end_line, column, end_column = position
        site = Site(
            id=len(self.records) + 1,
            file=self.snapshot(code.co_filename),
            line=line or code.co_firstlineno,
            column=column or 0,
            end_line=(end_line or 0) if column is not None else 0,
            end_column=end_column or 0,
            function=code.co_qualname,
            caller=caller,
            via=via,
        )
        # The value trace compiles each statement twice, and both copies are one place.
        self._ids[key] = self._places.setdefault(replace(site, id=0), site.id)
        if self._ids[key] == site.id:
            self.records[site.id] = site
            self._write(site)
        return self._ids[key]

    def snapshot(self, filename: str) -> str:
        """Save a file's text with the run, since the user may edit it while the run goes on."""
        path = filename
        if not filename.startswith("<"):
            path = os.path.normpath(os.path.join(self._start_folder, filename))
        name = os.fsencode(path).decode(errors="replace")
        if path not in self._files:
            self._files.add(path)
            linecache.checkcache(path)
            text = "".join(linecache.getlines(path)) or _read_source(path)
            if len(text) <= MAX_SOURCE_CHARACTERS:
                self._write(SourceFile(name, text))
        return name


def _read_source(path: str) -> str:
    try:
        # A script that came through a pipe cannot be read again.
        return decode(Path(path).read_bytes()) if os.path.isfile(path) else ""
    except (OSError, ValueError):
        return ""


def variables_of(frame: FrameType) -> dict[str, Any]:
    code = frame.f_code
    if sys.version_info >= (3, 13) or not code.co_flags & inspect.CO_OPTIMIZED:
        return {**frame.f_globals, **frame.f_locals}
    # Older Pythons copy a function's variables into the dictionary that `locals()` returns.
    if frame.f_trace is not None or _asks_for_locals(code):
        return {}
    variables = {**frame.f_globals, **(copy := frame.f_locals)}
    copy.clear()
    return variables


def _asks_for_locals(code: CodeType) -> bool:
    """`vars(args)` does not."""
    if "locals" in code.co_names or "vars" not in code.co_names:
        return "locals" in code.co_names
    text = "".join(linecache.getlines(code.co_filename))
    return not text or bool(re.search(r"\bvars\b(?!\(\s*\w)", text))


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
