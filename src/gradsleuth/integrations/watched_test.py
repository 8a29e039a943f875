"""The watch around a test that is marked `gradsleuth`."""

from collections.abc import Iterable

from gradsleuth.config import LEVELS
from gradsleuth.errors import UsageError
from gradsleuth.integrations.watch import Watch
from gradsleuth.report.terminal import tally


class WatchedTest(Watch):
    def __init__(
        self, fail_on: str | None, select: Iterable[str] | None, ignore: Iterable[str] | None
    ) -> None:
        if fail_on is not None and fail_on not in LEVELS:
            raise UsageError(f'fail_on must be "error" or "warning", not {fail_on!r}')
        super().__init__(select=select, ignore=ignore, quiet=True)
        self._level = fail_on or self._config.fail_on or "warning"

    @property
    def failed(self) -> bool:
        return self._finished.reaches(self._level) or not self.steps

    def text(self) -> str:
        """pytest quotes the first line in its summary."""
        rules = ", ".join(dict.fromkeys(finding.rule for finding in self.findings))
        found = f"{tally(self._finished)}: {rules}" if rules else "no training"
        return f"gradsleuth saw {found}\n{self._text()}"
