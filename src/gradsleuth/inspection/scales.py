"""Whether held-out values lie on another scale than those of the training."""

from typing import Protocol

from gradsleuth.rules.data.splits import SHIFT, STRETCH


class Spread(Protocol):
    @property
    def mean(self) -> float | None: ...

    @property
    def std(self) -> float | None: ...


def differ(trained: Spread, held_out: Spread, leeway: float = 1.0) -> bool:
    """By the measure of `train-val-mismatch`, with `leeway` times its limits."""
    if trained.mean is None or held_out.mean is None or not trained.std or held_out.std is None:
        return False
    is_shifted = abs(held_out.mean - trained.mean) >= leeway * SHIFT * trained.std
    stretch = leeway * STRETCH
    return is_shifted or not 1 / stretch < held_out.std / trained.std < stretch
