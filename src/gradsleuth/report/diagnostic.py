"""One finding, laid out like a compiler's message."""

import textwrap
from collections.abc import Iterator

from rich.text import Text

from gradsleuth.findings import Finding, Proof, Span
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import figure, listed
from gradsleuth.report.excerpt import GUTTER, Screen, excerpt
from gradsleuth.report.places import place_of
from gradsleuth.report.text import printable, shown_path

COLOURS = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}


def location(span: Span, result: Result) -> str:
    column = place_of(span, result).column
    return printable(f"{shown_path(span.file, result.root)}:{span.line}:{column}")


def headline(finding: Finding) -> Text:
    return Text.assemble(
        (f"{finding.severity}[{finding.rule}]", COLOURS[finding.severity]),
        (f": {printable(finding.message)}", "bold"),
    )


def diagnostic(
    finding: Finding, result: Result, width: int, source: bool = True, screen: Screen | None = None
) -> Iterator[Text]:
    yield headline(finding)
    spans = [span for span in (finding.span, *finding.related) if span is not None]
    margin = max((len(str(span.line)) for span in spans), default=1)
    for file in dict.fromkeys(span.file for span in (spans if source else spans[:1])):
        own = [span for span in spans if span.file == file]
        arrow = "-->" if own[0] is finding.span else ":::"
        yield Text.assemble(
            (f"{' ' * margin}{arrow} ", GUTTER), location(own[0], result), no_wrap=True
        )
        last = None
        for span in sorted(own, key=lambda s: (s.line, s.column)) if source else ():
            style = COLOURS[finding.severity] if span is finding.span else GUTTER
            mark = "^" if span is finding.span else "-"
            shown = list(excerpt(span, result, screen or Screen(), margin, mark, style))
            yield from shown[1:] if shown[:1] == last else shown
            last = shown[:1]
    for label, text in remarks(finding) if source else [("help", finding.help)]:
        prefix = f"{' ' * margin} = {label}: "
        lines = textwrap.wrap(
            (screen or Screen()).spell(printable(text)),
            max(width, len(prefix) + 10),
            initial_indent=prefix,
            subsequent_indent=" " * (margin + 3),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for index, line in enumerate(map(Text, lines)):
            line.stylize("bold", 0, 0 if index else len(prefix))
            yield line


def suspicion(number: int, lead: Finding, result: Result, width: int) -> Iterator[str]:
    place = f"{location(lead.span, result)}: " if lead.span else ""
    for index, text in enumerate([f"{number}. {place}{lead.message}", *why_suspected(lead)]):
        indent = "   " if index else ""
        yield from textwrap.wrap(
            printable(text), width, initial_indent=indent, subsequent_indent="   "
        )


def why_suspected(lead: Finding) -> Iterator[str]:
    yield lead.seen
    if lead.proof is not None and lead.proof.change:
        yield f"tried: {lead.proof.change}; {proof_text(lead.proof)}"


def remarks(finding: Finding) -> Iterator[tuple[str, str]]:
    yield "seen", finding.seen
    if finding.ranks:
        yield "ranks", listed(map(str, finding.ranks), limit=8)
    if finding.explains:
        yield "explains", ", ".join(finding.explains)
    yield "help", finding.help
    if finding.proof is not None and finding.proof.change:
        yield "tried", finding.proof.change
    if finding.verdict != "untested" or finding.proof is not None:
        yield finding.verdict.replace("-", " "), proof_text(finding.proof)


def proof_text(proof: Proof | None) -> str:
    if proof is None:
        return "no experiment could settle it"
    if proof.before is not None and proof.after is not None:
        after, before = figure(proof.after), figure(proof.before)
        return f"with that change, {proof.measure} is {after}, not {before}"
    return proof.measure if proof.value is None else f"{proof.measure} is {figure(proof.value)}"
