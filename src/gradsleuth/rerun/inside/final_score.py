"""Keeps some validation batches, and scores the model on them if we cut the run short."""

import time
from dataclasses import dataclass, field
from typing import Any

import torch

from gradsleuth.probe.data.scoring import CLASSES, Comparison, Task, measure, task_of
from gradsleuth.probe.events import Call, Forward, Loss, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops.graph import Op
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import readable, tensors_in
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.remedies import FinalScore, ProcessGroup, TrainingBegan, TrainingEnded

# Enough rows to tell two models apart, in little memory beside the training's own.
MAX_BATCHES = 32
MAX_BYTES = 64 << 20
MAX_SITES = 4


@dataclass(slots=True)
class _Batch:
    module: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Which of the module's output tensors is the prediction, and its shape in the loss.
    index: int
    shape: torch.Size
    task: Task
    target: torch.Tensor


@dataclass(slots=True)
class _Kept:
    step: int
    size: int = 0
    batches: list[_Batch] = field(default_factory=list)


class FinalScorer(Observer):
    name = "final score"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._kept: dict[int, _Kept] = {}
        # The latest evaluated pass, until its labels are seen.
        self._open: tuple[_Kept, Call] | None = None
        self._loss_inside: Loss | None = None
        self._ranks = 0
        self._began = False

    def after_step(self, step: Step) -> None:
        self._open = None
        if not self._began:
            self._began = True
            self.probe.write(TrainingBegan(time.time()))

    def before_forward(self, forward: Forward, call: Call) -> None:
        if not self._ranks and (ranks := internals.group_size()):
            self._ranks = ranks
            self.probe.write(ProcessGroup())

    def after_forward(self, forward: Forward, call: Call) -> None:
        inside, self._loss_inside, self._open = self._loss_inside, None, None
        if forward.grad or (forward.site not in self._kept and len(self._kept) >= MAX_SITES):
            return
        kept = self._kept.get(forward.site)
        if kept is None or kept.step != forward.step:
            kept = self._kept[forward.site] = _Kept(forward.step)
        if len(kept.batches) < MAX_BATCHES and kept.size < MAX_BYTES:
            self._open = kept, call
            if inside is not None:
                self.on_loss(inside)

    def on_loss(self, loss: Loss) -> None:
        if self.probe.local.forward is not None:
            self._loss_inside = None if loss.prediction.requires_grad else loss
        elif self._open is not None and (prediction := readable(loss.prediction)) is not None:
            for index, output in enumerate(_outputs(self._open[1].output)):
                if (
                    output.numel() == prediction.numel()
                    and output.data_ptr() == prediction.data_ptr()
                ):
                    if prediction.is_contiguous():
                        task = task_of(loss.name, loss.options)
                        self._keep(index, prediction.shape, task, loss.target)
                    return

    def on_op(self, op: Op) -> None:
        """An accuracy: `output.argmax(1) == labels`."""
        if self._open is None or op.name not in ("eq", "ne") or len(op.inputs) != 2:
            return
        outputs = _outputs(self._open[1].output)
        labels = [t for t in op.inputs if not getattr(self.probe.flow.made(t), "source", None)]
        if outputs and len(labels) == 1 and labels[0].dtype is torch.int64:
            shape = outputs[0].shape
            if len(shape) >= 2 and shape[1] > 1 and labels[0].shape == (shape[0], *shape[2:]):
                self._keep(0, shape, Task(CLASSES), labels[0])

    def _keep(self, index: int, shape: torch.Size, task: Task, target: torch.Tensor) -> None:
        assert self._open is not None
        (kept, call), self._open = self._open, None
        args, kwargs = tuple(map(_copy, call.args)), {k: _copy(v) for k, v in call.kwargs.items()}
        kept.size += sum(t.nbytes for t in tensors_in([args, kwargs, target]) if not t.is_sparse)
        kept.batches.append(_Batch(call.module, args, kwargs, index, shape, task, _copy(target)))

    def on_finish(self) -> None:
        self.probe.write(TrainingEnded(time.time()))
        # A forward pass of one rank alone could wait for ever on the others.
        if self.probe.should_stop() and self._ranks <= 1:
            for site, kept in self._kept.items():
                if (score := _score(site, kept.batches)) is not None:
                    self.probe.write(score)


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value


def _outputs(output: Any) -> list[torch.Tensor]:
    return [t for found in tensors_in(output, 1) if (t := readable(found)) is not None]


def _predict(batch: _Batch) -> torch.Tensor:
    modes = [(module, module.training) for module in batch.module.modules()]
    try:
        with torch.inference_mode():
            output = batch.module.eval()(*batch.args, **batch.kwargs)
    finally:
        for module, training in modes:
            module.training = training
    return _outputs(output)[batch.index].reshape(batch.shape)


def _score(site: int, batches: list[_Batch]) -> FinalScore | None:
    try:
        found = [measure(Comparison(b.task, _predict(b), b.target)) for b in batches]
    except Exception:  # The model needs what the script sets up around it, as an autocast.
        return None
    scores = [score for score in found if score is not None]
    if not (count := sum(score.count for score in scores)):
        return None
    errors = [score.error * score.count for score in scores if score.error is not None]
    return FinalScore(
        site,
        count,
        sum(score.loss * score.count for score in scores) / count,
        sum(score.baseline * score.count for score in scores) / count,
        sum(errors) / count if errors else None,
    )
