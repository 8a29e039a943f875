"""Scores training batches on sampled steps, and describes what each loss is given on deep ones."""

from collections import Counter
from dataclasses import dataclass
from dataclasses import replace as changed
from typing import Any

import torch
from msgspec.structs import replace

from gradsleuth.probe.data.batches import Batch, outputs_of
from gradsleuth.probe.data.scoring import (
    Baseline,
    Comparison,
    Measured,
    Term,
    comparison_of,
    masked,
    measure,
)
from gradsleuth.probe.events import Backward, Call, Forward, Loss, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.observers.loss_facts import describe
from gradsleuth.probe.ops import autograd, terms
from gradsleuth.probe.ops.graph import Made
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import readable, tensors_in
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.measures import FEW_CLASSES, LossSample, Score

# An RNN's loss may be called once per time step, and an accumulating loop's once per micro-batch.
CALLS_PER_STEP = 2
MAX_SITES_PER_STEP = 8
# Label agreement within a batch says little below this.
MIN_AGREEMENT_ROWS = 4
# What a mask leaves out is this much easier than the rest only if it was chosen for that.
MINED = 0.5


@dataclass(slots=True, eq=False)
class _Call:
    """A loss that may yet turn out to be no part of a backward pass."""

    number: int
    loss: Loss | None
    made: Made | None
    score: Score | None = None
    sample: LossSample | None = None
    # For a loss that was not reduced: the gradient at its result, which is zero where masked.
    weights: torch.Tensor | None = None
    filled: bool = False


class Losses(Observer):
    name = "losses"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self.terms: dict[int, Term] = {}
        self._fits = 0
        self._calls: Counter[int] = Counter()
        self._pending: list[_Call] = []
        self._unreduced: list[_Call] = []
        # For whoever listens: the first batch since the last backward pass, and its losses.
        self._batch: Batch | None = None
        self._losses = 0
        self._outputs: set[int] = set()

    def before_forward(self, forward: Forward, call: Call) -> None:
        if not (forward.grad and forward.training):
            return
        if self._batch is None and self.probe.hears("on_labelled"):
            given = (call.module, call.args, call.kwargs, call.input)
            self._batch, self._losses = Batch(forward.site, forward.step, False, *given), 0

    def after_forward(self, forward: Forward, call: Call) -> None:
        if self._batch is not None and self._batch.args is call.args:
            self._batch.outputs = outputs_of(call.output)
        if self.probe.schedule.sampled and forward.grad:
            plain = (t for t in tensors_in(call.output) if type(t) is torch.Tensor)
            self._outputs = {t.data_ptr() for t in plain if t.layout is torch.strided}

    def on_loss(self, loss: Loss) -> None:
        probe, result = self.probe, loss.result
        if result is None or result.grad_fn is None:
            return
        made = probe.flow.made(loss.prediction) if probe.schedule.credit else None
        _note_rows(made)
        if self._batch is not None and not loss.target.requires_grad:
            self._losses += 1
            found = comparison_of(loss.name, loss.prediction.detach(), loss.target, loss.options)
            self._batch.label(found, made.rows if made else None)
        if not probe.schedule.sampled or not self._take_turn(loss.site):
            return
        detached = changed(loss, prediction=loss.prediction.detach(), result=result.detach())
        call = _Call(internals.sequence_nr(result.grad_fn), detached, made)
        call.filled = terms.is_filled(probe.flow.made(loss.target))
        self._pending.append(call)
        if result.dim():
            internals.lasting_node(result).register_prehook(lambda grads: _keep(call, grads))
        else:
            self._measure(call)

    def _measure(self, call: _Call) -> None:
        loss, call.loss = call.loss, None
        assert loss is not None and loss.result is not None
        comparison = comparison_of(loss.name, loss.prediction, loss.target, loss.options)
        if call.weights is not None and call.weights.numel() == loss.result.numel():
            counted = call.weights.reshape(loss.result.shape) != 0
            if not _is_mined(loss, counted):
                comparison = masked(comparison, counted)
        call.score = self._score(loss.site, comparison, call.made)
        if self.probe.schedule.credit:
            sample = describe(loss, self.probe.step, call.made, counted=comparison.counted)
            call.sample = sample and replace(sample, filled=call.filled)

    def by_hand(
        self, backward: Backward, site: int, comparison: Comparison, made: Made | None
    ) -> None:
        _note_rows(made)
        if not self._take_turn(site):
            return
        if (score := self._score(site, comparison, made)) is not None:
            backward.scores.append(score)
        name = f"{comparison.task.kind} by hand"
        loss = Loss(name, site, comparison.prediction, comparison.target, {})
        if (
            sample := describe(loss, self.probe.step, made, counted=comparison.counted)
        ) is not None:
            self.probe.write(sample)

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        if not self._pending:
            return
        # A loss computed with grad on may still be a mere metric, or belong to validation.
        oldest = min(call.number for call in self._pending)
        inside = {internals.sequence_nr(node) for node in autograd.nodes(loss, since=oldest)}
        for call in (call for call in self._pending if call.number in inside):
            if call.loss is None:
                self._hand_over(call, backward)
            else:
                self._unreduced.append(call)
        self._pending = [call for call in self._pending if call.number not in inside]

    def after_backward(self, backward: Backward) -> None:
        unreduced, self._unreduced = self._unreduced, []
        for call in unreduced:
            self._measure(call)
            self._hand_over(call, backward)
        batch, self._batch = self._batch, None
        # Two losses may be mixup's, where neither label is the row's alone.
        if batch is not None and self._losses == 1:
            self.probe.emit("on_labelled", batch)

    def _hand_over(self, call: _Call, backward: Backward) -> None:
        if call.score is not None:
            backward.scores.append(call.score)
        if call.sample is not None:
            self.probe.write(call.sample)

    def on_zero_grad(self, site: int) -> None:
        # The passes that were scored so far may have just been cleared.
        if self._calls and not self._pending:
            self._calls.clear()

    def after_step(self, step: Step) -> None:
        if not self.probe.schedule.sampled and not self._calls:
            return
        self._calls.clear()
        self._pending = []
        fit = step.fit
        for backward in () if fit.pace.muted else step.backwards:
            for score in backward.scores:
                self.probe.write(replace(score, fit=fit.id, fit_step=fit.steps))

    def _take_turn(self, site: int) -> bool:
        if site not in self._calls and len(self._calls) >= MAX_SITES_PER_STEP:
            return False
        self._calls[site] += 1
        return self._calls[site] <= CALLS_PER_STEP

    def _score(self, site: int, comparison: Comparison, made: Made | None) -> Score | None:
        task, prediction = comparison.task, comparison.prediction
        optimizers = sum(fit.optimizer is not None for fit in self.probe.fits.recorded)
        if optimizers != self._fits:
            self._fits, self.terms = optimizers, {}
        term = self.terms.setdefault(site, Term(task))
        measured = measure(comparison, term.baseline, learn=True)
        if measured is None:
            return None
        term.width = prediction.numel() // len(prediction)
        if comparison.counted is not None or not term.masked:
            term.task, term.masked = task, comparison.counted is not None
        if type(prediction) is torch.Tensor and prediction.data_ptr() in self._outputs:
            term.on_output = True
        elif made is not None:
            term.on_output = (
                made.name == "getitem" and made.rows is not None and made.parents[0].output
            )
        score = Score(
            fit=0,
            fit_step=0,
            site=site,
            kind=task.kind,
            count=measured.count,
            loss=measured.loss,
            baseline=measured.baseline,
            rows=len(prediction),
            classes=measured.classes,
            error=measured.error,
            spread=measured.spread,
            weighted=task.weight is not None,
        )
        return _with_labels(score, measured, term.label_counts)


