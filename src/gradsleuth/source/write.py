"""Writes edited files: all or none, each in one step, with a copy of the original kept."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gradsleuth.source.files import decode, encode


class NotWritten(Exception):
    """Its text says why. The user's files are as they were."""


def write_all(before: Mapping[str, str], after: Mapping[str, str], copies: Path) -> dict[str, Path]:
    """`before` holds the texts that were tested against. Returns where each original is kept."""
    originals = {path: _unchanged(path, before[path]) for path in after}
    kept: dict[str, Path] = {}
    staged: dict[str, str] = {}
    done: list[str] = []
    try:
        for path, original in originals.items():
            kept[path] = _keep(path, copies)
            staged[path] = _stage(path, encode(original, after[path]))
        for path, temporary in staged.items():
            os.replace(temporary, os.path.realpath(path))
            done.append(path)
    except BaseException as error:
        for path in done:
            os.replace(_stage(path, originals[path]), os.path.realpath(path))
        for temporary in staged.values():
            Path(temporary).unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise NotWritten(f"cannot write {error.filename or path}: {error.strerror}") from None
        raise
    return kept


def _unchanged(path: str, text: str) -> bytes:
    try:
        data = Path(path).read_bytes()
        same = decode(data) == text
    except OSError as error:
        raise NotWritten(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        same = False
    if not same:
        raise NotWritten(f"{path} has changed since the run, so the patch was not tested on it")
    if not os.access(path, os.W_OK):
        raise NotWritten(f"{path} is read-only")
    return data


def _keep(path: str, copies: Path) -> Path:
    copies.mkdir(parents=True, exist_ok=True)
    copy, count = copies / f"{Path(path).name}.orig", 1
    while copy.exists():
        count += 1
        copy = copies / f"{Path(path).name}.{count}.orig"
    shutil.copy2(path, copy)
    return copy


def _stage(path: str, data: bytes) -> str:
    """Beside the file that a link leads to, since a rename is atomic only within a file system."""
    real = Path(os.path.realpath(path))
    descriptor, temporary = tempfile.mkstemp(dir=real.parent, prefix=".gradsleuth-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError, AttributeError):
            os.chown(temporary, real.stat().st_uid, real.stat().st_gid)
        shutil.copymode(real, temporary)
    except BaseException:
        os.unlink(temporary)
        raise
    return temporary
