"""Refuse, from an audit hook, the side effects that `redirect` did not catch.

Where the kernel confines the script this adds little. Elsewhere it is the last line.
"""

import errno
import os
import stat
import sys
from typing import Any

from gradsleuth.sandbox.inside.state import busy
from gradsleuth.sandbox.mirror import Mirror, is_within

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
FOLDER_HANDLES = ("dir_fd", "src_dir_fd", "dst_dir_fd")

# For each event, its paths: the position of the path, that of the folder's handle, and whether
# a link at the end is followed.
_CHANGES: dict[str, tuple[tuple[int, int | None, bool], ...]] = {
    "os.chmod": ((0, 2, True),),
    "os.chown": ((0, 3, True),),
    "os.link": ((0, 2, True), (1, 3, False)),
    "os.mkdir": ((0, 2, False),),
    "os.remove": ((0, 1, False),),
    "os.removexattr": ((0, None, True),),
    "os.rename": ((0, 2, False), (1, 3, False)),
    "os.rmdir": ((0, 1, False),),
    "os.setxattr": ((0, None, True),),
    "os.symlink": ((1, 2, False),),
    "os.truncate": ((0, None, True),),
    "os.utime": ((0, 3, True),),
}
_EVENTS = frozenset({"open", *_CHANGES})


def is_device(path: str) -> bool:
    try:
        return stat.S_ISCHR(os.stat(path).st_mode)
    except OSError:
        return False


def _handle_path(handle: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(handle, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.path.realpath(f"/proc/self/fd/{handle}")


def _check_change(mirror: Mirror, name: Any, handle: int | None, follow: bool) -> None:
    if isinstance(name, int):
        if sys.platform == "win32":
            return
        path = _handle_path(name)
        if is_within(path, "/dev/shm") or path.startswith("/memfd:"):
            return
    else:
        path = os.fsdecode(name)
        if not os.path.isabs(path):
            path = os.path.join(os.getcwd() if handle in (None, -1) else _handle_path(handle), path)
    if is_device(path):
        return
    if is_within(path, mirror.image):
        mirror.claim(path, follow=follow)
    folder, last = os.path.split(path)
    real = os.path.realpath(path) if follow else os.path.join(os.path.realpath(folder), last)
    if not mirror.is_direct(real):
        raise PermissionError(errno.EACCES, "gradsleuth keeps this run from changing", real)


def install(mirror: Mirror) -> None:
    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS or busy.now:
            return
        with busy:
            if event in _CHANGES:
                for path, handle, follow in _CHANGES[event]:
                    folder = None if handle is None else args[handle]
                    _check_change(mirror, args[path], folder, follow)
            elif args[2] & WRITE_FLAGS and not isinstance(args[0], int):
                _check_change(mirror, args[0], None, follow=True)

    sys.addaudithook(hook)
