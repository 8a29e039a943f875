"""Where modules and their weights come from: construction, init, copies and checkpoints."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet, argument
from gradsleuth.probe.sites import frames_from
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import ParamState
from gradsleuth.probe.tensors import readable
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.probe.torch_api.patching import Patches
from gradsleuth.trace.loop import BuiltInForward, Saved
from gradsleuth.trace.models import Load, Overwritten

INITS = (
    "uniform_",
    "normal_",
    "trunc_normal_",
    "constant_",
    "ones_",
    "zeros_",
    "xavier_uniform_",
    "xavier_normal_",
    "kaiming_uniform_",
    "kaiming_normal_",
    "orthogonal_",
)
# Restoring weights every round, as federated training does, must not grow the trace.
MAX_LOADS = 64
_WEIGHTED = (
    nn.Linear,
    internals.CONVOLUTION,
    nn.Embedding,
    nn.RNNBase,
    nn.RNNCellBase,
    nn.MultiheadAttention,
)


class Provenance(Hook):
    name = "provenance"


class ModuleBuilt(Provenance):
    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> None:
        module, forward = args[0], probe.local.forward
        info = probe.registry.info(module)
        info.site, info.class_site = probe.sites.builder(module)
        # Hub libraries fill in weights without `load_state_dict`, under this name by convention.
        if info.site and probe.sites.records[info.site].via:
            callers = frames_from(sys._getframe())
            info.pretrained = any(f.f_code.co_name == "from_pretrained" for f in callers)
        if forward is not None and isinstance(module, _WEIGHTED):
            probe.count(BuiltInForward(info.site, type(module).__name__, forward.site))


class ModuleRestored(Provenance):
    """Unpickling and deep copies build a module without `__init__`."""

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        info = probe.registry.info(token[0][0])
        info.site = probe.sites.here()
        callers = frames_from(sys._getframe())
        info.pretrained = not any(f.f_code.co_name == "deepcopy" for f in callers)


class ParameterCopied(Provenance):
    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        registry = probe.registry
        original = registry.param(token[0][0])
        registry.revise(
            registry.param(result),
            pretrained=original.trained or original.record.pretrained,
            init_site=original.record.init_site,
        )
        if original.trained:
            probe.count(Saved())
        elif original.model is None:
            registry.revise(original, optional=True)


@dataclass(slots=True)
class LatestLoad:
    site: int = 0
    step: int = 0
    matrices: int = 0
    # Which load it was, and the `id` of the module that it filled.
    number: int = 0
    module: int = 0
    # Those that have not been initialised since, by their address.
    intact: dict[int, ParamState] = field(default_factory=dict)


class Initialised(Provenance):
    def __init__(self, outlet: Outlet, latest: LatestLoad) -> None:
        super().__init__(outlet)
        self._latest = latest

    def _note_overwriting(self, probe: Probe, tensor: torch.Tensor) -> None:
        latest = self._latest
        state = latest.intact.pop(tensor.data_ptr(), None)
        if state is None or latest.step != probe.step:
            return
        # The address passes to another model once this one is freed, or moved to another device.
        loaded = readable(state.tensor())
        if loaded is None or loaded.data_ptr() != tensor.data_ptr():
            latest.intact.clear()
        elif not latest.intact:
            probe.write(Overwritten(probe.sites.here(), latest.site, probe.step, latest.matrices))

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> None:
        tensor = argument(args, kwargs, 0, "tensor")
        if type(tensor) not in (nn.Parameter, torch.Tensor) or not internals.is_real():
            return
        registry = probe.registry
        if self._latest.intact:
            self._note_overwriting(probe, tensor)
        if not probe.sites.called_by_user():
            registry.init_sites.pop(tensor.data_ptr(), None)
        elif isinstance(tensor, nn.Parameter):
            registry.revise(registry.param(tensor), init_site=probe.sites.here())
        else:
            registry.init_sites[tensor.data_ptr()] = probe.sites.here()


class Loaded(Provenance):
    def __init__(self, outlet: Outlet, handed_out: WeakIdKeyDictionary, latest: LatestLoad) -> None:
        super().__init__(outlet)
        self._written, self._latest = 0, latest
        self._handed_out = handed_out

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        module, offered = token[0][0], argument(token[0], token[1], 1, "state_dict")
        missing, unexpected = (getattr(result, f"{n}_keys", []) for n in ("missing", "unexpected"))
        absent = set(missing)
        probe.wake_for(Load)
        latest = self._latest
        refilled_at = latest.number if latest.module == id(module) else 0
        latest.number, latest.module = latest.number + 1, id(module)
        latest.site, latest.step, latest.intact = probe.sites.here(), probe.step, {}
        for name, param in module.named_parameters():
            if name not in absent:
                state = probe.registry.param(param)
                state.loads += 1
                probe.registry.revise(state, pretrained=True)
                weight = None if state.trained else readable(param)
                if weight is not None and weight.dim() > 1:
                    latest.intact[weight.data_ptr()] = state
        latest.matrices = len(latest.intact)
        if not isinstance(offered, Mapping) or self._written >= MAX_LOADS:
            return
        self._written += 1
        matched = len(offered) - len(unexpected)
        alias_site, alias_step, loads_then = self._alias(probe, module, offered)
        probe.write(
            Load(
                site=probe.sites.here() if probe.sites.called_by_user() else 0,
                step=probe.step,
                module=id(module),
                strict=bool(argument(token[0], token[1], 2, "strict", True)),
                offered=len(offered),
                wanted=matched + len(missing),
                matched=matched,
                unexpected=str(unexpected[0]) if unexpected else "",
                missing=str(missing[0]) if missing else "",
                alias_site=alias_site,
                alias_step=alias_step,
                alias_refilled=bool(alias_site) and refilled_at > loads_then,
            )
        )

    def _alias(
        self, probe: Probe, module: nn.Module, offered: Mapping[str, Any]
    ) -> tuple[int, int, int]:
        """The `state_dict` call's line, step and earlier loads, if it holds the live weights."""
        first, params = next(iter(offered.values()), None), dict(module.named_parameters())
        if type(first) is not torch.Tensor or first not in self._handed_out:
            return 0, 0, 0
        trained = any(probe.registry.param(param).trained for param in params.values())
        same = trained and all(_shares_memory(offered.get(n), p) for n, p in params.items())
        return self._handed_out[first] if same else (0, 0, 0)


