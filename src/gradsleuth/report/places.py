"""Where a span is, counted as editors and code hosts count."""

from dataclasses import dataclass, replace
from pathlib import Path

from gradsleuth.findings import COMMAND_LINE, Finding, Span
from gradsleuth.judge.result import Result
from gradsleuth.report.text import printable, shown_path
from gradsleuth.trace.cells import split_cell

TAB = 4


@dataclass(frozen=True)
class Place:
    """Lines and characters count from 1, and the end is exclusive."""

    path: str
    # In a notebook, lines count within this cell.
    cell: int | None
    line: int
    column: int
    end_line: int
    end_column: int


def source_line(file: str, number: int, result: Result) -> str:
    return "".join(result.code.lines(file)[number - 1 : number])


def place_of(span: Span, result: Result, root: str | None = None) -> Place:
    """A path inside `root`, which is the run's own by default, is relative to it."""
    path, cell = split_cell(span.file)
    first = source_line(span.file, span.line, result)
    if span.end_line:
        start = _characters(first, span.column)
        end = _characters(source_line(span.file, span.end_line, result), span.end_column)
    else:
        start, end = len(first) - len(first.lstrip()), len(first.rstrip())
    last = span.end_line or span.line
    end = max(start, end) if last == span.line else end
    return Place(shown_path(path, root or result.root), cell, span.line, start + 1, last, end + 1)


def pieces(span: Span, result: Result) -> tuple[str, str, str]:
    """A span's first line, fit to show: what comes before the span, the span, and the rest."""
    line, place = source_line(span.file, span.line, result), place_of(span, result)
    start = place.column - 1
    end = place.end_column - 1 if place.end_line == place.line else max(len(line.rstrip()), start)
    start, end = (len(line[:cut].expandtabs(TAB)) for cut in (start, end))
    line = line.expandtabs(TAB)
    return printable(line[:start]), printable(line[start:end]), printable(line[end:])


def _characters(line: str, offset: int) -> int:
    """`ast` counts bytes. Without the line's text, they are taken to be characters."""
    return len(line.encode(errors="replace")[:offset].decode(errors="ignore")) if line else offset


def in_files(result: Result) -> list[Finding]:
    """The findings for a tool that opens files. It cannot open the command line."""
    return [
        replace(f.as_found, message=f"{f.message} (set by `{source_line(f.file, f.line, result)}`)")
        if f.file == COMMAND_LINE and f.line
        else f
        for f in result.findings
    ]


def repository_root(result: Result) -> str:
    """Code hosts take paths from the top of the checkout, wherever the script was started."""
    start = Path(result.root).absolute()
    return str(next((f for f in (start, *start.parents) if (f / ".git").exists()), start))


def script_of(result: Result) -> str | None:
    """The script in the command. Its other words may hold secrets, so no report repeats them."""
    scripts = (word for word in result.command if word.lower().endswith((".py", ".ipynb")))
    return next((word for word in scripts if "=" not in word), None)
