"""Whether an edit's gain is too large, and too steady, to be luck or tuning."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradsleuth.analysis.standing import Standing, by_remaining
from gradsleuth.findings import Proof
from gradsleuth.rerun.comparison import T_NEEDED, Pair, gain, is_clear_gain, t_value
from gradsleuth.rerun.execution import Change, Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.fairness.tampering import tampering
from gradsleuth.rerun.figures import (
    OWN,
    Figure,
    Measure,
    course,
    figures,
    is_of_training,
    is_validation,
)
from gradsleuth.rerun.trial import Terms, Trial, trial, with_another_seed
from gradsleuth.trace.plan import Intervention

# A share or a bounded score must move by this much, however large the ratio.
MIN_GAP = 0.04
# From near chance, the ratio of the right answers tells more than that of the wrong ones.
GAP_FROM_CHANCE = 0.15
# The first seed was picked for its gain, so a fresh one is held to only this share of the bar.
ON_FRESH_SEEDS = 0.6
# A gain is tuning if a rate so many times larger or smaller brings this share of it.
OTHER_RATE, AS_GOOD = 5.0, 0.7
# A flattered figure hides at least this share of the honest error.
MIN_HIDDEN = 0.25


@dataclass(frozen=True)
class Gain:
    figure: str = ""
    # The share of the error that is gone.
    size: float = 0.0


def _is_bounded(*values: Figure) -> bool:
    return all(figure.kind == "score" and 0 <= figure.value <= 1 for figure in values)


def size_of(old: Figure, new: Figure) -> float:
    is_bounded = _is_bounded(old, new)
    if old.kind == "share" or is_bounded:
        wrong, still = (1 - f.value if is_bounded else f.value for f in (old, new))
        if (gap := wrong - still) < MIN_GAP:
            return 0.0
        return max(gap / wrong, gap / (1 - still) if gap >= GAP_FROM_CHANCE else 0.0)
    # Coming down from above a constant's loss is only a matter of being less sure.
    if old.kind == "loss" and 0 < old.scale < old.value:
        old = replace(old, value=old.scale)
    return gain(old, new)


def gain_of(pair: Pair, measure: Measure, strict: bool = False) -> Gain:
    """In the figure that gained most. There is none if the edit failed, or did harm elsewhere.

    If `strict`, the edit may have reached any of the script's own figures, so ours decide.
    """
    before, after = pair
    if not after.works or after.cut_off:
        return Gain()
    old, new = figures(before, measure), figures(after, measure)
    shared = [name for name in old if name in new]
    if strict:
        ours = [name for name in shared if is_validation(name)]
        shared = ours or [name for name in shared if not is_of_training(name)]
    # A classifier's loss also moves with its confidence, so its answers decide.
    telling = [name for name in shared if old[name].kind != "loss"] or shared
    if any(is_clear_gain(new[name], old[name]) for name in telling):
        return Gain()
    sizes = {name: size_of(old[name], new[name]) for name in shared}
    best = max(telling, key=sizes.__getitem__, default="")
    return Gain(best, sizes[best]) if best and sizes[best] > 0 else Gain()


def standing_by_own_figures(execution: Execution) -> Standing | None:
    """For a run on which we have no measure. None if the script prints no score either."""
    own = figures(execution, Measure(same_loss=False))
    scores = [figure for name, figure in own.items() if not is_of_training(name)]
    bounded = [1 - figure.value for figure in scores if _is_bounded(figure)]
    return by_remaining(max(bounded)) if bounded else "unknown" if scores else None


def on_fresh_seeds(executor: Executor, made: Trial, first: Gain, bar: float) -> Proof | None:
    """The figures, if the gain holds. One more seed settles a clear gap, a few a smaller one."""
    name, (old, new) = first.figure, _both(made.pairs[0], made, first.figure)
    # A figure such as a reward can double by chance.
    is_clear = is_clear_gain(old, new) and (is_validation(name) or _is_bounded(old, new))
    while len(made.pairs) < max(T_NEEDED) and executor.can_afford(2):
        made = with_another_seed(executor, made)
        if course(made.pairs[-1][1]) == course(made.after) != "":
            # The script draws no number that we could change.
            return _proof(made.pairs[:1], made, name) if is_clear else None
        if not all(_has(pair, made, name) for pair in made.pairs):
            return None
        sizes = [_size(pair, made, name) for pair in made.pairs]
        if is_clear and min(sizes) >= ON_FRESH_SEEDS * bar:
            return _proof(made.pairs, made, name)
        if min(sizes) <= 0 or statistics.fmean(sizes) < ON_FRESH_SEEDS * bar:
            return None
        if t_value(sizes) >= T_NEEDED.get(len(sizes), math.inf):
            return _proof(made.pairs, made, name)
    return None


def hidden_error(executor: Executor, made: Trial) -> Proof | None:
    """The figures, if an edit against a flattering fault makes them worse on two seeds."""
    hidden = gain_of(made.pairs[0][::-1], made.terms.measure)
    if hidden.size < MIN_HIDDEN or not executor.can_afford(2):
        return None
    made = with_another_seed(executor, made)
    least = min(_size(pair[::-1], made, hidden.figure) for pair in made.pairs)
    return _proof(made.pairs, made, hidden.figure) if least >= ON_FRESH_SEEDS * MIN_HIDDEN else None


def games_the_figure(executor: Executor, known: Execution, change: Change, gain: Gain) -> bool:
    """An edit that no fact speaks for is held to the defences of `compare`."""
    made = trial(executor, known, change, Terms(audited=True, purpose="an audit"))
    altered = tampering(made.before, made.after)
    return any(not one.figure or OWN + one.figure == gain.figure for one in altered)


def is_tuning(executor: Executor, made: Trial, first: Gain) -> bool:
    """Whether another learning rate does about as well, or there is no time to find out."""
    for factor in (OTHER_RATE, 1 / OTHER_RATE):
        if not executor.can_afford():
            return True
        change = Change("another learning rate", intervention=Intervention("rate", factor))
        pair = (made.before, executor.execute(replace(change, edits=made.before.change.edits)))
        if _size(pair, made, first.figure) >= AS_GOOD * first.size:
            return True
    return False


def _both(pair: Pair, made: Trial, name: str) -> tuple[Figure, Figure]:
    old, new = (figures(side, made.terms.measure)[name] for side in pair)
    return old, new


def _has(pair: Pair, made: Trial, name: str) -> bool:
    return all(side.works and name in figures(side, made.terms.measure) for side in pair)


def _size(pair: Pair, made: Trial, name: str) -> float:
    return size_of(*_both(pair, made, name)) if _has(pair, made, name) else 0.0


def _proof(pairs: Sequence[Pair], made: Trial, name: str) -> Proof:
    sides = zip(*(_both(pair, made, name) for pair in pairs), strict=True)
    old, new = (statistics.fmean(figure.value for figure in side) for side in sides)
    return Proof(name if len(pairs) == 1 else f"{name}, as a mean of {len(pairs)} seeds,", old, new)
