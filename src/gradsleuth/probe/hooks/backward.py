"""Backward passes, and what is done to gradients afterwards."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from gradsleuth.probe.backlog import Backlog
from gradsleuth.probe.events import Backward, Glimpse
from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet, argument
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import Number, first_tensor, tensors_in
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.probe.torch_api.patching import Patches

# A limit this high is not meant to clip: the script only wants the norm.
MEASURING_LIMIT = 1e6
# Stands for any backward pass that goes into the backlog.
_PLAIN = Backward(0, None, False, False)


class BackwardCall(Hook):
    name = "backward"
    # Its first argument is the loss of a training step, if the last one's was.
    plain = True

    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        # Tensor.backward calls torch.autograd.backward.
        if probe is None or (local := probe.local).in_backward:
            return None
        if (backlog := probe.backlog) is not None and probe.backward is None and self.plain:
            probe.backward = _PLAIN
            loss = local.unscaled if local.unscaled is not None else args[0] if args else None
            if (value := _plain_value(loss, backlog)) is not None:
                backlog.losses.append(value)
                local.calls, local.labels, local.unscaled, local.in_backward = {}, None, None, True
                return _PLAIN, loss
            probe.backward = None
        return Hook.before(self, args, kwargs)

    @hide_from_compiler
    def after(self, token: Any, result: Any) -> None:
        if token[0] is not _PLAIN:
            Hook.after(self, token, result)
        elif (probe := self.outlet.probe) is not None:
            probe.backward, probe.local.in_backward = None, False

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        loss = first_tensor(args[0] if args else kwargs.get("tensors", kwargs.get("outputs")))
        if loss is None or not internals.is_real() or not probe.check_alone():
            return None
        local, site = probe.local, probe.sites.here()
        unscaled, local.unscaled = local.unscaled, None
        if unscaled is not None:
            loss = unscaled
        backward = Backward(site, probe.number(loss), unscaled is not None, False)
        if probe.wake_for(site):
            probe.sleep.note(site)
            backward.deep = probe.schedule.credit > 0
            probe.losses_at_hand = probe.is_at_hand(loss)
            probe.flow.leave()
            probe.emit("prepare_backward", loss)
            probe.note_backward(backward)
            probe.emit("before_backward", backward, loss)
        else:
            labels = (
                functools.partial(local.labels[0], *local.labels[1:])
                if local.labels
                else _no_labels
            )
            glimpse = Glimpse(backward, loss, local.calls, labels)
            local.calls, local.labels = {}, None
            probe.note_backward(backward)
            probe.emit("on_unwatched_backward", glimpse)
        probe.backward, local.in_backward = backward, True
        return backward, loss

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        backward, probe.backward, probe.local.in_backward = token[0], None, False
        if not probe.awake:
            probe.schedule.backward_done()
            if probe.schedule.sampled:
                probe.wake()
            return
        probe.emit("after_backward", backward)
        probe.flow.close()
        probe.schedule.backward_done()
        # With no module to announce the next forward pass, its ops are followed from here.
        probe.flow.moduleless = not backward.forwards
        if probe.flow.moduleless and probe.schedule.credit and probe.local.step is None:
            probe.flow.trace()
        probe.tick()

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None:
        probe.backward, probe.local.in_backward = None, False
        probe.emit("on_error", "backward", error, token[1])
        probe.flow.close()


@hide_from_compiler
def _plain_value(loss: Any, backlog: Backlog) -> Number | None:
    """None for a loss that an observer may want to look at."""
    if type(loss) is not torch.Tensor or len(backlog.losses) >= backlog.backwards:
        return None
    try:
        with internals.no_function_modes():
            if internals.dispatch_modes():
                return None
            if not backlog.at_hand:
                return loss.detach().clone() if loss.numel() == 1 else None
            value = loss.item()
    except Exception:
        return None
    return value if type(value) is float and 0 < abs(value) < backlog.ceiling else None


def _no_labels() -> None: ...


class GradCall(BackwardCall):
    """`torch.autograd.grad`, where it stands in for backward."""

    plain = False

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
    sleeps = True

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        # `clip_grad_norm_` calls `clip_grads_with_norm_`.
        if probe.local.in_clip or probe.flow.busy or not internals.is_real():
            return None
        probe.check_alone()
        probe.local.in_clip = True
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
        probe.local.in_clip = False
        if empty is None:
            # With nothing to clip, torch returns a zero that it makes on the CPU.
            empty = type(result) is torch.Tensor and result.is_cpu and result.item() == 0
        probe.emit("on_clip", site, empty)
        probe.flow.resume()

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None:
        probe.local.in_clip = False


class Scale(Hook):
    name = "scaler"

    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        if probe is None or probe.backlog is None or len(args) < 2:
            return Hook.before(self, args, kwargs)
        probe.local.unscaled = args[1] if type(args[1]) is torch.Tensor else None
        return None

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        loss = argument(token[0], token[1], 1, "outputs")
        if isinstance(loss, torch.Tensor) and result is not loss:
            probe.local.unscaled = loss


class Unscale(Hook):
    name = "scaler"
    sleeps = True

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> bool | None:
        if not internals.is_real() or not probe.check_alone():
            return None
        probe.emit("before_rescale")
        return True

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        probe.emit("on_unscale")


class ScalerStep(Hook):
    """A step that the scaler skips fires no hook, and its gradients are dropped on purpose."""

    name = "scaler"

    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        backlog = None if (probe := self.outlet.probe) is None else probe.backlog
        if backlog is None or len(args) < 2 or id(args[1]) != backlog.optimizer_id:
            return Hook.before(self, args, kwargs)
        return backlog.fit, backlog.fit.steps + backlog.fit.skipped + len(backlog.steps)

    @hide_from_compiler
    def after(self, token: Any, result: Any) -> None:
        backlog = None if (probe := self.outlet.probe) is None else probe.backlog
        if backlog is None or backlog.losses:
            Hook.after(self, token, result)

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        fit = probe.fits.of(argument(args, kwargs, 1, "optimizer"))
        return (fit, fit.steps + fit.skipped) if internals.is_real() else None

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        fit, steps = token
        if fit.steps + fit.skipped == steps:
            probe.skip_step(fit)


class ScalerBuilt(Hook):
    """A subclass, such as FSDP's, replaces the methods without calling those of its base."""

    name = "scaler"

    def __init__(self, outlet: Outlet, patches: Patches) -> None:
        super().__init__(outlet)
        self._patches = patches
        self._known: set[type] = set()

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> None:
        for kind in type(args[0]).__mro__:
            self.listen_to(kind)

    def listen_to(self, kind: type) -> None:
        if kind not in self._known and issubclass(kind, torch.amp.GradScaler):
            self._known.add(kind)
            for name, hook in (("scale", Scale), ("unscale_", Unscale), ("step", ScalerStep)):
                if name in vars(kind):
                    self._patches.wrap(kind, name, hook(self.outlet))
            for subclass in kind.__subclasses__():
                self.listen_to(subclass)


def install(patches: Patches, outlet: Outlet) -> None:
    if internals.Packing.needed:
        internals.Packing().install(patches)
    patches.wrap(torch.Tensor, "backward", BackwardCall(outlet))
    patches.wrap(torch.autograd, "backward", BackwardCall(outlet))
    patches.wrap(torch.autograd, "grad", GradCall(outlet))
    for name in ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_"):
        patches.wrap(nn.utils, name, ClipCall(outlet))
    patches.wrap(torch.amp.GradScaler, "__init__", scalers := ScalerBuilt(outlet, patches))
    scalers.listen_to(torch.amp.GradScaler)
