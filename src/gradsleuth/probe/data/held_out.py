"""Adds up what is measured over the batches of one evaluation."""

from dataclasses import dataclass, field

import torch
from msgspec.structs import replace

from gradsleuth.probe.data.scoring import Measured
from gradsleuth.probe.events import Forward
from gradsleuth.probe.tensors import Number
from gradsleuth.trace.measures import Evaluation, Summary

# A later fate says more about the output than an earlier one.
FATES = ("", "read", "sampled", "scored", "trained on")
MAX_CONFUSION_CLASSES = 128
FEW_CLASSES = 32


@dataclass(slots=True, eq=False)
class Sums:
    record: Evaluation
    forwards: list[Forward] = field(default_factory=list)
    fate: str = ""
    measured_batches: int = 0
    inputs: Summary | None = None
    first_rows: set[int] = field(default_factory=set)
    repeats: int = 0
    rows: int = 0
    trained_rows: int = 0
    script_losses: list[tuple[Number, int]] = field(default_factory=list)
    count: int = 0
    loss: float = 0.0
    baseline: float = 0.0
    judged: int = 0
    wrong: float = 0.0
    # Predicted classes down, labels across.
    confusion: torch.Tensor | None = None

    def meet(self, fate: str) -> None:
        self.fate = max(self.fate, fate, key=FATES.index)

    def add_loss(self, measured: Measured) -> None:
        self.count += measured.count
        self.loss += measured.loss * measured.count
        self.baseline += measured.baseline * measured.count

    def add_errors(self, measured: Measured) -> None:
        if measured.error is None:
            return
        self.judged += measured.count
        self.wrong += measured.error * measured.count
        predicted, labels, classes = measured.predicted, measured.labels, measured.classes
        if predicted is None or labels is None or not 2 <= classes <= MAX_CONFUSION_CLASSES:
            return
        cells = predicted.long() * classes + labels.long()
        counts = cells.bincount(minlength=classes**2).view(classes, classes)
        if self.confusion is not None and self.confusion.shape == counts.shape:
            counts = counts + self.confusion
        self.confusion = counts

    def finish(self, batches: int) -> Evaluation:
        culprits = [forward for forward in self.forwards if forward.layers_on]
        active = {kind for forward in culprits for kind in forward.layers_on}
        weight = sum(rows for _, rows in self.script_losses)
        total = sum(float(value) * rows for value, rows in self.script_losses)
        record = replace(
            self.record,
            batches=batches,
            training=self.record.training or any(f.model_training for f in culprits),
            active_site=culprits[0].site if culprits else 0,
            dropout="Dropout" in active,
            batch_norm="BatchNorm" in active,
            functional_dropout_site=max(f.functional_dropout_site for f in self.forwards),
            fate="trained on" if any(f.used for f in self.forwards) else self.fate,
            repeated=2 * self.repeats >= self.measured_batches > 1,
            inputs=self.inputs,
            rows=self.rows,
            trained_rows=self.trained_rows,
            script_loss=total / weight if weight else None,
            count=max(self.count, self.judged),
            loss=self.loss / self.count if self.count else None,
            baseline=self.baseline / self.count if self.count else None,
            error=self.wrong / self.judged if self.judged else None,
        )
        if self.confusion is None:
            return record
        record = replace(record, renamed_error=_renamed_error(self.confusion))
        if len(self.confusion) > FEW_CLASSES:
            return record
        labels, predicted = (tuple(self.confusion.sum(axis).tolist()) for axis in (0, 1))
        return replace(record, labels=labels, predicted=predicted)


def _renamed_error(confusion: torch.Tensor) -> float:
    """The error left after the best one-to-one renaming of classes, found greedily."""
    cells = confusion.nonzero().tolist()
    counts = confusion[confusion > 0].tolist()
    rows: set[int] = set()
    columns: set[int] = set()
    right = 0
    for count, (row, column) in sorted(zip(counts, cells, strict=True), reverse=True):
        if row not in rows and column not in columns:
            rows.add(row)
            columns.add(column)
            right += count
    return 1 - right / max(int(sum(counts)), 1)
