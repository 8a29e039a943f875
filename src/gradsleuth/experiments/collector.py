"""Pair each batch that a script's model is given with its labels, in training and validation."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.checks.examples import data_in, hard_target
from gradsleuth.experiments.losses import LossCall, loss_call
from gradsleuth.experiments.places import user_place
from gradsleuth.experiments.recording import Recording
from gradsleuth.experiments.tape.ops import LossKind
from gradsleuth.experiments.tape.sampling import Sampling, named_tensors
from gradsleuth.probe.events import Call, Forward, Loss
from gradsleuth.probe.ops.graph import Op
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api import internals, replaying
from gradsleuth.trace.experiments import Place

# Of a step that accumulates more batches, the rest are left out.
MAX_PENDING = 16


class Collector:
    def __init__(self, probe: Probe, sampling: Sampling) -> None:
        self._probe, self._sampling = probe, sampling
        self._loaders, self._indexing = ExitStack(), ExitStack()
        self._loaders.enter_context(sampling.watching_loaders())
        self._watching = False
        self._recording: Recording | None = None
        self._inputs: list[Tensor] = []
        self._losses: list[LossCall] = []
        self._loss: Place | None = None
        # Batches that went through backward. The next step says whose they are.
        self._pending: list[tuple[list[Tensor], LossKind, Tensor, Sequence[int] | None]] = []
        # The module that takes the data in training, and its input in a pass under evaluation.
        self._root = 0
        self._evaluated: list[Tensor] = []
        self._batch: list[Tensor] = []

    def follow(self, recording: Recording) -> None:
        """Call between steps, where a mode can safely be put on or taken off."""
        self._recording, pending, self._pending = recording, self._pending, []
        recording.loss = recording.loss or self._loss
        for batch in pending if not recording.rows.full else ():
            recording.rows.add(*batch)
        if not pending:
            recording.rows.skip()
        wanted = not recording.rows.full and not internals.compiler_was_used()
        if wanted and not self._watching:
            self._indexing.enter_context(replaying.torch_functions(self._torch_function))
        elif not wanted:
            self._indexing.close()
        self._watching = wanted

    def close(self) -> None:
        self._indexing.close()
        self._loaders.close()

    def on_batch(self, batch: Any) -> None:
        self._batch = [tensor for _, tensor in named_tensors("", batch)]

    def before_forward(self, forward: Forward, call: Call) -> None:
        recording, batch, self._batch = self._recording, self._batch, []
        if not (forward.grad and forward.training):
            if recording and id(call.module) == self._root and not recording.held_out.full:
                self._evaluated = data_in(call.args, call.kwargs)
                labels = [t for t in batch if t.ndim == 1 and t.dtype == torch.int64]
                if len(labels) == 1 and recording.rows.kind == "classes":
                    self._add_held_out(labels[0])
        elif not self._inputs:
            self._inputs, self._root = data_in(call.args, call.kwargs), id(call.module)
            self._evaluated, self._losses = [], []

    def on_loss(self, loss: Loss) -> None:
        function = getattr(torch.nn.functional, loss.name)
        call = loss_call(function, (loss.prediction, loss.target), loss.options, in_model=True)
        if call is None:
            return
        if self._evaluated and self._recording:
            target = hard_target(call)
            if target is not None and call.kind == self._recording.rows.kind:
                self._add_held_out(target)
        elif self._inputs and loss.prediction.requires_grad and len(self._losses) < 2:
            self._losses.append(call)
            self._loss = user_place()

    def on_op(self, op: Op) -> None:
        """Accuracy is the prediction compared with the labels."""
        if not self._evaluated or op.name not in ("eq", "ne") or len(op.inputs) != 2:
            return
        made = [self._probe.flow.made(tensor) for tensor in op.inputs]
        given = [t for t, m in zip(op.inputs, made, strict=True) if m is None or m.source is None]
        if (
            len(given) == 1
            and given[0].ndim
            and self._recording
            and self._recording.rows.kind != "values"
        ):
            self._add_held_out(given[0])

    def after_backward(self) -> None:
        inputs, losses = self._inputs, self._losses
        self._inputs, self._losses, self._evaluated = [], [], []
        # Two losses may be mixup's, where neither label is the row's alone.
        target = hard_target(losses[0]) if len(losses) == 1 else None
        if target is not None and target.ndim and len(self._pending) < MAX_PENDING:
            rows = self._sampling.rows_of(losses[0].target)
            self._pending.append((inputs, losses[0].kind, target, rows.indices if rows else None))

    def _add_held_out(self, target: Tensor) -> None:
        inputs, self._evaluated = self._evaluated, []
        if self._recording is not None and target.ndim:
            self._recording.held_out.add(inputs, self._recording.rows.kind, target)

    def _torch_function(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if func is Tensor.__getitem__ and self._probe.local.forward is None:
            self._sampling.saw_indexing(args[0], args[1], result)
        return result
