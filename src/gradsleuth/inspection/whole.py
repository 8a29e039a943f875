"""All that `inspect` shows, and the parts of the source that it can be narrowed to."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradsleuth.inspection.batches import Batches, batches_of
from gradsleuth.inspection.lines import Line, annotate
from gradsleuth.judge.result import Result
from gradsleuth.messages.errors import UsageError

_PART = re.compile(
    r"(?:(?P<file>.+?)(?::|$))??(?:(?P<first>[0-9]{1,9})(?:-(?P<last>[0-9]{1,9}))?)?"
)


@dataclass(frozen=True)
class Part:
    # An absolute path, or empty for the script.
    file: str
    first: int = 1
    last: int | None = None


@dataclass(frozen=True)
class Inspection:
    result: Result
    lines: Sequence[Line]
    # None where no example was asked for.
    batches: Batches | None
    # Why something that was asked for is not shown, each as a sentence.
    gaps: tuple[str, ...] = ()


def part_of(text: str) -> Part:
    """`FILE`, `FILE:LINE`, `FILE:FIRST-LAST`, or the lines alone."""
    match = _PART.fullmatch(text)
    if not text or match is None:
        raise UsageError(f"--lines takes FILE, FILE:LINE or FILE:FIRST-LAST, and not {text!r}")
    file, first, last = match["file"], match["first"], match["last"] or match["first"]
    if file and not os.path.isfile(file):
        raise UsageError(f"--lines takes FILE or FILE:FIRST-LAST, and there is no file {file}")
    if first and not 0 < int(first) <= int(last):
        raise UsageError(f"--lines {text}: lines count from 1, and the first comes before the last")
    path = os.path.realpath(file) if file else ""
    return Part(path, int(first), int(last)) if first else Part(path)


def inspection_of(result: Result, parts: Sequence[Part] = (), examples: bool = True) -> Inspection:
    lines, run, gaps = annotate(result), result.main_run, []
    if run is not None and not lines:
        gaps.append("No line was traced: that takes Python files in or under this folder.")
    if parts and lines:
        real = {file: os.path.realpath(file) for file in {line.file for line in lines}}
        chosen: dict[int, Line] = {}
        for part in parts:
            file = part.file or real[lines[0].file]
            own = {at: line for at, line in enumerate(lines) if real[line.file] == file}
            last = part.last or len(own)
            inside = {at: line for at, line in own.items() if part.first <= line.line <= last}
            # Whoever names lines wants to see each of them.
            chosen |= {at: replace(n, idle=n.idle and not part.last) for at, n in inside.items()}
            if not inside:
                why = f"has only {len(own)} lines" if own else "did not run, or was not traced"
                gaps.append(f"{os.path.relpath(file)} {why}.")
        lines = [chosen[at] for at in sorted(chosen)]
    batches = (batches_of(run) if run else Batches()) if examples else None
    return Inspection(result, lines, batches, tuple(gaps))
