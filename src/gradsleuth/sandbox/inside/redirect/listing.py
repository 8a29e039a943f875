"""`os.scandir` in the shadow."""

import functools
import os
from collections.abc import Iterator
from typing import Any, Self

from gradsleuth.sandbox.inside.redirect.routes import Routes, reroute
from gradsleuth.sandbox.inside.state import busy
from gradsleuth.sandbox.mirror import Mirror, is_within


class _Entry:
    """An `os.DirEntry` under the script's own path, for which a stand-in is not a link."""

    def __init__(self, entry: os.DirEntry[Any], folder: Any, mirror: Mirror) -> None:
        self._entry, self._mirror = entry, mirror
        self.name = entry.name
        self.path = os.path.join(folder, entry.name)

    def _stands_in(self) -> bool:
        with busy:
            if not self._entry.is_symlink():
                return False
            folder, name = os.path.split(os.fsdecode(self._entry.path))
            entry = os.path.join(os.path.realpath(folder), name)
            return is_within(entry, self._mirror.image) and bool(self._mirror.original(entry))

    def is_symlink(self) -> bool:
        return self._entry.is_symlink() and not self._stands_in()

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_dir(follow_symlinks=follow_symlinks or self._stands_in())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_file(follow_symlinks=follow_symlinks or self._stands_in())

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._entry.stat(follow_symlinks=follow_symlinks or self._stands_in())

    def __fspath__(self) -> Any:
        return self.path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)


class _Listing:
    """What `os.scandir` returns for a folder of the shadow."""

    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


def patch_scandir(mirror: Mirror) -> None:
    original = os.scandir

    @functools.wraps(original)
    def scandir(path: Any = None) -> Any:
        if busy.now or isinstance(path, int):
            return original(path)
        folder = os.curdir if path is None else os.fspath(path)
        with busy:
            place = reroute(folder, Routes(mirror).read, {}, mirror)
            real = os.path.realpath(os.fsdecode(place))
            if place == folder and not is_within(real, mirror.image):
                return original(path)
            with original(place) as listing:
                return _Listing(iter([_Entry(entry, folder, mirror) for entry in listing]))

    os.supports_fd.add(scandir)
    os.scandir = scandir
