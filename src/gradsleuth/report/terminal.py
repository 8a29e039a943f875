"""The report for a terminal, or for a pipe."""

import contextlib
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from gradsleuth.findings import SEVERITIES, Finding
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count, listed
from gradsleuth.report import comparison, health, hypotheses
from gradsleuth.report.diagnostic import diagnostic, suspicion
from gradsleuth.report.excerpt import MAX_LINE, Screen
from gradsleuth.report.text import inert, printable

MIN_WIDTH = 20
MAX_WIDTH = 100
_STATUSES = {"passed": "passed", "failed": "FAILED", "skipped": "not checked"}
_VERDICTS = {"better": "bold green", "worse": "bold red", "same": "bold"}
_ENDINGS = {
    "stop": ", stopped by gradsleuth",
    "interrupt": ", interrupted",
    "crash": ", before the script crashed",
    "": ", before the run was cut off",
}


class Terminal:
    def __init__(self, stream: IO[str], width: int | None = None, plain: bool = False) -> None:
        self._console = Console(
            file=stream,
            width=width,
            highlight=False,
            force_jupyter=False,
            # Left to itself, rich would still send bold and dim.
            color_system=None if plain or os.environ.get("NO_COLOR") else "auto",
        )
        # A log file must not depend on the window that the command was typed in.
        self._windowed = bool(width or _is_terminal(stream) or os.environ.get("COLUMNS"))
        columns = max(self._console.width, MIN_WIDTH) if self._windowed else MAX_LINE
        self._width = min(columns, MAX_WIDTH)
        self._screen = Screen(columns, self._console.encoding)
        # The lines of `progress`, if they were the last to be written.
        self._redrawn = 0

    def show(self, lines: Iterable[Text | str]) -> None:
        """Nobody reading, as after `| head`, is no reason to fail."""
        with self._console.capture() as capture:
            for line in lines:
                self._console.print(
                    Text(printable(line)) if isinstance(line, str) else line, soft_wrap=True
                )
        self._write(inert(capture.get()))

    def show_fitted(self, lines: Iterable[Text | str]) -> None:
        self.show(self._fitted(lines))

    @property
    def width(self) -> int:
        return self._width

    @property
    def draws_pixels(self) -> bool:
        is_rich = self._console.color_system in ("256", "truecolor")
        return is_rich and self._console.encoding.startswith("utf")

    def annotate(self, commands: Iterable[str]) -> None:
        """The only lines that a CI runner is meant to obey."""
        self._write("".join(f"{command}\n" for command in commands))

    def _write(self, text: str) -> None:
        stream, self._redrawn = self._console.file, 0
        with contextlib.suppress(OSError, ValueError):
            try:
                stream.write(self._screen.spell(text))
                stream.flush()
            except BrokenPipeError:
                # Python flushes once more as it exits, and would complain.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

    def _fitted(self, lines: Iterable[Text | str]) -> Iterator[Text]:
        """Break what is wider than the window between words, and indent what runs on."""
        columns = self._screen.columns
        for line in lines:
            text = Text(printable(line)) if isinstance(line, str) else line
            if not self._windowed or text.no_wrap or text.cell_len <= columns:
                yield text
                continue
            for index, part in enumerate(text.wrap(self._console, columns - 2, overflow="fold")):
                part.rstrip()
                yield Text("  " if index else "") + part

    def live(self, finding: Finding, result: Result) -> None:
        """Print a finding while the script runs. Its progress bar redraws itself beneath."""
        erases = _is_terminal(self._console.file) and self._console.color_system is not None
        self._write("\r\x1b[2K" if erases else "\n")
        first, *rest = diagnostic(finding, result, self._width, False, self._screen)
        self.show(self._fitted([Text.assemble(("gradsleuth: ", "dim"), first), *rest]))

    def progress(self, result: Result) -> None:
        """The curves so far. In a window they replace the last, unless something came between."""
        rows = list(health.summary(*result.final, self._blocks)) if result.final else []
        lines = list(self._fitted(["", f"step {result.steps:,}", *table(rows)]))
        if self._redrawn and _is_terminal(self._console.file) and self._console.color_system:
            self._write(f"\x1b[{self._redrawn}F\x1b[J")
        self.show(lines)
        self._redrawn = len(lines)

    def report(self, result: Result, verbose: bool = False) -> None:
        self.show(self._fitted(self._lines(result, verbose)))

    def comparison(self, result: Result, verbose: bool = False) -> None:
        """With `verbose`, the whole report on the "after" side comes first."""
        if verbose:
            self.report(result)
            self.show([""])
        self.show(self._fitted(self._compared(result)))

    def _compared(self, result: Result) -> Iterator[Text | str]:
        compared = result.comparison
        assert compared is not None
        verdict = (compared.verdict, _VERDICTS.get(compared.verdict, "bold yellow"))
        yield Text.assemble(verdict, (f": {printable(comparison.headline(compared))}", "bold"))
        if figures := list(comparison.figure_rows(compared)):
            yield ""
            yield from table(figures)
        if (curves := compared.curves) is not None and curves.before and curves.after:
            sparks = health.sparklines([curves.before, curves.after], self._blocks)
            yield ""
            yield from table(
                [(f"training {curves.measure}", "before", sparks[0]), ("", "after", sparks[1])]
            )
        yield ""
        yield from table(list(comparison.remarks(result)))
        if compared.culprit is not None:
            yield ""
            for label, text, diff in comparison.culprit_rows(compared.culprit, result):
                yield Text.assemble((f"{label}: ", "bold"), printable(text))
                for line in diff.expandtabs(4).split("\n") if diff else ():
                    colour = {"-": "red", "+": "green"}.get(line[0], "")
                    yield Text(f"    {printable(line)}", colour, no_wrap=True)

    @property
    def _blocks(self) -> str:
        return health.BLOCKS if self._console.encoding.startswith("utf") else health.ASCII_BLOCKS

    def _lines(self, result: Result, verbose: bool) -> Iterator[Text | str]:
        for finding in result.findings:
            yield ""
            yield from diagnostic(finding, result, self._width, screen=self._screen)
        if result.final is not None:
            run, training = result.final
            rows = list(health.summary(run, training, self._blocks))
            if len(run.stages) > 1:
                built = run.sites.get(training.optimizer.site or training.optimizer.step_site)
                which = f", built on line {built.line}" if built else ""
                rows.append(("", f"for one of {len(run.stages)} optimizers{which}"))
            yield ""
            yield from table(rows)
            if verbose:
                yield ""
                yield from table(health.data_table(run, training))
                yield ""
                yield from table(health.layer_table(run, training))
                yield health.parameter_totals(run, training)
        if result.checklist:
            yield ""
            yield from table([(i.name, _STATUSES[i.status], i.detail) for i in result.checklist])
        if verbose:
            yield ""
            yield from table([(name, c.outcome, c.reason) for name, c in result.checks.items()])
        if result.hypotheses:
            yield ""
            yield from hypotheses.lines(result, self._width)
        if result.suspicions:
            yield ""
            yield Text("Nothing was proven. Where to look, the likeliest first:", "bold")
            for number, lead in enumerate(result.suspicions, 1):
                yield from suspicion(number, lead, result, self._width)
        yield ""
        if result.held_back:
            held = (
                f"Held back: {'; '.join(result.held_back)}. --allow-network lets a script publish."
            )
            yield Text.assemble(("gradsleuth: ", "bold"), printable(held))
        for problem in result.problems:
            yield Text.assemble(("gradsleuth: ", "bold"), printable(problem))
        modest = result.final and result.final[1].modest and not result.reaches("warning")
        if modest and result.command and not (result.checklist or result.unexplained):
            yield "If you expected better, `gradsleuth diagnose` runs further experiments."
        if result.steps or result.findings:
            yield from (Text(printable(line), "bold") for line in closing_lines(result, verbose))


