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
    regular = True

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
        probe.emit("on_zero_grad", token[0])


class Steps:
    """torch's global step hooks. They fire again when a step calls another, as subclasses do."""

    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet

    def before(self, optimizer: torch.optim.Optimizer, args: Args, kwargs: Kwargs) -> None:
        if not internals.is_dynamo_compiling():
            probe = self._outlet.probe
            if probe is not None and STEP not in probe.failed:
                routine = probe.routine
                if routine.resting and routine.loss is not None and routine.expects(id(optimizer)):
                    routine.step_frame = id(sys._getframe(1))
                else:
                    guarded(probe, STEP, _begin, optimizer, sys._getframe(1))

    def after(self, optimizer: torch.optim.Optimizer, args: Args, kwargs: Kwargs) -> None:
        if not internals.is_dynamo_compiling():
            probe = self._outlet.probe
            if probe is not None and STEP not in probe.failed:
                guarded(probe, STEP, _end, sys._getframe(1))


def _begin(probe: Probe, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
    routine = probe.routine
    routine.wake()
    outermost = routine.followed and not routine.is_busy()
    _open_step(probe, optimizer, frame)
    if routine.followed and not routine.resting:
        routine.note(id(optimizer) if outermost else None, outermost)


def _open_step(probe: Probe, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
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
        local.step, local.step_frame = probe.begin_step(fit, probe.sites.here(frame)), id(frame)


def _end(probe: Probe, frame: FrameType) -> None:
    local = probe.local
    if id(frame) == probe.routine.step_frame:
        probe.routine.end_step()
    elif local.step is not None and id(frame) == local.step_frame:
        step, local.step = local.step, None
        probe.end_step(step)
    else:
        return
    if probe.flow.moduleless and probe.sampler.credit:
        probe.flow.trace()
    else:
        probe.flow.resume()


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
    independent = True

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


for _function in (Steps.before, Steps.after):
    internals.hide_from_compiler(_function)


def install(patches: Patches, outlet: Outlet) -> None:
    steps = Steps(outlet)
    patches.on_removal(register_optimizer_step_pre_hook(steps.before).remove)
    patches.on_removal(register_optimizer_step_post_hook(steps.after).remove)
    patches.wrap(torch.optim.Optimizer, "__init__", OptimizerBuilt(outlet))
    patches.wrap(torch.optim.Optimizer, "load_state_dict", OptimizerRestored(outlet))
    patches.wrap(torch.optim.Optimizer, "zero_grad", ZeroGrad(outlet))
    patches.wrap(torch.nn.Module, "zero_grad", ZeroGrad(outlet))
    for kind in vars(lr_scheduler).values():
        is_scheduler = isinstance(kind, type) and issubclass(kind, lr_scheduler.LRScheduler)
        if is_scheduler and "step" in vars(kind):
            patches.wrap(kind, "step", SchedulerStep(outlet))
            patches.wrap(kind, "__init__", SchedulerBuilt(outlet))
