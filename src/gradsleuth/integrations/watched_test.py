"""The watch around a test that is marked `gradsleuth`."""

from __future__ import annotations

from collections.abc import Iterable

import pytest

from gradsleuth.integrations.watch import Watch
from gradsleuth.judge.config import LEVELS
from gradsleuth.messages.errors import UsageError
from gradsleuth.report.terminal import tally


def run_watched(item: pytest.Item, marker: pytest.Mark) -> None:
    __tracebackhide__ = True
    try:
        watch = WatchedTest(*marker.args, **marker.kwargs)
    except (UsageError, TypeError) as error:
        problem = f"@pytest.mark.gradsleuth: {error}"
        raise pytest.fail.Exception(problem, pytrace=False) from None
    try:
        with watch:
            item.runtest()
    except BaseException:
        watch.attach_to(item)
        raise
    if watch.failed:
        pytest.fail(watch.text(), pytrace=False)
    watch.attach_to(item)


class WatchedTest(Watch):
    def __init__(
        self,
        fail_on: str | None = None,
        *,
        select: Iterable[str] | None = None,
        ignore: Iterable[str] | None = None,
    ) -> None:
        if fail_on is not None and fail_on not in LEVELS:
            raise UsageError(f'fail_on must be "error" or "warning", not {fail_on!r}')
        super().__init__(select=select, ignore=ignore, quiet=True)
        self._level = fail_on or self._config.fail_on or "warning"

    @property
    def failed(self) -> bool:
        return self._finished.reaches(self._level) or not self.steps

    def attach_to(self, item: pytest.Item) -> None:
        if self._result is not None and self.findings:
            item.add_report_section("call", "gradsleuth", self.text())

    def text(self) -> str:
        """pytest quotes the first line in its summary."""
        rules = ", ".join(dict.fromkeys(finding.rule for finding in self.findings))
        found = f"{tally(self._finished)}: {rules}" if rules else "no training"
        return f"gradsleuth saw {found}\n{self._text()}"
