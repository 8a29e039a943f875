"""The throwaway directory in which one execution happens."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from gradsleuth.sandbox.mirror import Mirror, copy_file, is_within

# Small files are copied, so that programs which we cannot redirect can still write to them.
_MAX_COPY_BYTES = 256 * 1024
# These two keep a shadow at a fraction of a second, however much data lies beside the script.
_MAX_TOTAL_BYTES = 16 * 1024 * 1024
_MAX_ENTRIES = 2000
_NEVER_OPENED = {"__pycache__", "node_modules", "site-packages"}


class ShadowError(Exception):
    """The shadow directory could not be made."""


@dataclass(frozen=True)
class Shadow:
    """An image of the user's files, in which the script can write freely."""

    root: str
    # The user's working directory, and the files that were replaced by edited ones.
    origin: str
    edited: tuple[str, ...] = ()

    @property
    def mirror(self) -> Mirror:
        return Mirror(self.root)

    @property
    def cwd(self) -> str:
        return self.mirror.inside(self.origin)

    @property
    def tmp(self) -> str:
        return os.path.join(self.root, "tmp")

    def user_path(self, path: str) -> str:
        """The user's own name for a path that the script saw."""
        return self.mirror.outside(path)

    def user_text(self, text: str) -> str:
        """`text`, a traceback for one, with the user's paths in place of the shadow's."""
        return text.replace(self.mirror.image, "")

    def user_bytes(self, data: bytes) -> bytes:
        return data.replace(os.fsencode(self.mirror.image), b"")

    def command(self, argv: Sequence[str]) -> list[str]:
        """`argv`, with scripts that are named by an absolute path taken from the shadow."""
        scripts = scripts_in(argv, self.origin)
        return [
            self.mirror.inside(scripts[word]) if word in scripts and os.path.isabs(word) else word
            for word in argv
        ]

    def downloads(self, before: float) -> dict[str, str]:
        """The files that the script fetched, by the user's path, for a later shadow to start with.

        They are the new files that it finished between its first connection and the time `before`,
        when training began. A checkpoint comes later, and so is never resumed from.
        """
        try:
            connected = os.stat(os.path.join(self.root, "connected")).st_ctime
        except FileNotFoundError:
            return {}
        found = {}
        for folder, _, names in os.walk(self.mirror.image):
            for entry in (os.path.join(folder, name) for name in names):
                path = self.user_path(entry)
                if connected <= os.lstat(entry).st_ctime < before and not os.path.lexists(path):
                    found[path] = entry
        return found

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        if os.path.exists(self.root):  # The script left a folder read-only.
            for folder, names, _ in os.walk(self.root):
                for child in (os.path.join(folder, name) for name in names):
                    if not os.path.islink(child):
                        os.chmod(child, stat.S_IRWXU)
            shutil.rmtree(self.root, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def scripts_in(argv: Sequence[str], cwd: str) -> dict[str, str]:
    """The words of a command that name a Python or shell script, with the real path of each."""
    suffixes = (".py", ".sh", ".ipynb")
    paths = {word: os.path.join(cwd, word) for word in argv if word.endswith(suffixes)}
    return {word: os.path.realpath(path) for word, path in paths.items() if os.path.isfile(path)}


def create(
    cwd: str,
    argv: Sequence[str] = (),
    *,
    edits: Mapping[str, bytes] | None = None,
    downloads: Mapping[str, str] | None = None,
) -> Shadow:
    """Make a shadow for running `argv` in `cwd`. `edits` gives new contents by the user's path."""
    cwd = os.path.realpath(cwd)
    edits = {os.path.realpath(os.path.join(cwd, path)): new for path, new in (edits or {}).items()}
    shadow = Shadow(os.path.realpath(tempfile.mkdtemp(prefix="gradsleuth-")), cwd, tuple(edits))
    try:
        _populate(shadow, argv, edits, downloads or {})
    except BaseException as error:
        shadow.remove()
        if isinstance(error, OSError):
            raise ShadowError(f"cannot make a shadow directory for {cwd}: {error}") from error
        raise
    return shadow


def _populate(
    shadow: Shadow, argv: Sequence[str], edits: Mapping[str, bytes], downloads: Mapping[str, str]
) -> None:
    mirror = shadow.mirror
    os.mkdir(shadow.tmp)
    top = mirror.inside(os.path.abspath(os.sep))
    os.makedirs(top)
    mirror.fill(top, os.path.abspath(os.sep))
    mirror.claim(shadow.origin)
    # Python looks for a script's modules beside its real path, so a script must be a copy.
    named = scripts_in(argv, shadow.origin)
    scripts = [mirror.claim(os.path.join(shadow.origin, word)) for word in named]
    _copy_small_things(mirror, dict.fromkeys([shadow.cwd, *map(os.path.dirname, scripts)]))
    for path, source in downloads.items():
        entry = mirror.claim(path, follow=False)
        if not os.path.lexists(entry):
            os.makedirs(os.path.dirname(entry), exist_ok=True)
            os.symlink(source, entry)
    for path, content in edits.items():
        entry = mirror.claim(path)
        mode = os.stat(entry).st_mode
        os.unlink(entry)  # It may be read-only.
        with open(entry, "wb") as file:
            file.write(content)
        os.chmod(entry, mode)


def _copy_small_things(mirror: Mirror, folders: Iterable[str]) -> None:
    """Replace stand-ins by real folders and copies, nearest first, while the budgets last."""
    queue = deque(folders)
    entries, size = _MAX_ENTRIES, _MAX_TOTAL_BYTES
    while queue:
        folder = queue.popleft()
        # Sources go first: they are what the script is most likely to resolve paths from.
        names = sorted(os.listdir(folder), key=lambda name: (not name.endswith(".py"), name))
        for entry in (os.path.join(folder, name) for name in names[:_MAX_ENTRIES]):
            source = mirror.original(entry)
            if source is None or not os.access(source, os.R_OK):
                continue
            status = os.stat(source)
            if stat.S_ISREG(status.st_mode) and status.st_size <= min(_MAX_COPY_BYTES, size):
                size -= status.st_size
                os.unlink(entry)
                copy_file(source, entry)
            elif stat.S_ISDIR(status.st_mode) and not is_within(mirror.root, source):
                count = _count_if_worth_opening(source, entries)
                if count is not None:
                    entries -= count
                    os.unlink(entry)
                    os.mkdir(entry)
                    mirror.fill(entry, source)
                    queue.append(entry)


def _count_if_worth_opening(folder: str, limit: int) -> int | None:
    """The number of entries in `folder`, unless it is a tool's own or has more than `limit`."""
    name = os.path.basename(folder)
    if name.startswith(".") or name in _NEVER_OPENED:
        return None
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        count = 0
        for count, entry in enumerate(listing, 1):
            if count > limit or entry.name in ("pyvenv.cfg", "conda-meta"):
                return None
        return count
    return None
