"""Training runs: one for each optimizer, and one for weights that are updated by hand."""

from __future__ import annotations

import numbers
import weakref
from typing import Any

import torch

from gradsleuth.probe.recorder import Recorder
from gradsleuth.probe.registry import Registry
from gradsleuth.probe.schedule import Schedule
from gradsleuth.probe.subjects import Clock, Fit, ParamState
from gradsleuth.trace.models import Group

BY_HAND = "by hand"
# Later ones are counted, and their loops checked, under an earlier one's record.
MAX_FITS = 48
# Optimizers whose gradients are followed at once. Beyond it the longest idle one is let go.
MAX_LIVE = 12
# Parameter groups whose rates are recorded.
MAX_GROUPS = 8
# A line's third optimizer for the same weights continues the second's record.
SEPARATE_REBUILDS = 2
# These add their weight decay to the gradient. Adafactor, Muon and nearly all optimizers since
# AdamW take it off the weights.
_COUPLED = frozenset(
    {"SGD", "ASGD", "Adam", "Adamax", "NAdam", "RAdam", "Adagrad", "Adadelta", "RMSprop"}
)
# A step does not grow with the gradient if it is divided by a size, which takes an `eps`; if it
# goes by signs, as Rprop's `etas` do; or if it is orthogonalised, in Muon's `ns_steps`.
_SCALE_FREE = frozenset({"eps", "etas", "ns_steps"})
_SIGNS = frozenset({"Lion", "Muon", "SignSGD"})


