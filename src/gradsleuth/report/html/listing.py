"""The source around a finding, and its diff, as rows for a template."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradsleuth.findings import Span
from gradsleuth.judge.result import Result
from gradsleuth.report.diagnostic import location
from gradsleuth.report.places import TAB, pieces, source_line
from gradsleuth.report.text import printable
from gradsleuth.source.files import lines_of

CONTEXT_LINES = 1
# A generated line may hold a whole data set.
MAX_PIECE = 160


@dataclass(frozen=True)
class Row:
    # 0 stands for lines that were left out.
    number: int
    before: str = ""
    marked: str = ""
    after: str = ""
    label: str = ""
    primary: bool = False


@dataclass(frozen=True)
class Listing:
    location: str
    rows: Sequence[Row]


def listings(primary: Span | None, related: Sequence[Span], result: Result) -> Iterator[Listing]:
    """One for each file."""
    spans = [span for span in (primary, *related) if span is not None]
    for file in dict.fromkeys(span.file for span in spans):
        own = [span for span in spans if span.file == file]
        yield Listing(location(own[0], result), list(_rows(own, primary, result)))


def _rows(spans: list[Span], primary: Span | None, result: Result) -> Iterator[Row]:
    file = spans[0].file
    near = {s.line + offset for s in spans for offset in range(-CONTEXT_LINES, CONTEXT_LINES + 1)}
    last = 0
    for number in sorted(near):
        text = source_line(file, number, result) if number > 0 else ""
        if not text.strip():
            continue
        if last and any(line.strip() for line in result.code.lines(file)[last : number - 1]):
            yield Row(0)
        last = number
        own = sorted((span for span in spans if span.line == number), key=lambda s: s.column)
        for span in own:
            before, marked, after = pieces(span, result)
            before = before if len(before) <= MAX_PIECE else f"…{before[-MAX_PIECE:]}"
            yield Row(number, before, _cut(marked), _cut(after), span.label, span is primary)
        if not own:
            yield Row(number, _cut(printable(text.expandtabs(TAB))))


@dataclass(frozen=True)
class DiffRow:
    kind: str
    sign: str
    text: str


def diff_rows(diff: str) -> Iterator[DiffRow]:
    """A unified diff, with each hunk headed by its file and line."""
    lines, file = lines_of(diff), ""
    for index, line in enumerate(lines):
        if line.startswith("--- ") and lines[index + 1 : index + 2] == [f"+++ {line[4:]}"]:
            file = line[4:]
        elif hunk := re.match(r"@@ -(\d+)", line):
            yield DiffRow("context", "", f"{file}:{hunk[1]}")
        elif line != f"+++ {file}" and line.strip():
            kind = {"+": "added", "-": "removed"}.get(line[0], "context")
            yield DiffRow(kind, line[0], _cut(printable(line[1:].expandtabs(TAB))))


def _cut(text: str) -> str:
    return text if len(text) <= MAX_PIECE else f"{text[:MAX_PIECE]}…"
