"""The one rule by which `diagnose` and `fix` accept a remedy for a finding."""

from dataclasses import dataclass, replace

from gradsleuth.diagnose.curves import curves_of
from gradsleuth.findings import Finding, Proof
from gradsleuth.judge.result import Result
from gradsleuth.rerun.comparison import Outcome, gain
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.figures import Measure, figures
from gradsleuth.rerun.trial import Terms, Trial, settled
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.rule import Mending


@dataclass(frozen=True)
class Assessment:
    gone: bool
    outcome: Outcome
    proof: Proof
    # Why the remedy is not accepted; empty if it is.
    objection: str
    # The other rules that the edit has silenced, where it is to a line that the data led to.
    clears: tuple[str, ...] = ()
    # The finding is about a printed figure, and its edit left all that is printed as it was.
    prints_the_same: bool = False


def mending_of(finding: Finding) -> Mending:
    return catalogue()[finding.rule].mending


def terms_for(finding: Finding) -> Terms:
    mending = mending_of(finding)
    measure = Measure(finding.fit, not mending.changes_loss, mending.measure == "memory")
    measure = replace(measure, endings=mending.measure == "endings")
    family = catalogue()[finding.rule].family
    return Terms(measure, family == "experiment", family == "flow", purpose=finding.rule)


def assess(
    executor: Executor, made: Trial, finding: Finding, found_in: Result, *, must_gain: bool
) -> Assessment:
    """The script must work, the fault must be gone, and the training no worse, or else better."""
    after = made.after
    gone = is_gone(finding, found_in, after.result)
    comparison = (settled(executor, made) if gone and must_gain else made).comparison
    objection = ""
    if after.cut_off:
        objection = "the re-run was cut off (--budget gives more time)"
    elif not after.works and not after.abandoned and comparison.outcome != "better":
        objection = f"the script failed with {after.last_error}"
    elif not gone:
        objection = "the finding stayed"
    elif comparison.outcome == "worse" and (after.abandoned or not mending_of(finding).flatters):
        objection = "training got worse"
    elif must_gain and comparison.outcome != "better":
        objection = "training got no better"
    curves = curves_of(finding, made.before.result, after.result)
    change = after.change
    moved = _most_changed(made) if mending_of(finding).flatters else None
    proof = replace(
        moved or comparison.proof, change=change.description, diff=change.diff, curves=curves
    )
    clears = rules_cleared(found_in, after.result) if terms_for(finding).traced else ()
    name, printed = finding.evidence.get("figure"), made.before.stdout
    is_same = gone and isinstance(name, str) and name in printed and printed == after.stdout
    return Assessment(gone, comparison.outcome, proof, objection, clears, is_same)


def _most_changed(made: Trial) -> Proof | None:
    """Where the fault is in the figure, the proof shows that figure, whichever way it went."""
    old, new = figures(made.before, made.terms.measure), made.figures
    names = [name for name in old if name in new]
    name = max(names, key=lambda name: abs(gain(old[name], new[name])), default=None)
    return Proof(name, old[name].value, new[name].value) if name else None


def is_gone(finding: Finding, before: Result, after: Result) -> bool:
    """Lines move under an edit, so this counts the rule's alarms, folded ones too."""

    def alarms(result: Result) -> int:
        return sum(
            finding.rule in (other.rule, *other.explains)
            for other in (*result.findings, *result.leads)
            if other.severity != "note" or finding.severity == "note"
        )

    return alarms(after) < max(alarms(before), 1)


def rules_cleared(before: Result, after: Result) -> tuple[str, ...]:
    """Those whose findings an edit took away."""
    rules = dict.fromkeys(rule for f in before.findings for rule in (f.rule, *f.explains))
    return tuple(rule for rule in rules if after.checks[rule].status == "passed")
