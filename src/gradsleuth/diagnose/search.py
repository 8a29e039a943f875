"""The search: tries the edits of each lead, the likeliest first, and rules on it."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from gradsleuth.analysis.standing import Standing, standing_of
from gradsleuth.diagnose.acceptance import is_gone, mending_of, rules_cleared, terms_for
from gradsleuth.diagnose.changes import edits_for
from gradsleuth.diagnose.curves import curves_of
from gradsleuth.diagnose.gains import (
    Gain,
    gain_of,
    games_the_figure,
    hidden_error,
    is_tuning,
    on_fresh_seeds,
    standing_by_own_figures,
)
from gradsleuth.findings import Finding, Proof, Ruling, Verdict
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count
from gradsleuth.rerun.comparison import Outcome
from gradsleuth.rerun.execution import Change, Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.fairness.tampering import tampering
from gradsleuth.rerun.figures import course
from gradsleuth.rerun.trial import OutOfBudget, Terms, Trial, trial, trials
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, UNLIKELY
from gradsleuth.source.patch import Patch

# The least likely lead that is worth a trial.
_FLOORS: dict[Standing, float] = {
    "lost": 0.0,
    "poor": 0.0,
    "unknown": 0.75 * UNLIKELY,
    "fair": POSSIBLE,
    "excellent": LIKELY,
}
# The share of the error that an edit must remove, by the likelihood of its lead.
_BARS = ((LIKELY, 0.1), (POSSIBLE, 0.25), (0.0, 0.5))
# The share of the budget for leads that are less than possible.
LONG_SHOT_SHARE: dict[Standing, float] = {"lost": 0.4, "poor": 0.17, "unknown": 0.1}
# Each further edit of a lead is this much less likely than the one before.
NEXT_EDIT = 0.7
# A training that takes longer than this is first tried for a part of its steps, at a lower bar.
SLOW_S, BRIEF_SHARE, MIN_BRIEF_STEPS, BRIEF_BAR = 3.0, 1 / 3, 60, 0.15
# A long shot may make the script slow, or endless.
SLOWDOWN, SPARE_S = 3.0, 5.0


@dataclass(frozen=True)
class Attempt:
    lead: Finding
    patch: Patch
    change: Change


@dataclass(frozen=True)
class Settled:
    attempt: Attempt
    ruling: Ruling
    # Where the fault flattered the figures, the honest ones are worse.
    outcome: Outcome = "same"


def search(executor: Executor, baseline: Execution, floor: float = 0.0) -> list[Settled]:
    """A ruling on each lead that was tried. At most one is confirmed, and it comes last."""
    result, settled = baseline.result, dict[object, Settled]()
    if result.main_run is None or not baseline.works:
        return []
    standing = standing_of(result.main_run)
    if standing == "unknown":
        # With nothing but the training loss to judge by, only a plain fault is worth a trial.
        standing = standing_by_own_figures(baseline) or "excellent"
    leads = [
        lead
        for lead in result.leads
        if lead.likelihood >= max(floor, 0.0 if mending_of(lead).flatters else _FLOORS[standing])
        and not _has_alarm(result, lead)
    ]
    if leads:
        executor.progress.say(f"{count(len(leads), 'line')} to try small edits on")
    likely = [lead for lead in leads if lead.likelihood >= POSSIBLE]
    seconds = LONG_SHOT_SHARE.get(standing, 0.1) * executor.budget
    with suppress(OutOfBudget):
        for group, limit in (*(([lead], None) for lead in likely), (leads[len(likely) :], seconds)):
            with closing(_tried(executor, baseline, group, limit)) as each:
                for one in each:
                    key = (one.ruling.rule, one.attempt.lead.span)
                    if one.ruling.verdict != "no-effect":
                        settled.pop(key, None)
                    settled.setdefault(key, one)
                    if one.ruling.verdict == "confirmed":
                        return list(settled.values())
    return list(settled.values())


def _has_alarm(result: Result, lead: Finding) -> bool:
    """Whether a rule has named the cause in that statement already."""
    own = result.code.statement(lead.span)
    return any(
        finding.severity != "note"
        and catalogue()[finding.rule].stage == "fact"
        and catalogue()[finding.rule].family != "experiment"
        and result.code.statement(finding.span) is own
        for finding in result.findings
    )


def _attempts(leads: Sequence[Finding], result: Result) -> Iterator[Attempt]:
    """A lead's later edits wait for the first ones of leads that are nearly as likely."""
    waiting = [(lead.likelihood, lead, edits_for(lead, result)) for lead in leads]
    while waiting:
        index = max(range(len(waiting)), key=lambda index: waiting[index][0])
        likelihood, lead, edits = waiting.pop(index)
        if (found := next(edits, None)) is not None:
            waiting.append((likelihood * NEXT_EDIT, lead, edits))
            yield Attempt(lead, *found)


