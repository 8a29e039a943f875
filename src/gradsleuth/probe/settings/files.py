"""Finds the config files that a script has read, and keeps of each only its plain settings.

Watching `open` would tell for certain, but would cost every script something, and come too late
for `watch()`. So a file counts if something names it, or if it agrees with the script's settings.
"""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gradsleuth.probe.settings.hydra import composed_files
from gradsleuth.trace.config_text import SUFFIXES, Written, values_in
from gradsleuth.trace.masking import MASK, is_secret, masked
from gradsleuth.trace.settings import ConfigFile, Entry, Setting, is_same
from gradsleuth.trace.source_text import decode

# PyYAML reads about 200 KB a second, and the script waits for it.
MAX_BYTES, MAX_TOTAL_BYTES = 32 << 10, 128 << 10
MAX_SEARCHED = 200
# A number, a word, a path or a reference. Other text may be a prompt or an example.
_PLAIN = re.compile(r"[\w.+/${}-]{1,80}")
_STRING = re.compile(r"""["']([^"'\n]{1,200})["']""")
_CONFIG_WORD = re.compile(r"conf|cfg", re.IGNORECASE)
_READS = re.compile(r"open|load|read|from_|conf|cfg", re.IGNORECASE)
_WRITES = re.compile(r"""["'][wax]b?\+?["']|dump|save|write""")


def config_files(
    arguments: Sequence[str],
    sources: Iterable[str],
    settings: Sequence[Setting],
    folders: Sequence[str],
    began: float,
) -> tuple[ConfigFile, ...]:
    """Paths count from any of `folders`. A file that has changed since `began` is an output."""
    named = [word.rpartition("=")[2] for word in reversed(arguments)]
    named += [str(s.value) for s in reversed(settings) if _CONFIG_WORD.search(s.name)]
    mentioned = [setting.value for setting in settings if isinstance(setting.value, str)]
    for line in reversed([line for text in sources for line in text.split("\n")]):
        if not line.lstrip().startswith("#") and not _WRITES.search(line):
            (named if _READS.search(line) else mentioned).extend(_STRING.findall(line))
    reader = _Reader(began)
    composed = composed_files()
    sure = [*reader.read(composed), *reader.read(_files(named, folders))]
    # Hydra has told which files of its folder it took.
    searched = () if composed else _searched([*named, *mentioned], folders)
    others = reader.read(_files(mentioned, folders) | dict.fromkeys(searched, ()), maybe=True)
    scored = sorted(((_agreement(file, settings), file) for file in others), key=lambda p: -p[0])
    return (*sure, *(file for score, file in scored if score > 0))


def _paths(words: Iterable[str], folders: Sequence[str]) -> Iterator[str]:
    for word, folder in itertools.product(dict.fromkeys(words), folders):
        yield os.path.normpath(os.path.join(folder, word))


def _files(words: Iterable[str], folders: Sequence[str]) -> dict[str, tuple[str, ...]]:
    return dict.fromkeys(_paths((w for w in words if w.lower().endswith(SUFFIXES)), folders), ())


def _searched(words: Sequence[str], folders: Sequence[str]) -> Iterator[str]:
    """What lies in a folder of configs, such as that of `f"configs/{name}.yaml"`."""
    names = (name for word in words for name in (word, os.path.dirname(word)))
    for folder in _paths((n for n in names if _CONFIG_WORD.search(os.path.basename(n))), folders):
        paths = itertools.islice(Path(folder).rglob("*"), MAX_SEARCHED * os.path.isdir(folder))
        yield from sorted(str(path) for path in paths if path.suffix.lower() in SUFFIXES)


def _agreement(file: ConfigFile, settings: Sequence[Setting]) -> float:
    """From -1, if the script holds another value for each entry, to 1."""
    held: dict[str, list[object]] = {}
    for setting in settings:
        held.setdefault(setting.name.rpartition(".")[2], []).append(setting.value)
    known = (entry for entry in file.entries if entry.key[-1] in held)
    agreed = [any(is_same(entry.value, value) for value in held[entry.key[-1]]) for entry in known]
    return (2 * sum(agreed) - len(agreed)) / len(file.entries)


class _Reader:
    """Reads each file once, and no more than the script should wait for."""

    def __init__(self, began: float) -> None:
        self._began, self._bytes_left = began, MAX_TOTAL_BYTES
        self._seen: set[str] = set()

    def read(self, paths: dict[str, tuple[str, ...]], maybe: bool = False) -> Iterator[ConfigFile]:
        """Each file, and then those that it builds on."""
        for path, package in paths.items():
            if not (text := self._text(path)):
                continue
            values = values_in(path, text)
            if re.match(r"\s*#\s*@package\s+_global_", text):
                package = ()
            kept, entries = _plain_part(text, values)
            if entries:
                yield ConfigFile(path, kept, entries, package, maybe)
            bases = _files(_bases(text, values), [os.path.dirname(path), os.getcwd()])
            yield from self.read(dict.fromkeys(bases, package), maybe)

    def _text(self, path: str) -> str:
        if path in self._seen or not path.isprintable() or not os.path.isfile(path):
            return ""
        self._seen.add(path)
        try:
            status = os.stat(path)
            if status.st_size > min(MAX_BYTES, self._bytes_left) or status.st_mtime > self._began:
                return ""
            self._bytes_left -= status.st_size
            return decode(Path(path).read_bytes())
        except (OSError, ValueError):
            return ""


def _bases(text: str, values: Sequence[Written]) -> Iterator[str]:
    for one in reversed(values):
        word = text[one.start : one.end]
        if one.key[0] == "defaults" and len(one.key) == 2:
            yield f"{word.removesuffix('.yaml')}.yaml"
        elif re.search(r"base|parent|inherit|include|extend|import|conf", one.key[0], re.I):
            yield word


def _plain_part(text: str, values: Sequence[Written]) -> tuple[str, tuple[Entry, ...]]:
    """The lines that hold a plain setting, with all other values masked, and those settings."""
    hidden = {
        (one.start, one.end)
        for one in values
        if not _PLAIN.fullmatch(value := text[one.start : one.end])
        or is_secret(".".join(one.key), value)
    }
    kept, position, starts = "", 0, dict[int, int]()
    # An alias shares the place of its anchor.
    for start, end in sorted({(one.start, one.end) for one in values}):
        kept += _outside_values(text[position:start])
        starts[start], value, position = len(kept), text[start:end], end
        kept += MASK + "\n" * value.count("\n") if value and (start, end) in hidden else value
    kept += _outside_values(text[position:])
    entries = []
    for one in values:
        is_named = "".join(one.key).isprintable() and not one.key[-1].isdecimal()
        if is_named and (one.start, one.end) not in hidden:
            *above, before = kept[: starts[one.start]].split("\n")
            value = text[one.start : one.end]
            entries.append(Entry(one.key, value, len(above) + 1, len(before.encode())))
    used = {entry.line for entry in entries}
    lines = (line * (number in used) for number, line in enumerate(kept.split("\n"), 1))
    return "\n".join(lines), tuple(entries)


def _outside_values(text: str) -> str:
    """Keys and comments."""
    return re.sub(r"#.*", lambda comment: masked(comment[0]), text)
