"""The guarantee: the kernel refuses writes outside the shadow, and sockets in a re-run.

It guards against an honest script's side effects. It is no defence against a hostile one.
"""

import errno
import functools
import glob
import os
import socket
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

# Before this version (Linux 6.2), Landlock lets any file be truncated.
_MIN_LANDLOCK_ABI = 3
DEVICES = (
    *("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"),
    *("/dev/tty", "/dev/ptmx", "/dev/pts"),
    *("/dev/nvidia*", "/dev/gdrdrv", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/accel*"),
    *("/dev/neuron*", "/dev/vfio", "/dev/infiniband"),
)
# The CUDA driver names its threads through /proc.
_WRITABLE_FILES = (*DEVICES, "/proc")
# DataLoader workers pass their batches through shared memory.
_SHARED_MEMORY = "/dev/shm"
# Looking up the user's name, and reaching the GPU, can go through these.
SYSTEM_SOCKETS = (
    *("/run/nscd", "/run/systemd/userdb", "/var/lib/sss/pipes"),
    *("/run/nvidia-persistenced", "/run/nvidia-fabricmanager", "/tmp/nvidia-mps"),
)
# Landlock does not govern these, and seccomp cannot tell whose file is meant. They succeed and do
# nothing, because every `cp` and `shutil.copy` calls them. In an overlay they are harmless.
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
        # The restrictions bind one thread and its descendants, so our process stays free.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(restrict, (), sockets=False).result()
    except OSError as error:
        return f"the kernel refused the restrictions ({error})"
    return None


def restrict(writable: Iterable[str], *, sockets: bool, overlaid: bool = False) -> None:
    """From now on, this thread and all that it starts can write only below `writable`."""
    _restrict_files(writable, sockets)
    restrict_calls(sockets=sockets, overlaid=overlaid)


def _restrict_files(writable: Iterable[str], sockets: bool) -> None:
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope

    unrestricted = AccessFS.EXECUTE | AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.IOCTL_DEV
    scope = Scope.SIGNAL
    if sockets:
        unrestricted |= AccessFS.RESOLVE_UNIX
    else:
        scope |= Scope.ABSTRACT_UNIX_SOCKET
    to_files = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
    grants = [
        *((path, ~unrestricted) for path in (_SHARED_MEMORY, *writable)),
        *((path, to_files) for pattern in _WRITABLE_FILES for path in glob.glob(pattern)),
        *((path, AccessFS.RESOLVE_UNIX) for path in SYSTEM_SOCKETS),
    ]
    with Ruleset(handled_fs=~unrestricted, handled_net=AccessNet.NONE, scoped=scope) as rules:
        for path, rights in grants:
            if os.path.exists(path):
                rules.allow_path(path, rights if os.path.isdir(path) else rights & to_files)
        rules.restrict()


def restrict_calls(*, sockets: bool, overlaid: bool) -> None:
    import seccompy

    calls = seccompy.Filter()
    for name in () if overlaid else _METADATA_CALLS:
        try:
            calls.errno(name, 0)
        except ValueError:  # ARM has only the newer forms.
            continue
    # A ring makes sockets and sets attributes without a system call for the filter to see.
    calls.errno("io_uring_setup", errno.ENOSYS)
    if not sockets:
        calls.allow("socket", args={0: socket.AF_UNIX})
        calls.allow("socket", args={0: socket.AF_NETLINK})
        calls.errno("socket", errno.EACCES)
    calls.load()
