"""A rule that proves a fault from its effects borrows the line and the edits of a lead."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.flow.graph import Flow, flow_of, once
from gradsleuth.rules.flow.leads import POSSIBLE, Lead
from gradsleuth.rules.rule import NotChecked, Rule
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.trace.values import TracedFile

Mechanism = Callable[[Flow], Iterable[Lead]]


@functools.cache
def _listed(mechanism: Mechanism) -> Mechanism:
    return once(lambda flow: list(mechanism(flow)))


def leads_of(flow: Flow, *mechanisms: Mechanism) -> list[Lead]:
    """The likeliest first."""
    found = (one for mechanism in mechanisms for one in _listed(mechanism)(flow))
    return sorted(found, key=lambda one: -one.finding.likelihood)


def locate(rule: Rule, *mechanisms: Mechanism) -> None:
    """From now on the rule's findings stand at their likeliest cause, where a trace shows one."""

    def causes(run: Run, code: Code) -> list[Lead]:
        # A proven fault must not be lost because its cause could not be found. The rule that
        # suspects the same causes reports the failure.
        with contextlib.suppress(Exception):
            leads = leads_of(flow_of(run, code), *mechanisms) if run.all(TracedFile) else []
            return [one for one in leads if one.finding.likelihood >= POSSIBLE]
        return []

    def at_its_cause(found: Finding, run: Run, code: Code) -> Finding:
        for cause in (one.finding for one in causes(run, code)):
            related = (*cause.related, *filter(None, [found.span]))
            others = tuple(span for span in related if span != cause.span)
            return replace(found, span=cause.span, related=others, help=cause.help)
        return found

    def edits(found: Finding, run: Run, code: Code) -> Iterator[Edit]:
        for one in causes(run, code):
            if (one.finding.file, one.finding.line) == (found.file, found.line):
                yield from one.edits

    rule.locators.append(at_its_cause)
    rule.remedies.insert(0, edits)


def findings_of(flow: Flow, rule: Rule) -> list[Finding]:
    with contextlib.suppress(NotChecked):
        return rule(flow.run, flow.code)
    return []


def not_taken_by(flow: Flow, leads: list[Lead], *rules: Rule) -> list[Lead]:
    """One fault gets one alarm."""
    taken = {(f.file, f.line) for rule in rules if leads for f in findings_of(flow, rule)}
    return [one for one in leads if (one.finding.file, one.finding.line) not in taken]
