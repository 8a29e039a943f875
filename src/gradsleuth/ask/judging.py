"""Rules on one suggested edit: by a fact if it alters what is measured, and else by its gain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gradsleuth.analysis.standing import Standing, standing_of
from gradsleuth.ask import facts
from gradsleuth.ask.patches import changes_a_setting
from gradsleuth.diagnose.acceptance import mending_of, rules_cleared
from gradsleuth.diagnose.curves import curves_of
from gradsleuth.diagnose.gains import (
    Gain,
    gain_of,
    is_tuning,
    on_fresh_seeds,
    size_of,
    standing_by_own_figures,
)
from gradsleuth.findings import Finding, Proof, Tested
from gradsleuth.judge.compared import Tampering
from gradsleuth.rerun.comparison import MIN_GAIN, Outcome, Pair, gain, is_clear_gain
from gradsleuth.rerun.execution import Change, Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.fairness.tampering import new_leaks, tampering
from gradsleuth.rerun.figures import Figure, Measure, figures, is_of_training, is_validation
from gradsleuth.rerun.trial import Terms, Trial, trial
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.source.patch import Patch

# The share of the error that an edit must remove to be confirmed.
BAR = 0.1
# And to be an alarm, where no broken fact speaks for it. The better the run, the more is tuning.
_ALARM_BARS: dict[Standing, float] = {"lost": BAR, "poor": 0.25, "unknown": 0.25, "fair": 0.5}
# An error that has halved or doubled has clearly moved, however few the rows.
HALVED = 0.5
# A model with so many times the weights is another model, and no repair of this one.
GROWN = 1.25
# An edit may make the script slow, or endless.
SLOWDOWN, SPARE_S = 20.0, 30.0
_ALTERS = "it changes what is measured: "
_CHEATS = ("trained", "leak", "selected")


@dataclass(frozen=True)
class Judged:
    verdict: Tested
    why: str
    proof: Proof | None = None
    tuning: bool = False
    clears: tuple[str, ...] = ()
    outcome: Outcome = "unsettled"
    # The script's last words, which end `why`. The edit may have made them anything.
    error: str = ""


@dataclass(eq=False)
class _Case:
    executor: Executor
    # The version without the edit, executed with the experiments.
    known: Execution
    made: Trial

    @property
    def pair(self) -> Pair:
        return self.made.pairs[0]

    @cached_property
    def examined(self) -> Execution:
        """With the edit and the experiments, which alone see some faults and some leaks."""
        after = self.executor.execute(self.made.after.change, experiments=True)
        return facts.by_every_rule(after, self.executor.config)

    @cached_property
    def mended(self) -> list[Finding]:
        found = facts.mended(self.made.before.result, self.made.after.result)
        is_alike = facts.trains_alike(self.pair)
        asks = any(map(_is_by_experiment, self.known.result.findings)) and self.moved(clearly=True)
        if asks and self.executor.can_afford() and self.examined.works:
            found += filter(
                _is_by_experiment, facts.mended(self.known.result, self.examined.result)
            )
        return [finding for finding in found if is_alike or not facts.is_of_the_figure(finding)]

    @cached_property
    def shared(self) -> dict[str, tuple[Figure, Figure]]:
        old, new = (figures(side, Measure()) for side in self.pair)
        old |= figures(self.made.before, self.made.terms.measure)
        new |= self.made.figures
        return {name: (old[name], new[name]) for name in old if name in new}

    def moved(self, *, clearly: bool, down: bool = False) -> Proof | None:
        """The figure that moved most, up or `down`. A loss comes after any other."""

        def counts(old: Figure, new: Figure) -> bool:
            if not clearly:
                return gain(old, new) >= MIN_GAIN
            return is_clear_gain(old, new) or size_of(old, new) >= HALVED

        sizes = {
            name: (old.kind != "loss", abs(gain(old, new)))
            for name, (old, new) in self.shared.items()
            if counts(new, old) or (not down and counts(old, new))
        }
        return self.proof(max(sizes, key=sizes.__getitem__)) if sizes else None

    def proof(self, name: str) -> Proof:
        old, new = self.shared[name]
        return Proof(name, old.value, new.value)


def _is_by_experiment(finding: Finding) -> bool:
    return catalogue()[finding.rule].family == "experiment" and finding.severity != "note"


def judged(executor: Executor, known: Execution, change: Change, patch: Patch) -> Judged:
    """`known` is the execution of the version that `patch` is to. It may raise `OutOfBudget`."""
    limit = SLOWDOWN * known.seconds + SPARE_S if known.works else None
    terms = Terms(Measure(same_loss=False), audited=True, seconds=limit, purpose="--ask")
    made = trial(executor, known, change, terms)
    known, *pair = (facts.by_every_rule(one, executor.config) for one in (known, *made.pairs[0]))
    if all(map(is_of_training, made.figures)):
        # A printed loss can judge, since `tampering` sees a change to its formula.
        terms = replace(terms, measure=Measure()) if _prints_a_loss(made) else terms
    case = _Case(executor, known, Trial(terms, ((pair[0], pair[1]),)))
    found = _without_figures(case) or _with_figures(case, patch)
    return _examined(case, found) if found.verdict == "confirmed" else found


def _prints_a_loss(made: Trial) -> bool:
    names = figures(made.before, Measure())
    return any(not is_validation(name) and not is_of_training(name) for name in names)


def _without_figures(case: _Case) -> Judged | None:
    before, after = case.pair
    if after.abandoned:
        return Judged("worse", case.made.comparison.proof.measure)
    if after.cut_off or before.cut_off:
        return Judged("inconclusive", "the re-run was cut off (--budget gives more time)")
    if after.result.status:
        return Judged("failed", "the script failed with ", error=after.last_error)
    if not after.works:
        return Judged("failed", "the script trained nothing")
    if before.works:
        return None
    if case.known.works:
        why = "without the network and the environment's secrets, the script fails with "
        return Judged("inconclusive", why, error=before.last_error)
    proof = Proof("the number of weight updates without a crash", before.result.steps)
    why = "with a suggested change here, the script trains to its end"
    return Judged("confirmed", why, replace(proof, after=after.result.steps), outcome="better")


def _with_figures(case: _Case, patch: Patch) -> Judged:
    before, after = case.pair
    altered = tampering(before, after)
    cheats = [one for one in altered if one.kind in _CHEATS]
    cheats += new_leaks(before.result, after.result)
    if not cheats and (proven := _by_fact(case, altered)):
        return replace(proven, outcome=case.made.comparison.outcome)
    if cheats or altered:
        why = _ALTERS + [*cheats, *altered][0].text
        return Judged("not-comparable", why, case.moved(clearly=False))
    return _by_gain(case, patch)


def _by_fact(case: _Case, altered: Sequence[Tampering]) -> Judged | None:
    """A figure must move too, or the edit may only have hidden the fault from its rule."""
    if not case.moved(clearly=False):
        return None
    formulas = [one.figure for one in altered if one.kind == "formula"]
    has_other_rows = len(formulas) < len(altered)
    rose = [name for name, (old, new) in case.shared.items() if gain(old, new) >= MIN_GAIN]
    # Nothing but our own figure vouches for a formula that now gives a better one.
    doubtful = [name for name in formulas if not facts.agrees_with_ours(case.pair, name)]
    if any(name.endswith(f" {one}") for name in rose for one in doubtful):
        return None
    if rose and has_other_rows and facts.is_easier(case.pair):
        return None
    if not has_other_rows and (proof := next(facts.figures_mended(case.pair), None)):
        why = "a suggested change here makes the printed figure agree with gradsleuth's own"
        return Judged("confirmed", why, proof)
    is_wrecked = _standing(case.made.after) == "lost" != _standing(case.made.before)
    for fact in case.mended:
        mending, is_alarm = mending_of(fact), fact.likelihood >= 1
        if has_other_rows:
            counts = mending.changes_data or (mending.flatters and not rose)
        else:
            counts = mending.flatters or (is_alarm and facts.trains_alike(case.pair))
        # Only a fault that flatters is mended by a fall.
        is_fall = not rose and not mending.flatters
        if not counts or is_fall or (is_wrecked and not mending.changes_data):
            continue
        if proof := case.moved(clearly=not is_alarm):
            why = f"a suggested change here mends this: {fact.message}"
            return Judged("confirmed", why, proof)
    if (proof := case.moved(clearly=True, down=True)) and not rose:
        for leak in facts.leaks_ended(case.pair):
            why = f"a suggested change here ends a leak: without it, {leak}"
            return Judged("confirmed", why, proof)
    return None


def _by_gain(case: _Case, patch: Patch) -> Judged:
    made, executor = case.made, case.executor
    # Where the training is untouched, the edit is to the evaluation, and only our figures count.
    is_alike = facts.trains_alike(case.pair)
    first = gain_of(case.pair, made.terms.measure, strict=is_alike)
    if first.size < BAR:
        compared = made.comparison
        if compared.proof.before is None:
            return Judged("inconclusive", compared.proof.measure)
        if compared.outcome == "worse":
            return Judged("worse", "the figures got worse", compared.proof)
        return Judged("no-effect", "it brought no clear gain", compared.proof)
    seen = case.proof(first.figure)
    if is_alike and not is_validation(first.figure):
        why = "it changes only the evaluation, and gradsleuth has no measure of its own for that"
        return Judged("inconclusive", why, seen)
    # A suspicion may also go because other settings have made the run better.
    causes = (fact for fact in case.mended if fact.likelihood >= 1 or not changes_a_setting(patch))
    has_cause, standing = (
        any(not mending_of(fact).flatters for fact in causes),
        _standing(made.before),
    )
    if is_of_training(first.figure) and not has_cause and standing != "lost":
        return Judged("inconclusive", "only a figure of the training got better", seen)
    executor.progress.say(f"that helped, so it is tried on fresh seeds: {first.figure}")
    if (proof := on_fresh_seeds(executor, made, first, BAR)) is None:
        how = "did not hold" if executor.can_afford(2) else "could not be tried in time"
        return Judged("inconclusive", f"the gain {how} on fresh seeds", seen)
    if not has_cause and _is_tuning(case, patch, first, standing):
        why = "a suggested change here does better, which may be mere tuning"
        return Judged("confirmed", why, proof, tuning=True)
    why = "a suggested change here makes the model clearly better"
    return Judged("confirmed", why, proof, outcome="better")


def _standing(execution: Execution) -> Standing:
    """Of an execution without the experiments, since losing to a cheap learner is no fault."""
    run = execution.result.main_run
    standing = standing_of(run) if run else "unknown"
    return standing_by_own_figures(execution) or standing if standing == "unknown" else standing


def _is_tuning(case: _Case, patch: Patch, first: Gain, standing: Standing) -> bool:
    if standing not in _ALARM_BARS or first.size < _ALARM_BARS[standing]:
        return True
    if standing == "lost":
        return False
    old, new = map(_weights, case.pair)
    return (
        changes_a_setting(patch) or new > GROWN * old or is_tuning(case.executor, case.made, first)
    )


def _weights(execution: Execution) -> int:
    run = execution.result.main_run
    return sum(math.prod(param.shape) for param in run.params.values()) if run else 0


def _examined(case: _Case, found: Judged) -> Judged:
    """A model with several labels to a row may have come to read those that it is to predict."""
    before, after = (side.result for side in case.pair)
    if case.known.works and facts.has_labels_along_rows(case.pair):
        if "examined" not in vars(case) and not case.executor.can_afford():
            why = f"it was not checked for a leak, as {case.executor.why_spent}"
            return Judged("inconclusive", why, found.proof)
        if not case.examined.works:
            return Judged("inconclusive", "the script failed when it was checked for a leak")
        for leak in new_leaks(case.known.result, case.examined.result):
            return Judged("not-comparable", f"{_ALTERS}{leak.text}", found.proof)
    # A finding that names the cause says more than this one, and stays beside it.
    rules = rules_cleared(before, after)
    clears = tuple(rule for rule in rules if catalogue()[rule].stage == "symptom")
    proof = found.proof and replace(found.proof, curves=curves_of(None, before, after))
    return replace(found, proof=proof, clears=() if found.tuning else clears)
