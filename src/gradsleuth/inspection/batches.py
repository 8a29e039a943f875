"""A training batch beside a held-out one, and where the two differ."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from gradsleuth.analysis.run import Run
from gradsleuth.inspection.scales import differ
from gradsleuth.judge.apply import code_of
from gradsleuth.messages.phrases import figure, listed
from gradsleuth.rules.flow.graph import ancestors, flow_of
from gradsleuth.trace.examples import ShownBatch
from gradsleuth.trace.measures import Summary

# One batch's columns are a small sample, and many are compared. So it takes this many rows, and
# this many times the usual difference.
MIN_ROWS = 16
COLUMN_LEEWAY = 2.0


@dataclass(frozen=True)
class Batches:
    training: ShownBatch | None = None
    held_out: ShownBatch | None = None
    # The columns that lie on another scale in the held-out batch, by their place.
    odd_columns: frozenset[int] = frozenset()
    # Each a sentence. None is a finding.
    differences: tuple[str, ...] = ()

    @property
    def shown(self) -> list[ShownBatch]:
        return [batch for batch in (self.training, self.held_out) if batch is not None]


def batches_of(run: Run) -> Batches:
    found = {batch.held_out: _with_column_names(run, batch) for batch in run.all(ShownBatch)}
    training, held_out = found.get(False), found.get(True)
    if training is None or held_out is None:
        return Batches(training, held_out)
    odd = frozenset(_odd_columns(training, held_out))
    return Batches(training, held_out, odd, tuple(_differences(run, training, held_out)))


def _with_column_names(run: Run, batch: ShownBatch) -> ShownBatch:
    """From the data frame that the input was made of, if that is the only one of its width."""
    flow, width = flow_of(run, code_of(run)), batch.arguments[0].summary.shape[-1]
    if batch.form != "table" or len(batch.columns) != width:
        return batch
    inputs = [v for v in flow.used_as("input", batch.held_out) if v.shape[-1:] == (width,)]
    # A series ends the walk too, or the labels would lead back to the whole frame.
    behind = ancestors(inputs, stop=lambda value: bool(value.look.columns))
    frames = {value.look.columns for value in behind if value.look.kind == "frame"}
    fitting = [names for names in frames if len(names) == width]
    if len(fitting) != 1:
        return batch
    named = zip(fitting[0], batch.columns, strict=True)
    return replace(batch, columns=tuple(replace(column, name=name) for name, column in named))


def _odd_columns(training: ShownBatch, held_out: ShownBatch) -> Iterator[int]:
    if training.form == "table" and min(training.rows, held_out.rows) >= MIN_ROWS:
        for at, (ours, theirs) in enumerate(zip(training.columns, held_out.columns, strict=False)):
            # A rare flag is all zeros in many a batch.
            varies = "float" in ours.summary.dtype and theirs.summary.std > 0
            if varies and differ(ours.summary, theirs.summary, COLUMN_LEEWAY):
                yield at


def _differences(run: Run, training: ShownBatch, held_out: ShownBatch) -> Iterator[str]:
    ours, theirs = training.arguments[0].summary, held_out.arguments[0].summary
    # One batch may be unlike another by chance, so the whole evaluation must agree.
    wholes = (e for e in run.evaluations if (e.site, e.step) == (held_out.site, held_out.step))
    pairs = [(e.training_inputs, e.inputs) for e in wholes if e.training_inputs and e.inputs]
    if "float" in ours.dtype and differ(ours, theirs) and any(differ(*pair) for pair in pairs):
        yield (
            f"The held-out inputs lie on another scale: {_scale(theirs)}, against "
            f"{_scale(ours)} in training. Does one side lack a normalisation?"
        )
    names = [[column.name for column in batch.columns] for batch in (training, held_out)]
    if names[0] != names[1] and sorted(names[0]) == sorted(names[1]):
        yield f"The held-out columns come in another order: {listed(names[1], 6)}."
    numbered = enumerate(zip(training.classes, held_out.classes, strict=False))
    for number, (trained, other) in [(n, pair) for n, pair in numbered if len({*pair}) > 1][:1]:
        yield (
            f"The classes are numbered differently: {number} is {trained!r} in training, "
            f"and {other!r} in the held-out data."
        )


def _scale(data: Summary) -> str:
    low, high, mean, std = map(figure, (data.low, data.high, data.mean, data.std))
    return f"{low} to {high} (mean {mean}, std {std})"
