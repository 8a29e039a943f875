"""Says whether a change made the training better, beyond what another seed would do."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gradsleuth.findings import Finding, Proof
from gradsleuth.rerun.execution import Execution, Executor
from gradsleuth.rerun.figures import Figure, figures, final_loss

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
# Pairs of executions, and Student's t that so many must reach (2.5%, one-sided).
T_NEEDED = {3: 4.30, 5: 2.78}
# Below this after three pairs, two more would hardly settle it.
T_PROMISING = 1.5

Outcome = Literal["better", "same", "worse", "unsettled"]
Pair = tuple[Figure, Figure]


@dataclass(frozen=True)
class Comparison:
    outcome: Outcome
    # Without figures where there are none, and then its `measure` says why.
    proof: Proof


def compare(
    executor: Executor,
    before: Execution,
    after: Execution,
    finding: Finding,
    *,
    more_seeds: bool = True,
) -> Comparison:
    """Compare `after`, which has a remedy for `finding`. A small gap costs further executions."""
    if (plain := _without_figures(before, after)) is not None:
        return plain
    series = {name: [pair] for name, pair in _pairs(before, after, finding).items()}
    if not series:
        return Comparison("unsettled", Proof("the two runs have no figure in common to judge by"))
    # A model that is right more often may be surer when it is wrong, so a loss has no veto.
    harmed = [name for name, [(old, new)] in series.items() if is_clear_gain(new, old)]
    helped = [name for name, [(old, new)] in series.items() if is_clear_gain(old, new)]
    if helped and all(series[name][0][0].kind == "loss" for name in harmed):
        return _comparison("better", helped[0], series)
    if harmed:
        return _comparison("worse", harmed[0], series)
    return _over_seeds(executor if more_seeds else None, before, after, finding, series)


def _without_figures(before: Execution, after: Execution) -> Comparison | None:
    if after.cut_off:
        return Comparison("unsettled", Proof("the re-run was cut off before it could be compared"))
    if not after.works:
        if not after.result.steps and not after.result.status:
            return Comparison("worse", Proof("with the remedy, the script trained nothing"))
        if before.works or after.last_error != before.last_error or not after.result.steps:
            return Comparison("unsettled", Proof(f"the re-run failed with {after.last_error}"))
    elif before.result.status:
        measure = "the number of weight updates without a crash"
        return Comparison("better", Proof(measure, before.result.steps, after.result.steps))
    if _is_lost(before) != _is_lost(after) and before.result.steps:
        proof = Proof("the final loss", final_loss(before), final_loss(after))
        return Comparison("better" if _is_lost(before) else "worse", proof)
    return None


def _is_lost(execution: Execution) -> bool:
    """Whether its loss ended as NaN or Inf. One that we never read is not lost."""
    run = execution.result.main_run
    training = run.main_training if run else None
    known = training is not None and any(not math.isnan(w.low) for w in training.windows)
    return training is not None and training.lost and (known or bool(training.scores))


def _pairs(before: Execution, after: Execution, finding: Finding) -> dict[str, Pair]:
    old, new = figures(before, finding), figures(after, finding)
    return {name: (old[name], new[name]) for name in old if name in new}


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


def t_value(gains: Sequence[float]) -> float:
    """Student's t of paired gains; 0 where their mean is too small to matter."""
    if (mean := statistics.fmean(gains)) < MIN_GAIN:
        return 0.0
    spread = statistics.stdev(gains)
    return mean / spread * math.sqrt(len(gains)) if spread else math.inf


def _over_seeds(
    executor: Executor | None,
    before: Execution,
    after: Execution,
    finding: Finding,
    series: dict[str, list[Pair]],
) -> Comparison:
    for count in range(1, max(T_NEEDED) + 1):
        gains = {name: [gain(*pair) for pair in pairs] for name, pairs in series.items()}
        hopeful = [name for name in series if statistics.fmean(gains[name]) >= MIN_GAIN]
        if not hopeful:
            return _comparison("same", next(iter(series)), series)
        if count in T_NEEDED:
            values = {name: t_value(gains[name]) for name in hopeful}
            if sure := [name for name in hopeful if values[name] >= T_NEEDED[count]]:
                return _comparison("better", sure[0], series)
            if max(values.values()) < T_PROMISING:
                return _comparison("same", next(iter(series)), series)
        if count == max(T_NEEDED) or executor is None or not executor.can_afford(2):
            break
        old, new = (executor.execute(e.change, seed=count) for e in (before, after))
        pairs = {} if old.cut_off or new.cut_off else _pairs(old, new, finding)
        if not pairs.keys() >= {*hopeful}:
            break
        series = {name: [*known, pairs[name]] for name, known in series.items() if name in pairs}
    return _comparison("unsettled", hopeful[0], series)


def _comparison(outcome: Outcome, name: str, series: dict[str, list[Pair]]) -> Comparison:
    pairs = series[name]
    old, new = (sum(pair[side].value for pair in pairs) / len(pairs) for side in (0, 1))
    measure = name if len(pairs) == 1 else f"{name}, as a mean of {len(pairs)} seeds,"
    return Comparison(outcome, Proof(measure, old, new))
