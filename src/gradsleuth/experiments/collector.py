"""Hands the labelled batches of training and validation to the recording that they belong to."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from torch import Tensor

from gradsleuth.experiments.checks.examples import data_in, hard_target
from gradsleuth.experiments.places import user_place
from gradsleuth.experiments.recording import Recording
from gradsleuth.experiments.tape.sampling import Sampling
from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.data.scoring import DISTANCES
from gradsleuth.probe.events import Loss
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
        self._loss: Place | None = None
        # Batches that went through backward. The next step says whose they are.
        self._pending: list[tuple[list[Tensor], str, Tensor, Sequence[int] | None]] = []
        # The module that takes the data in training.
        self._root = 0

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

    def on_loss(self, loss: Loss) -> None:
        if loss.prediction.requires_grad:
            self._loss = user_place()

    def on_labelled(self, batch: Batch) -> None:
        comparison, recording = batch.comparison, self._recording
        if comparison is None or (target := hard_target(comparison)) is None:
            return
        inputs, kind = data_in(batch.args, batch.kwargs), comparison.task.kind
        if not batch.held_out:
            self._root = id(batch.module)
            if len(self._pending) < MAX_PENDING:
                rows = self._sampling.rows_of(comparison.target)
                self._pending.append((inputs, kind, target, rows.indices if rows else None))
        elif recording and id(batch.module) == self._root and not recording.held_out.full:
            trained = recording.rows.kind
            if kind == trained or {kind, trained} <= {*DISTANCES}:
                recording.held_out.add(inputs, trained, target)

    def _torch_function(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if func is Tensor.__getitem__ and self._probe.local.forward is None:
            self._sampling.saw_indexing(args[0], args[1], result)
        return result
