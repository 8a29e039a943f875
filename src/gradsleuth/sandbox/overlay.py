"""The whole file system under its own paths, with every write going to the shadow.

The kernel does the copying, in a mount namespace, so native code and subprocesses see the same
files as Python does. Linux only.
"""

import contextlib
import ctypes
import glob
import os
import re
import socket
import stat
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from gradsleuth.sandbox.access import Access
from gradsleuth.sandbox.confine import DEVICES, SYSTEM_SOCKETS
from gradsleuth.sandbox.mirror import is_within

_OWN_ROOT, _NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x200, 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_MOUNT_SETATTR, _AT_CWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_CAPABILITY_VERSION = 0x20080522
_SHARED_MEMORY = "/dev/shm"
# A folder that has a mount below it is rebuilt, at one mount for each of its entries.
_MAX_ENTRIES = 500
# Where a system mounts on demand what no training reads.
_SYSTEM_AUTOMOUNTS = ("/proc", "/sys", "/dev", "/boot", "/efi")


def _libc(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    words = (os.fsencode(word) for word in (source, target, kind))
    _libc("mount", *words, ctypes.c_ulong(flags), options.encode() or None)


def _is_privileged() -> bool:
    """Whether every user of the machine exists in this namespace."""
    return Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        _libc("unshare", _NEW_MOUNTS)
    except PermissionError:
        # The script keeps its own ids. Were it root in there, it would look for root's files.
        _libc("unshare", _NEW_USERS | _NEW_MOUNTS)
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)


