"""Scores training batches on sampled steps, and describes what each loss is given on deep ones."""

from collections import Counter
from dataclasses import dataclass, field

import torch
from msgspec.structs import replace

from gradsleuth.probe.data.loss_facts import describe
from gradsleuth.probe.data.scoring import Baseline, Measured, Task, measure, task_of
from gradsleuth.probe.events import Backward, Call, Forward, Loss, Observer, Step
from gradsleuth.probe.ops import autograd
from gradsleuth.probe.ops.graph import Made
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import tensors_in
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.measures import LossSample, Score

# An RNN's loss may be called once per time step, and an accumulating loop's once per micro-batch.
CALLS_PER_STEP = 2
MAX_SITES_PER_STEP = 8
# Counts per class are written only up to this many.
FEW_CLASSES = 32
# Label agreement within a batch says little below this.
MIN_AGREEMENT_ROWS = 4


@dataclass(slots=True)
class Term:
    """One supervised loss of the training run under way."""

    task: Task
    baseline: Baseline = field(default_factory=Baseline)
    label_counts: Baseline = field(default_factory=Baseline)
    width: int = 0
    # Its prediction is the model's output itself, so it can be applied to a held-out output.
    on_output: bool = False


class Losses(Observer):
    name = "losses"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self.terms: dict[int, Term] = {}
        self._fits = 0
        self._calls: Counter[int] = Counter()
        self._pending: list[tuple[int, Score | None, LossSample | None]] = []
        self._outputs: set[int] = set()

    def after_forward(self, forward: Forward, call: Call) -> None:
        if self.probe.schedule.sampled and forward.grad:
            plain = (t for t in tensors_in(call.output) if type(t) is torch.Tensor)
            self._outputs = {t.data_ptr() for t in plain if t.layout is torch.strided}

    def on_loss(self, loss: Loss) -> None:
        probe, result = self.probe, loss.result
        if not probe.schedule.sampled or result is None or result.grad_fn is None:
            return
        if not self._take_turn(loss.site):
            return
        task = task_of(loss.name, loss.options)
        score = self._score(loss.site, task, loss.prediction, loss.target)
        sample = None
        if probe.schedule.credit:
            sample = describe(loss, probe.step, probe.flow.made(loss.prediction))
        self._pending.append((internals.sequence_nr(result.grad_fn), score, sample))

    def by_hand(
        self,
        backward: Backward,
        site: int,
        task: Task,
        prediction: torch.Tensor,
        target: torch.Tensor,
        made: Made | None,
    ) -> None:
        if not self._take_turn(site):
            return
        if (score := self._score(site, task, prediction, target)) is not None:
            backward.scores.append(score)
        loss = Loss(f"{task.kind} by hand", site, prediction, target, {})
        if (sample := describe(loss, self.probe.step, made)) is not None:
            self.probe.write(sample)

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        if not self._pending:
            return
        # A loss computed with grad on may still be a mere metric, or belong to validation.
        oldest = min(number for number, _, _ in self._pending)
        inside = {internals.sequence_nr(node) for node in autograd.nodes(loss, since=oldest)}
        for number, score, sample in self._pending:
            if number in inside and score is not None:
                backward.scores.append(score)
            if number in inside and sample is not None:
                self.probe.write(sample)
        self._pending = [entry for entry in self._pending if entry[0] not in inside]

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

    def _score(
        self, site: int, task: Task, prediction: torch.Tensor, target: torch.Tensor
    ) -> Score | None:
        optimizers = sum(fit.optimizer is not None for fit in self.probe.fits.recorded)
        if optimizers != self._fits:
            self._fits, self.terms = optimizers, {}
        term = self.terms.setdefault(site, Term(task))
        measured = measure(task, prediction, target, term.baseline, learn=True)
        if measured is None:
            return None
        term.task, term.width = task, prediction.numel() // len(prediction)
        term.on_output = type(prediction) is torch.Tensor and prediction.data_ptr() in self._outputs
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
