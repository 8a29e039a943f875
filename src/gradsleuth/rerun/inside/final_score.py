"""Keeps some validation batches, and scores the model on them if we cut the run short."""

import contextlib
import sys
import time
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.data.scoring import Comparison, measure
from gradsleuth.probe.events import Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.sites import frames_from
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import tensors_in
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.remedies import (
    EpochLength,
    FinalScore,
    PlannedSteps,
    ProcessGroup,
    TrainingBegan,
    TrainingEnded,
)

# Enough rows to tell two models apart, in little memory beside the training's own.
MAX_BATCHES = 32
MAX_BYTES = 64 << 20
MAX_SITES = 4


@dataclass(slots=True)
class _Kept:
    step: int
    size: int = 0
    batches: list[Batch] = field(default_factory=list)


class FinalScorer(Observer):
    name = "final score"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._kept: dict[int, _Kept] = {}
        self._ranks = 0
        self._began = False
        self._loader: Any = None

    def on_epoch(self, loader: Any, number: int) -> None:
        if not self._began:
            self._loader = loader

    def after_step(self, step: Step) -> None:
        if not self._began:
            self._began = True
            self.probe.write(TrainingBegan(time.time()))
            if planned := _planned_by_framework():
                self.probe.write(PlannedSteps(planned))

    def before_forward(self, forward: Forward, call: Call) -> None:
        if not self._ranks and (ranks := internals.group_size()):
            self._ranks = ranks
            self.probe.write(ProcessGroup())

    def on_labelled(self, batch: Batch) -> None:
        if not batch.held_out or batch.comparison is None or batch.reading is None:
            return
        kept = self._kept.get(batch.site)
        if kept is None and len(self._kept) >= MAX_SITES:
            return
        if kept is None or kept.step != batch.step:
            kept = self._kept[batch.site] = _Kept(batch.step)
        if len(kept.batches) < MAX_BATCHES and kept.size < MAX_BYTES:
            args, kwargs = (
                tuple(map(_copy, batch.args)),
                {k: _copy(v) for k, v in batch.kwargs.items()},
            )
            # The prediction is to be made again, so the target holds its place.
            target = _copy(batch.comparison.target)
            comparison = replace(batch.comparison, prediction=target, target=target)
            kept.size += sum(
                t.nbytes for t in tensors_in([args, kwargs, target]) if not t.is_sparse
            )
            kept.batches.append(
                replace(
                    batch, args=args, kwargs=kwargs, input=None, outputs=[], comparison=comparison
                )
            )

    def on_finish(self) -> None:
        self.probe.write(TrainingEnded(time.time()))
        self.probe.recorder.flush()
        if self.probe.should_stop():
            with contextlib.suppress(Exception):  # It runs the user's code, and a stream has none.
                self.probe.write(EpochLength(len(self._loader)))
        # A forward pass of one rank alone could wait for ever on the others.
        if self.probe.should_stop() and self._ranks <= 1:
            for site, kept in self._kept.items():
                if (score := _score(site, kept.batches)) is not None:
                    self.probe.write(score)


def _planned_by_framework() -> int:
    for frame in frames_from(sys._getframe()):
        # An endless loader gives infinity, and other versions may keep the count elsewhere.
        with contextlib.suppress(AttributeError, KeyError, OverflowError, ValueError):
            module = frame.f_globals.get("__name__", "")
            if module == "transformers.trainer":
                return max(int(frame.f_locals["self"].state.max_steps), 0)
            if module.endswith(".loops.fit_loop"):
                return max(int(frame.f_locals["self"].trainer.estimated_stepping_batches), 0)
    return 0


def _copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def _compared_again(batch: Batch) -> Comparison:
    assert batch.comparison is not None and batch.reading is not None
    modes = [(module, module.training) for module in batch.module.modules()]
    try:
        with torch.inference_mode():
            output = batch.module.eval()(*batch.args, **batch.kwargs)
    finally:
        for module, training in modes:
            module.training = training
    return replace(batch.comparison, prediction=batch.reading.of(output))


def _score(site: int, batches: list[Batch]) -> FinalScore | None:
    try:
        found = [measure(_compared_again(batch)) for batch in batches]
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
