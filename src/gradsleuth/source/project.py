"""All of the user's own files: those that a run saved, and those that they import."""

import ast
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from gradsleuth.source.code import Code
from gradsleuth.source.files import read_text
from gradsleuth.source.tree import File

# Following imports must stay quick in a large repository.
MAX_FILES = 200


class Project(Code):
    """For edits. A rule reads only what was saved, so that a report is the same on any day."""

    def __init__(
        self,
        code: Code,
        edited: Mapping[str, str] | None = None,
        command: Sequence[str] = (),
        only_saved: bool = False,
    ) -> None:
        """`edited` holds texts that the run saw in place of files."""
        super().__init__(code.texts, code.sites, code.callers, code.settings)
        self.command, self._edited = command, edited or {}
        # A shell script may have given the script arguments that the command does not show.
        self.arguments = code.settings.arguments or command[1:]
        saved = {module.path: module.text for module in code.settings.modules}
        self._read = saved.get if only_saved else read_text

    def text(self, path: str) -> str | None:
        return self.texts.get(path) or self._edited.get(path) or self._read(path)

    @cached_property
    def files(self) -> list[File]:
        found = [file for path in self.texts if (file := self.file(path))]
        for file in found:
            for imported in self._imported_by(file):
                if imported not in found and len(found) < MAX_FILES:
                    found.append(imported)
        return found

    def imported(self, importer: File, name: str, level: int = 0) -> File | None:
        """The user's file that an import names."""
        above = os.path.join(os.path.dirname(importer.path), *[os.pardir] * (level - 1))
        for root in [above] if level else self._roots:
            stem = os.path.normpath(os.path.join(root, *name.split(".")))
            for path in (f"{stem}.py", os.path.join(stem, "__init__.py")):
                if self.text(path) is not None:
                    return self.file(path)
        return None

    @cached_property
    def _roots(self) -> list[str]:
        roots = []
        for path in filter(os.path.isabs, self.texts):
            roots.append(os.path.dirname(path))
            while os.path.isfile(os.path.join(roots[-1], "__init__.py")):
                if roots[-1] == os.path.dirname(roots[-1]):
                    break
                roots.append(os.path.dirname(roots[-1]))
        return list(dict.fromkeys([*roots, os.getcwd()]))

    def _imported_by(self, file: File) -> Iterator[File]:
        for node in ast.walk(file.tree):
            if isinstance(node, ast.Import):
                yield from filter(None, (self.imported(file, alias.name) for alias in node.names))
            elif isinstance(node, ast.ImportFrom):
                package = node.module or ""
                names = [package, *(f"{package}.{alias.name}" for alias in node.names)]
                yield from filter(None, (self.imported(file, name, node.level) for name in names))


class SavedProject(Project):
    """For a rule that follows a value across files, and must not read today's from the disk."""

    def text(self, path: str) -> str | None:
        return self.texts.get(path)
