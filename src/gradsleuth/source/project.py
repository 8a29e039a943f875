"""All of the user's own files: those that a run saved, and those that they import."""

import ast
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from gradsleuth.findings import Span
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.files import read_text
from gradsleuth.source.tree import File, SomeNode

# Following imports must stay quick in a large repository.
MAX_FILES = 200

Place = Span | int | None


class Project:
    """A place is a span or the id of a site. Where it is not known, the answer is None."""

    def __init__(self, code: Code, edited: Mapping[str, str] | None = None) -> None:
        self.code = code
        self._texts = {**(edited or {}), **code.texts}
        self._files: dict[str, File | None] = {}
        self._found: dict[type, list[Any]] = {}

    def text(self, path: str) -> str | None:
        return self._texts.get(path) or read_text(path)

    def file(self, path: str) -> File | None:
        if path not in self._files:
            text = self.text(path)
            self._files[path] = tree.parse(path, text) if text else None
        return self._files[path]

    def node(self, place: Place) -> ast.AST | None:
        """The smallest node that holds a place."""
        span = self.code.at(place) if isinstance(place, int) else place
        file = self.file(span.file) if span else None
        return tree.at(file, span) if file and span else None

    def call(self, place: Place) -> ast.Call | None:
        return tree.enclosing(self.node(place), ast.Call)

    def stack(self, site: int) -> list[ast.AST]:
        """A site's node, and then the user's calls that led to it."""
        return [node for span in self.code.stack(site) if (node := self.node(span))]

    @cached_property
    def files(self) -> list[File]:
        found = [file for path in self.code.texts if (file := self.file(path))]
        for file in found:
            for imported in self._imported_by(file):
                if imported not in found and len(found) < MAX_FILES:
                    found.append(imported)
        return found

    def find(self, kind: type[SomeNode]) -> list[SomeNode]:
        if kind not in self._found:
            self._found[kind] = [node for f in self.files for node in tree.find(f.tree, kind)]
        return self._found[kind]

    def calls(self, *names: str) -> list[ast.Call]:
        return [call for call in self.find(ast.Call) if tree.called(call) in names]

    def module(self, importer: File, name: str, level: int = 0) -> File | None:
        """The user's file that an import names."""
        above = os.path.join(os.path.dirname(importer.path), *[os.pardir] * (level - 1))
        for root in [above] if level else self._roots:
            stem = os.path.normpath(os.path.join(root, *name.split(".")))
            for path in (f"{stem}.py", os.path.join(stem, "__init__.py")):
                if os.path.isfile(path):
                    return self.file(path)
        return None

    @cached_property
    def _roots(self) -> list[str]:
        roots = []
        for path in filter(os.path.isabs, self.code.texts):
            roots.append(os.path.dirname(path))
            while os.path.isfile(os.path.join(roots[-1], "__init__.py")):
                if roots[-1] == os.path.dirname(roots[-1]):
                    break
                roots.append(os.path.dirname(roots[-1]))
        return list(dict.fromkeys([*roots, os.getcwd()]))

    def _imported_by(self, file: File) -> Iterator[File]:
        for node in ast.walk(file.tree):
            if isinstance(node, ast.Import):
                yield from filter(None, (self.module(file, alias.name) for alias in node.names))
            elif isinstance(node, ast.ImportFrom):
                package = node.module or ""
                names = [package, *(f"{package}.{alias.name}" for alias in node.names)]
                yield from filter(None, (self.module(file, name, node.level) for name in names))
