"""Finds values that are set outside Python: on the command line, in the environment, in a file."""

import ast
import itertools
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from gradsleuth.source import tree
from gradsleuth.source.edits import SetText
from gradsleuth.source.project import MAX_FILES, Project
from gradsleuth.source.values import OPTIONS, flags_of, key_of

# A larger file is data, and not settings.
MAX_BYTES = 1 << 20
_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
_CONFIG_WORD = re.compile(r"conf|cfg", re.IGNORECASE)


@dataclass(frozen=True)
class Given:
    """A setting as the user wrote it: `lr: ` or `--lr `, and then its value."""

    lead: str
    value: str
    # As in "its value is set on the command line".
    where: str
    # It lies in a folder of configs, of which the run may have read none.
    maybe: bool = False
    # For a file: its path, its text, and where in that the value starts.
    place: tuple[str, str, int] | None = None

    def rewritten(self, value: str) -> SetText | None:
        if self.place is None:
            return None
        path, text, start = self.place
        return SetText(path, text, text[:start] + value + text[start + len(self.value) :])


def given_for(project: Project, nodes: Collection[ast.AST], *names: str) -> Iterator[Given]:
    """What may have set any of these expressions or names. That which usually wins comes first."""
    keys = sorted({*names, *filter(None, map(key_of, nodes))})
    # click, typer and Fire hand an option to the parameter of its name.
    variables = [node.id for node in nodes if isinstance(node, ast.Name)]
    yield from _on_command_line(project, {*keys, *variables})
    for node in nodes:
        if (key := key_of(node)) in os.environ and "env" in ast.unparse(node):
            yield Given(f"{key}=", os.environ[key], "in the environment")
    yield from _in_files(project, keys) if keys else ()


def _on_command_line(project: Project, keys: set[str]) -> Iterator[Given]:
    """`--lr 3`, `--optim.lr=3` and `+optim.lr=3`, the last first."""
    options = [set(flags_of(call)) for call in project.calls(*OPTIONS)]
    keys = keys.union(*(flags for flags in options if flags & keys))
    words = [*project.command, ""]
    for word, following in reversed(list(itertools.pairwise(words))):
        name, equals, value = word.partition("=")
        is_setting = equals or name.startswith("-")
        if is_setting and name.lstrip("-+").rpartition(".")[2].replace("-", "_") in keys:
            if not equals and not re.match(r"-[-a-z]", following):
                equals, value = " ", following
            yield Given(name + equals, value, "on the command line")


def _in_files(project: Project, keys: list[str]) -> Iterator[Given]:
    names = "|".join(map(re.escape, keys))
    pattern = re.compile(rf"""(["']?(?<![\w-])(?:{names})["']?[ \t]*[:=][ \t]*)([^\s,}}#]+)""")
    for path, named in _config_files(project).items():
        text = project.text(path) or ""
        for match in pattern.finditer(text):
            before = text[: match.start()].split("\n")
            if "#" not in before[-1]:
                where = f"in {os.path.relpath(path)}:{len(before)}"
                yield Given(match[1], match[2], where, not named, (path, text, match.start(2)))


def _config_files(project: Project) -> dict[str, bool]:
    """Those that the command or the source names, and then those in a folder of configs."""
    words = [(word.rpartition("=")[2], os.getcwd()) for word in project.command]
    for node in project.find(ast.Constant):
        if isinstance(node.value, str):
            folders = os.getcwd(), os.path.dirname(tree.file_of(node).path)
            words += [(node.value, folder) for folder in folders]
    named, searched = [], list[str]()
    for word, folder in dict.fromkeys(words):
        path = os.path.normpath(os.path.join(folder, word))
        if word.endswith(_SUFFIXES):
            named.append(path)
        elif _CONFIG_WORD.search(word) and os.path.isdir(path):
            searched += sorted(map(str, itertools.islice(Path(path).rglob("*"), MAX_FILES)))
    return {
        path: path in named
        for path in (*named, *searched)
        if path.endswith(_SUFFIXES) and os.path.isfile(path) and os.path.getsize(path) <= MAX_BYTES
    }
