"""How a rule on the value trace is written: it yields leads, each with the edits that test it."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, replace

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.flow.graph import Flow, flow_of, once
from gradsleuth.rules.rule import Harm, Mending, NotApplicable, NotChecked, Rule, rule
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.trace.values import TracedFile

# How likely a lead is to be a fault. The less likely, the more it takes to confirm it.
# A finding on sight: no correct program does this.
CERTAIN = 1.0
# Few correct programs do this. It is always tried, and a gain beyond the seeds' noise confirms it.
LIKELY = 0.6
# Some do. It is tried if there is room to improve, and needs a large gain.
POSSIBLE = 0.3
# Many do. It is tried only on a poor run, and must halve the error where no other rate does.
UNLIKELY = 0.1
SAFE = Mending()


@dataclass(frozen=True)
class Lead:
    finding: Finding
    # The best first. Each must make the fact hold, so that the rule no longer yields this lead.
    edits: tuple[Edit, ...]


def lead(found: Finding, likelihood: float, edits: Iterable[Edit] = ()) -> Lead:
    return Lead(replace(found, likelihood=likelihood), tuple(e for e in edits if e.changes))


def traced(run: Run, code: Code) -> Flow:
    if not run.all(TracedFile):
        raise NotChecked("it needs `gradsleuth diagnose`, on Python files")
    return flow_of(run, code)


def flow_rule(
    *,
    subject: Callable[[Flow], Sized],
    absent: str,
    needs: tuple[str, ...] = (),
    harms: Harm = Harm.TRAINING | Harm.VALIDATION,
    explains: tuple[str, ...] = (),
    mending: Mending = SAFE,
    checklist: str = "",
) -> Callable[[Callable[[Flow], Iterable[Lead]]], Rule]:
    """As `rule`. `absent` says why it does not apply where `subject` gives nothing."""

    def decorate(find: Callable[[Flow], Iterable[Lead]]) -> Rule:
        # The edits are asked for apart from the findings.
        ranked = once(lambda flow: sorted(find(flow), key=lambda one: -one.finding.likelihood))

        def leads(run: Run, code: Code) -> list[Lead]:
            return ranked(traced(run, code))

        @functools.wraps(find)
        def check(run: Run, code: Code) -> Iterator[Finding]:
            yield from (one.finding for one in leads(run, code))
            if not leads(run, code) and not subject(traced(run, code)):
                raise NotApplicable(absent)

        def edits(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
            for one in leads(run, project):
                if (one.finding.file, one.finding.line) == (found.file, found.line):
                    yield from one.edits

        made = rule(
            "fact",
            subject=lambda run: run.all(TracedFile),
            needs=("values", *needs),
            harms=harms,
            explains=explains,
            spills_over=True,
            mending=mending,
            checklist=checklist,
        )(check)
        made.remedy(edits)
        return made

    return decorate
