"""The evidence and the sentences that several rules share."""

from collections.abc import Sequence

from gradsleuth.analysis.progress import ends
from gradsleuth.analysis.run import Run, Seen
from gradsleuth.analysis.training import Training
from gradsleuth.messages.phrases import figure, listed
from gradsleuth.trace.loop import Cycle

MEASURES = {
    "classes": "the cross-entropy",
    "binary": "the cross-entropy",
    "squared": "the squared error",
    "absolute": "the absolute error",
}


def cycles(run: Run, training: Training) -> list[Seen[Cycle]]:
    return [seen for seen in run.events(Cycle) if seen.event.fit == training.id]


def total(seen: Sequence[Seen[Cycle]]) -> int:
    return sum(entry.count for entry in seen)


def commonest(seen: Sequence[Seen[Cycle]]) -> Cycle:
    return max(seen, key=lambda entry: entry.count).event


def moment(step: int, batch: int) -> str:
    return f"step {step + 1:,}" + (f", batch {batch + 1:,} of its epoch" if batch >= 0 else "")


def which_rows(rows: Sequence[int], items: Sequence[int] = ()) -> str:
    """Both count from 0, as an index does. Empty without rows."""
    plural = "s" * (len(rows) > 1)
    within = f" (item{plural} {listed(map(str, items))} of the data set)" if items else ""
    return f"row{plural} {listed(map(str, rows))}{within}" if rows else ""


def outcome(training: Training) -> str:
    """How the loss ended, as a clause."""
    if training.lost:
        return "the loss ended as NaN"
    if (curve := training.gauge) is None:
        start, end = ends(training.windows)
        return f"the loss went from {figure(start)} to {figure(end)}"
    measure = "the loss" if training.curve else MEASURES[curve.kind]
    return (
        f"{measure} ended at {figure(curve.final_loss)}, "
        f"where a constant prediction scores {figure(curve.baseline)}"
    )
