"""Module calls and functional dropout."""

import sys
import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch import nn
from torch.fx import Proxy
from torch.nn import functional

from gradsleuth.probe.data.rows import main_input
from gradsleuth.probe.events import Call, Forward
from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet, Unwatched, argument, guarded
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import tensors_in
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.probe.torch_api.patching import Patches

DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
# A function mode makes these leave their fused inference kernels, which changes their output.
FAST_PATH = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)
_MODE_DEPENDENT = (internals.DROPOUT, internals.BATCH_NORM, nn.RNNBase)

DROPOUT, BATCH_NORM = "Dropout", "BatchNorm"


class ModuleCall(Hook):
    name = "forward"

    def __init__(self, outlet: Outlet) -> None:
        super().__init__(outlet)
        self._ordinary: set[type] = set()

    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        if probe is None or (local := probe.local).unwatched:
            return None
        if local.forward is not None:
            if not local.detailed and type(args[0]) in self._ordinary:
                return None
            return Hook.before(self, args, kwargs)
        if local.in_loader or self.name in probe.failed:
            return None
        # Above this frame is `Module.__call__`, and above that its caller.
        frame, module, grad = sys._getframe(1), args[0], torch.is_grad_enabled()
        outer = (frame := frame.f_back or frame).f_back
        line = (id(frame.f_code), frame.f_lasti, outer and outer.f_lasti)
        mark: Any = (type(module), module.__dict__.get("training") is True, grad, line)
        if probe.awake or probe.sleep.is_due(mark, probe.step):
            return guarded(probe, self.name, self._enter_marked, mark, args, kwargs)
        if probe.backward is not None:
            return None
        local.unwatched = True
        if grad:
            local.calls[mark] = (args, kwargs)
            if local.loader is not None:
                local.loader.taken()
        return Unwatched((args, kwargs))

    @hide_from_compiler
    def after(self, token: Any, result: Any) -> None:
        if type(token) is not Unwatched:
            Hook.after(self, token, result)
        elif (probe := self.outlet.probe) is not None:
            probe.local.unwatched = False

    @hide_from_compiler
    def failed(self, token: Any, error: BaseException) -> None:
        if type(token) is Unwatched:
            self.after(token, None)
        Hook.failed(self, token, error)

    def _enter_marked(self, probe: Probe, mark: Hashable, args: Args, kwargs: Kwargs) -> Any:
        if not probe.awake and not (internals.is_real() and probe.registry.model_of(args[0])):
            probe.sleep.ignore(mark)
            return None
        probe.wake_for(mark)
        probe.sleep.note(mark)
        probe.local.mark = mark
        return self.enter(probe, args, kwargs)

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        module, local = args[0], probe.local
        traced = len(args) > 1 and isinstance(args[1], Proxy)
        if traced or not internals.is_real() or local.in_loader or internals.is_replica(module):
            if local.forward is None:
                probe.flow.leave()
            return None
        if isinstance(module, internals.LOSS) and not internals.own(module, "_modules"):
            local.loss_module = module
            return self._leave_loss, None
        if local.forward is not None:
            return self._enter_part(probe, local.forward, module, args)
        return self._enter_root(probe, module, args[1:], kwargs)

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        token[0](probe, token[1], result, None)

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None:
        token[0](probe, token[1], None, error)

    def _leave_loss(self, probe: Probe, *_: Any) -> None:
        probe.local.loss_module = None

    def _enter_part(self, probe: Probe, forward: Forward, module: nn.Module, args: Args) -> Any:
        local = probe.local
        if isinstance(module, _MODE_DEPENDENT):
            _note_mode(probe, forward, module, args[1:])
            if module.training and not forward.training and isinstance(module, internals.DROPOUT):
                # `eval()` cannot reach a layer that is not part of the model.
                info = probe.registry.info(module)
                forward.functional_dropout_site = info.site if info.model is None else 0
        else:
            self._ordinary.add(type(module))
        if not local.detailed:
            return None
        outer, local.module = local.module, module
        return self._leave_part, outer

    def _leave_part(self, probe: Probe, outer: Any, *_: Any) -> None:
        probe.local.module = outer

    def _enter_root(self, probe: Probe, module: nn.Module, args: Args, kwargs: Kwargs) -> Any:
        local, flow = probe.local, probe.flow
        site = probe.sites.here()
        model = probe.registry.model_of(module, site)
        if model is None:
            return None
        call = Call(module, args, kwargs, main_input(args, kwargs))
        grad = torch.is_grad_enabled()
        forward = Forward(model, site, probe.step, grad, module.training, local.loader, local.batch)
        forward.model_training = getattr(model.ref(), "training", False)
        forward.mark = local.mark
        if isinstance(module, _MODE_DEPENDENT):
            _note_mode(probe, forward, module, args)
        flow.leave()
        probe.emit("before_forward", forward, call)
        if grad and probe.schedule.credit:
            flow.trace()
            local.detailed = True
        local.forward, local.module = forward, module
        return self._leave_root, (forward, call)

    def _leave_root(self, probe: Probe, state: Any, result: Any, error: Any) -> None:
        local, (forward, call) = probe.local, state
        local.forward = local.module = None
        local.detailed = False
        if error is not None:
            probe.flow.leave()
            probe.emit("on_error", "forward", error, call)
            return
        call.output = result
        if forward.model.record.opaque:
            for layer in self._hidden_layers(probe, call.module):
                _note_mode(probe, forward, layer, (result,))
        if probe.schedule.credit:
            probe.flow.mark_output(forward, call.input, result)
        probe.emit("after_forward", forward, call)
        probe.flow.resume()
        if not forward.grad:
            probe.tick()

    def _hidden_layers(self, probe: Probe, module: nn.Module) -> list[nn.Module]:
        """Compiled code hides its calls, so the layers at its two ends are taken to have run."""
        info = probe.registry.info(module)
        if info.mode_layers is None:
            found = [m for m in module.modules() if isinstance(m, _MODE_DEPENDENT)]
            active = [m for m in found if getattr(m, "p", 1) > 0]
            info.mode_layers = [weakref.ref(layer) for layer in {*active[:2], *active[-2:]}]
        return [layer for ref in info.mode_layers if (layer := ref()) is not None]


