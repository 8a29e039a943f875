"""Says whether a change made the training better, beyond what another seed would do."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gradsleuth.findings import Proof
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.figures import Figure, Measure, course, figures, main_training

# Gaps that one pair of executions settles. A seed moves an error rate by about its sampling error,
# and can double a loss that is near zero, so each test has a relative part and an absolute one.
CLEAR_STANDARD_ERRORS = 3.0
CLEAR_SHARE = 0.04
CLEAR_SKILL = 0.15
CLEAR_RATIO, CLEAR_RATIO_SKILL = 2.0, 0.03
OVERWHELMING_RATIO = 5.0
CLEAR_SCORE = 0.15
# A relative gain below this is not worth having, however steady.
MIN_GAIN = 0.02
# Every seed is scored on the same rows, so seeds cannot vouch for a gain of fewer than a sign test
# needs.
MIN_ROWS = 4
# A few gains that happen to agree do not show that there is less noise than this.
MIN_SPREAD = 0.01
# Pairs of executions, and Student's t that so many must reach (2.5%, one-sided).
T_NEEDED = {3: 4.30, 5: 2.78}
# Below this after three pairs, two more would hardly settle it.
T_PROMISING = 1.5

Outcome = Literal["better", "same", "worse", "unsettled"]
# Without a change, and with it.
Pair = tuple[Execution, Execution]
Series = dict[str, list[tuple[Figure, Figure]]]


@dataclass(frozen=True)
class Comparison:
    outcome: Outcome
    # Without figures where there are none, and then its `measure` says why.
    proof: Proof
    # A further seed might settle it.
    wants_seeds: bool = False


def compare(pairs: Sequence[Pair], measure: Measure) -> Comparison:
    """One pair of executions for each seed. The first settles a large gap."""
    if (plain := _without_figures(*pairs[0])) is not None:
        return plain
    series = _series(pairs[:1], measure)
    if not series:
        return Comparison("unsettled", Proof("the two runs have no figure in common to judge by"))
    # A model that is right more often may be surer when it is wrong, so a loss has no veto.
    harmed = [name for name, [(old, new)] in series.items() if is_clear_gain(new, old)]
    helped = [name for name, [(old, new)] in series.items() if is_clear_gain(old, new)]
    if helped and all(series[name][0][0].kind == "loss" for name in harmed):
        return _comparison("better", helped[0], series)
    if harmed:
        return _comparison("worse", harmed[0], series)
    return _over_seeds(pairs, measure)


def _without_figures(before: Execution, after: Execution) -> Comparison | None:
    if after.abandoned:
        how = "its loss was no longer a number" if _is_lost(after) else "it had learnt nothing"
        return Comparison("worse", Proof(f"the re-run was stopped early, as {how}"))
    if after.cut_off or (before.cut_off and before.result.steps < after.result.steps):
        return Comparison("unsettled", Proof("the re-run was cut off before it could be compared"))
    if after.change.intervention and course(before) == course(after) != "":
        return Comparison("unsettled", Proof("the remedy found nothing to act on"))
    if not after.works:
        if not after.result.steps and not after.result.status:
            return Comparison("worse", Proof("with the change, the script trained nothing"))
        if before.works or after.last_error != before.last_error or not after.result.steps:
            return Comparison("unsettled", Proof(f"the re-run failed with {after.last_error}"))
    elif before.result.status:
        measure = "the number of weight updates without a crash"
        return Comparison("better", Proof(measure, before.result.steps, after.result.steps))
    if _is_lost(before) != _is_lost(after) and before.result.steps:
        proof = Proof("the final loss", _final_loss(before), _final_loss(after))
        return Comparison("better" if _is_lost(before) else "worse", proof)
    return None


def _is_lost(execution: Execution) -> bool:
    return (training := main_training(execution)) is not None and training.diverged


def _final_loss(execution: Execution) -> float:
    training = main_training(execution)
    return training.windows[-1].loss if training and training.windows else math.nan


def _series(pairs: Sequence[Pair], measure: Measure) -> Series:
    """The figures that every execution has."""
    found = [(figures(before, measure), figures(after, measure)) for before, after in pairs]
    shared = [name for name in found[0][0] if all(name in side for both in found for side in both)]
    return {name: [(old[name], new[name]) for old, new in found] for name in shared}


def gain(old: Figure, new: Figure) -> float:
    """The improvement as a share of the larger figure, from -1 to 1 where they have one sign."""
    if not math.isfinite(old.value) or not math.isfinite(new.value):
        return math.isfinite(new.value) - math.isfinite(old.value)
    gap = new.value - old.value if old.kind == "score" else old.value - new.value
    return gap / max(abs(old.value), abs(new.value)) if gap else 0.0


def is_clear_gain(old: Figure, new: Figure) -> bool:
    relative, gap = gain(old, new), abs(old.value - new.value)
    if relative <= 0 or not math.isfinite(gap):
        return relative > 0
    if old.kind == "share":
        variance = sum(f.value * (1 - f.value) / max(f.scale, 1) for f in (old, new))
        return gap >= max(CLEAR_SHARE, CLEAR_STANDARD_ERRORS * math.sqrt(variance))
    if old.kind == "score":
        bounded = max(abs(old.value), abs(new.value)) <= 1
        return gap >= CLEAR_SCORE if bounded else relative >= 1 - 1 / CLEAR_RATIO
    skill = gap / new.scale if new.scale > 0 else 0.0
    return (
        relative >= 1 - 1 / OVERWHELMING_RATIO
        or (relative >= 1 - 1 / CLEAR_RATIO and skill >= CLEAR_RATIO_SKILL)
        or min(skill, relative) >= CLEAR_SKILL
    )


def is_worth_having(pairs: Sequence[tuple[Figure, Figure]]) -> bool:
    if statistics.fmean(gain(*both) for both in pairs) < MIN_GAIN:
        return False
    rows = statistics.fmean((old.value - new.value) * new.scale for old, new in pairs)
    return pairs[0][0].kind != "share" or rows > MIN_ROWS - 0.5


def t_value(gains: Sequence[float]) -> float:
    """Student's t of paired gains; 0 where their mean is too small to matter."""
    if (mean := statistics.fmean(gains)) < MIN_GAIN:
        return 0.0
    return mean / max(statistics.stdev(gains), MIN_SPREAD) * math.sqrt(len(gains))


