"""Which functions take a path, and where in the shadow each must go."""

import os
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from gradsleuth.sandbox.inside.redirect import guard
from gradsleuth.sandbox.mirror import Mirror, is_within

Call = dict[Any, Any]
Route = Callable[[str, Call], str]


class Routes:
    """Where each kind of call must go. A route takes an absolute path and the call's arguments."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror

    def read(self, path: str, call: Call) -> str:
        if call.get("follow_symlinks") is False:
            return self.read_entry(path, call)
        return self.mirror.view(path)

    def read_entry(self, path: str, call: Call) -> str:
        """A stand-in must not look like a link: `os.walk` would skip the data behind it."""
        entry = self.mirror.view(path)
        return (is_within(entry, self.mirror.image) and self.mirror.original(entry)) or entry

    def write(self, path: str, call: Call, *, keep: bool = True) -> str:
        return path if guard.is_device(path) else self.mirror.claim(path, keep=keep)

    def overwrite(self, path: str, call: Call) -> str:
        return self.write(path, call, keep=False)

    def write_metadata(self, path: str, call: Call) -> str:
        place = self.mirror.claim(path, follow=call.get("follow_symlinks", True))
        # The kernel reports success for these whatever the path, and `Path.touch` needs the error.
        os.lstat(place)
        return place

    def write_entry(self, path: str, call: Call) -> str:
        return self.mirror.claim(path, follow=False)

    def remove(self, path: str, call: Call) -> str:
        entry = self.mirror.claim(path, follow=False)
        self.mirror.note_removed(entry)
        return entry

    def remove_folder(self, path: str, call: Call) -> str:
        entry = self.remove(path, call)
        return self.mirror.claim(entry) if self.mirror.original(entry) else entry

    def remove_tree(self, path: str, call: Call) -> str:
        entry = self.remove(path, call)
        source = self.mirror.original(entry)
        if source and is_within(entry, self.mirror.image) and os.path.isdir(source):
            os.unlink(entry)
            os.mkdir(entry)
        return entry

    def link_target(self, path: str, call: Call) -> str:
        return self.mirror.inside(path)

    def by_mode(self, path: str, call: Call) -> str:
        mode = str(call.get(1, call.get("mode", "r")))
        if "w" in mode and not call.get("opener"):
            return self.overwrite(path, call)
        return self.write(path, call) if set(mode) & set("wax+") else self.read(path, call)

    def by_flags(self, path: str, call: Call) -> str:
        flags = call.get(1) or call.get("flags") or 0
        if flags & guard.WRITE_FLAGS:
            return self.write(path, call, keep=not flags & os.O_TRUNC)
        return self.read_entry(path, call)

    def database(self, path: str, call: Call) -> str:
        name = call.get(0, call.get("database"))
        if not (isinstance(name, str) and name.startswith("file:")):
            return path if name == ":memory:" else self.write(path, call)
        address = urlsplit(name)
        if address.path in ("", ":memory:") or "mode=memory" in address.query:
            return path
        route = self.read if "mode=ro" in address.query else self.write
        place = route(os.path.abspath(unquote(address.path)), call)
        return f"file:{quote(place)}?{address.query}"

    def by_shared(self, path: str, call: Call) -> str:
        return self.write(path, call) if call.get(1, call.get("shared")) else self.read(path, call)


def table(to: Routes) -> Iterator[tuple[str, str, list[tuple[int, str, Route]]]]:
    """Each module and function, with the position, keyword and route of its paths."""
    for names, route in [
        ("stat access listdir statvfs getxattr listxattr", to.read),
        ("lstat readlink", to.read_entry),
        ("chdir truncate", to.write),
        ("chmod chown lchown utime setxattr removexattr", to.write_metadata),
        ("mkdir mkfifo", to.write_entry),
        ("remove unlink", to.remove),
        ("rmdir", to.remove_folder),
        ("open", to.by_flags),
    ]:
        for name in names.split():
            yield "os", name, [(0, "path", route)]
    for name, source, destination in [
        ("rename", to.remove, to.remove),
        ("replace", to.remove, to.remove),
        ("link", to.write, to.write_entry),
        ("symlink", to.link_target, to.write_entry),
    ]:
        yield "os", name, [(0, "src", source), (1, "dst", destination)]
    yield "builtins", "open", [(0, "file", to.by_mode)]
    yield "io", "open", [(0, "file", to.by_mode)]
    yield "shutil", "rmtree", [(0, "path", to.remove_tree)]
    for module in ("sqlite3", "sqlite3.dbapi2"):
        yield module, "connect", [(0, "database", to.database)]
    for module in ("torch.serialization", "torch"):
        yield module, "save", [(1, "f", to.overwrite)]
        yield module, "load", [(0, "f", to.read)]
    yield "torch", "from_file", [(0, "filename", to.by_shared)]
    yield "torch", "jit.load", [(0, "f", to.read)]
    yield "torch", "jit.RecursiveScriptModule.save", [(1, "f", to.overwrite)]
    yield "torch", "_C.ScriptFunction.save", [(1, "filename", to.overwrite)]
    # The second holds names of its own if it was imported before we were.
    for module in ("safetensors", "safetensors.torch"):
        yield module, "serialize_file", [(1, "filename", to.overwrite)]
        yield module, "safe_open", [(0, "filename", to.read)]
    yield "tokenizers", "Tokenizer.save", [(1, "path", to.overwrite)]
    yield "tokenizers", "Tokenizer.from_file", [(0, "path", to.read)]
    yield "tokenizers", "models.Model.save", [(1, "folder", to.write)]


def reroute(value: Any, route: Route, call: Call, mirror: Mirror) -> Any:
    """The argument to pass in place of `value`, which is kept wherever it leads to that place."""
    if not isinstance(value, str | bytes | os.PathLike) or not (name := os.fsdecode(value)):
        return value
    relative = not os.path.isabs(name)
    if relative and route.__name__ == "link_target":
        return value
    if relative and any(call.get(key) is not None for key in guard.FOLDER_HANDLES):
        return value
    path = os.path.join(os.getcwd(), name) if relative else name
    place = route(path, call)
    if place == path or (is_within(path, mirror.image) and is_within(place, mirror.image)):
        return value
    return os.fsencode(place) if isinstance(os.fspath(value), bytes) else place