def _tried(
    executor: Executor, baseline: Execution, leads: Sequence[Finding], seconds: float | None
) -> Generator[Settled, None, None]:
    """With `seconds`, these are long shots: untraced, and brief where the training is slow."""
    if not leads:
        return
    terms, begun, attempts = terms_for(leads[0]), time.monotonic(), list[Attempt]()
    if seconds is not None:
        steps = max(round(BRIEF_SHARE * baseline.result.steps), MIN_BRIEF_STEPS)
        is_brief = baseline.training_seconds > SLOW_S and steps < baseline.result.steps
        measure = replace(terms.measure, fit=None, same_loss=False)
        limit = SLOWDOWN * baseline.seconds + SPARE_S
        terms = Terms(measure, purpose="the search", steps=steps * is_brief or None, seconds=limit)

    def changes() -> Iterator[Change]:
        for attempt in _attempts(leads, baseline.result):
            if seconds is not None and time.monotonic() > begun + seconds:
                return
            attempts.append(attempt)
            yield attempt.change

    with closing(trials(executor, baseline, changes(), terms)) as each:
        for index, made in enumerate(each):
            attempt = attempts[index]
            is_promising = gain_of(made.pairs[0], terms.measure).size >= (
                BRIEF_BAR if terms.steps else _bar(attempt.lead)
            )
            if seconds is not None and (is_promising or mending_of(attempt.lead).flatters):
                made = trial(executor, baseline, attempt.change, terms_for(attempt.lead))
            elif seconds is not None:
                yield _ruled(attempt, "no-effect", made.comparison.proof)
                continue
            yield _settle(executor, baseline, attempt, made)


def _bar(lead: Finding) -> float:
    return next(bar for likelihood, bar in _BARS if lead.likelihood >= likelihood)


def _settle(executor: Executor, baseline: Execution, attempt: Attempt, made: Trial) -> Settled:
    lead, mending, proof = attempt.lead, mending_of(attempt.lead), made.comparison.proof
    holds = made.after.works and (
        mending.inferred or is_gone(lead, baseline.result, made.after.result)
    )
    if mending.flatters:
        if holds and made.comparison.outcome in ("better", "worse"):
            return _confirmed(baseline, attempt, made, proof, made.after)
        if holds and lead.likelihood >= LIKELY and (honest := hidden_error(executor, made)):
            return replace(_confirmed(baseline, attempt, made, honest, made.after), outcome="worse")
        return _ruled(attempt, "no-effect" if holds else "inconclusive", proof)
    gain = gain_of(made.pairs[0], made.terms.measure, strict=lead.likelihood < UNLIKELY)
    if gain.size < _bar(lead) or not _is_fair(made, mending.changes_data):
        return _ruled(attempt, "no-effect", proof)
    if mending.inferred and games_the_figure(executor, baseline, attempt.change, gain):
        return _ruled(attempt, "no-effect", Proof("it changes what is measured"))
    if not holds or (steady := _steady(executor, made, lead, gain)) is None:
        return _ruled(attempt, "inconclusive", proof)
    # An edit can also raise the score by letting the model read its answers.
    audited = executor.execute(attempt.change, experiments=True)
    known = {finding.rule for finding in baseline.result.findings}
    alarms = (f for f in audited.result.findings if f.severity != "note" and f.rule not in known)
    if not audited.works or any(mending_of(alarm).flatters for alarm in alarms):
        return _ruled(attempt, "no-effect", Proof("its gain comes from a leak"))
    return _confirmed(baseline, attempt, made, steady, audited)


def _is_fair(made: Trial, changes_data: bool) -> bool:
    """An edit that leaves the training as it was may mend held-out inputs, and not their labels."""
    kinds = {one.kind for one in tampering(made.before, made.after)}
    trains_alike = course(made.before) == course(made.after) != ""
    return not kinds or (changes_data and not (trains_alike and "labels" in kinds))


def _steady(executor: Executor, made: Trial, lead: Finding, gain: Gain) -> Proof | None:
    executor.progress.say(f"that helped, so it is tried on fresh seeds: {gain.figure}")
    proof = on_fresh_seeds(executor, made, gain, _bar(lead))
    if proof is not None and lead.likelihood < POSSIBLE and is_tuning(executor, made, gain):
        return None
    return proof


def _confirmed(
    baseline: Execution, attempt: Attempt, made: Trial, proof: Proof, after: Execution
) -> Settled:
    curves = curves_of(attempt.lead, made.before.result, made.after.result)
    one = _ruled(attempt, "confirmed", replace(proof, curves=curves))
    cleared = rules_cleared(baseline.result, after.result)
    outcome = made.comparison.outcome if mending_of(attempt.lead).flatters else "better"
    return Settled(attempt, replace(one.ruling, clears=cleared), outcome)


def _ruled(attempt: Attempt, verdict: Verdict, proof: Proof) -> Settled:
    lead, change = attempt.lead, attempt.change
    proof = replace(proof, change=change.description, diff=change.diff)
    return Settled(attempt, Ruling(lead.rule, lead.file, lead.line, verdict, proof))


def floor_beside(findings: Sequence[Finding]) -> float:
    """The least likely lead that is still worth a trial, once these causes are known."""
    rules = [catalogue()[f.rule] for f in findings if f.severity != "note"]
    stages = {rule.stage for rule in rules if rule.family != "experiment"}
    return LIKELY if "fact" in stages else POSSIBLE if "mechanism" in stages else 0.0
