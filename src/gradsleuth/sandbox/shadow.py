"""The throwaway directory in which one execution happens."""

import contextlib
import os
import shutil
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gradsleuth.sandbox import overlay
from gradsleuth.sandbox.mirror import Mirror, copy_file, is_within

# Small files are copied, so that programs which we cannot redirect can still write to them.
_MAX_COPY_BYTES = 256 * 1024
# These two keep a shadow at a fraction of a second, however much data lies beside the script.
_MAX_TOTAL_BYTES = 16 * 1024 * 1024
_MAX_ENTRIES = 2000
_NEVER_OPENED = {"__pycache__", "node_modules", "site-packages"}

# The new bytes of each file by the user's path, or None for one that is removed.
Edits = Mapping[str, bytes | None]


class ShadowError(Exception):
    """The shadow directory could not be made."""


@dataclass(frozen=True)
class Shadow:
    """Takes the script's writes, through an overlay or else as a mirror of the user's files."""

    root: str
    # The user's working directory.
    origin: str
    overlaid: bool = False
    edits: Edits = field(default_factory=dict)
    # A mirror's root, with what an earlier execution fetched.
    downloads: str = ""

    @property
    def mirror(self) -> Mirror:
        return Mirror(self.root)

    @property
    def cwd(self) -> str:
        return self.origin if self.overlaid else self.mirror.inside(self.origin)

    @property
    def tmp(self) -> str:
        return os.path.join(self.root, "tmp")

    @property
    def run(self) -> Path:
        """Where the script's processes leave word for ours."""
        return Path(self.root, "run")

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
        scripts = {} if self.overlaid else scripts_in(argv, self.origin)
        return [
            self.mirror.inside(scripts[word]) if word in scripts and os.path.isabs(word) else word
            for word in argv
        ]

    def written(self) -> Iterator[tuple[str, str]]:
        """What the script may have written, each with the user's path for it."""
        tops = overlay.written(self.root) if self.overlaid else [(self.mirror.image, "")]
        for top, place in tops:
            for entry in files_below(top):
                path = os.path.join(place, os.path.relpath(entry, top)) if place else ""
                if self.overlaid:
                    # A device stands for a file that was removed.
                    if os.path.islink(entry) or os.path.isfile(entry) or os.path.isdir(entry):
                        yield entry, path
                elif not self.mirror.original(entry):
                    yield entry, self.user_path(entry)

    def notes(self, name: str) -> list[str]:
        """The distinct lines that the script's processes left under this name."""
        path = self.run / name
        return sorted(set(path.read_text(errors="replace").splitlines())) if path.exists() else []

    def keep(self, entry: str, path: str, kept: Mirror) -> str:
        """Move something that was written to `kept`, and return its place there."""
        os.makedirs(os.path.dirname(place := kept.inside(path)), exist_ok=True)
        with contextlib.suppress(OSError):
            if os.path.islink(entry):
                os.symlink(self.user_path(os.readlink(entry)), place)
            else:
                os.replace(entry, place)
        return place

    def remove(self) -> None:
        remove_tree(self.root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def scripts_in(argv: Sequence[str], cwd: str) -> dict[str, str]:
    """The words of a command that name a Python or shell script, with the real path of each."""
    suffixes = (".py", ".sh", ".ipynb")
    paths = {word: os.path.join(cwd, word) for word in argv if word.endswith(suffixes)}
    return {word: os.path.realpath(path) for word, path in paths.items() if os.path.isfile(path)}


def files_below(top: str) -> Iterator[str]:
    """Files, links and empty folders. Links are not followed."""
    with contextlib.suppress(OSError), os.scandir(top) as listing:
        for entry in list(listing):
            below = list(files_below(entry.path)) if entry.is_dir(follow_symlinks=False) else []
            yield from below or [entry.path]


def remove_tree(root: str) -> None:
    shutil.rmtree(root, ignore_errors=True)
    if os.path.exists(root):  # The script or the overlay left a folder read-only.
        for folder, names, _ in os.walk(root):
            for child in (os.path.join(folder, name) for name in names):
                if not os.path.islink(child):
                    with contextlib.suppress(OSError):
                        os.chmod(child, stat.S_IRWXU)
        shutil.rmtree(root, ignore_errors=True)


def create(
    root: str,
    cwd: str,
    argv: Sequence[str] = (),
    *,
    overlaid: bool = False,
    edits: Edits | None = None,
    downloads: str = "",
) -> Shadow:
    """Make a shadow at `root`, for running `argv` in `cwd`."""
    cwd = os.path.realpath(cwd)
    edits = {_edited_path(cwd, path, new): new for path, new in (edits or {}).items()}
    shadow = Shadow(root, cwd, overlaid, edits, downloads)
    try:
        os.makedirs(shadow.run)
        os.mkdir(shadow.tmp)
        if not overlaid:
            _populate(shadow, argv)
    except BaseException as error:
        shadow.remove()
        if isinstance(error, OSError):
            raise ShadowError(f"cannot make a shadow directory for {cwd}: {error}") from error
        raise
    return shadow


def _edited_path(cwd: str, path: str, new: bytes | None) -> str:
    """An edit goes through a link, and a removal takes the link itself."""
    folder, name = os.path.split(path := os.path.join(cwd, path))
    return os.path.join(os.path.realpath(folder), name) if new is None else os.path.realpath(path)


def write_edits(shadow: Shadow) -> None:
    """For an overlay, this must be called inside it."""
    # Removals go first, since a folder may take the place of a file.
    for path, content in sorted(shadow.edits.items(), key=lambda edit: edit[1] is not None):
        entry = path if shadow.overlaid else shadow.mirror.claim(path, follow=content is not None)
        before = os.lstat(entry) if os.path.lexists(entry) else None
        if before and stat.S_ISDIR(before.st_mode):
            shutil.rmtree(entry)
            before = None
        elif before:
            os.unlink(entry)  # It may be read-only.
        if content is not None:
            os.makedirs(os.path.dirname(entry), exist_ok=True)
            Path(entry).write_bytes(content)
            if before:
                os.chmod(entry, before.st_mode)
                # Cached bytecode is trusted while its source has the same size and second.
                os.utime(
                    entry, (before.st_atime, max(os.stat(entry).st_mtime, before.st_mtime + 1))
                )
        elif not shadow.overlaid:
            shadow.mirror.note_removed(entry)


def _populate(shadow: Shadow, argv: Sequence[str]) -> None:
    mirror = shadow.mirror
    top = mirror.inside(os.path.abspath(os.sep))
    os.makedirs(top)
    mirror.fill(top, os.path.abspath(os.sep))
    mirror.claim(shadow.origin)
    # Python looks for a script's modules beside its real path, so a script must be a copy.
    named = scripts_in(argv, shadow.origin)
    scripts = [mirror.claim(os.path.join(shadow.origin, word)) for word in named]
    _copy_small_things(mirror, dict.fromkeys([shadow.cwd, *map(os.path.dirname, scripts)]))
    link_downloads(shadow)
    write_edits(shadow)


def link_downloads(shadow: Shadow) -> None:
    """An overlay has them as a layer, and needs no links."""
    mirror, downloads = shadow.mirror, Mirror(shadow.downloads)
    for source in files_below(downloads.image) if shadow.downloads and not shadow.overlaid else ():
        entry = mirror.claim(downloads.outside(source), follow=False)
        os.makedirs(os.path.dirname(entry), exist_ok=True)
        if not os.path.isdir(entry):
            Path(entry).unlink(missing_ok=True)
            mirror.add(source, entry)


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
