"""Which modules and parameters exist, what they are called, and where they came from.

Nothing here keeps the user's objects alive.
"""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from msgspec.structs import replace
from torch import nn

from gradsleuth.probe.recorder import Recorder
from gradsleuth.probe.subjects import Clock, ModelState, ModuleInfo, ParamState
from gradsleuth.probe.tensors import dtype_name
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.models import Model, Param, Stray

# A sweep may build thousands. Later ones share a record with an earlier one from their line.
MAX_MODELS = 64
# Initialisers write a tensor a few times. One written more often before we came has been trained.
MAX_INIT_WRITES = 8
_CONTAINERS = (nn.ModuleList, nn.ModuleDict)


class Registry:
    def __init__(self, recorder: Recorder, clock: Clock) -> None:
        self._recorder, self._clock = recorder, clock
        self.modules: dict[int, ModuleInfo] = {}
        self._params: dict[int, ParamState] = {}
        self.models: list[ModelState] = []
        # The user's `nn.init` calls, by address, since they are often given `weight.data`.
        self.init_sites: dict[int, int] = {}
        self._sharded: dict[torch.Size, dict[ParamState, tuple[ModuleInfo, str]]] = {}
        self._newest: ModuleInfo | None = None
        self._param_count = 0

    def info(self, module: nn.Module) -> ModuleInfo:
        info = self.modules.get(key := id(module))
        if info is None:
            modules = self.modules
            info = ModuleInfo(weakref.ref(module, lambda _: modules.pop(key, None)))
            modules[key] = self._newest = info
        return info

    def find(self, tensor: torch.Tensor) -> ParamState | None:
        state = self._params.get(id(tensor))
        if state is None and self._sharded and type(tensor) is nn.Parameter:
            return self._gathered(tensor)
        return state

    def _gathered(self, tensor: torch.Tensor) -> ParamState | None:
        """FSDP2 puts a whole copy in the place of a sharded parameter while its module runs."""
        for state, (info, name) in self._sharded.get(tensor.shape, {}).items():
            module = info.ref()
            if module is not None and internals.own(module, "_parameters").get(name) is tensor:
                self._params[id(tensor)] = state
                weakref.finalize(tensor, self._params.pop, id(tensor), None).atexit = False
                return state
        return None

    def param(self, tensor: torch.Tensor) -> ParamState:
        state = self.find(tensor)
        if state is None:
            state = self._params[id(tensor)] = ParamState(None, Param(0, 0, "", (), ""))
            self.hold(state, tensor)
        return state

    def hold(self, state: ParamState, tensor: torch.Tensor) -> None:
        params, key = self._params, id(tensor)
        state.ref = weakref.ref(tensor, lambda _: params.pop(key, None))

    def rebind(self, state: ParamState, tensor: torch.Tensor) -> None:
        """Let a new tensor stand for a weight that it has replaced."""
        self._params.pop(id(state.tensor()), None)
        self._params[id(tensor)] = state
        self.hold(state, tensor)

    def revise(self, state: ParamState, **changes: Any) -> None:
        record = replace(state.record, **changes)
        if record != state.record:
            state.record = record
            if record.id:
                self._recorder.update(state, lambda: state.record)

    def announce(self, tensor: torch.Tensor, **facts: Any) -> ParamState:
        state = self.param(tensor)
        if not state.id:
            self._param_count += 1
            facts["id"] = self._param_count
        if not nn.parameter.is_lazy(tensor):
            facts["shape"] = tuple(tensor.shape)
            if type(tensor) is nn.Parameter and not state.record.init_site:
                facts["init_site"] = self.init_sites.get(tensor.data_ptr(), 0)
        self.revise(state, dtype=dtype_name(tensor), trainable=tensor.requires_grad, **facts)
        return state

    def adopt(self, module: nn.Module) -> None:
        """Take in a module that was built before we came."""
        self.info(module)
        for param in internals.own(module, "_parameters").values():
            if type(param) is nn.Parameter and internals.version(param) > MAX_INIT_WRITES:
                self.revise(self.param(param), pretrained=True)
        self._newest = None

    def model_of(self, module: nn.Module, call_site: int = 0) -> ModelState | None:
        """The whole model that a module is part of; None for a lone one with no parameters."""
        info = self.info(module)
        if not info.placed or (info.model is not None and info.model.ref() is None):
            info.placed = True
            bare = next(module.parameters(), None) is None
            owner = module if bare and info is self._newest else self._owner(module)
            core = self.info(owner := internals.unwrapped(owner))
            if core.model is None or core.model.ref() is not owner:
                has_weights = next(owner.parameters(), None) is not None
                core.model = self._register(owner, module, call_site) if has_weights else None
            elif info.model is not core.model:
                self.survey(core.model)
            info.model = core.model
        return info.model

    def owners_of(self, states: list[ParamState]) -> None:
        """Name parameters that an optimizer holds although their model has never run."""
        wanted = {id(s.tensor()) for s in states if s.model is None}
        for info in list(self.modules.values()) if wanted else ():
            module = info.ref()
            if module is not None and info.model is None:
                own = internals.own(module, "_parameters").values()
                if any(p is not None and id(p) in wanted for p in own):
                    self.model_of(module)

    def _owner(self, module: nn.Module) -> nn.Module:
        # `model.forward(x)` and Lightning's `training_step` bypass `__call__`, so a child can pose
        # as a model.
        parents = {
            id(child): parent
            for info in list(self.modules.values())
            if (parent := info.ref()) is not None
            for child in internals.own(parent, "_modules").values()
        }
        owner = module
        while (parent := parents.pop(id(module), None)) is not None:
            module = parent
            if not isinstance(parent, _CONTAINERS):
                owner = parent
        return owner

    def _register(self, owner: nn.Module, called: nn.Module, call_site: int) -> ModelState:
        site = self.info(owner).site
        if len(self.models) >= MAX_MODELS:
            twin = next((m for m in self.models if m.record.site == site), self.models[-1])
            model = ModelState(weakref.ref(owner), twin.record, muted=True)
        else:
            record = Model(
                id=len(self.models) + 1,
                kind=type(owner).__name__,
                site=site,
                call_site=call_site,
                step=self._clock.step,
                seed=torch.initial_seed(),
                opaque=internals.is_opaque(called),
                siblings=sum(m.record.site == site and m.ref() is not None for m in self.models),
            )
            self.models.append(model := ModelState(weakref.ref(owner), record, muted=False))
        self.survey(model)
        return model

    def survey(self, model: ModelState) -> None:
        """List a model's parameters, which change when a head is replaced or a lazy layer runs."""
        owner = model.ref()
        if owner is None:
            return
        params: dict[ParamState, None] = {}
        strays: list[Stray] = []
        for path, module, info, site, optional in self._walk(owner, "", 0, False, set()):
            info.model, info.placed = model, True
            if model.muted:
                continue
            for name, tensor in internals.own(module, "_parameters").items():
                if tensor is None or (state := self.param(tensor)) in params:
                    continue
                params[state], state.model = None, model
                if internals.local_shard(tensor) is not tensor:
                    self._sharded.setdefault(tensor.shape, {})[state] = (info, name)
                elif state.tensor() is not tensor:
                    continue
                self.announce(
                    tensor,
                    model=model.id,
                    name=path + name,
                    layer=type(module).__name__,
                    site=site,
                    pretrained=state.record.pretrained or info.pretrained,
                    optional=state.record.optional or optional,
                )
            strays += self._strays(path, module, info.class_site or site, model)
        if not model.muted:
            model.params = list(params)
            layout = repr([(s.record.name, s.record.shape) for s in params]).encode()
            self.describe(model, layout=zlib.crc32(layout), strays=tuple(strays))

    def describe(self, model: ModelState, **changes: Any) -> None:
        if (record := replace(model.record, **changes)) != model.record:
            model.record = record
            self._recorder.write(record)

    def _walk(
        self, module: nn.Module, path: str, site: int, optional: bool, seen: set[int]
    ) -> Iterator[tuple[str, nn.Module, ModuleInfo, int, bool]]:
        seen.add(id(module))
        info = self.info(module)
        site = info.site or site
        yield path, module, info, site, optional
        optional = optional or isinstance(module, _CONTAINERS)
        for name, child in internals.own(module, "_modules").items():
            if isinstance(child, nn.Module) and id(child) not in seen:
                yield from self._walk(child, f"{path}{name}.", site, optional, seen)

    def _strays(self, path: str, module: nn.Module, site: int, model: ModelState) -> list[Stray]:
        strays = []
        for attribute, value in vars(module).items():
            if type(value) in _SETTINGS:
                continue
            if attribute in _MODULE_STATE or attribute.startswith("_flat_weight"):
                continue
            held = members(value)
            modules = [member for member in held if isinstance(member, nn.Module)]
            leaves = [m for m in held if isinstance(m, torch.Tensor) and _is_trainable_leaf(m)]
            leaves += [param for layer in modules for param in layer.parameters()]
            if leaves or isinstance(value, torch.Tensor):
                kind = "modules" if modules else "parameters" if leaves else "tensor"
                name = path + attribute
                ids = tuple(self._announce_stray(leaf, name, site, model) for leaf in leaves)
                strays.append(Stray(name, kind, type(module).__name__, site, ids))
        return strays

    def _announce_stray(self, leaf: torch.Tensor, name: str, site: int, model: ModelState) -> int:
        state = self.param(leaf)
        if state.model is None:
            self.announce(leaf, model=model.id, name=name, site=site)
        return state.id


_MODULE_STATE = frozenset(vars(nn.Module()))
_SETTINGS = frozenset({bool, int, float, str, type(None)})
_MAX_MEMBERS = 256


def _is_trainable_leaf(tensor: torch.Tensor) -> bool:
    return tensor.requires_grad and tensor.is_leaf


def members(value: object, depth: int = 2) -> list[object]:
    if isinstance(value, dict) and len(value) <= _MAX_MEMBERS:
        value = list(dict.values(value))
    if depth and isinstance(value, list | tuple) and len(value) <= _MAX_MEMBERS:
        return [member for item in value for member in members(item, depth - 1)]
    return [value]
