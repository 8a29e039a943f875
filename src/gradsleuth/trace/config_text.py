"""The values in a YAML, JSON or TOML text, each with its place. Both sides must read a file alike.

The libraries only find the places. Writing a document back through one would change its layout.
"""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

SUFFIXES = (".yaml", ".yml", ".json", ".toml")
# A file with more values than this is data, and not settings. It also ends a chain of aliases.
MAX_VALUES = 1000
# tomlkit gives a new string the quotes of the one that it replaces.
_MARK = r"""["']+\n?gradsleuth-(\d+)["']+"""
Key = tuple[str, ...]


@dataclass(frozen=True)
class Written:
    """`text[start:end]` is the value, without its quotes. In a list, its key is its position."""

    key: Key
    start: int
    end: int


def values_in(path: str, text: str) -> list[Written]:
    """Empty for a text that is not a table of settings."""
    suffix = path.rpartition(".")[2].lower()
    read = {"toml": _toml, "json": _json}.get(suffix, _yaml)
    try:
        found = list(itertools.islice(read(text), MAX_VALUES + 1))
    except Exception:  # Each library has errors of its own, and the script will meet them too.
        return []
    return found if len(found) <= MAX_VALUES else []


def _json(text: str) -> Iterator[Written]:
    """The json module tells no places. JSON is YAML, except that it may hold tabs."""
    if isinstance(json.loads(text), dict):
        yield from _yaml(text.replace("\t", " "))


def _yaml(text: str) -> Iterator[Written]:
    import yaml

    def walk(node: yaml.Node, key: Key) -> Iterator[Written]:
        if isinstance(node, yaml.MappingNode):
            for name, value in node.value:
                yield from walk(value, key if name.value == "<<" else (*key, str(name.value)))
        elif isinstance(node, yaml.SequenceNode):
            for index, value in enumerate(node.value):
                yield from walk(value, (*key, str(index)))
        elif isinstance(node, yaml.ScalarNode):
            # A node starts at its anchor or its tag.
            start, end = node.start_mark.index, node.end_mark.index - (node.style in ("'", '"'))
            is_verbatim = text.endswith(node.value, start, end)
            yield Written(key, end - len(node.value) if is_verbatim else start, end)

    if isinstance(root := next(yaml.compose_all(text, yaml.SafeLoader)), yaml.MappingNode):
        yield from walk(root, ())


def _toml(text: str) -> Iterator[Written]:
    """tomlkit tells no places but keeps the layout, so a mark in place of each value shows them."""
    import tomlkit

    document, found = tomlkit.parse(text), list[tuple[Key, str]]()

    def mark(holder: Any, key: Key) -> None:
        for name in list(holder) if isinstance(holder, dict) else range(len(holder)):
            if isinstance(holder[name], dict | list):
                mark(holder[name], (*key, str(name)))
            else:
                found.append(((*key, str(name)), tomlkit.item(holder[name]).as_string()))
                holder[name] = f"gradsleuth-{len(found) - 1}"

    mark(document, ())
    pieces, position = re.split(_MARK, document.as_string()), 0
    for between, number in zip(pieces[::2], pieces[1::2], strict=False):
        key, raw = found[int(number)]
        if not text.startswith(between + raw, position):
            return
        position += len(between + raw)
        quoted = raw[0] in "'\""
        yield Written(key, position - len(raw) + quoted, position - quoted)
