"""Backward passes, and what is done to gradients afterwards."""

import inspect
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from gradsleuth.probe.events import Backward
from gradsleuth.probe.hooks.base import (
    Args,
    Hook,
    Kwargs,
    Outlet,
    argument,
    caller_mark,
    guarded,
    wake,
)
from gradsleuth.probe.routine import NAME as ROUTINE
from gradsleuth.probe.routine import Expected
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import first_tensor, tensors_in
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.patching import Patches

# A limit this high is not meant to clip: the script only wants the norm.
MEASURING_LIMIT = 1e6


class BackwardCall(Hook):
    name = "backward"
    regular = True

    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        # Tensor.backward calls torch.autograd.backward.
        return None if probe is None or probe.backward else Hook.before(self, args, kwargs)

    def mark(self, args: Args) -> object:
        return (self, caller_mark()) if type(args[0]) is torch.Tensor else None

    def let_through(self, probe: Probe, expected: Expected, args: Args, kwargs: Kwargs) -> Any:
        if expected.site is None:
            return None
        if guarded(probe, ROUTINE, _is_ordinary, args[0]):
            return Hook.let_through(self, probe, expected, args, kwargs)
        guarded(probe, ROUTINE, wake)
        return guarded(probe, self.name, self.enter, args, kwargs)

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        loss = first_tensor(args[0] if args else kwargs.get("tensors", kwargs.get("outputs")))
        if loss is None or not internals.is_real():
            return None
        probe.flow.leave()
        unscaled, probe.local.unscaled = probe.local.unscaled, None
        if unscaled is not None:
            loss = unscaled
        backward = Backward(
            probe.sites.here(), probe.number(loss), unscaled is not None, probe.sampler.credit > 0
        )
        probe.emit("prepare_backward")
        probe.note_backward(backward)
        probe.emit("before_backward", backward, loss)
        probe.backward = backward
        return backward, loss

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        backward, probe.backward = token[0], None
        probe.emit("after_backward", backward)
        probe.flow.close()
        probe.sampler.backward_done()
        # With no module to announce the next forward pass, its ops are followed from here.
        probe.flow.moduleless = not backward.forwards
        if probe.flow.moduleless and probe.sampler.credit and probe.local.step is None:
            probe.flow.trace()
        probe.tick()

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None:
        probe.backward = None
        probe.emit("on_error", "backward", error, token[1])
        probe.flow.close()


def _is_ordinary(probe: Probe, loss: torch.Tensor) -> bool:
    """Note a routine step's loss. One of zero may be a batch without labels."""
    routine = probe.routine
    if routine.loss is not None or loss.numel() != 1:
        return False
    if not probe.is_at_hand(loss):
        routine.loss = loss.detach().clone()
    elif 0 < abs(value := loss.item()) < math.inf:
        routine.loss = float(value)
    else:
        return False
    for call in routine.unwatched:
        probe.emit("on_routine_call", call.args)
    routine.unwatched.clear()
    return True


class GradCall(BackwardCall):
    """`torch.autograd.grad`, where it stands in for backward."""

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        inputs = list(tensors_in(argument(args, kwargs, 1, "inputs")))
        if argument(args, kwargs, 4, "create_graph") or not probe.sites.called_by_user():
            return None
        if not inputs or not all(tensor.is_leaf for tensor in inputs):
            return None
        # A gradient for the input alone is an attack or a saliency map.
        if probe.registry.models and probe.registry.find(inputs[0]) is None:
            return None
        return super().enter(probe, args, kwargs)


class ClipCall(Hook):
    name = "clipping"
    regular = True

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        if not internals.is_real() or probe.flow.busy:
            return None
        probe.flow.leave()
        probe.emit("before_rescale")
        given = argument(args, kwargs, 0, "parameters")
        limit = argument(args, kwargs, 1, "max_norm")
        if isinstance(limit, int | float) and limit >= MEASURING_LIMIT:
            return 0, False
        if inspect.isgenerator(given):
            return probe.sites.here(), inspect.getgeneratorstate(given) == inspect.GEN_CLOSED
        if isinstance(given, Iterator):
            return probe.sites.here(), None
        return probe.sites.here(), isinstance(given, list | tuple) and not given

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        site, empty = token
        if empty is None:
            # With nothing to clip, torch returns a zero that it makes on the CPU.
            empty = type(result) is torch.Tensor and result.is_cpu and result.item() == 0
        probe.emit("on_clip", site, empty)
        probe.flow.resume()


class Scale(Hook):
    name = "scaler"

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        loss = argument(token[0], token[1], 1, "outputs")
        if isinstance(loss, torch.Tensor) and result is not loss:
            probe.local.unscaled = loss


class Unscale(Hook):
    name = "scaler"

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> bool | None:
        if not internals.is_real():
            return None
        probe.emit("before_rescale")
        return True

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        probe.emit("on_unscale")


class ScalerStep(Hook):
    """A step that the scaler skips fires no hook, and its gradients are dropped on purpose."""

    name = "scaler"

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        fit = probe.fits.of(argument(args, kwargs, 1, "optimizer"))
        return (fit, fit.steps) if internals.is_real() else None

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        fit, steps = token
        if fit.steps == steps:
            probe.skip_step(fit)


for _function in (BackwardCall.before, BackwardCall.mark, BackwardCall.let_through):
    internals.hide_from_compiler(_function)


def install(patches: Patches, outlet: Outlet) -> None:
    if internals.Packing.needed:
        internals.Packing().install(patches)
    patches.wrap(torch.Tensor, "backward", BackwardCall(outlet))
    patches.wrap(torch.autograd, "backward", BackwardCall(outlet))
    patches.wrap(torch.autograd, "grad", GradCall(outlet))
    for owner in (nn.utils, nn.utils.clip_grad):
        patches.wrap(owner, "clip_grad_norm_", ClipCall(outlet))
        patches.wrap(owner, "clip_grad_value_", ClipCall(outlet))
    patches.wrap(nn.utils, "clip_grads_with_norm_", ClipCall(outlet))
    patches.wrap(torch.amp.GradScaler, "scale", Scale(outlet))
    patches.wrap(torch.amp.GradScaler, "unscale_", Unscale(outlet))
    patches.wrap(torch.amp.GradScaler, "step", ScalerStep(outlet))
