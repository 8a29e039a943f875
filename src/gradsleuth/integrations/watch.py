"""`with gradsleuth.watch():`, which runs the probe and the rules in one process."""

import contextlib
import io
import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Self

from gradsleuth.analysis.run import runs_of
from gradsleuth.analysis.store import Store
from gradsleuth.findings import Finding
from gradsleuth.integrations.cells import CellNames, running_shell
from gradsleuth.judge.apply import judge
from gradsleuth.judge.config import load_config
from gradsleuth.judge.result import Result
from gradsleuth.probe.attach import Session, Sink
from gradsleuth.probe.tracebacks import remove_our_frames
from gradsleuth.report.suggestions import suggested_diffs
from gradsleuth.report.terminal import MAX_WIDTH, Terminal
from gradsleuth.trace.plan import Plan

NO_TRAINING = "No training was seen: the block never updated a weight, so nothing was checked."


class Watch:
    """Watches the training inside a `with` block, and reports when the block ends."""

    def __init__(
        self,
        *,
        select: Iterable[str] | None = None,
        ignore: Iterable[str] | None = None,
        quiet: bool = False,
        verbose: bool = False,
    ) -> None:
        self._config = load_config(Path.cwd(), select, ignore)
        self._quiet, self._verbose = quiet, verbose
        self._plan = Plan()
        self._result: Result | None = None

    def __enter__(self) -> Self:
        self._store, self._root, self._result = Store(), os.getcwd(), None
        self._shell = running_shell()
        self._session = Session(self._plan, self._sink())
        self._session.adopt_existing_modules()
        return self

    def _sink(self) -> Sink:
        if self._shell is None:
            return self._store.add
        store, names = self._store, CellNames(self._shell)
        return lambda records: store.add(map(names.rename, records))

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        ending = "interrupt" if isinstance(error, KeyboardInterrupt) else "exit"
        if isinstance(error, Exception):
            ending = "crash"
            remove_our_frames(error)
            self._session.note_error(error)
        self._session.close(ending)
        del self._session
        result = replace(judge(runs_of([self._store]), self._config), root=self._root)
        if not result.steps and not result.findings:
            result = replace(result, problems=(NO_TRAINING, *result.problems))
        self._result = result
        if not self._quiet:
            self._show(result)

    def _show(self, result: Result) -> None:
        # Only a kernel has a page to show HTML on: IPython in a terminal has none.
        if not hasattr(self._shell, "kernel"):
            Terminal(sys.stderr).report(result, self._verbose)
            return
        forms = {"text/plain": self._text()}
        # A bug of ours must not fail the user's cell, and the text says as much.
        with contextlib.suppress(Exception):
            from gradsleuth.report.html.inline import render_inline

            forms["text/html"] = render_inline(result, suggested_diffs(result), self._verbose)
        self._shell.display_pub.publish(forms)

    def _text(self) -> str:
        stream = io.StringIO()
        Terminal(stream, MAX_WIDTH, plain=True).report(self._finished, self._verbose)
        return stream.getvalue()

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write the page that `gradsleuth run --html` writes, with every chart."""
        from gradsleuth.report.html.page import render_page

        page = render_page(self._finished, suggested_diffs(self._finished))
        Path(path).write_bytes(page.encode(errors="replace"))

    @property
    def _finished(self) -> Result:
        if self._result is None:
            raise RuntimeError(
                "the results of gradsleuth.watch() are ready once its block has ended"
            )
        return self._result

    @property
    def findings(self) -> list[Finding]:
        """The causes that were found, the most important first."""
        return list(self._finished.findings)

    @property
    def steps(self) -> int:
        return self._finished.steps

    @property
    def checks(self) -> dict[str, str]:
        """For each rule: "passed", "failed" or "skipped"."""
        return {name: check.status for name, check in self._finished.checks.items()}
