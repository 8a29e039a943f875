"""Whether two sides differ, either way, by more than their seeds do."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from gradsleuth.judge.compared import Difference, Verdict
from gradsleuth.rerun.comparison import MIN_GAIN, MIN_ROWS, is_clear_gain
from gradsleuth.rerun.figures import Figure

MAX_SEEDS = 12
# The question is asked anew after each seed, so each time it is held to 0.07%, two-sided.
Z_NEEDED = 3.4
# Below this t, from so many seeds on, further ones would hardly find a difference.
_T_HOPELESS = ((MAX_SEEDS, 2.0), (8, 1.6), (5, 1.2), (3, 0.8))
# Two seeds settle a clear gap that is so many times their own, and so many one with no overlap.
WIDE_GAP, SEEDS_APART = 8.0, 4
# A bounded score must move by this much.
MIN_SCORE = 0.005
# Seeds that happen to agree do not show less noise than this share of the smallest gap that counts.
MIN_NOISE = 0.15
# The relative variance of one row's loss, for two sets of rows that differ.
LOSS_VARIANCE = 4.0
# NaN and Inf stand so many times beyond the largest figure.
LOST = 1e3
Both = tuple[Figure, Figure]


def difference(
    measure: str, pairs: Sequence[Both], rows: int, *, is_last: bool, other_rows: bool = False
) -> Difference:
    """`rows` were scored, if known. Unless `is_last`, "inconclusive" asks for another seed."""
    old, new = _as_costs(pairs)
    gains = [one - other for one, other in zip(old, new, strict=True)]
    gain, least = statistics.fmean(gains), _least(pairs, rows)
    sampling = _sampling_variance(pairs, rows) if other_rows else 0.0
    errors = _standard_errors(old, new, MIN_NOISE * least, sampling)
    seen = min((error * _t_needed(df) for error, df in errors), default=math.inf)
    t = max((abs(gain) / error for error, _ in errors), default=math.inf)
    outcome: Verdict = "inconclusive"
    if abs(gain) >= max(least, seen) or _is_plain(pairs, old, new, is_last):
        outcome = "better" if gain > 0 else "worse"
    elif _is_nothing(gains, least, t, is_last):
        outcome = "same"
    before, after = (tuple(pair[side].value for pair in pairs) for side in (0, 1))
    resolution = max(seen, least) if len(pairs) > 2 else None
    if resolution is not None and _is_relative(pairs):
        resolution = statistics.fmean(before) * -math.expm1(-resolution)
    is_share = pairs[0][0].kind == "share"
    leaning: Verdict = "same" if abs(gain) < least else "better" if gain > 0 else "worse"
    return Difference(measure, before, after, outcome, resolution, is_share, leaning)


def _is_relative(pairs: Sequence[Both]) -> bool:
    return all(figure.kind == "loss" and not figure.value <= 0 for both in pairs for figure in both)


def _largest(pairs: Sequence[Both]) -> float:
    values = (abs(figure.value) for both in pairs for figure in both)
    return max(filter(math.isfinite, values), default=1.0) or 1.0


def _as_costs(pairs: Sequence[Both]) -> tuple[list[float], list[float]]:
    """Less is better. A loss is taken by its logarithm, since seeds move it by a factor."""
    is_relative, lost = _is_relative(pairs), LOST * _largest(pairs)

    def cost(figure: Figure) -> float:
        value = -figure.value if figure.kind == "score" else figure.value
        value = value if math.isfinite(value) else lost
        return math.log(value) if is_relative else value

    return [cost(old) for old, _ in pairs], [cost(new) for _, new in pairs]


def _whole(pairs: Sequence[Both]) -> float:
    """What a share or a score is out of; 0 for any other figure."""
    if pairs[0][0].kind == "loss" or any(figure.value < 0 for both in pairs for figure in both):
        return 0.0
    return next((whole for whole in (1.0, 100.0) if _largest(pairs) <= whole), 0.0)


def _least(pairs: Sequence[Both], rows: int) -> float:
    """The smallest gap that counts, however steady it is."""
    if _is_relative(pairs):
        return MIN_GAIN
    by_rows = (MIN_ROWS - 0.5) / rows if rows else 0.0
    if pairs[0][0].kind == "share":
        return max(by_rows, MIN_GAIN * _largest(pairs))
    return _whole(pairs) * max(by_rows, MIN_SCORE) or MIN_GAIN * _largest(pairs)


def _sampling_variance(pairs: Sequence[Both], rows: int) -> float:
    if whole := _whole(pairs):
        share = statistics.fmean(figure.value for both in pairs for figure in both) / whole
        return 2 * whole**2 * share * (1 - share) / max(rows, 1)
    return 2 * LOSS_VARIANCE * (1 if _is_relative(pairs) else _largest(pairs)) ** 2 / max(rows, 1)


def _standard_errors(
    old: list[float], new: list[float], floor: float, sampling: float
) -> list[tuple[float, int]]:
    """Of the mean gap, with its degrees of freedom: by pairs, and by sides."""
    if (seeds := len(old)) < 2:
        return []
    paired = statistics.variance(one - other for one, other in zip(old, new, strict=True))
    apart = statistics.variance(old) + statistics.variance(new)
    return [
        (math.sqrt(max(variance, floor**2) / seeds + sampling), df)
        for variance, df in ((paired, seeds - 1), (apart, 2 * seeds - 2))
    ]


def _t_needed(df: int) -> float:
    """Wallace's approximation of Student's t, which errs upwards for few degrees of freedom."""
    return math.sqrt(df * math.expm1((Z_NEEDED * (8 * df + 3) / (8 * df + 1)) ** 2 / df))


def _is_plain(pairs: Sequence[Both], old: list[float], new: list[float], is_last: bool) -> bool:
    """Whether every seed shows a clear gap the same way, and no spread comes near it."""
    if _whole(pairs) > 1:
        pairs = [(_in_shares(one), _in_shares(other)) for one, other in pairs]
    ways = ([(one, other) for one, other in pairs], [(other, one) for one, other in pairs])
    if not any(all(is_clear_gain(*both) for both in way) for way in ways):
        return False
    if len(pairs) == 1:
        return is_last
    gap = max(min(old) - max(new), min(new) - max(old))
    spread = max(max(side) - min(side) for side in (old, new))
    return gap > WIDE_GAP * spread or (gap > 0 and (is_last or len(pairs) >= SEEDS_APART))


def _in_shares(percent: Figure) -> Figure:
    return replace(percent, value=percent.value / 100)


def _is_nothing(gains: list[float], least: float, t: float, is_last: bool) -> bool:
    if len(gains) < 3:
        return (is_last or len(gains) == 2) and max(map(abs, gains)) < least
    hopeless = next(bar for seeds, bar in _T_HOPELESS if len(gains) >= seeds)
    return abs(statistics.fmean(gains)) < least or t < hopeless
