"""What became of each diff that the command of `--ask` proposed."""

import textwrap
from collections.abc import Iterator

from rich.text import Text

from gradsleuth.findings import Hypothesis
from gradsleuth.judge.result import Result
from gradsleuth.report.diagnostic import proof_text
from gradsleuth.report.text import printable, shown_path
from gradsleuth.source.files import lines_of

MAX_DIFF_LINES = 20


def outcome(one: Hypothesis) -> str:
    figures = f"; {proof_text(one.proof)}" if one.proof and one.proof.before is not None else ""
    return one.why + figures


def lines(result: Result, width: int) -> Iterator[Text | str]:
    yield Text("What was suggested, and how it stood up:", "bold")
    for number, one in enumerate(result.hypotheses or (), 1):
        place = "".join(f"{shown_path(s.file, result.root)}:{s.line}: " for s in one.spans[:1])
        texts = [f"{number}. {place}{one.reason or 'no reason was given'}"]
        texts.append(f"{one.verdict.replace('-', ' ')}: {outcome(one)}")
        for text, indent in zip(texts, ("", "   "), strict=True):
            yield from textwrap.wrap(
                printable(text), width, initial_indent=indent, subsequent_indent="   "
            )
        diff = one.proof.diff if one.proof and one.verdict == "confirmed" else None
        for line in lines_of((diff or "").expandtabs(4))[:MAX_DIFF_LINES]:
            colour = {"-": "red", "+": "green"}.get(line[:1], "")
            yield Text(f"     {printable(line)}", colour, no_wrap=True)
