"""Settings: `[tool.gradsleuth]` in pyproject.toml, flags, and comments in the user's code."""

import codecs
import difflib
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradsleuth.errors import UsageError
from gradsleuth.rules.catalogue import catalogue, families

LEVELS = ("error", "warning")
_COMMENT = re.compile(r"#\s*gradsleuth\s*:\s*ignore\b\s*(?:\[([^\]]*)\])?", re.IGNORECASE)


@dataclass(frozen=True)
class Config:
    # Names of rules or families. With no selection, all are selected.
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    fail_on: str | None = None
    stop_on: str | None = None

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
        text = _decode(path.read_bytes())
    except OSError:
        return None
    # A file that is not ours to judge must not stop the run.
    if not re.search(r"^[^#\n]*gradsleuth", text, re.MULTILINE):
        return None
    try:
        tools = tomllib.loads(text).get("tool")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    table = tools.get("gradsleuth") if isinstance(tools, dict) else None
    return None if table is None else _settings(table, f"[tool.gradsleuth] in {path}")


def _decode(data: bytes) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return re.sub(r"\r\n?", "\n", text).rstrip("\x1a")


def _settings(table: Any, where: str) -> Config:
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table")
    keys = ("select", "ignore", "fail-on", "stop-on")
    settings: dict[str, Any] = {}
    for written, value in table.items():
        key = written.replace("_", "-")
        if key not in keys:
            advice = _suggestion(key, keys) or f"The keys are {', '.join(keys)}."
            raise UsageError(f"{where}: unknown key `{written}`. {advice}")
        if key in ("select", "ignore"):
            values = [value] if isinstance(value, str) else value
            if not isinstance(values, list) or not all(isinstance(v, str) for v in values):
                raise UsageError(f"{where}: `{written}` must be a list of rule or family names")
            value = rule_names(values, where)
        elif value not in LEVELS:
            raise UsageError(f'{where}: `{written}` must be "error" or "warning", not {value!r}')
        settings[key.replace("-", "_")] = value
    return Config(**settings)
