"""Changes a number where the user sets it: in Python, or in a YAML, JSON or TOML file."""

import ast
import math
import os
import re
from collections.abc import Iterator

from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Replace, SetText
from gradsleuth.source.names import written
from gradsleuth.source.project import Project
from gradsleuth.source.values import entries, key_of, origins

_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def setting(
    project: Project, call: ast.AST | None, position: int | None, *names: str
) -> list[ast.expr]:
    """What a call is given for an argument, also through `**options` and parameter groups."""
    found = [value] if (value := tree.argument(call, position, *names)) else []
    if isinstance(call, ast.Call):
        found += [entry for name in names for entry in entries(project, name)]
    return found


def changes_to(
    project: Project, nodes: list[ast.expr], old: float, new: float, tolerance: float = 1e-6
) -> Iterator[Change]:
    """Ways to turn a value that the run saw as `old` into `new`, at the literal that sets it."""
    sources = list(dict.fromkeys(o for node in nodes for o in origins(project, node)))
    for source in sources:
        value = tree.number(source)
        if value is not None and math.isclose(value, old, rel_tol=tolerance):
            yield Replace(source, written(new, like=source))
    keys = sorted(set(filter(None, map(key_of, sources))))
    for path in _data_files(project) if keys else ():
        text = project.text(path) or ""
        pattern = (
            rf"""(?<![\w-])(?:{"|".join(map(re.escape, keys))})["']?\s*[:=][ \t]*({_NUMBER})"""
        )
        for match in re.finditer(pattern, text):
            commented = "#" in text[: match.start()].rpartition("\n")[2]
            if not commented and math.isclose(float(match[1]), old, rel_tol=tolerance):
                changed = text[: match.start(1)] + _positional(new) + text[match.end(1) :]
                yield SetText(path, text, changed)


def _positional(value: float) -> str:
    """YAML 1.1 reads `1e-3` as a string."""
    if isinstance(value, int):
        return str(value)
    return re.sub(r"(?<=\d)0+$", "", f"{float(written(value)):.15f}")


def _data_files(project: Project) -> list[str]:
    """Those that the source names."""
    paths = []
    for node in project.find(ast.Constant):
        if isinstance(node.value, str) and node.value.endswith(_SUFFIXES):
            for folder in (os.getcwd(), os.path.dirname(tree.file_of(node).path)):
                paths.append(os.path.normpath(os.path.join(folder, node.value)))
    return [path for path in dict.fromkeys(paths) if os.path.isfile(path)]
