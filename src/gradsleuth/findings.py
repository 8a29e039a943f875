"""What gradsleuth tells the user, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
Verdict = Literal["untested", "confirmed", "no-effect", "inconclusive"]
# What can become of a suggested edit.
Tested = Literal[
    "untested",
    "confirmed",
    "no-effect",
    "inconclusive",
    "worse",
    "not-comparable",
    "failed",
    "refused",
]
CheckStatus = Literal["passed", "failed", "skipped"]
# Values are numbers, text, booleans, None, or lists of those.
Evidence = Mapping[str, Any]
Points = tuple[tuple[int, float], ...]

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
# The file of a span in the script's arguments. Its line is the argument's number.
COMMAND_LINE = "<command line>"


@dataclass(frozen=True)
class Span:
    """A stretch of the user's source.

    Lines count from 1. Columns count UTF-8 bytes from 0, as `ast` does, and the end is exclusive.
    A span with `end_line` 0 stands for the whole of `line`.
    """

    file: str
    line: int
    column: int = 0
    end_line: int = 0
    end_column: int = 0
    label: str = ""


@dataclass(frozen=True)
class Curves:
    """One measure by step, without a remedy and with it."""

    measure: Literal["error rate", "loss"]
    before: Points
    after: Points


@dataclass(frozen=True)
class Proof:
    """The figures behind a verdict: `before` and `after` from a re-run, or one direct `value`."""

    measure: str
    before: float | None = None
    after: float | None = None
    value: float | None = None
    # The remedy that the re-run had.
    change: str | None = None
    # That remedy as a diff, if it was an edit, and how the two trainings went.
    diff: str | None = None
    curves: Curves | None = None


@dataclass(frozen=True)
class Finding:
    """One fault, with its place, its evidence and its remedy."""

    rule: str
    severity: Severity
    message: str
    span: Span | None
    seen: str
    help: str
    related: tuple[Span, ...] = ()
    evidence: Evidence = field(default_factory=dict)
    # The weight update at which the fault began, counted over the whole run.
    step: int = 0
    # The training run that it concerns, where a script holds several (`Fit.id`).
    fit: int | None = None
    ranks: tuple[int, ...] = ()
    explains: tuple[str, ...] = ()
    verdict: Verdict = "untested"
    proof: Proof | None = None
    # Below 1 it is a suspicion, which is no alarm until a trial has confirmed it.
    likelihood: float = 1.0
    # Its span is where a value was set, and the first related one is where that acts.
    moved: bool = False

    @property
    def as_found(self) -> "Finding":
        """On the line where the fault acts, by which its rule and its ruling know it."""
        if not self.moved:
            return self
        return replace(self, span=self.related[0], related=self.related[1:], moved=False)

    @property
    def file(self) -> str | None:
        return self.span.file if self.span else None

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None


@dataclass(frozen=True)
class Check:
    """What became of one rule. A skipped check says why."""

    status: CheckStatus
    reason: str = ""
    # False where it was skipped because the run has no place for the fault.
    applies: bool = True

    @property
    def outcome(self) -> str:
        if self.status != "skipped":
            return self.status
        return "could not be made" if self.applies else "does not apply"


@dataclass(frozen=True)
class Ruling:
    """What `diagnose` decided about the finding of one rule on one line."""

    rule: str
    file: str | None
    line: int | None
    verdict: Verdict | Literal["withdrawn"]
    proof: Proof
    # The other rules whose findings went away with the edit that confirmed it.
    clears: tuple[str, ...] = ()

    def concerns(self, finding: Finding) -> bool:
        return (self.rule, self.file, self.line) == (finding.rule, finding.file, finding.line)


@dataclass(frozen=True)
class Hypothesis:
    """A diff that the command of `--ask` proposed. It and its reason are a stranger's text."""

    reason: str
    diff: str
    verdict: Tested = "untested"
    why: str = ""
    proof: Proof | None = None
    # The lines that it changes, the most telling first.
    spans: tuple[Span, ...] = ()
    round: int = 1
    # Where the fault flattered the figures, the honest ones are worse.
    outcome: Literal["better", "same", "worse", "unsettled"] = "unsettled"
    # Its gain may be no more than another choice of settings gives.
    tuning: bool = False
    # The rules whose findings went away with it.
    clears: tuple[str, ...] = ()

    @property
    def is_alarm(self) -> bool:
        return self.verdict == "confirmed" and not self.tuning


@dataclass(frozen=True)
class Asked:
    hypotheses: tuple[Hypothesis, ...] = ()
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Item:
    """One line of the checklist."""

    name: str
    status: CheckStatus
    detail: str