def _over_seeds(pairs: Sequence[Pair], measure: Measure) -> Comparison:
    sound = [pair for seed, pair in enumerate(pairs) if _adds_evidence(pair, pairs[:seed], measure)]
    series = _series(sound, measure)
    hopeful = [name for name in series if is_worth_having(series[name])]
    if len(sound) in T_NEEDED:
        values = {name: t_value([gain(*both) for both in series[name]]) for name in hopeful}
        if sure := [name for name in hopeful if values[name] >= T_NEEDED[len(sound)]]:
            return _comparison("better", sure[0], series)
        # A gain on one seed alone, as where the other side blew up, is not the lack of any.
        uneven = {name for name in hopeful if any(is_clear_gain(*both) for both in series[name])}
        hopeful = [name for name in hopeful if values[name] >= T_PROMISING or name in uneven]
    if not hopeful:
        return _comparison("same", next(iter(series)), series)
    wants_seeds = len(sound) == len(pairs) < max(T_NEEDED)
    return replace(_comparison("unsettled", hopeful[0], series), wants_seeds=wants_seeds)


def _adds_evidence(pair: Pair, earlier: Sequence[Pair], measure: Measure) -> bool:
    """A run that its seed did not change is the same run again."""
    if not earlier:
        return True
    for side, execution in enumerate(pair):
        repeats = course(execution) in [course(other[side]) for other in earlier]
        ends_alike = execution.result.status == earlier[0][side].result.status
        if repeats or execution.cut_off or not ends_alike:
            return False
    return bool(_series([*earlier, pair], measure))


def _comparison(outcome: Outcome, name: str, series: Series) -> Comparison:
    pairs = series[name]
    old, new = (sum(pair[side].value for pair in pairs) / len(pairs) for side in (0, 1))
    measure = name if len(pairs) == 1 else f"{name}, as a mean of {len(pairs)} seeds,"
    return Comparison(outcome, Proof(measure, old, new))
