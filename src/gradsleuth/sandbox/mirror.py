"""A copy-on-write image of the file system, shared by the launcher and the confined process.

The user's `/a/b` is `<root>/fs/a/b` in the image. What has not been copied is a *stand-in*: a
symbolic link that points out of the image, at the original. A write first claims its path, which
turns the stand-ins on the way into real folders and files. The user's own links are kept as links,
but point into the image.
"""

import contextlib
import errno
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import PurePath

# Linux gives up on a path after as many links.
_MAX_LINKS = 40


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it. Both are absolute and normalised."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _link_target(path: str) -> str | None:
    try:
        return os.readlink(path).removeprefix("\\\\?\\")
    except OSError:
        return None


class Mirror:
    """The image under `root`. Paths in `direct`, and the rest of `root`, are used as they are."""

    def __init__(self, root: str, direct: Iterable[str] = ()) -> None:
        self.move(root, direct)

    def move(self, root: str, direct: Iterable[str]) -> None:
        self.root = root
        self.image = os.path.join(root, "fs")
        self.direct = (root, *direct)

    def inside(self, path: str) -> str:
        """Where the user's absolute `path` lies in the image."""
        if is_within(path, self.root):
            return path
        drive, rest = os.path.splitdrive(path)
        return self.image + (os.sep + drive.rstrip(":") if drive else "") + rest.rstrip(os.sep)

    def outside(self, path: str) -> str:
        """The user's path for one in the image. Any other path is returned as it is."""
        if not is_within(path, self.image):
            return path
        rest = path[len(self.image) :] or os.sep
        return f"{rest[1:2]}:{rest[2:]}" if sys.platform == "win32" else rest

    def is_direct(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self.direct)

    def original(self, entry: str) -> str | None:
        """What `entry` stands in for, if it is a stand-in."""
        target = _link_target(entry)
        if target and os.path.isabs(target) and not is_within(target, self.image):
            return target
        return None

    def add(self, source: str, entry: str) -> None:
        """Make `entry` stand in for `source`, or repeat `source` if that is a link."""
        target = _link_target(source)
        if target is None:
            target = source
        elif os.path.isabs(target):
            target = self.inside(target)
        os.symlink(target, entry, target_is_directory=os.name == "nt" and os.path.isdir(source))

    def view(self, path: str) -> str:
        """Where to read the absolute `path`: in the image if it differs there, else in place."""
        if self.is_direct(path):
            return path
        anchor, *names = PurePath(path).parts
        entry = self.inside(anchor)
        for depth, name in enumerate(names):
            entry = os.path.join(entry, name)
            source = os.path.join(anchor, *names[: depth + 1])
            if self.original(entry) == source:
                return path
            if not os.path.lexists(entry):
                return self.inside(path) if self._was_removed(source) else path
        return entry if names else path

    def claim(self, path: str, *, follow: bool = True, keep: bool = True) -> str:
        """Make the absolute `path` safe to write, and return where the write must go.

        With `follow` off, the entry itself is meant, as by `remove`, and not what it links to.
        With `keep` off, a file is about to be emptied, so its bytes are not copied.
        """
        if self.is_direct(os.path.normpath(self.outside(path))):
            return self.outside(path)
        here, *pending = PurePath(self.outside(path)).parts
        links = 0
        with self._locked():
            os.makedirs(self.inside(here), exist_ok=True)
            while pending:
                name = pending.pop(0)
                here = os.path.dirname(here) if name == os.pardir else os.path.join(here, name)
                if self.is_direct(here) and os.pardir not in pending:
                    return os.path.join(here, *pending)
                entry = self.inside(here)
                if not os.path.lexists(entry) and self._was_missed(here):
                    self.add(here, entry)
                if not (pending or follow):
                    break
                if source := self.original(entry):
                    self._replace(entry, source, keep=keep or bool(pending))
                elif target := _link_target(entry):
                    if (links := links + 1) > _MAX_LINKS:
                        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                    target = os.path.join(os.path.dirname(here), self.outside(target))
                    here, *pending = (*PurePath(target).parts, *pending)
        return self.inside(here)

    def note_removed(self, entry: str) -> None:
        """Keep the original of a claimed `entry` from showing through once it has been removed."""
        path = self.outside(entry)
        if path != entry and os.path.lexists(path):
            os.makedirs(self._tombstone(path), exist_ok=True)

    def _tombstone(self, path: str) -> str:
        return os.path.join(self.root, "removed", hashlib.sha256(os.fsencode(path)).hexdigest())

    def _was_removed(self, path: str) -> bool:
        if not os.path.isdir(os.path.join(self.root, "removed")):
            return False
        places = [path, *map(str, PurePath(path).parents)]
        return any(os.path.isdir(self._tombstone(place)) for place in places)

    def _was_missed(self, path: str) -> bool:
        """Whether `path` is absent only because it is new, or its folder cannot be listed."""
        return os.path.lexists(path) and not self._was_removed(path)

    def _replace(self, entry: str, source: str, *, keep: bool) -> None:
        """Put a real folder or file in the place of a stand-in."""
        # Built aside, so that another process never lists half a folder or reads half a file.
        with tempfile.TemporaryDirectory(dir=self.root) as aside:
            made = os.path.join(aside, "entry")
            if os.path.isdir(source):
                os.mkdir(made)
                self.fill(made, source)
                os.unlink(entry)
            elif keep and os.path.isfile(source):
                copy_file(source, made)
            else:
                open(made, "wb").close()
            os.replace(made, entry)

    def fill(self, folder: str, source: str) -> None:
        """Give the empty `folder` a stand-in for everything in `source`."""
        with contextlib.suppress(PermissionError):
            for name in os.listdir(source):
                if (child := os.path.join(source, name)) != self.root:
                    self.add(child, os.path.join(folder, name))

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """The ranks of a job claim the same folders at the same moment."""
        if sys.platform == "win32":
            yield
            return
        import fcntl

        handle = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
            yield
        finally:
            # A process forked meanwhile shares the handle, so closing alone would keep the lock.
            fcntl.flock(handle, fcntl.LOCK_UN)
            os.close(handle)


def copy_file(source: str, destination: str, mode: int | None = None) -> None:
    """Copy a file with its mode and times."""
    status = os.stat(source)
    # The mode is given at creation because a confined process cannot change one.
    mode = status.st_mode if mode is None else mode
    handle = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777)
    with open(handle, "wb") as copy, open(source, "rb") as file:
        shutil.copyfileobj(file, copy)
    os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns))
