"""What the user's command is told. It holds no example and no secret, and has a stated size."""

import itertools
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradsleuth.ask.patches import known_texts
from gradsleuth.ask.secrets import Censor
from gradsleuth.findings import Finding, Hypothesis
from gradsleuth.inspection.counts import Count
from gradsleuth.inspection.lines import Line, annotate
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count, figure
from gradsleuth.report import health
from gradsleuth.report.annotated import LEGEND, listing
from gradsleuth.report.diagnostic import location, remarks
from gradsleuth.report.hypotheses import outcome
from gradsleuth.report.terminal import steps_seen, table
from gradsleuth.report.text import printable
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.figures import printed_by
from gradsleuth.rules.flow.leads import UNLIKELY
from gradsleuth.source.files import lines_of
from gradsleuth.trace.masking import masked_command

# About 20,000 tokens, which any current model can read with room to answer.
MAX_BYTES = 64_000
# Of those, the most that the figures and findings may take, and the earlier trials.
MAX_REPORT_BYTES, MAX_TRIALS_BYTES = 10_000, 12_000
MAX_LEADS, MAX_ECHOED_LINES = 6, 24
_CUT = "(The rest is left out, to keep this brief short.)"
_TASK = """\
Below is a PyTorch training, as gradsleuth saw it run. It may have a bug, or none. Look for a
mistake by which the model learns badly, or by which a printed figure misleads: in the data, the
labels, the split, the model, the loss, the loop, the saved state or the evaluation.

For each guess, the likeliest first and at most five, write one sentence that says what is wrong,
and then the smallest repair as a unified diff in a fenced block marked `diff`. Give each diff its
`---` and `+++` lines with the file's path, and two lines of context. Leave out the line numbers
and remarks that stand beside the code here. Each diff is tried alone, on the code as shown.

A diff counts if the model gets clearly better on the same held-out rows, or if it ends a leak or
mends a wrong figure, though the honest score may be worse. Do not tune, and do not raise the
score by changing what is measured. If nothing is wrong, say so and give no diff.
"""


def censor_for(result: Result) -> Censor:
    return Censor(known_texts(result).values())


def brief_of(baseline: Execution, tried: Sequence[Hypothesis] = ()) -> str:
    censor = censor_for(baseline.result)
    report = _fitted([censor.prose(row) for row in _report(baseline, censor)], MAX_REPORT_BYTES)
    trials = _fitted([censor.code(row) for row in _trials(tried)], MAX_TRIALS_BYTES)
    head = f"{_TASK}\n{report}\n# The code\n\n{LEGEND}\n\n"
    room = MAX_BYTES - _size(head + trials)
    return head + _source(baseline.result, censor, room) + trials


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _fitted(rows: Sequence[str], room: int) -> str:
    rows = [printable(row) for row in rows]
    ends = list(itertools.accumulate(_size(row) + 1 for row in rows))
    if ends and ends[-1] > room:
        rows = [*rows[: sum(end < room - len(_CUT) for end in ends)], _CUT]
    return "".join(f"{row}\n" for row in rows)


def _report(baseline: Execution, censor: Censor) -> Iterator[str]:
    result = baseline.result
    yield from ("# The run", "", f"Command: {shlex.join(masked_command(result.command))}")
    yield f"Seen: {steps_seen(result)}."
    if result.status:
        yield f"It failed with {censor.error(baseline.last_error)}"
    if result.final is not None:
        yield from table(list(health.summary(*result.final)))
        yield from table(health.data_table(*result.final))
    printed = printed_by(baseline, same_loss=False) | printed_by(baseline)
    yield from (f"Its last {name}: {figure(one.value)}" for name, one in printed.items())
    if result.unexplained:
        yield f"No cause was found for this: {result.unexplained}."
    leads = [lead for lead in result.leads if lead.likelihood >= UNLIKELY][:MAX_LEADS]
    for title, found in (("Findings", result.findings), ("Unproven suspicions", leads)):
        yield from ("", f"# {title}", "", *["None."] * (not found))
        for finding in found:
            yield from _finding(finding, result)


def _finding(finding: Finding, result: Result) -> Iterator[str]:
    place = f"{location(finding.span, result)}: " if finding.span else ""
    yield f"* {place}[{finding.rule}] {finding.message}"
    yield from (f"  {label}: {text}" for label, text in remarks(finding))


def _source(result: Result, censor: Censor, room: int) -> str:
    """All of it if that fits. Then what never ran goes, then the values, and last whole lines."""
    traced = annotate(result)
    seen = {line.file for line in traced}
    untraced = [
        Line(path, number, text)
        for path, whole in known_texts(result).items()
        if path not in seen
        for number, text in enumerate(lines_of(whole), 1)
        if text.strip()
    ]
    lines = [replace(line, text=censor.code(line.text)) for line in (*untraced, *traced)]
    # What comes last is cut first, and config files are short.
    lines.sort(key=lambda line: line.file.endswith(".py") and line.file not in seen)
    ran = [line for line in lines if not line.idle and line.count != Count(0)]
    telling = [replace(line, values=tuple(v for v in line.values if not v.inner)) for line in ran]
    whole = [replace(line, idle=False) for line in lines]
    for choice in (whole, ran, telling, [replace(line, values=()) for line in ran]):
        rows = [censor.code(row.plain.rstrip()) for row in listing(choice, result.root)]
        if not (text := _fitted(rows, room)).endswith(f"{_CUT}\n"):
            break
    return text


def _trials(tried: Sequence[Hypothesis]) -> Iterator[str]:
    """The command remembers nothing, so it is shown its own diffs again, the latest first."""
    if tried:
        yield from ("", "# Already tried", "")
        yield f"{count(len(tried), 'diff')} showed no fault. Propose others, or none."
    for one in reversed(tried):
        yield from ("", f"* {one.verdict}: {outcome(one)}")
        yield from lines_of(textwrap.indent(one.diff.expandtabs(), "    "))[:MAX_ECHOED_LINES]
