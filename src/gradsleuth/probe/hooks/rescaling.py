"""What is done to gradients after backward: clipping, and the work of a GradScaler."""

import inspect
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
from torch import nn

from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet, argument
from gradsleuth.probe.hooks.subclasses import SubclassBuilt
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.probe.torch_api.patching import Patches

# A limit this high is not meant to clip: the script only wants the norm.
MEASURING_LIMIT = 1e6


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


class ScalerBuilt(SubclassBuilt):
    """FSDP's scaler is such a subclass."""

    name = "scaler"
    methods: ClassVar = {"scale": Scale, "unscale_": Unscale, "step": ScalerStep}


def install(patches: Patches, outlet: Outlet) -> None:
    for name in ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_"):
        patches.wrap(nn.utils, name, ClipCall(outlet))
    patches.wrap(torch.amp.GradScaler, "__init__", scalers := ScalerBuilt(outlet, patches))
    scalers.listen_to_all(torch.amp.GradScaler)
