"""Tries each finding's remedies, and rules on it."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from gradsleuth.diagnose.acceptance import Assessment, assess, mending_of, terms_for
from gradsleuth.diagnose.changes import changes_for
from gradsleuth.findings import Finding, Proof, Ruling
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.trial import OutOfBudget, trials


def is_open(finding: Finding) -> bool:
    """A note is not worth an execution, and an experiment may have proved the fault already."""
    return finding.severity != "note" and finding.verdict == "untested"


def rule_on(executor: Executor, baseline: Execution, finding: Finding) -> Ruling:
    tried = [_explained(one) for one in _remedies_tried(executor, baseline, finding)]
    place = (finding.rule, finding.as_found.file, finding.as_found.line)
    if not tried:
        return Ruling(
            *place, "untested", Proof("gradsleuth has no remedy for it that it could try")
        )
    if tried[-1].prints_the_same:
        return Ruling(*place, "withdrawn", tried[-1].proof)
    if not tried[-1].objection:
        return Ruling(*place, "confirmed", tried[-1].proof, tried[-1].clears)
    if helped := [one for one in tried if one.outcome == "better"]:
        return Ruling(*place, "inconclusive", helped[0].proof)
    useless = [one for one in tried if one.gone and one.outcome in ("same", "worse")]
    removed_first = sorted(tried, key=lambda one: not one.gone)
    unsettled = [one for one in removed_first if one.outcome == "unsettled"]
    if mending_of(finding).inferred:
        if useless and not unsettled:
            return Ruling(*place, "withdrawn", useless[0].proof)
    elif same := [one for one in useless if one.outcome == "same"]:
        return Ruling(*place, "no-effect", same[0].proof)
    return Ruling(*place, "inconclusive", (unsettled or useless or tried[-1:])[0].proof)


def _remedies_tried(
    executor: Executor, baseline: Execution, finding: Finding
) -> Iterator[Assessment]:
    changes, must_gain = changes_for(finding, baseline.result), not mending_of(finding).flatters
    # Another way to remove a plain fault would only give the same training again.
    plain = finding.severity == "error" and mending_of(finding).safe
    try:
        with closing(trials(executor, baseline, changes, terms_for(finding))) as each:
            for made in each:
                yield (one := assess(executor, made, finding, baseline.result, must_gain=must_gain))
                if not one.objection or (plain and one.gone and one.outcome == "same"):
                    return
    except OutOfBudget as why:
        yield Assessment(False, "unsettled", Proof(f"its remedy was not tried: {why}"), str(why))


def _explained(one: Assessment) -> Assessment:
    """Figures that look like a proof, and are none, say why not."""
    if one.proof.before is None or not one.objection or (one.gone and one.outcome != "unsettled"):
        return one
    why = "the gain may be seed noise:" if one.gone else "the fault is still reported, and"
    return replace(one, proof=replace(one.proof, measure=f"{why} {one.proof.measure}"))