def _mounts() -> dict[str, str]:
    """The kind of file system at each mount point."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), fields[4])
        found[os.fsdecode(point)] = fields[fields.index(b"-") + 1].decode()
    return found


def _listening_sockets() -> set[str]:
    rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
    return {os.path.realpath(os.fsdecode(row[7])) for row in rows if row[7:] and row[7][:1] == b"/"}


class _View:
    """Builds, at `<root>/view`, what the script will take for `/`."""

    def __init__(self, root: str, downloads: str, own: Sequence[str]) -> None:
        self.root, self.top = root, os.path.join(root, "view")
        self.mounts = _mounts()
        self.layers: list[str] = []
        self._own, self._privileged = own, _is_privileged()
        os.mkdir(self.top)
        self._downloads = self._detached(downloads) if downloads and os.listdir(downloads) else ""

    def _detached(self, folder: str) -> str:
        """`folder` as a file system of its own, since one lower layer may not lie in another."""
        os.mkdir(target := os.path.join(self.root, "downloads"))
        os.mkdir(empty := os.path.join(self.root, "empty"))
        self._stack(target, [folder, empty])
        return target

    def _stack(self, target: str, lower: Sequence[str], layer: str = "") -> None:
        with contextlib.ExitStack() as handles:

            def name(folder: str) -> str:  # Commas and colons would end the option.
                handle = os.open(folder, os.O_PATH)
                handles.callback(os.close, handle)
                return f"/proc/self/fd/{handle}"

            options = "redirect_dir=on,index=off" if self._privileged else "userxattr"
            options += f",lowerdir={':'.join(map(name, lower))}"
            if layer:
                # Without `volatile`, the end of each execution would flush the whole disk.
                options += f",volatile,upperdir={name(layer + '/upper')}"
                options += f",workdir={name(layer + '/work')}"
            _mount("overlay", target, "overlay", options=options)

    def overlay(self, path: str, *, in_memory: bool = False) -> None:
        layer = os.path.join(self.root, "layers", os.urandom(4).hex())
        os.makedirs(layer)
        if in_memory:
            _mount("tmpfs", layer, "tmpfs")
        os.mkdir(layer + "/work")
        # Without privilege the kernel cannot copy another user's folder, so we do that for it.
        ways = {way for own in self._own for way in (own, *map(str, PurePath(own).parents))}
        for way in sorted({path} | {way for way in ways if is_within(way, path)}):
            self._folder_like(way, os.path.normpath(f"{layer}/upper/{os.path.relpath(way, path)}"))
        downloads = self._downloads and os.path.isdir(self._downloads + path)
        self._stack(self.top + path, [*[self._downloads + path] * bool(downloads), path], layer)
        Path(layer, "path").write_bytes(os.fsencode(path))
        self.layers.append(path)

    def _folder_like(self, source: str, folder: str) -> None:
        status = os.stat(source)
        os.mkdir(folder)
        os.chmod(folder, stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
        if self._privileged:
            os.chown(folder, status.st_uid, status.st_gid)

    def bind(self, path: str, *, writable: bool = False, source: str = "") -> None:
        target = self.top + path
        if not os.path.lexists(target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.mkdir(target) if os.path.isdir(path) else Path(target).touch()
        _mount(source or path, target, flags=_BIND | _RECURSIVE)
        if not writable:
            change = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
            arguments = (_AT_CWD, os.fsencode(target), _AT_RECURSIVE, change, ctypes.c_size_t(32))
            _libc("syscall", ctypes.c_long(_MOUNT_SETATTR), *arguments)

    def show(self, path: str) -> None:
        """Make `path` appear, as writable as it can be made."""
        if path in ("/proc", "/sys"):
            self.bind(path, writable=path == "/proc")
        elif path == "/dev":
            self._show_devices()
        elif os.path.isfile(path):
            self.bind(path)
        elif os.path.isdir(path):
            below = [point for point in self.mounts if point != path and is_within(point, path)]
            os.makedirs(self.top + path, exist_ok=True)
            try:
                self.overlay(path)
            except OSError:
                # Without privilege, no overlay may uncover what a mount hides.
                self._rebuild(path) if below else self.bind(path)
                return
            for point in below:
                if not any(other != point and is_within(point, other) for other in below):
                    self.show(point)

    def _rebuild(self, folder: str) -> None:
        names = os.listdir(folder) if os.access(folder, os.R_OK) else []
        if len(names) > _MAX_ENTRIES:
            raise OSError(f"{folder} has a mount below it, and too many entries")
        children = {os.path.join(folder, name) for name in names}
        for child in sorted(children):
            if os.path.islink(child):
                os.symlink(os.readlink(child), self.top + child)
            else:
                self.show(child)

    def _show_devices(self) -> None:
        """Only the devices that training needs: a read-only mount protects no disk or robot."""
        os.makedirs(self.top + "/dev", exist_ok=True)
        _mount("tmpfs", self.top + "/dev", "tmpfs", options="mode=755")
        links = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"}
        links |= {f"std{name}": f"fd/{n}" for n, name in enumerate(("in", "out", "err"))}
        for name, target in links.items():
            os.symlink(target, f"{self.top}/dev/{name}")
        os.mkdir(self.top + "/dev/pts")
        _mount("devpts", self.top + "/dev/pts", "devpts", options="newinstance,ptmxmode=666")
        for path in (path for pattern in DEVICES for path in glob.glob(pattern)):
            if not os.path.lexists(self.top + path):
                self.bind(path)
        os.mkdir(self.top + _SHARED_MEMORY)
        if os.path.isdir(_SHARED_MEMORY):
            self.overlay(_SHARED_MEMORY, in_memory=True)

    def show_sockets(self, *, every: bool) -> None:
        """An overlay shows a socket's file, but leads to no one behind it."""
        folders = [os.path.realpath(folder) for folder in SYSTEM_SOCKETS]
        for path in _listening_sockets():
            if every or any(is_within(path, folder) for folder in folders):
                with contextlib.suppress(OSError):
                    if stat.S_ISSOCK(os.stat(path).st_mode):
                        self.bind(path, writable=True)

    def cut_network(self) -> None:
        """Leave a loopback of the script's own, on which the ranks of a job find each other."""
        import fcntl

        _libc("unshare", _NEW_NETWORK)
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        hosts = Path(self.root, "hosts")
        hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n")
        self.bind(os.path.realpath("/etc/hosts"), source=str(hosts))

    def check(self, cwd: str) -> None:
        """Raise if the script would miss something that it has without the overlay."""
        mount = max((point for point in self.mounts if is_within(cwd, point)), default="/")
        if not any(is_within(cwd, path) and is_within(path, mount) for path in self.layers):
            raise OSError(f"{cwd} cannot be overlaid")
        status = os.stat(cwd)
        if not self._privileged and (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
            raise OSError(f"{cwd} belongs to another user or group")
        for point, kind in self.mounts.items():
            if kind == "autofs" and not any(is_within(point, it) for it in _SYSTEM_AUTOMOUNTS):
                raise OSError(f"{point} is mounted on demand")


def enter(
    root: str, cwd: str, access: Access, downloads: str = "", words: Iterable[str] = ()
) -> None:
    """Move this process, which has one thread, into the overlay. `words` are the command's."""
    _unshare()
    places = (cwd, os.path.expanduser("~"), os.path.dirname(root))
    view = _View(root, downloads, [os.path.realpath(it) for it in places if os.path.isdir(it)])
    # Programs expect `/` to be a mount.
    _mount(view.top, view.top, flags=_BIND)
    view.show("/")
    view.check(cwd)
    view.show_sockets(every=access.sockets and not access.own_network)
    for path in (os.path.join(root, "run"), *access.writable):
        view.bind(path, writable=True)
    for path in (os.path.realpath(os.path.join(cwd, word.rpartition("=")[2])) for word in words):
        # Like a socket, a named pipe would lead to no one.
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO(os.stat(path).st_mode):
                view.bind(path)
    if access.own_network:
        view.cut_network()
    os.chroot(view.top)
    os.chdir(cwd)


@contextlib.contextmanager
def visit(root: str, cwd: str, access: Access) -> Iterator[None]:
    """Be in an overlay for a while, and afterwards able to enter others."""
    _unshare()
    outside = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    enter(root, cwd, access)
    yield
    _libc("unshare", _OWN_ROOT)  # From the threads that were started meanwhile.
    _libc("setns", outside, _NEW_MOUNTS)
    os.close(outside)
    os.chdir(cwd)


def drop_privileges() -> None:
    """Give up what a user namespace granted, as `exec` would."""
    if os.geteuid():
        _libc("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))


def written(root: str) -> Iterator[tuple[str, str]]:
    """Each folder of the shadow that holds writes, with the user's path for it."""
    yield os.path.join(root, "view"), "/"
    for note in Path(root).glob("layers/*/path"):
        yield str(note.with_name("upper")), os.fsdecode(note.read_bytes())
