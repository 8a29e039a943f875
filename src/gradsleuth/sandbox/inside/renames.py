"""Lets a rename succeed where only the overlay stands in its way.

One file system may be several overlays, and without privilege none can move an existing folder.
"""

import errno
import functools
import os
import shutil
from collections.abc import Callable
from typing import Any

from gradsleuth.sandbox.inside.state import busy


def _or_by_copying(rename: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(rename)
    def renaming(src: Any, dst: Any, **folders: Any) -> None:
        try:
            return rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or busy.now or any(folders.values()):
                raise
        if os.path.isdir(src) and os.path.lexists(dst):
            os.rmdir(dst)
        elif os.path.lexists(dst):
            os.unlink(dst)
        with busy:
            shutil.move(src, dst)
        return None

    renaming.__module__ = "os"  # For pickle to find it.
    return renaming


def install() -> None:
    os.rename, os.replace = _or_by_copying(os.rename), _or_by_copying(os.replace)