class FastPath(Hook):
    """Keeps our function mode off a layer in eval mode, however it is called."""

    name = "fast path"

    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        if probe is None or probe.flow.allowance <= 0 or args[0].training:
            return None
        return Hook.before(self, args, kwargs)

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> bool | None:
        return probe.flow.leave() or None

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        probe.flow.resume()


def _note_mode(probe: Probe, forward: Forward, module: nn.Module, args: Args) -> None:
    if isinstance(module, internals.BATCH_NORM):
        kind, matters = BATCH_NORM, module.track_running_stats
    elif isinstance(module, nn.RNNBase):
        kind, matters = DROPOUT, module.dropout > 0 and module.num_layers > 1
    else:
        kind, matters = DROPOUT, getattr(module, "p", 0) > 0
    if not matters:
        return
    _note_modal(probe, forward)
    if module.training:
        if kind not in forward.layers_on:
            forward.layers_on |= {kind}
    # A frozen part that is kept in eval mode on purpose has no gradient passing through.
    elif forward.grad and any(t.requires_grad for t in (*tensors_in(args), *module.parameters())):
        forward.layers_off |= {kind}


def _note_modal(probe: Probe, forward: Forward) -> None:
    if not forward.model.record.modal:
        probe.registry.describe(forward.model, modal=True)


class DropoutCall(Hook):
    name = "functional dropout"

    def __init__(self, outlet: Outlet, on_by_default: bool) -> None:
        super().__init__(outlet)
        self._on_by_default = on_by_default

    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        if probe is None or probe.local.forward is None:
            return None
        # A layer of torch's has been noted already.
        caller = sys._getframe(1).f_back
        if caller is not None and caller.f_globals is vars(nn.modules.dropout):
            return None
        return Hook.before(self, args, kwargs)

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> None:
        forward = probe.local.forward
        if forward is None or not internals.is_real() or probe.flow.busy:
            return
        if not argument(args, kwargs, 1, "p", 0.5) > 0:
            return
        _note_modal(probe, forward)
        if not argument(args, kwargs, 2, "training", self._on_by_default):
            if forward.grad and argument(args, kwargs, 0, "input").requires_grad:
                forward.layers_off |= {DROPOUT}
        elif forward.training:
            forward.layers_on |= {DROPOUT}
        elif not forward.functional_dropout_site and probe.sites.called_by_user():
            owner = forward.model.ref()
            if owner is not None and not any(module.training for module in owner.modules()):
                forward.functional_dropout_site = probe.sites.here()


class Compile(Hook):
    """A compiler or a CUDA graph is about to record ops, and must not meet ours."""

    name = "compile"

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> None:
        probe.flow.leave()
        probe.flow.close()


def install(patches: Patches, outlet: Outlet) -> None:
    patches.wrap(nn.Module, "__call__", ModuleCall(outlet))
    patches.wrap(torch, "compile", Compile(outlet))
    patches.wrap(torch.cuda.CUDAGraph, "capture_begin", Compile(outlet))
    for layer in FAST_PATH:
        patches.wrap(layer, "forward", FastPath(outlet))
    for name in DROPOUTS:
        patches.wrap(functional, name, DropoutCall(outlet, on_by_default=name != "alpha_dropout"))
