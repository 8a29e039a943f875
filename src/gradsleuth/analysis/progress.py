"""How far a loss fell, for one that cannot be set against the best constant prediction's."""

import math
from collections.abc import Sequence

from gradsleuth.analysis.skill import LATE_SHARE, mean
from gradsleuth.trace.loop import Window
from gradsleuth.trace.measures import Activations

# A fast learner shows its start in the first few steps, and a slow one needs more against noise.
START_WINDOWS = (3, 15)
# An output that varies by less than this share of its size is the same for every row.
SAME_OUTPUT = 1e-3
# The spread of fewer rows is luck.
MIN_ROWS = 8


def ends(windows: Sequence[Window]) -> tuple[float, float]:
    """The script's own loss at the start and at the end."""
    start = max(mean([window.loss for window in windows[:count]]) for count in START_WINDOWS)
    since = (1 - LATE_SHARE) * windows[-1].start if windows else 0
    return start, mean([window.loss for window in windows if window.start >= since])


def fall(windows: Sequence[Window]) -> float:
    """The share of its first value that the loss has shed. NaN where it was not read."""
    start, end = ends(windows)
    return (start - end) / abs(start) if start else math.nan


def gives_one_output(activations: Sequence[Activations]) -> bool:
    last = [sample.layers[-1] for sample in activations[-2:] if sample.layers]
    return bool(last) and all(
        layer.rows >= MIN_ROWS and layer.spread <= SAME_OUTPUT * layer.size for layer in last
    )
