"""Checksums of weights and batches, by which our own process compares the ranks of a job.

Nothing here talks to another rank.
"""

import math
import os
import weakref
from dataclasses import dataclass

import torch
from msgspec.structs import replace
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from gradsleuth.probe.data.rows import row_hashes
from gradsleuth.probe.events import Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import Fit, ModelState, ParamState
from gradsleuth.probe.tensors import readable, sample
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.stacks import Fingerprint, Job, Replication

# Deep steps follow each rank's own troubles, so this has a schedule that all ranks share.
GROWTH = 1.5
ELEMENTS = 64
DDP, SHARDED = "ddp", "sharded"


@dataclass(slots=True, eq=False)
class _Wrapper:
    ref: weakref.ref[DistributedDataParallel]
    site: int
    leader: int
    averaged: set[ParamState]
    # Left out on purpose, as the experts of a mixture are.
    ignored: set[ParamState]
    model: ModelState | None = None
    hooked: bool = False
    bypass_site: int = 0
    no_sync_site: int = 0


@dataclass(slots=True, eq=False)
class _Look:
    """A fingerprint that is still on its device."""

    step: int
    inside: list[ParamState]
    outside: list[ParamState]
    inside_sums: torch.Tensor | None
    outside_sums: torch.Tensor | None
    fit: int = 0
    batch: tuple[int, torch.Tensor] | None = None

    def record(self) -> Fingerprint:
        both = (self.inside_sums, self.outside_sums)
        inside, outside = (() if sums is None else tuple(sums.tolist()) for sums in both)
        site, batch = (self.batch[0], int(self.batch[1])) if self.batch else (0, None)
        return Fingerprint(self.fit, self.step, inside, outside, batch, site)


class Replicas(Observer):
    name = "replicas"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._wrappers: weakref.WeakKeyDictionary[nn.Module, _Wrapper] = weakref.WeakKeyDictionary()
        self._due = 0
        self._batch: tuple[int, torch.Tensor] | None = None
        self._look: _Look | None = None
        self._unread: list[_Look] = []
        self._named = False

    def sleep_until(self) -> float:
        self._is_due()
        return self._due if internals.group_size() > 1 else math.inf

    def on_replicated(self, wrapper: DistributedDataParallel) -> None:
        registry = self.probe.registry
        named = {name: registry.param(p) for name, p in wrapper.module.named_parameters()}
        self._wrappers[wrapper.module] = _Wrapper(
            weakref.ref(wrapper),
            registry.info(wrapper).site,
            min(distributed.get_process_group_ranks(wrapper.process_group)),
            averaged={registry.param(p) for p in wrapper.parameters() if p.requires_grad},
            ignored={named[name] for name in wrapper.parameters_to_ignore if name in named},
        )

    def _is_due(self) -> bool:
        while self._due < self.probe.step:
            self._due = max(self._due + 1, int(self._due * GROWTH))
        return self._due == self.probe.step and internals.group_size() > 1

    def before_forward(self, forward: Forward, call: Call) -> None:
        if not forward.grad or not self._is_due():
            return
        data = readable(call.input)
        if self._batch is None and data is not None and data.dim():
            self._batch = (forward.site, row_hashes(data).sum())
        through = {id(module) for module in _layers_around(call.module)}
        for inner, wrapper in self._wrappers.items():
            if self.probe.registry.model_of(inner) is not forward.model:
                continue
            outer, wrapper.model = wrapper.ref(), forward.model
            wrapper.bypass_site = 0 if id(outer) in through else forward.site
            if outer is not None:
                wrapper.no_sync_site = 0 if outer.require_backward_grad_sync else forward.site
                wrapper.hooked = internals.has_communication_hook(outer)

    def before_step(self, step: Step) -> None:
        self._look = None
        if step.fit.pace.muted or not self._is_due():
            return
        wrappers = list(self._wrappers.values())
        trained = [s for s in step.fit.params if (p := s.tensor()) is not None and p.requires_grad]
        inside = [state for state in trained if any(state in w.averaged for w in wrappers)]
        accounted = {*inside, *(state for wrapper in wrappers for state in wrapper.ignored)}
        outside = [state for state in trained if state not in accounted]
        self._look = _Look(self.probe.step, inside, outside, _checksum(inside), _checksum(outside))

    def after_step(self, step: Step) -> None:
        # With a closure, the step's batch is known only now.
        if (look := self._look) is not None:
            look.fit, look.batch = step.fit.id, self._batch
            self._look = self._batch = None
            self._unread.append(look)
            self._describe(step.fit, look)
        if self._unread and step.sampled:
            self.on_finish()

    def on_finish(self) -> None:
        unread, self._unread = self._unread, []
        for look in unread:
            self.probe.write(look.record())

    def _describe(self, fit: Fit, look: _Look) -> None:
        if not self._named:
            self._named = True
            self.probe.note_rank()
            names = ("MASTER_PORT", "TORCHELASTIC_RESTART_COUNT")
            self.probe.write(Job(" ".join(os.environ.get(name, "") for name in names)))
        models = {state.model for state in fit.params if state.model is not None}
        record = Replication(fit.id, "", None, outside=tuple(s.id for s in look.outside if s.id))
        wrappers = list(self._wrappers.values())
        own = [w for w in wrappers if w.model in models or not w.averaged.isdisjoint(look.inside)]
        if any(map(_is_sharded, models)) or not all(map(_is_whole, look.outside)):
            record = Replication(fit.id, SHARDED, 0 if _spans_the_job(look.outside) else None)
        elif wrapper := next(iter(own or wrappers), None):
            record = replace(
                record,
                scheme=DDP,
                leader=wrapper.leader,
                wrapper_site=wrapper.site,
                hooked=wrapper.hooked,
                bypass_site=wrapper.bypass_site,
                no_sync_site=wrapper.no_sync_site,
                replaced=any(s.model is wrapper.model is not None for s in look.outside),
            )
        self.probe.recorder.update((Replication, fit.id), lambda: record)


def _layers_around(module: nn.Module) -> list[nn.Module]:
    """A module and its children, since torch.compile may stand around the wrapper."""
    return [module, *internals.own(module, "_modules").values()]


def _checksum(states: list[ParamState]) -> torch.Tensor | None:
    weights = [w for state in states if (w := readable(state.tensor())) is not None]
    weights = [weight for weight in weights if weight.device == weights[0].device]
    if not weights:
        return None
    values = torch.cat([sample(weight, ELEMENTS).float() for weight in weights])
    return torch.stack([values.sum(), values.abs().sum()])


def _is_whole(state: ParamState) -> bool:
    return type(state.tensor()) in (nn.Parameter, torch.Tensor)


def _is_sharded(model: ModelState) -> bool:
    owner = model.ref()
    kinds = {type(module) for module in owner.modules()} if owner is not None else ()
    return any(
        base.__module__.startswith("torch.distributed.fsdp")
        for kind in kinds
        for base in kind.__mro__
    )


def _spans_the_job(states: list[ParamState]) -> bool:
    """Whether FSDP2 alone spreads the weights. Tensor parallel ranks share their data by design."""
    meshes = [getattr(state.tensor(), "device_mesh", None) for state in states]
    return all(
        mesh is not None and mesh.ndim == 1 and mesh.size() == internals.group_size()
        for mesh in meshes
    ) and all(state.model is not None and _is_sharded(state.model) for state in states[:1])
