"""Sets held-out outputs against their labels, and adds up the batches of one evaluation."""

from dataclasses import dataclass, field
from dataclasses import replace as changed

import torch
from msgspec.structs import replace

from gradsleuth.probe.data.batches import Batch, in_units_of, picked
from gradsleuth.probe.data.scoring import (
    BINARY,
    CLASSES,
    KINDS,
    SQUARED,
    Baseline,
    Comparison,
    Measured,
    Task,
    Term,
    comparison_of,
    ignored_label,
    measure,
)
from gradsleuth.probe.events import Forward, Loss
from gradsleuth.probe.tensors import Number
from gradsleuth.trace.measures import FEW_CLASSES, TRAINED_SHARE, Evaluation, Summary

# A later use says more about the output than an earlier one.
USES = ("", "read", "sampled", "scored", "trained on")
MAX_CONFUSION_CLASSES = 128
MAX_SCRIPT_LOSSES = 4096


@dataclass(slots=True, eq=False)
class Sums:
    record: Evaluation
    forwards: list[Forward] = field(default_factory=list)
    use: str = ""
    labelled: bool = False
    measured_batches: int = 0
    inputs: Summary | None = None
    first_rows: set[int] = field(default_factory=set)
    repeats: int = 0
    rows: int = 0
    trained_rows: int = 0
    # The script's own loss for each batch, summed over what counts, and how many those are.
    script_losses: list[tuple[Number, Number]] = field(default_factory=list)
    count: int = 0
    loss: float = 0.0
    baseline: float = 0.0
    judged: int = 0
    wrong: float = 0.0
    # Predicted classes down, labels across.
    confusion: torch.Tensor | None = None

    def meet(self, use: str) -> None:
        self.use = max(self.use, use, key=USES.index)

    def add_batch(self, forward: Forward, hashes: list[int]) -> None:
        self.measured_batches += 1
        whole = hash(tuple(hashes))
        self.repeats += bool(hashes) and whole in self.first_rows
        self.first_rows.add(whole)
        self.forwards.append(forward)

    def add_script_loss(self, loss: Loss, value: Number | None) -> None:
        if value is None or len(self.script_losses) >= MAX_SCRIPT_LOSSES:
            return
        count: Number = float(len(loss.prediction) if loss.prediction.dim() else 1)
        if KINDS[loss.name] == CLASSES and not loss.target.is_floating_point():
            count = (loss.target != ignored_label(loss.options)).sum()
        summed = loss.options.get("reduction") == "sum"
        self.script_losses.append((value if summed else value * count, count))

    def add_decisions(self, guess: torch.Tensor, truth: torch.Tensor, classes: int) -> None:
        """Predictions for all the batches at once, as a metric is given them after the last."""
        self.meet("scored")
        self.labelled = True
        if not self.judged and _are_classes(guess, truth):
            self.add_errors(_agreement(guess, truth, classes))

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
        counted = [(float(value), float(count)) for value, count in self.script_losses if count]
        total, weight = (sum(pair[side] for pair in counted) for side in (0, 1))
        record = replace(
            self.record,
            batches=batches,
            training=self.record.training or any(f.model_training for f in culprits),
            active_site=culprits[0].site if culprits else 0,
            dropout="Dropout" in active,
            batch_norm="BatchNorm" in active,
            functional_dropout_site=max(f.functional_dropout_site for f in self.forwards),
            use="trained on" if any(f.used for f in self.forwards) else self.use,
            labelled=self.labelled,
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


@dataclass(slots=True, eq=False)
class Scoring:
    """One batch of an evaluation, which gets one loss and one count of errors at most."""

    batch: Batch
    sums: Sums
    rows: int
    # The losses of the training, to apply where the script computes only an accuracy.
    terms: list[Term]
    # The other tensors of the loader's batch, among which the labels may be.
    companions: list[torch.Tensor]
    # For each row, whether it was trained on. Empty where that is not known.
    trained: list[bool] = field(default_factory=list)
    selection: torch.Tensor | None = None
    # Its output has been through further modules.
    chained: bool = False
    has_loss: bool = False
    has_errors: bool = False

    @property
    def done(self) -> bool:
        return self.has_loss or self.has_errors

    @property
    def classes(self) -> int:
        return next((max(term.width, 2) for term in self.terms if term.task.kind != SQUARED), 0)

    def narrow(self, rows: torch.Tensor | None) -> bool:
        """Say whether to score these rows of the output: the first held-out ones that come."""
        if rows is None or self.selection is not None:
            return self.selection is None or (rows is not None and rows.equal(self.selection))
        if self.done:
            return False
        if len(self.trained) == self.rows:
            trained = sum(self.trained[row] for row in rows.tolist())
            if trained >= TRAINED_SHARE * len(rows) and not all(self.trained):
                return False
            self.sums.rows += len(rows) - self.rows
            self.sums.trained_rows += trained - sum(self.trained)
        self.selection = rows
        return True

    def given_to(self, loss: Loss) -> None:
        found = comparison_of(loss.name, loss.prediction, loss.target, loss.options)
        term = next((term for term in self.terms if term.task.kind == found.task.kind), None)
        if term is not None and term.masked and loss.options.get("reduction") == "none":
            # The mask comes later, and only a label that marks it can stand in for it.
            self.sums.labelled = True
            if term.task.ignored in (None, found.task.ignored):
                return
            found = changed(found, task=changed(found.task, ignored=term.task.ignored))
        self._score(found, term.baseline if term else None)

    def met(self, guess: torch.Tensor, truth: torch.Tensor) -> None:
        """A metric has been given these: decisions, probabilities or values, and their labels."""
        self.sums.meet("scored")
        self.sums.labelled = True
        if _are_classes(guess, truth):
            self.matched(guess, truth)
        else:
            self.subtracted(guess, truth)
            self._apply_terms(truth, (CLASSES, BINARY))

    def matched(self, guess: torch.Tensor, truth: torch.Tensor) -> None:
        if not self.has_errors and guess.squeeze().shape == truth.squeeze().shape:
            self.has_errors = True
            self.sums.add_errors(_agreement(guess, truth, self.classes))
        self._apply_terms(truth, guess=guess)
        for raw in self._outputs()[:1] if self.batch.comparison is None else ():
            if (output := _classes_second(raw, guess)) is None:
                continue
            fits = output.dim() >= 2 and truth.shape == (len(output), *output.shape[2:])
            if fits and truth.dtype is torch.int64:
                self.batch.label(Comparison(Task(CLASSES), output, truth), self.selection)

    def subtracted(self, guess: torch.Tensor, truth: torch.Tensor) -> None:
        for output in self._outputs():
            labels = in_units_of(output, guess, truth)
            # A sampler's `x - rate * model(x)` is no comparison.
            given = self.batch.input
            if labels is truth or (
                labels is not None and (given is None or given.shape != truth.shape)
            ):
                self._apply_terms(labels)

    def finish(self) -> None:
        if len(self.companions) == 1 and self.sums.use != "trained on" and self.selection is None:
            self._apply_terms(self.companions[0])

    def _outputs(self) -> list[torch.Tensor]:
        return [picked(output, self.selection) for output in self.batch.outputs if output.dim()]

    def _apply_terms(
        self, truth: torch.Tensor, kinds: tuple[str, ...] = (), guess: torch.Tensor | None = None
    ) -> None:
        for term in self.terms:
            wrong_type = term.task.kind == CLASSES and truth.dtype is not torch.int64
            if not term.on_output or wrong_type or (kinds and term.task.kind not in kinds):
                continue
            for raw in self._outputs() if not term.masked or term.task.ignored is not None else ():
                output = _classes_second(raw, guess) if term.task.kind == CLASSES else raw
                if output is not None and output[0].numel() == term.width:
                    self._score(Comparison(term.task, output, truth), term.baseline)

    def _score(self, comparison: Comparison, baseline: Baseline | None) -> None:
        if self.has_loss or (measured := measure(comparison, baseline)) is None:
            return
        self.has_loss = True
        self.batch.label(comparison, self.selection)
        self.sums.add_loss(measured)
        if not self.has_errors:
            self.has_errors = True
            self.sums.add_errors(measured)


def best_of_top(
    guess: torch.Tensor, truth: torch.Tensor, rows: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Of the top k classes, along either axis, the first."""
    if guess.dim() != 2 or truth.dim() != 2 or guess.is_floating_point():
        return guess, truth
    if truth.shape == (len(guess), 1):
        return guess[:, 0], truth[:, 0]
    if len(guess) != rows == guess.shape[1] == truth.shape[1]:
        return guess[0], truth[0]
    return guess, truth


def _classes_second(output: torch.Tensor, guess: torch.Tensor | None) -> torch.Tensor | None:
    """With as many steps as classes, only the script's decisions tell the two axes apart."""
    if output.dim() < 3 or output.shape[1] != output.shape[-1]:
        return output
    for way in (output, output.movedim(-1, 1)) if guess is not None else ():
        decided = way.argmax(1)
        if guess is not None and decided.equal(guess.to(decided)):
            return way
    return None


def _are_classes(guess: torch.Tensor, truth: torch.Tensor) -> bool:
    whole = all(not t.is_floating_point() or bool((t == t.round()).all()) for t in (guess, truth))
    return whole and guess.squeeze().shape == truth.squeeze().shape


def _agreement(guess: torch.Tensor, truth: torch.Tensor, classes: int) -> Measured:
    guess, truth = guess.reshape(-1).cpu().long(), truth.reshape(-1).cpu().long()
    if not (counted := truth >= 0).all():
        guess, truth = guess[counted], truth[counted]
    measured = Measured(len(truth), 0.0, 0.0, (guess != truth).sum().item() / max(len(truth), 1))
    both = torch.cat([guess, truth])
    if len(both) and both.min() >= 0 and both.max() < classes:
        measured.classes, measured.predicted, measured.labels = classes, guess, truth
    return measured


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
