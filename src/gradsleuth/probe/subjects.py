"""The things that are watched: modules, their parameters, optimizers and loaders.

Nothing here keeps the user's objects alive.
"""

from __future__ import annotations

import time
import weakref
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from msgspec.structs import replace
from torch import nn

from gradsleuth.probe.schedule import Pace
from gradsleuth.probe.sleep import Habits
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.trace.measures import Loader
from gradsleuth.trace.models import Group, Model, Optimizer, Param


class Clock(Protocol):
    """The weight updates and the backward passes of the whole process, so far."""

    step: int
    backwards: int


@dataclass(slots=True, eq=False)
class ModuleInfo:
    ref: weakref.ref[nn.Module]
    site: int = 0
    # A line inside the class's own `__init__`.
    class_site: int = 0
    pretrained: bool = False
    eval_site: int = 0
    evaluated: bool = False
    model: ModelState | None = None
    placed: bool = False
    mode_layers: list[weakref.ref[nn.Module]] | None = None


@dataclass(slots=True, eq=False)
class ParamState:
    ref: weakref.ref[torch.Tensor] | None
    record: Param
    model: ModelState | None = None
    trained: bool = False
    loads: int = 0

    @property
    def id(self) -> int:
        """0 until it has been announced, and for ever if its model is muted."""
        return self.record.id

    def tensor(self) -> torch.Tensor | None:
        return self.ref() if self.ref else None


@dataclass(slots=True, eq=False)
class ModelState:
    ref: weakref.ref[nn.Module]
    record: Model
    muted: bool
    params: list[ParamState] = field(default_factory=list)
    fit: Fit | None = None

    @property
    def id(self) -> int:
        return self.record.id


@dataclass(slots=True, eq=False)
class Fit:
    kind: str
    site: int
    optimizer: weakref.ref[torch.optim.Optimizer] | None
    params: list[ParamState]
    built_step: int
    backwards_before: int
    pace: Pace = field(default_factory=Pace)
    habits: Habits = field(default_factory=Habits)
    # A small parameter near the input, whose gradient shows a NaN from any part of backward.
    near_input: ParamState | None = None
    id: int = 0
    groups: tuple[Group, ...] = ()
    steps: int = 0
    step_site: int = 0
    first_step: int = 0
    last_step: int = 0
    adaptive: bool = False
    stateful: bool = False
    hooked: bool = False
    continues: bool = False
    generation: int = 0
    loads: int = 0
    zero_grad_site: int = 0
    skipped: int = 0
    built_lr: float = 0.0

    def param_groups(self) -> list[dict[str, Any]]:
        optimizer = self.optimizer() if self.optimizer else None
        return optimizer.param_groups if optimizer is not None else []

    def record(self) -> Optimizer:
        return Optimizer(
            id=self.id,
            kind=self.kind,
            site=self.site,
            groups=self.groups,
            step_site=self.step_site,
            steps=self.steps,
            built_step=self.built_step,
            first_step=self.first_step,
            last_step=self.last_step,
            adaptive=self.adaptive,
            stateful=self.stateful,
            hooked=self.hooked,
            rebuilt=self.generation,
            continues=self.continues,
            zero_grad_site=self.zero_grad_site,
            skipped=self.skipped,
            built_lr=self.built_lr,
        )


@dataclass(slots=True, eq=False)
class LoaderState:
    record: Loader
    epochs: int = 0
    batches: int = 0
    waited: float = 0.0
    handover: float = 0.0
    elapsed: float = 0.0
    # When the latest batch came, until a forward pass has taken it.
    arrived: float = 0.0
    device: str = ""
    # A backward pass has used one of its batches.
    trains: bool = False

    @hide_from_compiler
    def taken(self, timed: bool = True) -> None:
        """The latest batch has reached a model."""
        if self.arrived:
            self.handover += (time.perf_counter() - self.arrived) * timed
            self.arrived = 0.0

    def snapshot(self) -> Loader:
        return replace(
            self.record,
            epochs=self.epochs,
            batches=self.batches,
            waited=self.waited,
            handover=self.handover,
            elapsed=self.elapsed,
            device=self.device,
        )
