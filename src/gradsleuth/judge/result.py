"""All that a report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.standing import standing_of
from gradsleuth.analysis.training import Training
from gradsleuth.findings import SEVERITIES, Check, Finding, Hypothesis, Item
from gradsleuth.judge.compared import Compared
from gradsleuth.judge.health import Health, health_of, trouble_of
from gradsleuth.judge.triage import accounts_for
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.flow.leads import UNLIKELY
from gradsleuth.source.code import Code

MAX_SUSPICIONS = 3
# An edit that helped a little points somewhere, and one that did nothing points away.
_DOUBT = ("inconclusive", "untested", "no-effect")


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
    # From `compare`, whose result is that of the "after" side.
    comparison: Compared | None = None
    # None without `--ask`.
    hypotheses: tuple[Hypothesis, ...] | None = None

    @property
    def main_run(self) -> Run | None:
        return max(self.runs, key=lambda run: run.steps, default=None)

    def run_of(self, finding: Finding) -> Run | None:
        """The main one, unless only other ranks showed the finding."""
        own = [run for run in self.runs if run.progress.rank in finding.ranks]
        return max(own, key=lambda run: run.steps, default=self.main_run)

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
        return "" if any(one.is_alarm for one in self.hypotheses or ()) else trouble.text

    @property
    def suspicions(self) -> tuple[Finding, ...]:
        """Where to look, if the run is poor or may flatter itself, and no cause has been proven."""
        rules, run = catalogue(), self.main_run
        alarms = (rules[f.rule] for f in self.findings if f.severity != "note")
        if run is None or any(
            rule.stage == "fact" and rule.family != "experiment" for rule in alarms
        ):
            return ()
        is_poor = bool(self.unexplained) or standing_of(run) in ("lost", "poor")
        open_ = [
            lead
            for lead in self.leads
            if lead.verdict == "inconclusive" or lead.likelihood >= UNLIKELY
            if is_poor or (rules[lead.rule].mending.flatters and lead.verdict != "no-effect")
        ]
        open_.sort(key=lambda lead: _DOUBT.index(lead.verdict))
        return tuple(open_[:MAX_SUSPICIONS])

    def reaches(self, level: str) -> bool:
        """Whether there is a finding of this severity or a worse one."""
        return any(f.severity in SEVERITIES[: _position(level) + 1] for f in self.findings)


def _position(level: str) -> int:
    return [str(severity) for severity in SEVERITIES].index(level)
