"""The report for a terminal, or for a pipe."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from gradsleuth.findings import SEVERITIES, Finding
from gradsleuth.phrases import count, listed
from gradsleuth.report import health
from gradsleuth.report.diagnostic import diagnostic
from gradsleuth.report.text import printable
from gradsleuth.result import Result

MAX_WIDTH = 100
_ENDINGS = {
    "stop": ", stopped by gradsleuth",
    "interrupt": ", interrupted",
    "crash": ", before the script crashed",
    "": ", before the run was cut off",
}


class Terminal:
    def __init__(self, stream: IO[str], width: int | None = None) -> None:
        self._console = Console(file=stream, width=width, highlight=False, force_jupyter=False)
        self._width = min(self._console.width, MAX_WIDTH)

    def show(self, lines: Iterable[Text | str]) -> None:
        """Nobody reading, as after `| head`, is no reason to fail."""
        encoding = self._console.encoding
        with self._console.capture() as capture:
            for line in lines:
                self._console.print(
                    Text(printable(line)) if isinstance(line, str) else line, soft_wrap=True
                )
        with contextlib.suppress(OSError, ValueError):
            self._console.file.write(
                capture.get().encode(encoding, "backslashreplace").decode(encoding)
            )
            self._console.file.flush()

    def live(self, finding: Finding, result: Result) -> None:
        """Print a finding while the script runs. Its progress bar redraws itself beneath."""
        with contextlib.suppress(OSError, ValueError):
            self._console.file.write("\r\x1b[2K" if self._console.file.isatty() else "\n")
        lines = list(diagnostic(finding, result, self._width, source=False))
        self.show([Text.assemble(("gradsleuth: ", "dim"), lines[0]), *lines[1:]])

    def report(self, result: Result, verbose: bool = False) -> None:
        self.show(self._lines(result, verbose))

    def _lines(self, result: Result, verbose: bool) -> Iterator[Text | str]:
        for finding in result.findings:
            yield ""
            yield from diagnostic(finding, result, self._width)
        run = result.main_run
        training = run.main_training if run else None
        if run is not None and training is not None:
            unicode = self._console.encoding.startswith("utf")
            rows = list(health.summary(training, health.BLOCKS if unicode else health.ASCII_BLOCKS))
            if len(run.trainings) > 1:
                rows.append(("", f"for the longest of {len(run.trainings)} optimizers"))
            yield ""
            yield from table(rows)
            if verbose:
                yield ""
                yield from table(health.data_table(run, training))
                yield ""
                yield from table(health.layer_table(run, training))
                yield health.parameter_totals(run, training)
        if verbose:
            yield ""
            yield from table([(name, c.status, c.reason) for name, c in result.checks.items()])
        yield ""
        for problem in result.problems:
            yield Text.assemble(("gradsleuth: ", "bold"), printable(problem))
        if result.steps or result.findings:
            yield Text(closing_line(result, verbose), "bold")


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (w - cell_len(cell)) for cell, w in zip(row, widths, strict=True))
        yield "  ".join(padded).rstrip()


def closing_line(result: Result, verbose: bool = True) -> str:
    severities = Counter(finding.severity for finding in result.findings)
    found = listed(count(severities[s], s) for s in SEVERITIES if severities[s]) or "No findings"
    statuses = Counter(check.status for check in result.checks.values())
    line = f"{found} in {count(result.steps, 'step')}{_ENDINGS.get(result.ending, '')}."
    if result.hidden:
        line += f" {count(result.hidden, 'finding')} hidden."
    line += f" {count(statuses['passed'], 'check')} passed"
    if statuses["skipped"]:
        line += f"; {statuses['skipped']} could not be made" + ("" if verbose else " (-v says why)")
    return line + "."
