"""Settings: `[tool.gradsleuth]` in pyproject.toml, flags, and comments in the user's code."""

import codecs
import difflib
import re
import reprlib
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.metric_names import Metric, parse_metric
from gradsleuth.rules.catalogue import catalogue, families

LEVELS = ("error", "warning")
# The largest projects' files are a few hundred kilobytes, and parsing takes a second a megabyte.
MAX_BYTES = 4_000_000
_TABLE = ("tool", "gradsleuth")
_KEYS = ("select", "ignore", "fail-on", "stop-on", "metric", "groups", "time")
# A word this close to one of ours has a slip or two of the keyboard in it.
_ALIKE = 0.8
_COMMENT = re.compile(r"#\s*gradsleuth\s*:\s*ignore\b\s*(?:\[([^\]]*)\])?", re.IGNORECASE)


@dataclass(frozen=True)
class Config:
    # Names of rules or families. With no selection, all are selected.
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    fail_on: str | None = None
    stop_on: str | None = None
    metric: Metric | None = None
    # The columns that hold each row's group and its time.
    groups: str = ""
    time: str = ""

    def selects(self, rule: str) -> bool:
        return not self.select or _covers(self.select, rule)

    def ignores(self, rule: str) -> bool:
        """A rule that is selected by its own name is not ignored with its family."""
        return rule in self.ignore or (_covers(self.ignore, rule) and rule not in self.select)


def _covers(names: Iterable[str], rule: str) -> bool:
    return not {rule, catalogue()[rule].family}.isdisjoint(names)


def load_config(
    start: Path,
    select: Iterable[str] | None = None,
    ignore: Iterable[str] | None = None,
    fail_on: str | None = None,
    stop_on: str | None = None,
    metric: str | None = None,
) -> Config:
    """The nearest settings at or above a folder. Each argument that is given wins over them."""
    saved = next(
        filter(None, (_read(f / "pyproject.toml") for f in (start, *start.parents))), Config()
    )
    chosen = saved.select if select is None else rule_names(select, "--select")
    # What the command line selects by name is not then ignored by the file.
    kept = tuple(name for name in saved.ignore if select is None or name not in chosen)
    return Config(
        select=chosen,
        ignore=kept if ignore is None else rule_names(ignore, "--ignore"),
        fail_on=fail_on or saved.fail_on,
        stop_on=stop_on or saved.stop_on,
        metric=saved.metric if metric is None else parse_metric(metric, "--metric"),
        groups=saved.groups,
        time=saved.time,
    )


def split_names(values: Iterable[str]) -> tuple[str, ...]:
    words = (word for value in values for word in re.split(r"[\s,]+", value))
    return tuple(word.lower().replace("_", "-") for word in words if word)


def rule_names(values: Iterable[str], where: str) -> tuple[str, ...]:
    names = split_names([values] if isinstance(values, str) else values)
    for name in names:
        if problem := unknown_rule(name):
            raise UsageError(f"{where}: {problem}")
    return names


def unknown_rule(name: str) -> str:
    known = [*catalogue(), *families()]
    if name in known:
        return ""
    advice = _suggestion(name, known) or "`gradsleuth explain` lists them."
    return f"there is no rule or family named `{name}`. {advice}"


def ignored_by(comment: str) -> tuple[str, ...] | None:
    """The names in a `# gradsleuth: ignore[...]` comment; none for a bare one, which hides all."""
    match = _COMMENT.search(comment)
    return None if match is None else split_names([match[1] or ""])


def comment_hides(comment: str, rule: str) -> bool:
    names = ignored_by(comment)
    return names is not None and (not names or _covers(names, rule))


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"Did you mean `{close[0]}`?" if close else ""


def _read(path: Path) -> Config | None:
    try:
        if not path.is_file():
            return None
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is too large to hold settings: over {MAX_BYTES:,} bytes")
        text = _decode(path.read_bytes())
    except OSError:
        return None
    try:
        document = tomllib.loads(text)
    # An integer of thousands of digits is a plain ValueError.
    except (ValueError, RecursionError) as error:
        # A file that is not ours to judge must not stop the run.
        if not re.search(r"^[^#\n]*gradsleuth", text, re.MULTILINE | re.IGNORECASE):
            return None
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    tables = dict(_tables(document))
    for name, table in tables.items():
        if name != _TABLE and _meant_for_us(name, table):
            written = ".".join(f'"{part}"' if "." in part else part for part in name)
            raise UsageError(f"{path}: [{written}] is not read. Did you mean [tool.gradsleuth]?")
    ours = tables.get(_TABLE[:1], {}).get(_TABLE[1])
    return None if ours is None else _settings(ours, f"[tool.gradsleuth] in {path}")


def _tables(
    table: dict[str, Any], name: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], dict[str, Any]]]:
    """Each table and its name, down to those that stand one level deeper than ours."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield (*name, key), value
            if len(name) < len(_TABLE):
                yield from _tables(value, (*name, key))


def _meant_for_us(name: tuple[str, ...], table: dict[str, Any]) -> bool:
    """The name alone does not tell: Poetry and uv give a dependency a table of its own."""
    word = name[-1].rpartition(".")[2].lower()
    return bool(difflib.get_close_matches(word, ["gradsleuth"], cutoff=_ALIKE)) and any(
        difflib.get_close_matches(key.lower(), _KEYS, cutoff=_ALIKE) for key in table
    )


def _decode(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return re.sub(r"\r\n?", "\n", text).rstrip("\x1a")


def _settings(table: Any, where: str) -> Config:
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table")
    settings: dict[str, Any] = {}
    for written, value in table.items():
        key = written.replace("_", "-")
        if key not in _KEYS:
            advice = _suggestion(key.lower(), _KEYS) or f"The keys are {', '.join(_KEYS)}."
            raise UsageError(f"{where}: unknown key `{written}`. {advice}")
        if key in ("select", "ignore"):
            values = [value] if isinstance(value, str) else value
            if not isinstance(values, list) or not all(isinstance(v, str) for v in values):
                raise UsageError(f"{where}: `{written}` must be a list of rule or family names")
            value = rule_names(values, where)
        elif key == "metric":
            value = parse_metric(value, f"{where}: `{written}`")
        elif key in ("groups", "time"):
            if not isinstance(value, str) or not value:
                raise UsageError(f"{where}: `{written}` must be the name of one column")
        elif value not in LEVELS:
            given = f", not {reprlib.repr(value)}" if isinstance(value, str) else ""
            raise UsageError(f'{where}: `{written}` must be "error" or "warning"{given}')
        if (field := key.replace("-", "_")) in settings:
            raise UsageError(f"{where}: `{key}` is set twice, once with `_` and once with `-`")
        settings[field] = value
    return Config(**settings)
