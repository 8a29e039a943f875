"""Records of the figures that a script reports, and of our own for the same outputs and labels."""

from gradsleuth.trace.base import Record


class Rescored(Record, frozen=True):
    """One evaluation under each formula that fits it. A formula's usual variant comes first."""

    site: int
    step: int
    batches: int
    rows: int
    # The labels that count, or an estimate if not every batch was measured.
    labels: int
    is_whole: bool
    pooled: dict[str, tuple[float, ...]]
    # The mean, over the batches, of each batch's own figure.
    by_batch: dict[str, tuple[float, ...]]


class Padding(Record, frozen=True):
    """A label that the training's batches hold, and that its loss leaves out."""

    label: float


class Hits(Record, frozen=True):
    """What one line found in one evaluation, when it compared decisions with their labels."""

    site: int
    step: int
    hits: int
    count: int
    # The share of hits in the worst batch and in the best.
    lowest: float
    highest: float
    # It was seen in every batch of the evaluation.
    is_whole: bool
    # The shapes of the two sides, if they were broadcast into all pairs.
    shapes: tuple[tuple[int, ...], ...] = ()


class Reported(Record, frozen=True):
    """A held-out accuracy that the script printed or logged after an evaluation."""

    name: str
    value: float
    site: int
    step: int