def _note_rows(made: Made | None) -> None:
    if made is not None and made.source is not None and made.rows is not None:
        earlier = made.source.scored_rows
        made.source.scored_rows = made.rows if earlier is None else torch.cat([earlier, made.rows])


@internals.hide_from_compiler
def _keep(call: _Call, gradients: Any) -> None:
    call.weights = gradients[0]


def _is_mined(loss: Loss, counted: torch.Tensor) -> bool:
    """Whether the elements were left out for being easy, so that their labels are real ones."""
    values, target = readable(loss.result), readable(loss.target)
    if values is None or target is None or counted.all() or not counted.any():
        return True
    left_out, kept = values[~counted].float(), values[counted].float()
    real = "binary" not in loss.name or bool(((target >= 0) & (target <= 1)).all())
    return real and bool(left_out.mean() < MINED * kept.mean())


def _with_labels(score: Score, measured: Measured, seen: Baseline) -> Score:
    if measured.labels is None or measured.predicted is None or measured.count != score.rows:
        return score
    counts, rows = measured.labels.long().bincount(minlength=measured.classes), score.rows
    seen.add(counts, rows)
    if rows >= MIN_AGREEMENT_ROWS and seen.total is not None:
        score = replace(
            score,
            agreement=(counts * (counts - 1)).sum().item() / (rows * (rows - 1)),
            chance_agreement=(seen.total / seen.count).square().sum().item(),
        )
    if measured.classes > FEW_CLASSES:
        return score
    predicted = measured.predicted.long().bincount(minlength=measured.classes)
    return replace(score, labels=tuple(counts.tolist()), predicted=tuple(predicted.tolist()))
