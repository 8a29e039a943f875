"""What a rule is, and the words in which one is written."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Severity, Span
from gradsleuth.rules.frameworks import restated
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project

Check = Callable[[Run, Code], Iterable[Finding]]
Remedy = Callable[[Finding, Run, Project], Iterable[Edit]]


class NotChecked(Exception):
    """Raised by a rule that had nothing to go by. Its text says why."""


@dataclass(frozen=True)
class Rule:
    name: str
    family: str
    page: str
    check: Check
    # The probe's observers and hooks without which it might cry wolf, or pass for lack of evidence.
    needs: tuple[str, ...]
    # What it finds is final on sight, and so is printed while the script runs.
    live: bool
    # It judges the run against its full length, and so says nothing of one that was cut short.
    whole_run: bool
    remedies: list[Remedy] = field(default_factory=list, compare=False)
    # Those that also apply to a note. Other notes are about what may well be meant.
    minor_remedies: list[Remedy] = field(default_factory=list, compare=False)

    def remedy(self, propose: Remedy) -> Remedy:
        """Register a function that yields edits for one of this rule's findings, best first."""
        self.remedies.append(propose)
        return propose

    def minor_remedy(self, propose: Remedy) -> Remedy:
        self.minor_remedies.append(propose)
        return self.remedy(propose)

    @property
    def summary(self) -> str:
        return self.page.partition("\n\n")[0].replace("\n", " ")

    def __call__(self, run: Run, code: Code) -> list[Finding]:
        found = (replace(finding, rule=self.name) for finding in self.check(run, code))
        return [restated(finding, run, code) for finding in found]


def rule(*needs: str, live: bool = False, whole_run: bool = False) -> Callable[[Check], Rule]:
    """Make a rule of a function, named after it, in the family of its package."""

    def make(check: Check) -> Rule:
        name, family = check.__name__.replace("_", "-"), check.__module__.split(".")[-2]
        return Rule(name, family, inspect.getdoc(check) or "", check, needs, live, whole_run)

    return make


def finding(
    severity: Severity,
    message: str,
    *spans: Span | None,
    seen: str,
    help: str,
    step: int = 0,
    fit: int | None = None,
    **evidence: Any,
) -> Finding:
    """The first span that is known is the finding's place, and the others are related to it."""
    places: dict[tuple[str, int, int], Span] = {}
    for span in filter(None, spans):
        places.setdefault((span.file, span.line, span.column), span)
    primary, *related = places.values() or [None]
    return Finding(
        "",
        severity,
        message,
        primary,
        seen,
        help,
        tuple(filter(None, related)),
        evidence,
        step,
        fit,
    )
