"""What a rule is, and the words in which one is written."""

import enum
import inspect
from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Severity, Span
from gradsleuth.rules.advice import Advice, restated
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.trace.plan import Intervention

Check = Callable[[Run, Code], Iterable[Finding]]
Subject = Callable[[Run], Sized]
Remedy = Callable[[Finding, Run, Project], Iterable[Edit]]
Locator = Callable[[Finding, Run, Code], Finding]
# A fact is something that the script does or is given. A mechanism is a way in which the training
# goes wrong, which a fact can also bring about or pass for. A symptom is a bad result.
Stage = Literal["fact", "mechanism", "symptom"]
STAGES: tuple[Stage, ...] = ("fact", "mechanism", "symptom")
EXAMPLE = "```diff"


class Harm(enum.Flag):
    """What a fault can do to a run."""

    NONE = 0
    # Learning slows or stops.
    STALL = enum.auto()
    # The steps grow out of hand.
    BLOW_UP = enum.auto()
    # The steps follow something other than the task.
    DRIFT = enum.auto()
    # The held-out figure suffers, however well the training goes.
    VALIDATION = enum.auto()
    # All that a wrong loss or wrong gradients can pass for.
    TRAINING = STALL | BLOW_UP | DRIFT


class NotChecked(Exception):
    """The fault may be there, but the run gave nothing to go by. Its text says why."""


class NotApplicable(NotChecked):
    """The run has no place for the fault, as one without a scheduler has none for a wrong one."""


@dataclass(frozen=True)
class Mending:
    """How a remedy for a rule's finding is to be judged."""

    # A safe edit only removes the fault, and is kept unless it does harm. An unsafe one changes a
    # choice of the user's, and is kept only if training gets better.
    safe: bool = True
    # The finding infers its cause from signs, and is withdrawn if its remedy does not help.
    inferred: bool = False
    # The fault flatters the figures, so that an honest figure is a worse one.
    flatters: bool = False
    # The loss means something else afterwards, so that its values cannot be compared.
    changes_loss: bool = False
    # The edit may rightly change the held-out inputs or labels, as any to the data does.
    changes_data: bool = False
    measure: Literal["training", "memory", "endings"] = "training"
    # What to try from inside the process, after the edits. Best first.
    interventions: tuple[Intervention, ...] = ()


@dataclass(frozen=True)
class Rule:
    """All that is known of one fault. `rule` says what each field means."""

    check: Check
    stage: Stage
    subject: Subject
    needs: tuple[str, ...]
    harms: Harm
    explains: tuple[str, ...]
    spills_over: bool
    live: bool
    whole_run: bool
    mending: Mending
    advice: tuple[Advice, ...]
    charts: tuple[str, ...]
    checklist: str
    remedies: list[Remedy] = field(default_factory=list, compare=False)
    # Those that also apply to a note. Other notes are about what may well be meant.
    minor_remedies: list[Remedy] = field(default_factory=list, compare=False)
    # Each moves a finding from where the fault shows to where it was made, if it knows the place.
    locators: list[Locator] = field(default_factory=list, compare=False)

    def __post_init__(self) -> None:
        if EXAMPLE not in self.page:
            raise ValueError(f"the docstring of {self.name} has no example in a {EXAMPLE} block")

    @property
    def name(self) -> str:
        return self.check.__name__.replace("_", "-")

    @property
    def family(self) -> str:
        return self.check.__module__.split(".")[-2]

    @property
    def page(self) -> str:
        return inspect.getdoc(self.check) or ""

    @property
    def summary(self) -> str:
        return self.page.partition("\n\n")[0].replace("\n", " ")

    def remedy(self, propose: Remedy) -> Remedy:
        """Register a function that yields edits for one of this rule's findings, best first."""
        self.remedies.append(propose)
        return propose

    def minor_remedy(self, propose: Remedy) -> Remedy:
        self.minor_remedies.append(propose)
        return self.remedy(propose)

    def __call__(self, run: Run, code: Code) -> list[Finding]:
        """No findings means that it passed. Where it could not have failed, it raises."""
        found = [replace(finding, rule=self.name) for finding in self.check(run, code)]
        if not found and not self.subject(run):
            raise NotChecked("nothing that it could judge was seen")
        found = [restated(finding, self.advice, run, code) for finding in found]
        for locator in self.locators:
            found = [locator(finding, run, code) for finding in found]
        return found


def rule(
    stage: Stage,
    *,
    subject: Subject,
    needs: tuple[str, ...] = (),
    harms: Harm = Harm.NONE,
    explains: tuple[str, ...] = (),
    spills_over: bool = False,
    live: bool = False,
    whole_run: bool = False,
    mending: Mending = Mending(),
    advice: tuple[Advice, ...] = (),
    charts: tuple[str, ...] = ("loss",),
    checklist: str = "",
) -> Callable[[Check], Rule]:
    """Make a rule of a function, named after it, in the family of its package.

    subject: gives the things in a run on which it could have failed. Without one it never passes.
    needs: the probe's observers and hooks, without which it might cry wolf.
    harms: it explains each finding of a later stage whose harms are all among these,
    explains: and those of these rules, along with whatever they explain.
    spills_over: its symptoms show in the run's other optimizers, and not in its own.
    live: what it finds is final on sight, and so is printed while the script runs.
    whole_run: it judges the run against its full length, so one that was cut short is skipped.
    advice: what to say instead where a framework runs the loop.
    charts: those of the HTML report that show it, best first.
    checklist: the line of `diagnose`'s checklist that it fails.
    """
    return lambda check: Rule(
        check,
        stage,
        subject,
        needs,
        harms,
        explains,
        spills_over,
        live,
        whole_run,
        mending,
        advice,
        charts,
        checklist,
    )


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
