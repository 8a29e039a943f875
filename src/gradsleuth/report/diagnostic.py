"""One finding, laid out like a compiler's message."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from gradsleuth.findings import Finding, Proof, Span
from gradsleuth.phrases import figure, listed
from gradsleuth.report.text import column_of, printable, shown_path
from gradsleuth.result import Result

COLOURS = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
GUTTER = "bold blue"
TAB = 4
# A generated or minified line is cut, so that it cannot flood the terminal.
MAX_LINE = 240


def location(span: Span, result: Result) -> str:
    line = _source_line(span, result)
    return printable(f"{shown_path(span.file, result.root)}:{span.line}:{column_of(span, line)}")


def headline(finding: Finding) -> Text:
    return Text.assemble(
        (f"{finding.severity}[{finding.rule}]", COLOURS[finding.severity]),
        (f": {printable(finding.message)}", "bold"),
    )


def diagnostic(finding: Finding, result: Result, width: int, source: bool = True) -> Iterator[Text]:
    yield headline(finding)
    spans = [span for span in (finding.span, *finding.related) if span is not None]
    margin = max((len(str(span.line)) for span in spans), default=1)
    for file in dict.fromkeys(span.file for span in (spans if source else spans[:1])):
        own = [span for span in spans if span.file == file]
        arrow = "-->" if own[0] is finding.span else ":::"
        yield Text.assemble((f"{' ' * margin}{arrow} ", GUTTER), location(own[0], result))
        last = 0
        for span in sorted(own, key=lambda s: (s.line, s.column)) if source else ():
            style = COLOURS[finding.severity] if span is finding.span else GUTTER
            mark = "^" if span is finding.span else "-"
            yield from _excerpt(span, result, margin, mark, style, repeat=span.line == last)
            last = span.line
    for label, text in _remarks(finding) if source else [("help", finding.help)]:
        prefix = f"{' ' * margin} = {label}: "
        lines = textwrap.wrap(
            printable(text),
            max(width, len(prefix) + 10),
            initial_indent=prefix,
            subsequent_indent=" " * (margin + 3),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for index, line in enumerate(map(Text, lines)):
            line.stylize("bold", 0, 0 if index else len(prefix))
            yield line


def _remarks(finding: Finding) -> Iterator[tuple[str, str]]:
    yield "seen", finding.seen
    if finding.ranks:
        yield "ranks", listed(map(str, finding.ranks), limit=8)
    if finding.explains:
        yield "explains", ", ".join(finding.explains)
    yield "help", finding.help
    if finding.verdict != "untested":
        yield finding.verdict.replace("-", " "), proof_text(finding.proof)


def proof_text(proof: Proof | None) -> str:
    if proof is None:
        return "no experiment could settle it"
    if proof.before is not None and proof.after is not None:
        return f"with that change, {proof.measure} is {figure(proof.after)}, not {figure(proof.before)}"
    return proof.measure if proof.value is None else f"{proof.measure} is {figure(proof.value)}"


def _source_line(span: Span, result: Result) -> str:
    return "".join(result.code.lines(span.file)[span.line - 1 : span.line])


def _excerpt(
    span: Span, result: Result, margin: int, mark: str, style: str, repeat: bool
) -> Iterator[Text]:
    line = _source_line(span, result)
    if not line.strip():
        return
    data = line.encode(errors="replace")
    start = span.column if span.end_line else len(data) - len(data.lstrip())
    end = span.end_column if span.end_line == span.line else len(data.rstrip())
    before, through = (cell_len(_shown(data[:cut].decode(errors="ignore"))) for cut in (start, end))
    if not repeat:
        yield Text.assemble((f"{span.line:>{margin}} | ", GUTTER), _shown(line).rstrip())
    marks = " " * before + mark * max(through - before, 1)
    label = f"{marks} {printable(span.label)}".rstrip()
    yield Text.assemble((f"{' ' * margin} | ", GUTTER), (label, style))


def _shown(text: str) -> str:
    return printable(text.expandtabs(TAB))[:MAX_LINE]
