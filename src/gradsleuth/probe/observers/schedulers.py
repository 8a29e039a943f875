"""Schedulers: their horizon, how far they have come, and what ReduceLROnPlateau is given."""

import math
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from msgspec.structs import replace
from torch.optim import lr_scheduler

from gradsleuth.probe.data.rows import main_input
from gradsleuth.probe.events import Backward, Call, Forward, Glimpse, Loss
from gradsleuth.probe.fits import as_float
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import Number
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.loop import PlateauStep, Scheduler

# Float32 sums agree this well. A value rounded for printing does not, and stays unmatched.
MATCH_TOLERANCE = 1e-5
# After this many plateau calls, only those that cut the rate are written.
MAX_PLATEAU_STEPS = 1_000
MAX_CUTS = 100


@dataclass(slots=True, eq=False)
class _State:
    record: Scheduler
    calls: int = 0
    position: float = 0.0
    cuts: int = 0

    def snapshot(self) -> Scheduler:
        return replace(self.record, calls=self.calls, position=self.position)


@dataclass(slots=True)
class _Sums:
    """Enough of the training losses since the last plateau call to redo any usual average."""

    last: Number = math.nan
    total: Number = 0.0
    weighted: Number = 0.0
    batches: int = 0
    rows: int = 0

    def add(self, value: Number, rows: int) -> None:
        self.last, self.total, self.weighted = (
            value,
            self.total + value,
            self.weighted + value * rows,
        )
        self.batches, self.rows = self.batches + 1, self.rows + rows

    def matches(self, metric: float) -> bool:
        last, total, weighted = float(self.last), float(self.total), float(self.weighted)
        batches, rows = max(self.batches, 1), max(self.rows, 1)
        averages = (last, total, total / batches, total / rows, weighted, weighted / rows)
        return self.batches > 0 and any(
            math.isclose(metric, value, rel_tol=MATCH_TOLERANCE) for value in averages
        )


class Schedulers(Observer):
    name = "schedulers"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._states: weakref.WeakKeyDictionary[Any, _State] = weakref.WeakKeyDictionary()
        self._count = 0
        self._plateau = False
        self._objective, self._term = _Sums(), _Sums()
        self._rows = 1
        self._latest: Number | None = None
        self._needs_term = False
        # The latest plateau call was given something other than an average of the inner loss.
        self._other_metric = False

    def _state(self, scheduler: Any) -> _State | None:
        if (state := self._states.get(scheduler)) is None:
            fit = self.probe.fits.of(scheduler.optimizer)
            if fit.pace.muted or self._count >= 4 * len(self.probe.fits.recorded):
                return None
            self._count += 1
            self._plateau = self._plateau or isinstance(scheduler, lr_scheduler.ReduceLROnPlateau)
            group = scheduler.optimizer.param_groups[0]
            state = self._states[scheduler] = _State(
                Scheduler(
                    id=self._count,
                    fit=fit.id,
                    kind=type(scheduler).__name__,
                    site=0,
                    built_step=self.probe.step,
                    base_lr=as_float(group.get("initial_lr", group["lr"])),
                )
            )
        self.probe.recorder.update(state, state.snapshot)
        return state

    def sleep_until(self) -> float:
        # Asleep, only the tensor given to backward is known, and not the loss inside it.
        return 0 if self._plateau and self._needs_term else math.inf

    def wants_glimpses(self) -> bool:
        return self._plateau

    def on_scheduler(self, scheduler: Any) -> None:
        if (state := self._state(scheduler)) is not None:
            site = self.probe.sites.builder(scheduler)[0]
            state.record = replace(_with_settings(state.record, scheduler), site=site)
        for child in internals.child_schedulers(scheduler):
            if (inner := self._state(child)) is not None:
                inner.record = replace(inner.record, nested=True)

    def on_scheduler_step(
        self, scheduler: Any, metric: Any, rates: list[float], times: int = 1
    ) -> None:
        if (state := self._state(scheduler)) is None:
            return
        if not state.calls:
            site = self.probe.sites.here()
            state.record = replace(_with_settings(state.record, scheduler), step_site=site)
        state.calls += times
        for part in (scheduler, *internals.child_schedulers(scheduler)):
            if (moved := self._state(part)) is not None:
                moved.position = as_float(getattr(part, "last_epoch", 0))
        if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            self._plateau_step(state, scheduler, metric, rates)

    def _plateau_step(self, state: _State, scheduler: Any, metric: Any, rates: list[float]) -> None:
        value = float(metric.detach() if isinstance(metric, torch.Tensor) else metric)
        cut = [as_float(group["lr"]) for group in scheduler.optimizer.param_groups] != rates
        state.cuts += cut
        if state.calls <= MAX_PLATEAU_STEPS or (cut and state.cuts <= MAX_CUTS):
            self._other_metric = not self._term.matches(value)
            matched = not self._other_metric or self._objective.matches(value)
            self.probe.write(PlateauStep(state.record.id, self.probe.step, value, matched, cut))
        self._objective, self._term = _Sums(), _Sums()

    def before_forward(self, forward: Forward, call: Call) -> None:
        if self._plateau and forward.grad and call.input is not None and call.input.dim():
            self._rows = call.input.size(0)

    def on_loss(self, loss: Loss) -> None:
        if self._plateau and loss.prediction.requires_grad:
            self._latest = self.probe.number(loss.result)

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        if self._plateau:
            for sums, value in ((self._objective, backward.value), (self._term, self._latest)):
                if value is not None:
                    sums.add(value, self._rows)
            if isinstance(backward.value, float) and isinstance(self._latest, float):
                self._needs_term = backward.value != self._latest and not self._other_metric
            self._latest = None

    def on_unwatched_backward(self, glimpse: Glimpse) -> None:
        if self._plateau and (value := glimpse.backward.value) is not None:
            for args, kwargs in list(glimpse.calls.values())[:1]:
                if (given := main_input(args[1:], kwargs)) is not None and given.dim():
                    self._rows = given.size(0)
            self._objective.add(value, self._rows)


def _with_settings(record: Scheduler, scheduler: Any) -> Scheduler:
    horizon, first_change = 0, 1
    if isinstance(scheduler, lr_scheduler.CosineAnnealingLR):
        horizon = scheduler.T_max
    elif isinstance(scheduler, lr_scheduler.OneCycleLR):
        horizon = scheduler.total_steps
    elif isinstance(scheduler, lr_scheduler.LinearLR | lr_scheduler.PolynomialLR):
        horizon = scheduler.total_iters
    elif isinstance(scheduler, lr_scheduler.ConstantLR):
        horizon = first_change = scheduler.total_iters
    elif isinstance(scheduler, lr_scheduler.StepLR):
        first_change = scheduler.step_size if scheduler.gamma != 1 else 0
    elif isinstance(scheduler, lr_scheduler.MultiStepLR):
        horizon = max(scheduler.milestones, default=0)
        first_change = min(scheduler.milestones, default=0)
    elif isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        return replace(record, first_change=int(scheduler.patience) + 2, mode=scheduler.mode)
    elif isinstance(scheduler, torch.optim.swa_utils.SWALR):
        first_change = 0
    return replace(record, horizon=_whole(horizon), first_change=_whole(first_change))


def _whole(value: Any) -> int:
    return int(min(value, 2**62))
