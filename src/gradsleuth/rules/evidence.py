"""The evidence and the sentences that several rules share."""

from collections.abc import Sequence

from gradsleuth.analysis.run import Run, Seen
from gradsleuth.analysis.training import Training
from gradsleuth.messages.phrases import figure
from gradsleuth.trace.loop import Cycle


def cycles(run: Run, training: Training) -> list[Seen[Cycle]]:
    return [seen for seen in run.events(Cycle) if seen.event.fit == training.id]


def total(seen: Sequence[Seen[Cycle]]) -> int:
    return sum(entry.count for entry in seen)


def commonest(seen: Sequence[Seen[Cycle]]) -> Cycle:
    return max(seen, key=lambda entry: entry.count).event


def moment(step: int, batch: int) -> str:
    return f"step {step + 1:,}" + (f", batch {batch + 1:,} of its epoch" if batch >= 0 else "")


def outcome(training: Training) -> str:
    """How the loss ended, as a clause."""
    curve = training.curve
    if training.lost or curve is None:
        return "the loss ended as NaN" if training.lost else "the loss did not improve"
    return (
        f"the loss ended at {figure(curve.final_loss)}, "
        f"where a constant prediction scores {figure(curve.baseline)}"
    )