class Fits:
    def __init__(
        self, registry: Registry, recorder: Recorder, schedule: Schedule, clock: Clock
    ) -> None:
        self._registry, self._recorder = registry, recorder
        self._schedule, self._clock = schedule, clock
        self._by_optimizer: dict[int, Fit] = {}
        self._last_from: dict[int, Fit] = {}
        self.recorded: list[Fit] = []
        # Those whose gradients are being followed.
        self.live: list[Fit] = []

    def of(self, optimizer: Any, site: int = 0) -> Fit:
        """The fit of an optimizer, or of a framework's wrapper around one."""
        while id(optimizer) not in self._by_optimizer:
            inner = vars(optimizer).get("optimizer") or vars(optimizer).get("_optimizer")
            if not isinstance(inner, torch.optim.Optimizer):
                return self.add(optimizer, site)
            optimizer = inner
        return self._by_optimizer[id(optimizer)]

    def add(self, optimizer: torch.optim.Optimizer, site: int) -> Fit:
        clock, key = self._clock, id(optimizer)
        params = [self._registry.param(p) for g in optimizer.param_groups for p in g["params"]]
        fit = Fit(type(optimizer).__name__, site, None, params, clock.step, clock.backwards)
        fit.loads = sum(state.loads for state in params)
        previous = self._last_from.get(site)
        if site and previous is not None and _replaces(fit, previous):
            fit.generation = previous.generation + 1
            if fit.generation >= SEPARATE_REBUILDS:
                previous.generation, fit = fit.generation, previous
        self._last_from[site] = self._by_optimizer[key] = fit
        fit.optimizer = weakref.ref(optimizer)
        weakref.finalize(optimizer, self._by_optimizer.pop, key, None).atexit = False
        if not fit.id:
            self.announce(fit)
            self._schedule.started(fit.pace)
        self.follow(fit)
        return fit

    def by_hand(self, params: list[ParamState], site: int) -> Fit:
        """A fit that stays unrecorded until its weights are seen to change."""
        fit = Fit(BY_HAND, site, None, params, self._clock.step, self._clock.backwards - 1)
        self.follow(fit)
        return fit

    def follow(self, fit: Fit) -> None:
        if fit not in self.live:
            alive = [f for f in self.live if f.optimizer is None or f.optimizer() is not None]
            alive.sort(key=lambda f: max(f.last_step, f.built_step))
            self.live = [*alive[1 - MAX_LIVE :], fit]

    def drop(self, fit: Fit) -> None:
        self.live = [other for other in self.live if other is not fit]

    def announce(self, fit: Fit) -> None:
        fit.continues = any(state.trained for state in fit.params)
        if len(self.recorded) >= MAX_FITS:
            fit.pace.muted = True
            fit.id = next((f for f in self.recorded if f.site == fit.site), self.recorded[-1]).id
            return
        self.recorded.append(fit)
        fit.id = len(self.recorded)
        self._read_groups(fit)
        fit.built_lr = max((group.lr for group in fit.groups), default=0.0)
        self.changed(fit)

    def changed(self, fit: Fit) -> None:
        if not fit.pace.muted:
            self._recorder.update(fit, fit.record)

    def stepping(self, fit: Fit, site: int) -> None:
        if not fit.id:
            self.announce(fit)
        self.follow(fit)
        if fit.steps == 0:
            fit.first_step, fit.step_site = self._clock.step, site
        if fit.pace.deep and not fit.pace.muted:
            self._read_groups(fit)
            if fit.steps == 0:
                self._registry.owners_of(fit.params)
            for state in fit.params:
                state.trained = state.trained or state.record.trainable
                if state.model is not None:
                    state.model.fit = fit

    def stepped(self, fit: Fit, times: int = 1) -> None:
        fit.steps += times
        fit.last_step, fit.backwards_before = self._clock.step, self._clock.backwards
        self.changed(fit)

    def _read_groups(self, fit: Fit) -> None:
        registry = self._registry
        optimizer = fit.optimizer() if fit.optimizer else None
        if optimizer is None:
            fit.groups = (Group(0.0, tuple(state.id for state in fit.params)),)
            return
        fit.params, groups = [], []
        for group in optimizer.param_groups:
            states = [registry.param(param) for param in group["params"]]
            for state, param in zip(states, group["params"], strict=True):
                if not state.id:
                    registry.announce(param)
            fit.params += states
            groups.append(_group(group, states, optimizer))
        # A scheduler rewrites the rate, so the first reading of each group is the one to keep.
        if fit.steps == 0 or [g.params for g in groups] != [g.params for g in fit.groups]:
            fit.groups = tuple(groups)
        settings = {name for group in optimizer.param_groups[:1] for name in group}
        fit.adaptive = not _SCALE_FREE.isdisjoint(settings) or _named(optimizer, _SIGNS)
        fit.stateful = any(
            isinstance(value, torch.Tensor)
            for state in optimizer.state.values()
            if isinstance(state, dict)
            for value in state.values()
        )


def as_float(value: object) -> float:
    """An optimizer's setting. For one that lives on a device, this waits."""
    if type(value) is float:
        return value
    if type(value).__name__ == "ndarray" and getattr(value, "size", 0) == 1:
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, torch.Tensor):
        return float(value) if not value.is_meta and value.numel() == 1 else 0.0
    return float(value) if isinstance(value, numbers.Real) else 0.0


def _group(group: dict[str, Any], states: list[ParamState], optimizer: object) -> Group:
    return Group(
        lr=as_float(group.get("initial_lr", group.get("lr"))),
        params=tuple(state.id for state in states),
        weight_decay=as_float(group.get("weight_decay")),
        momentum=as_float(group.get("momentum")),
        eps=as_float(group.get("eps")),
        decoupled=_is_decoupled(group, optimizer),
    )


def _is_decoupled(group: dict[str, Any], optimizer: object) -> bool:
    for setting in ("decoupled_weight_decay", "weight_decouple", "adam_w_mode", "decoupled"):
        if setting in group:
            return bool(group[setting])
    return not _named(optimizer, _COUPLED) or "AdamW" in type(optimizer).__name__


def _named(optimizer: object, names: frozenset[str]) -> bool:
    return any(kind.__name__ in names for kind in type(optimizer).__mro__)


def _replaces(new: Fit, old: Fit) -> bool:
    return old.steps > 0 and (new.params, new.loads) == (old.params, old.loads)