def _is_terminal(stream: IO[str]) -> bool:
    try:
        return stream.isatty()
    except (AttributeError, ValueError):
        return False


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (w - cell_len(cell)) for cell, w in zip(row, widths, strict=True))
        yield "  ".join(padded).rstrip()


def tally(result: Result) -> str:
    """As in "1 error and 2 notes". Empty without findings."""
    severities = Counter(finding.severity for finding in result.findings)
    return listed(count(severities[s], s) for s in SEVERITIES if severities[s])


def closing_lines(result: Result, verbose: bool = True) -> list[str]:
    counts = f"{findings_line(result)} {checks_line(result, verbose)}"
    return list(filter(None, [counts, next_step(result)]))


def next_step(result: Result) -> str:
    """Empty unless the figures are bad and no finding says why."""
    if not (trouble := result.unexplained):
        return ""
    # Arguments may hold a secret, and this line goes into logs and pages.
    target = shlex.join(result.command) if len(result.command) == 1 else "..."
    command = f"`gradsleuth diagnose {target}` experiments on the same script"
    if result.hidden:
        command = "a hidden finding may give it, and otherwise " + command
    if result.checklist or result.fix is not None:
        command = "`gradsleuth report -v` shows the data, each layer and the checks not made"
    return f"The figures are bad, and no cause was found: {trouble}. Next: {command}."


def steps_seen(result: Result) -> str:
    unfinished = not result.ending and result.status is None and result.command
    ending = " so far" if unfinished else _ENDINGS.get(result.ending, "")
    return f"{count(result.steps, 'step')}{ending}"


def findings_line(result: Result) -> str:
    found = tally(result) or ("No cause found" if result.unexplained else "No findings")
    line = f"{found} in {steps_seen(result)}."
    if result.hidden:
        line += f" {count(result.hidden, 'finding')} hidden."
    return line


def checks_line(result: Result, verbose: bool = True) -> str:
    outcomes = Counter(check.outcome for check in result.checks.values())
    line = f"{count(outcomes['passed'], 'check')} passed"
    if idle := outcomes["does not apply"]:
        line += f"; {idle} did not apply"
    if unmade := outcomes["could not be made"]:
        line += f"; {unmade} could not be made" + ("" if verbose else " (-v says why)")
    return line + "."
