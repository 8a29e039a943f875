"""The guarantee: the kernel refuses writes outside the shadow, and sockets in a re-run.

It guards against an honest script's side effects. It is no defence against a hostile one.
"""

import errno
import functools
import glob
import os
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gradsleuth.sandbox.environment import Access

_T = TypeVar("_T")

# Before this version (Linux 6.2), Landlock lets any file be truncated.
_MIN_LANDLOCK_ABI = 3
_DEVICES = (
    *("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"),
    *("/dev/tty", "/dev/ptmx", "/dev/pts"),
    *("/dev/nvidia*", "/dev/gdrdrv", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/accel*"),
    *("/dev/neuron*", "/dev/vfio", "/dev/infiniband"),
    # The CUDA driver names its threads through /proc.
    "/proc",
)
# DataLoader workers pass their batches through shared memory.
_SHARED_MEMORY = "/dev/shm"
# Looking up the user's name, and reaching the GPU, can go through these.
_SYSTEM_SOCKETS = (
    *("/run/nscd", "/run/systemd/userdb", "/var/lib/sss/pipes"),
    *("/run/nvidia-persistenced", "/run/nvidia-fabricmanager", "/tmp/nvidia-mps"),
)
# Landlock does not govern these, and seccomp cannot tell whose file is meant. They succeed and do
# nothing, because every `cp` and `shutil.copy` calls them.
_METADATA_CALLS = (
    *("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat"),
    *("utime", "utimes", "futimesat", "utimensat"),
    *("setxattr", "lsetxattr", "fsetxattr", "setxattrat"),
    *("removexattr", "lremovexattr", "fremovexattr", "removexattrat"),
)


@functools.cache
def why_unconfined() -> str | None:
    """Why this system cannot give the guarantee, or None if it can."""
    if sys.platform != "linux":
        return "it needs Landlock and seccomp, which only Linux has"
    try:
        import landlockpy
        import seccompy  # noqa: F401
    except ImportError as error:
        return f"the package {error.name} is not installed"
    try:
        abi = landlockpy.abi_version()
    except OSError:
        abi = 0
    if abi == 0:
        return "this kernel has no Landlock, or the container forbids it"
    if abi < _MIN_LANDLOCK_ABI:
        return f"this kernel has version {abi} of Landlock, and Linux 6.2 or newer is needed"
    try:
        call_confined(lambda: None, os.devnull, Access())
    except OSError as error:
        return f"the kernel refused the restrictions ({error})"
    return None


def call_confined(start: Callable[[], _T], root: str, access: Access) -> _T:
    """Call `start`, so that it and every process that it starts can write only below `root`."""

    def restricted() -> _T:
        _restrict_files(root, access)
        _restrict_calls(access)
        return start()

    # Both restrictions bind one thread and its descendants, so the rest of our process stays free.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(restricted).result()


def _restrict_files(root: str, access: Access) -> None:
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope

    unrestricted = AccessFS.EXECUTE | AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.IOCTL_DEV
    scope = Scope.SIGNAL
    if access.sockets:
        unrestricted |= AccessFS.RESOLVE_UNIX
    else:
        scope |= Scope.ABSTRACT_UNIX_SOCKET
    to_files = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
    grants = [
        *((path, ~unrestricted) for path in (root, _SHARED_MEMORY, *access.writable)),
        *((path, to_files) for pattern in _DEVICES for path in glob.glob(pattern)),
        *((path, AccessFS.RESOLVE_UNIX) for path in _SYSTEM_SOCKETS),
    ]
    with Ruleset(handled_fs=~unrestricted, handled_net=AccessNet.NONE, scoped=scope) as rules:
        for path, rights in grants:
            if os.path.exists(path):
                rules.allow_path(path, rights if os.path.isdir(path) else rights & to_files)
        rules.restrict()


def _restrict_calls(access: Access) -> None:
    import seccompy

    calls = seccompy.Filter()
    for name in _METADATA_CALLS:
        try:
            calls.errno(name, 0)
        except ValueError:  # ARM has only the newer forms.
            continue
    # A ring makes sockets and sets attributes without a system call for the filter to see.
    calls.errno("io_uring_setup", errno.ENOSYS)
    if not access.sockets:
        calls.allow("socket", args={0: socket.AF_UNIX})
        calls.allow("socket", args={0: socket.AF_NETLINK})
        calls.errno("socket", errno.EACCES)
    calls.load()