def _shares_memory(value: object, param: torch.Tensor) -> bool:
    if type(value) is not torch.Tensor or type(param) is not nn.Parameter:
        return False
    return value.data_ptr() == param.data_ptr() != 0


class ParameterPickled(Provenance):
    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> None:
        probe.count(Saved())


class StateHandedOut(Provenance):
    def __init__(self, outlet: Outlet, handed_out: WeakIdKeyDictionary, latest: LatestLoad) -> None:
        super().__init__(outlet)
        self._handed_out, self._latest = handed_out, latest

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> bool | None:
        if kwargs.get("prefix"):
            return None
        probe.count(Saved())
        return True

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        first = next(iter(result.values()), None) if isinstance(result, Mapping) else None
        if type(first) is torch.Tensor:
            self._handed_out[first] = (probe.sites.here(), probe.step, self._latest.number)


class ModeSet(Provenance):
    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        # Trainer calls `train()` in every step.
        return None if args[-1] is True else Hook.before(self, args, kwargs)

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        # `train` calls itself on every child, and one look at the stack serves them all.
        if probe.local.setting_mode or argument(args, kwargs, 1, "mode", True):
            return None
        probe.local.setting_mode = True
        return args[0]

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        probe.local.setting_mode = False
        site = probe.sites.here()
        for module in token.modules():
            info = probe.registry.info(module)
            info.eval_site, info.evaluated = site, False
        if probe.local.forward is None and internals.is_real():
            probe.emit("on_eval_mode", site)

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None:
        probe.local.setting_mode = False


class Swap(Hook):
    """`Module.to` swaps some kinds of tensor, and torch refuses if one has a weak reference."""

    name = "swap"

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        probe.emit("on_swap")
        probe.flow.forget()
        held = [(s, t) for t in (*args, *kwargs.values()) if (s := probe.registry.find(t))]
        for state, _ in held:
            state.ref = None
        return tuple(held)

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        for state, tensor in token:
            probe.registry.hold(state, tensor)

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None:
        self.leave(probe, token, None)


def install(patches: Patches, outlet: Outlet) -> None:
    patches.wrap(torch.utils, "swap_tensors", Swap(outlet))
    patches.wrap(nn.Module, "__init__", ModuleBuilt(outlet))
    patches.wrap(nn.Module, "__setstate__", ModuleRestored(outlet))
    handed_out, latest = WeakIdKeyDictionary(), LatestLoad()
    patches.wrap(nn.Module, "load_state_dict", Loaded(outlet, handed_out, latest))
    patches.wrap(nn.Module, "state_dict", StateHandedOut(outlet, handed_out, latest))
    patches.wrap(nn.Module, "train", ModeSet(outlet))
    patches.wrap(nn.Parameter, "__deepcopy__", ParameterCopied(outlet))
    patches.wrap(nn.Parameter, "__reduce_ex__", ParameterPickled(outlet))
    for name in INITS:
        patches.wrap(nn.init, name, Initialised(outlet, latest))
