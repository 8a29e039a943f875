"""Tries each finding's remedies, and rules on it."""

from collections.abc import Iterator
from dataclasses import replace

from gradsleuth.diagnose.changes import changes_for
from gradsleuth.diagnose.exhibits import curves_of
from gradsleuth.findings import Finding, Proof, Ruling
from gradsleuth.judge.result import Result
from gradsleuth.rerun.comparison import Comparison, compare
from gradsleuth.rerun.execution import Execution, Executor
from gradsleuth.rules.catalogue import catalogue

# These infer a cause from its signs. The others report what the script was seen to do.
SUSPICIONS = frozenset(
    {
        *("lr-too-high", "lr-too-low", "batch-too-small", "weight-decay-too-high"),
        *("init-too-small", "init-too-large", "unscaled-inputs"),
    }
)
# Their remedies take away an unfair advantage, so that an honest figure is a worse one.
LEAKS = ("future-leak", "train-val-overlap")


def is_open(finding: Finding) -> bool:
    """A note is not worth an execution, and an experiment may have proved the fault already."""
    return (
        finding.severity != "note" and finding.verdict == "untested" and finding.rule not in LEAKS
    )


def is_gone(finding: Finding, before: Result, after: Result) -> bool:
    """Lines move under an edit, so this counts the rule's alarms, folded ones too."""

    def alarms(result: Result) -> int:
        return sum(
            finding.rule in (other.rule, *other.explains)
            for other in result.findings
            if other.severity != "note" or finding.severity == "note"
        )

    return alarms(after) < max(alarms(before), 1)


def rule_on(executor: Executor, baseline: Execution, finding: Finding) -> Ruling | None:
    """None for a finding that has no remedy to try."""
    tried = list(_trials(executor, baseline, finding))
    if not tried:
        return None
    place = (finding.rule, finding.file, finding.line)
    gone, last = tried[-1]
    if gone and last.outcome == "better":
        return Ruling(*place, "confirmed", last.proof)
    if helped := [c for _, c in tried if c.outcome == "better"]:
        return Ruling(*place, "inconclusive", helped[0].proof)
    useless = [c for gone, c in tried if gone and c.outcome in ("same", "worse")]
    removed_first = sorted(tried, key=lambda trial: not trial[0])
    unsettled = [c for _, c in removed_first if c.outcome == "unsettled"]
    if finding.rule in SUSPICIONS and finding.severity == "warning":
        if useless and not unsettled:
            return Ruling(*place, "withdrawn", useless[0].proof)
    elif same := [c for c in useless if c.outcome == "same"]:
        return Ruling(*place, "no-effect", same[0].proof)
    return Ruling(*place, "inconclusive", (unsettled or useless or [last])[0].proof)


def _trials(
    executor: Executor, baseline: Execution, finding: Finding
) -> Iterator[tuple[bool, Comparison]]:
    """For each remedy until one works: whether the fault went, and how the figures moved."""
    for change in changes_for(finding, baseline.result):
        if not executor.can_afford():
            why = f"its remedy was not tried: {executor.why_spent}"
            yield False, Comparison("unsettled", Proof(why))
            return
        executor.progress.say(f"re-running for {finding.rule}: {change.description}")
        after = executor.execute(change, experiments=_needs_experiments(finding))
        gone = is_gone(finding, baseline.result, after.result)
        comparison = compare(executor, baseline, after, finding, more_seeds=gone)
        curves = curves_of(finding, baseline.result, after.result)
        proof = replace(
            comparison.proof, change=change.description, diff=change.diff, curves=curves
        )
        if proof.before is not None and not gone:
            proof = replace(proof, measure=f"the fault is still reported, and {proof.measure}")
        elif proof.before is not None and comparison.outcome == "unsettled":
            proof = replace(proof, measure=f"the gain may be seed noise: {proof.measure}")
        yield gone, replace(comparison, proof=proof)
        # Another way to remove a plain fault would only give the same training again.
        settled = comparison.outcome == "same" and finding.severity == "error"
        if gone and (comparison.outcome == "better" or settled):
            return


def _needs_experiments(finding: Finding) -> bool:
    return catalogue()[finding.rule].family == "experiment"
