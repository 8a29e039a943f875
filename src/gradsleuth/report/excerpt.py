"""A line of source with a span marked under it, cut to fit a terminal."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from gradsleuth.findings import Span
from gradsleuth.judge.result import Result
from gradsleuth.report.places import pieces
from gradsleuth.report.text import printable

GUTTER = "bold blue"
# A generated or minified line is cut, so that it cannot flood the terminal.
MAX_LINE = 240
# However narrow the window, this much of a line is shown.
MIN_LINE = 16
_CUT = "..."


@dataclass(frozen=True)
class Screen:
    columns: int = MAX_LINE
    encoding: str = "utf-8"

    def spell(self, text: str) -> str:
        """Text as it will appear, so that its width is known."""
        return text.encode(self.encoding, "backslashreplace").decode(self.encoding)


def excerpt(
    span: Span, result: Result, screen: Screen, margin: int, mark: str, style: str
) -> Iterator[Text]:
    """The source line first, and then its marks."""
    before, inside, after = map(screen.spell, pieces(span, result))
    if not (before + inside + after).strip():
        return
    room = max(min(screen.columns, MAX_LINE) - margin - 3, MIN_LINE)
    if cell_len(before + inside) > room - len(_CUT):
        kept = max(room - cell_len(inside) - 2 * len(_CUT), room // 5)
        if cell_len(before) > kept + len(_CUT):
            before = _CUT + _head(before[::-1], kept)[::-1]
    line = (before + inside + after).rstrip()
    if cell_len(line) > room:
        line = _head(line, room - len(_CUT)) + _CUT
    yield _guttered(str(span.line), margin, line)
    indent = cell_len(before)
    marks = " " * indent + mark * max(min(cell_len(inside), room - indent), 1)
    label = printable(span.label)
    if len(marks) + 1 + cell_len(label) <= room:
        yield _guttered("", margin, f"{marks} {label}".rstrip(), style)
        return
    yield _guttered("", margin, marks, style)
    if label:
        below = " " * max(min(indent, room - cell_len(label)), 0) + label
        yield Text.assemble((f"{' ' * margin} | ", GUTTER), (below, style))


def _guttered(number: str, margin: int, text: str, style: str = "") -> Text:
    return Text.assemble((f"{number:>{margin}} | ", GUTTER), (text, style), no_wrap=True)


def _head(text: str, cells: int) -> str:
    text = text[:cells]
    while cell_len(text) > cells:
        text = text[:-1]
    return text
