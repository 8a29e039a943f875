"""Optimizers and their schedulers."""

import sys
from types import FrameType
from typing import Any

import torch
from torch.optim import lr_scheduler
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from gradsleuth.probe.fits import as_float
from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet, argument, guarded
from gradsleuth.probe.sites import frames_from
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.probe.torch_api.patching import Patches

STEP = "step"


class OptimizerBuilt(Hook):
    name = "optimizers"

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        optimizer = token[0][0]
        probe.fits.add(optimizer, probe.sites.builder(optimizer)[0])


class OptimizerRestored(Hook):
    name = "optimizers"

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        fit = probe.fits.of(token[0][0])
        fit.generation = 0
        probe.fits.changed(fit)


class ZeroGrad(Hook):
    name = "zero_grad"

    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        if (probe := self.outlet.probe) is None:
            return None
        probe.cleared_at = probe.backwards
        return Hook.before(self, args, kwargs) if probe.awake else None

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        if not internals.is_real():
            return None
        site = probe.sites.here()
        if isinstance(args[0], torch.optim.Optimizer):
            fit = probe.fits.of(args[0])
            if not fit.zero_grad_site:
                fit.zero_grad_site = site
                probe.fits.changed(fit)
        return (site,)

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        probe.check_alone()
        probe.emit("on_zero_grad", token[0])


class Steps:
    """torch's global step hooks. They fire again when a step calls another, as subclasses do."""

    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet

    @hide_from_compiler
    def before(self, optimizer: torch.optim.Optimizer, args: Args, kwargs: Kwargs) -> None:
        if not internals.is_dynamo_compiling():
            probe = self._outlet.probe
            if probe is not None and STEP not in probe.failed:
                guarded(probe, STEP, _begin, optimizer, sys._getframe(1))

    @hide_from_compiler
    def after(self, optimizer: torch.optim.Optimizer, args: Args, kwargs: Kwargs) -> None:
        if not internals.is_dynamo_compiling():
            probe = self._outlet.probe
            if probe is not None and STEP not in probe.failed:
                guarded(probe, STEP, _end, optimizer, sys._getframe(1))


def _begin(probe: Probe, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
    local = probe.local
    # An exception in a step skips the hook after it, so an open step counts only if still running.
    if local.step is not None and any(
        id(outer) == local.step_frame and outer.f_code is frame.f_code
        for outer in frames_from(frame.f_back)
    ):
        return
    fit = probe.fits.of(optimizer)
    if internals.in_backward():
        if not fit.hooked:
            fit.hooked = True
            probe.fits.changed(fit)
            probe.fits.drop(fit)
    elif internals.is_real():
        probe.flow.leave()
        probe.check_alone()
        if not fit.steps:
            probe.wake()
        site = probe.sites.here(frame) if probe.awake else fit.step_site
        local.step, local.step_frame = probe.begin_step(fit, site), id(frame)


def _end(probe: Probe, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
    local = probe.local
    if local.step is None or id(frame) != local.step_frame:
        return
    step, local.step = local.step, None
    probe.check_alone()
    if _overflowed(probe, optimizer):
        probe.skip_step(step.fit)
    else:
        probe.end_step(step)
    if probe.flow.moduleless and probe.schedule.credit:
        probe.flow.trace()
    elif probe.schedule.credit:
        probe.flow.tail()


def _overflowed(probe: Probe, optimizer: torch.optim.Optimizer) -> bool:
    """GradScaler hands its verdict to a fused optimizer, whose step then does nothing."""
    found = vars(optimizer).get("found_inf")
    return isinstance(found, torch.Tensor) and probe.can_read(found) and bool(found.any())


class SchedulerBuilt(Hook):
    name = "schedulers"

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        probe.local.in_scheduler += 1
        return args[0]

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        probe.local.in_scheduler -= 1
        probe.emit("on_scheduler", token)

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None:
        probe.local.in_scheduler -= 1


class SchedulerStep(SchedulerBuilt):
    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        # Building a scheduler steps it, and SequentialLR steps its children.
        if probe.local.in_scheduler:
            return None
        cuts = isinstance(args[0], lr_scheduler.ReduceLROnPlateau)
        rates = [as_float(group["lr"]) for group in args[0].optimizer.param_groups] if cuts else []
        probe.local.in_scheduler += 1
        return args[0], argument(args, kwargs, 1, "metrics"), rates

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        probe.local.in_scheduler -= 1
        probe.emit("on_scheduler_step", *token)


def install(patches: Patches, outlet: Outlet) -> None:
    steps = Steps(outlet)
    patches.on_removal(register_optimizer_step_pre_hook(steps.before).remove)
    patches.on_removal(register_optimizer_step_post_hook(steps.after).remove)
    patches.wrap(torch.optim.Optimizer, "__init__", OptimizerBuilt(outlet))
    patches.wrap(torch.optim.Optimizer, "load_state_dict", OptimizerRestored(outlet))
    patches.wrap(torch.optim.Optimizer, "zero_grad", ZeroGrad(outlet))
    patches.wrap(torch.nn.Module, "zero_grad", ZeroGrad(outlet))
    for kind in list(vars(lr_scheduler).values()):
        is_scheduler = isinstance(kind, type) and issubclass(kind, lr_scheduler.LRScheduler)
        if is_scheduler and "step" in vars(kind):
            patches.wrap(kind, "step", SchedulerStep(outlet))
            patches.wrap(kind, "__init__", SchedulerBuilt(outlet))
