"""The source with what each line made, as text."""

import itertools
from collections.abc import Iterator, Sequence

from rich.text import Text

from gradsleuth.inspection.counts import Count
from gradsleuth.inspection.lines import Described, Line
from gradsleuth.messages.phrases import figure, listed
from gradsleuth.report.excerpt import GUTTER, MAX_LINE
from gradsleuth.report.places import TAB
from gradsleuth.report.text import printable, shown_path

LEGEND = "Beside a line's number is how often it ran. Under it is what it made, when it was traced."
MAX_COLUMNS = 8
_ROLES = {
    "input": "the model's input",
    "output": "the model's output",
    "labels": "the labels",
    "loss": "the loss",
}


def listing(lines: Sequence[Line], root: str, verbose: bool = False) -> Iterator[Text]:
    """The code that ran, with what each line made. It holds no example."""
    for file, own in by_file(lines, verbose):
        yield Text.assemble(("--> ", GUTTER), (printable(shown_path(file, root)), "bold"))
        digits, width = len(str(own[-1].line)), max(len(times(line.count)) for line in own)
        for line in own:
            source = source_of(line)
            gutter = f"{line.line:>{digits}} {times(line.count):>{width}} | "
            style = "dim" if line.count == Count(0) else ""
            yield Text.assemble((gutter, GUTTER), (source, style), no_wrap=True)
            indent = " " * (len(source) - len(source.lstrip()))
            for value in worth_showing(line, verbose):
                yield Text.assemble(
                    (f"{'':>{digits + width + 1}} | {indent}  = ", GUTTER),
                    (f"{printable(title_of(value))}: ", "bold cyan"),
                    (printable(summary_of(value)), "cyan"),
                    (f"  <- {alert}" if (alert := alert_of(value)) else "", "bold yellow"),
                )
        yield Text()


def by_file(lines: Sequence[Line], verbose: bool) -> Iterator[tuple[str, list[Line]]]:
    kept = (line for line in lines if verbose or not line.idle)
    return ((file, list(own)) for file, own in itertools.groupby(kept, lambda line: line.file))


def source_of(line: Line) -> str:
    text = printable(line.text.expandtabs(TAB).rstrip())
    return text if len(text) <= MAX_LINE else f"{text[:MAX_LINE]}..."


def times(count: Count | None) -> str:
    if count is None or count == Count(0, at_least=True):
        return ""
    return f"{count.runs:,}{'+' * count.at_least}x"


def worth_showing(line: Line, verbose: bool = False) -> list[Described]:
    """Parts of an expression that tell something new, and then its results."""
    results = [value for value in line.values if not value.inner]
    known, inner = {(value.shape, value.evaluation) for value in results}, list[Described]()
    for value in reversed([value for value in line.values if value.inner]):
        is_new = value.shape and (value.shape, value.evaluation) not in known
        if verbose or value.role or (is_new and not value.evaluation):
            inner.insert(0, value)
            known.add((value.shape, value.evaluation))
    return [value for value in (*inner, *results) if verbose or not _says_little(value)]


def _says_little(value: Described) -> bool:
    is_bare = value.kind == "number" and value.low is None
    repeats = value.evaluation and not value.unlike_training and value.role != "input"
    return (is_bare or repeats or value.largest == (0,)) and not alert_of(value)


def title_of(value: Described) -> str:
    return f"{value.name}, in evaluation" if value.evaluation else value.name


def summary_of(value: Described) -> str:
    sizes = [
        f"{name}{'=' * bool(name)}{low}" + (f"..{high}" if high != low else "")
        for name, low, high in zip(value.axes, value.smallest, value.largest, strict=True)
    ]
    shape = f"({', '.join(sizes)}{',' * (len(sizes) == 1)}) " if sizes else ""
    parts = [f"{value.dtype} of length {sizes[0]}" if value.kind == "list" else shape + value.dtype]
    if value.low is not None and value.high is not None:
        is_real = "float" in value.dtype or not (value.low.is_integer() and value.high.is_integer())
        parts.append(extent(value.low, value.high, is_real))
        if is_real and sizes and value.std and value.mean is not None:
            parts.append(f"mean {figure(value.mean)}, std {figure(value.std)}")
    if value.kind == "frame":
        parts.append(f"with {listed(value.columns, MAX_COLUMNS)}")
    text = ", ".join(parts)
    return f"{text}; {_ROLES[value.role]}" if value.role else text


def extent(low: float, high: float, is_real: bool = True) -> str:
    ends = (figure(end) if is_real or abs(end) > 1e15 else str(int(end)) for end in (low, high))
    return " to ".join(dict.fromkeys(ends))


def alert_of(value: Described) -> str:
    alerts = {
        "holds NaN or Inf": value.non_finite,
        "never used": value.unused and not value.evaluation,
        "unlike in training": value.unlike_training and value.role == "input",
    }
    return ", ".join(text for text, holds in alerts.items() if holds)
