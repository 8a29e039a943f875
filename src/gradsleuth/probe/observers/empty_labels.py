"""Counts the backward passes on a loss that ignored every one of its labels."""

import math
from dataclasses import dataclass

import torch

from gradsleuth.probe.backlog import Backlog
from gradsleuth.probe.events import Backward, Glimpse, Loss
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.observers.loss_facts import CLASS_LOSSES
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import Number, readable
from gradsleuth.trace.stacks import EmptyLabels

MAX_SITES = 16


@dataclass(slots=True, eq=False)
class _Counts:
    site: int
    ignore_index: int
    batches: int = 0
    empty: int = 0
    nan: bool = False
    step: int = 0
    # A sampled batch on a device had ignored labels, so each batch there is worth a look.
    suspect: bool = False
    # Empty batches since the device was last asked.
    unread: torch.Tensor | None = None

    def record(self) -> EmptyLabels:
        return EmptyLabels(
            self.site, self.step, self.empty, self.batches, self.ignore_index, self.nan
        )


class EmptyBatches(Observer):
    name = "empty labels"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._counts: dict[int, _Counts] = {}
        self._latest: tuple[_Counts, torch.Tensor, bool] | None = None
        self._counted: _Counts | None = None

    def on_loss(self, loss: Loss) -> None:
        if loss.name not in CLASS_LOSSES or not loss.prediction.requires_grad:
            return
        counts = self._counts.get(loss.site)
        if counts is None and len(self._counts) < MAX_SITES:
            ignored = int(loss.options.get("ignore_index", -100))
            counts = self._counts[loss.site] = _Counts(loss.site, ignored)
        if counts is not None:
            self._latest = (counts, loss.target, loss.options.get("reduction", "mean") == "mean")

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        latest, self._latest = self._latest, None
        if latest is not None:
            self._look(backward, *latest)

    def wants_glimpses(self) -> bool:
        return any(counts.empty or counts.suspect for counts in self._counts.values())

    def on_plain_steps(self, backlog: Backlog) -> None:
        if self._counted is not None:
            self._counted.batches += len(backlog.steps) * backlog.backwards + len(backlog.losses)

    def on_unwatched_backward(self, glimpse: Glimpse) -> None:
        if (counts := self._counted) is None:
            return
        value = glimpse.backward.value
        if not counts.empty and (abs(value) > 0 if type(value) is float else not counts.suspect):
            counts.batches += 1
        elif (labels := glimpse.labels()) is not None and labels.name in CLASS_LOSSES:
            mean = labels.options.get("reduction", "mean") == "mean"
            self._look(glimpse.backward, counts, labels.target, mean)

    def _look(self, backward: Backward, counts: _Counts, target: torch.Tensor, mean: bool) -> None:
        if backward.value is None:
            return
        counts.batches += 1
        self._counted = counts
        if counts.empty:
            self.probe.recorder.update(counts, counts.record)
        if not counts.suspect and not self.probe.is_at_hand(target):
            counts.suspect = self.probe.schedule.sampled and _ignores_any(target, counts)
            if not counts.suspect:
                return
        # A loss with other terms has something to learn from, even where this one has not.
        if isinstance(backward.value, float) and abs(backward.value) > 0:
            if counts.unread is not None:
                self._read(counts)
            return
        labels = readable(target)
        if labels is None or labels.is_floating_point():
            return
        empty = (labels == counts.ignore_index).all() & _is_nothing(backward.value, labels)
        counts.unread = empty.long() if counts.unread is None else counts.unread + empty
        if isinstance(backward.value, float):
            if empty:
                counts.nan = counts.nan or math.isnan(backward.value)
            self._read(counts)
        elif mean:
            counts.nan = True

    def on_finish(self) -> None:
        for counts in self._counts.values():
            self._read(counts)

    def _read(self, counts: _Counts) -> None:
        unread, counts.unread = counts.unread, None
        if unread is not None and (found := int(unread)):
            counts.step = counts.step if counts.empty else self.probe.step
            counts.empty += found
            self.probe.recorder.update(counts, counts.record)


def _ignores_any(target: torch.Tensor, counts: _Counts) -> bool:
    labels = readable(target)
    return labels is not None and bool((labels == counts.ignore_index).any())


def _is_nothing(value: Number, labels: torch.Tensor) -> torch.Tensor | bool:
    """Whether a loss is 0 or NaN."""
    if isinstance(value, float):
        return True
    return ~(value.reshape(()).abs() > 0).to(labels.device, non_blocking=True)
