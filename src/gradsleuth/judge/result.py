"""All that a report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import SEVERITIES, Check, Finding, Item
from gradsleuth.judge.health import Health, health_of, trouble_of
from gradsleuth.judge.triage import accounts_for
from gradsleuth.source.code import Code


@dataclass(frozen=True)
class Result:
    # Causes only, the most important first.
    findings: tuple[Finding, ...]
    checks: Mapping[str, Check]
    # One for each process that trained, by rank.
    runs: Sequence[Run]
    code: Code
    # Findings that settings or comments hid.
    hidden: int = 0
    # What kept us from seeing or checking, each as a sentence.
    problems: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    status: int | None = None
    # The folder from which the script was started. Paths inside it are shown relative to it.
    root: str = ""
    # Only `diagnose` makes one.
    checklist: tuple[Item, ...] = ()
    # What a throwaway execution was kept from publishing.
    held_back: tuple[str, ...] = ()
    # What may be wrong and has not been proven, the likeliest first. None of it is an alarm.
    leads: tuple[Finding, ...] = ()
    # What `fix` did, as it goes into the JSON.
    fix: Mapping[str, object] | None = None

    @property
    def main_run(self) -> Run | None:
        return max(self.runs, key=lambda run: run.steps, default=None)

    @property
    def steps(self) -> int:
        return self.main_run.steps if self.main_run else 0

    @property
    def ending(self) -> str:
        """One of "exit", "crash", "interrupt" and "stop"; empty if it was killed or goes on."""
        return self.main_run.progress.ending if self.main_run else ""

    @property
    def final(self) -> tuple[Run, Training] | None:
        """The training that the summary is about."""
        run = self.main_run
        return (run, run.final_training) if run and run.final_training else None

    @property
    def health(self) -> Health:
        return health_of(*self.final) if self.final else Health()

    @property
    def unexplained(self) -> str:
        """What is bad in the figures, if no finding gives a cause for it."""
        trouble = trouble_of(*self.final) if self.final else None
        alarms = (finding.rule for finding in self.findings if finding.severity != "note")
        if trouble is None or any(accounts_for(rule, trouble.harm) for rule in alarms):
            return ""
        return trouble.text

    def reaches(self, level: str) -> bool:
        """Whether there is a finding of this severity or a worse one."""
        return any(f.severity in SEVERITIES[: _position(level) + 1] for f in self.findings)


def _position(level: str) -> int:
    return [str(severity) for severity in SEVERITIES].index(level)
