"""Reads which libraries a script imports at its start, so that a server can import them for it.

They are taken in the script's order, through its own modules, and only up to the first statement
that could change what an import does.
"""

import ast
import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec, resolve_name
from pathlib import Path, PurePath

from gradsleuth.sandbox.shadow import Edits

_SETS_THE_SCENE = re.compile(
    r"environ\b(?!\.get\(|\[[^\]]*\](?! \S?= ))|putenv|dotenv|setup_root|sys\.modules\[|meta_path"
    r"|monkey|setdlopenflags|CDLL|LoadLibrary|sched_setaffinity|os\.(exec|fork|chdir)"
)
_NOT_ON_IMPORT = re.compile(r"if __name__ == '__main__':")
_MOVES_THE_PATH = re.compile(r"sys\.path\b|addsitedir")
# Once the path has changed, any other name may mean a module of the project's.
_NEVER_THE_PROJECTS = ("torch", "numpy", "torchvision", "scipy", "sklearn", "pandas")
# These set up, or make a connection, by being imported.
_NOT_AHEAD = ("gradsleuth", "comet_ml", "clearml", "mpi4py", "gevent", "eventlet", "pyrootutils")


class _Stop(Exception):
    """What follows may depend on something that only running the script can tell."""


class _Missing(_Stop):
    """There is no such module."""


def settings_in(statements: Iterable[str]) -> list[str]:
    return [statement for statement in statements if statement.startswith("os.")]


def entry_of(command: Sequence[str], cwd: str) -> tuple[str, str] | None:
    """The folder that Python puts on the path and the file that it runs, if both are plain."""
    if len(command) < 2 or command[0] != sys.executable or os.environ.get("PYTHONSAFEPATH"):
        return None
    if command[1] == "-m":
        stem = os.path.join(cwd, *command[2].split("."))
        files = (os.path.join(stem, "__main__.py"), f"{stem}.py")
        return next(((cwd, file) for file in files if os.path.isfile(file)), None)
    script = os.path.realpath(os.path.join(cwd, command[1]))
    return (os.path.dirname(script), script) if script.endswith(".py") else None


def statements_for(command: Sequence[str], cwd: str, edits: Edits) -> tuple[str, ...]:
    """Imports, and settings of the environment to constants."""
    if (entry := entry_of(command, cwd)) is None:
        return ()
    reader, found = _Reader(*entry, edits), []
    try:
        for statement in (
            reader.module(command[2], ["__main__"]) if command[1] == "-m" else reader.file(entry[1])
        ):
            found.append(statement)
    except (_Stop, RecursionError):
        pass
    return tuple(dict.fromkeys(found))


class _Reader:
    def __init__(self, folder: str, entry: str, edits: Edits) -> None:
        self._folder, self._entry, self._edits = folder, os.path.realpath(entry), edits
        self._seen: set[str] = set()
        # Functions and classes that would set the scene if they were called.
        self._setters: set[str] = set()
        self._variables: set[str] = set()
        self._path_moved = False

    def _exists(self, path: str) -> bool:
        return self._edits[path] is not None if path in self._edits else os.path.isfile(path)

    def _source_of(self, stem: str) -> str | None:
        return next(filter(self._exists, (os.path.join(stem, "__init__.py"), f"{stem}.py")), None)

    def file(self, path: str, package: str = "") -> Iterator[str]:
        if (path := os.path.realpath(path)) in self._seen:
            return
        self._seen.add(path)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self._edits.get(path) or Path(path).read_bytes())
        except (OSError, SyntaxError, ValueError):
            raise _Stop from None
        is_imported = path != self._entry
        for node in tree.body:
            if isinstance(node, ast.If) and is_imported and _NOT_ON_IMPORT.match(ast.unparse(node)):
                continue
            yield from self._statement(node, package)

    def _statement(self, node: ast.stmt, package: str) -> Iterator[str]:
        match node:
            case ast.Import(names):
                for alias in names:
                    yield from self.module(alias.name, [])
            case ast.ImportFrom(module, names, level):
                try:
                    name = resolve_name("." * level + (module or ""), package)
                except ImportError:
                    raise _Stop from None
                yield from self.module(name, [alias.name for alias in names])
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                text = ast.unparse(node)
                if self._sets_the_scene(text) or _MOVES_THE_PATH.search(text):
                    self._setters.add(name)
            case ast.Assign(
                [ast.Subscript(target, ast.Constant(str(key)))], ast.Constant(str())
            ) | ast.Expr(
                ast.Call(
                    ast.Attribute(target, "setdefault"), [ast.Constant(str(key)), ast.Constant()]
                )
            ) if ast.unparse(target) == "os.environ" and key not in self._variables:
                self._variables.add(key)
                yield ast.unparse(node)
            case _:
                if self._sets_the_scene(text := ast.unparse(node)):
                    raise _Stop
                self._path_moved |= bool(_MOVES_THE_PATH.search(text))
                # An import under `if` or `try` is left to the script, but may set the scene too.
                for inner in ast.walk(node):
                    if isinstance(inner, ast.Import | ast.ImportFrom):
                        with contextlib.suppress(_Missing):
                            if settings_in(self._statement(inner, package)):
                                raise _Stop

    def _sets_the_scene(self, text: str) -> bool:
        called = re.findall(r"(\w+)\(", text)
        return bool(_SETS_THE_SCENE.search(text)) or not self._setters.isdisjoint(called)

    def module(self, name: str, members: list[str]) -> Iterator[str]:
        top, root = name.partition(".")[0], self._folder
        if not self._source_of(os.path.join(root, top)):
            if top in sys.stdlib_module_names:
                return
            if top in _NOT_AHEAD or (self._path_moved and top not in _NEVER_THE_PROJECTS):
                raise _Stop
            spec = find_spec(top)
            if spec and spec.origin:
                if {"site-packages", "dist-packages"} & set(PurePath(spec.origin).parts):
                    yield (
                        f"from {name} import {', '.join(members)}" if members else f"import {name}"
                    )
                    return
                # It is installed for editing, or on PYTHONPATH: the user's own.
                root = str(PurePath(spec.origin).parents[bool(spec.submodule_search_locations)])
            elif not os.path.isdir(os.path.join(root, top)):
                raise _Missing
        parts = name.split(".")
        ways = [parts[:depth] for depth in range(1, len(parts) + 1)]
        for way in (*ways, *([*parts, member] for member in members)):
            if source := self._source_of(os.path.join(root, *way)):
                is_package = os.path.basename(source) == "__init__.py"
                yield from self.file(source, ".".join(way if is_package else way[:-1]))
