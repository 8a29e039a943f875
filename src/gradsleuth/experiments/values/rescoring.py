"""Computes the usual metrics on each evaluation's outputs and labels."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gradsleuth.experiments.values import formulas
from gradsleuth.experiments.values.inspector import Inspector
from gradsleuth.experiments.values.lineage import Lineage
from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.data.scoring import BINARY, CLASSES, Comparison, by_position, hard_labels
from gradsleuth.probe.events import Call, Forward
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import readable
from gradsleuth.trace.base import Record
from gradsleuth.trace.figures import Padding, Rescored

# Of one evaluation's outputs, so many numbers are kept.
MAX_ELEMENTS = 1 << 19
# Padding is looked for in so many training batches.
FIRST_BATCHES = 8
Pair = tuple[NDArray[Any], NDArray[Any]]


@dataclass(slots=True)
class _Evaluation:
    batches: int = 0
    rows: int = 0
    kind: str = ""
    pairs: list[Pair] = field(default_factory=list)


class Rescoring(Inspector):
    name = "rescoring"

    def __init__(self, probe: Probe, lineage: Lineage, write: Callable[[Record], None]) -> None:
        super().__init__(probe, lineage, write)
        # By step and by the model's call.
        self._open: dict[tuple[int, int], _Evaluation] = defaultdict(_Evaluation)
        self._training_batches = 0

    def after_forward(self, forward: Forward, call: Call) -> None:
        # An evaluation's last batch is told only once the next pass has begun.
        for key in [key for key in self._open if key[0] < forward.step]:
            self._close(key)
        evaluation = self._open[forward.step, forward.site]
        evaluation.batches += 1
        given = readable(call.input)
        evaluation.rows += len(given) if given is not None and given.dim() else 0

    def on_labelled(self, batch: Batch) -> None:
        if (comparison := batch.comparison) is None:
            return
        if not batch.held_out:
            self._note_padding(comparison)
        elif (evaluation := self._open.get((batch.step, batch.site))) is not None:
            kept = sum(scores.size for scores, _ in evaluation.pairs)
            fits = kept + comparison.prediction.numel() <= MAX_ELEMENTS
            pair = pair_of(comparison) if fits else None
            if pair is not None and all(
                p[0].shape[1:] == pair[0].shape[1:] for p in evaluation.pairs
            ):
                evaluation.kind = comparison.task.kind
                evaluation.pairs.append(pair)

    def _note_padding(self, comparison: Comparison) -> None:
        self._training_batches += 1
        ignored, labels = comparison.task.ignored, readable(comparison.target)
        is_early = self._training_batches <= FIRST_BATCHES
        if is_early and ignored is not None and labels is not None and (labels == ignored).any():
            self.write(Padding(ignored))

    def on_finish(self) -> None:
        for key in list(self._open):
            self._close(key)

    def _close(self, key: tuple[int, int]) -> None:
        evaluation = self._open.pop(key)
        if not (pairs := evaluation.pairs):
            return
        pooled, by_batch = rescored(evaluation.kind, pairs)
        batches = evaluation.batches
        count = sum(labels.size for _, labels in pairs) * batches // len(pairs)
        whole = len(pairs) == batches
        self.write(
            Rescored(key[1], key[0], batches, evaluation.rows, count, whole, pooled, by_batch)
        )


def rescored(kind: str, pairs: list[Pair]) -> tuple[formulas.Figures, formulas.Figures]:
    """Over all the rows, and as a mean over the batches."""
    pooled = _figures(kind, *(np.concatenate(side) for side in zip(*pairs, strict=True)))
    each = [_figures(kind, *pair) for pair in pairs] if len(pairs) > 1 else [pooled]
    by_batch = {
        name: tuple(map(_mean, zip(*found, strict=True)))
        for name in pooled
        if (found := [figures[name] for figures in each if name in figures])
    }
    return pooled, by_batch


def _mean(values: tuple[float, ...]) -> float:
    return statistics.fmean(values) if all(map(math.isfinite, values)) else math.nan


def _figures(kind: str, scores: NDArray[Any], labels: NDArray[Any]) -> formulas.Figures:
    if kind == CLASSES:
        return formulas.of_classes(scores.astype(np.float64), labels)
    formula = formulas.of_binary if kind == BINARY else formulas.of_values
    return formula(scores.astype(np.float64), labels)


def pair_of(comparison: Comparison) -> Pair | None:
    """Copies of the scores and the labels, without what does not count."""
    task, output, truth = (
        comparison.task,
        *map(readable, (comparison.prediction, comparison.target)),
    )
    if output is None or truth is None or not output.dim() or comparison.counted is not None:
        return None
    output, truth = output.to("cpu", torch.float32, copy=True), truth.to("cpu", copy=True)
    if task.kind == CLASSES and output.dim() > 1:
        output, truth = by_position(CLASSES, output), hard_labels(CLASSES, truth).flatten().long()
        if len(output) != len(truth):
            return None
        counts = (truth >= 0) & (truth < output.shape[1])
        counts &= truth != (-1 if task.ignored is None else task.ignored)
        return (output[counts].numpy(), truth[counts].numpy()) if counts.any() else None
    if output.squeeze().shape != truth.squeeze().shape or task.ignored is not None:
        return None
    shape = (-1,) if task.kind == BINARY else (len(output), -1)
    output = output.logit(1e-7) if task.probabilities else output
    return output.reshape(shape).numpy(), truth.double().reshape(shape).numpy()
