"""Optimizers and their steps."""

import sys
import time
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from gradsleuth.probe.backlog import Backlog
from gradsleuth.probe.fits import MAX_GROUPS
from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet, guarded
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
        if probe.schedule.sampled:
            probe.wake()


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
        if (backlog := probe.backlog) is not None:
            backlog.cleared_after = len(backlog.losses)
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
        if internals.is_dynamo_compiling() or (probe := self._outlet.probe) is None:
            return
        if (backlog := probe.backlog) is not None and id(optimizer) == backlog.optimizer_id:
            backlog.opened = True
        elif STEP not in probe.failed:
            guarded(probe, STEP, _begin, optimizer, sys._getframe(1))

    @hide_from_compiler
    def after(self, optimizer: torch.optim.Optimizer, args: Args, kwargs: Kwargs) -> None:
        if internals.is_dynamo_compiling() or (probe := self._outlet.probe) is None:
            return
        backlog = probe.backlog
        if backlog is not None and (not backlog.opened or _noted(probe, backlog, optimizer)):
            return
        if STEP not in probe.failed:
            guarded(probe, STEP, _end, optimizer, sys._getframe(1))


@hide_from_compiler
def _noted(probe: Probe, backlog: Backlog, optimizer: torch.optim.Optimizer) -> bool:
    """Add a step to the backlog, if it is a plain one."""
    if len(backlog.losses) != backlog.backwards or len(backlog.steps) >= backlog.room:
        return False
    if backlog.at_hand and "found_inf" in vars(optimizer):
        return False
    if time.monotonic() >= probe.next_poll and guarded(probe, STEP, Probe.is_due, catch_up=False):
        return False
    try:
        state, rates = backlog.fit.near_input, []
        param = state.ref() if state and state.ref else None
        # A comprehension would be a frame that torch.compile looks at.
        for group in optimizer.param_groups[:MAX_GROUPS]:
            rates.append(group.get("lr"))
        with internals.no_function_modes():
            gradient = None if param is None else param.grad
    except (RuntimeError, AttributeError, TypeError):
        return False
    backlog.steps.append((backlog.losses, probe.local.batch, rates, gradient))
    backlog.losses, backlog.cleared_after, backlog.opened = [], 0, False
    probe.step += 1
    return True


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
        site = probe.sites.here(frame) if probe.awake or not fit.steps else fit.step_site
        local.step, local.step_frame = probe.begin_step(fit, site), id(frame)


def _end(probe: Probe, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
    local = probe.local
    if local.step is None or local.step_frame not in (0, id(frame)):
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


def install(patches: Patches, outlet: Outlet) -> None:
    steps = Steps(outlet)
    patches.on_removal(register_optimizer_step_pre_hook(steps.before).remove)
    patches.on_removal(register_optimizer_step_post_hook(steps.after).remove)
    patches.wrap(torch.optim.Optimizer, "__init__", OptimizerBuilt(outlet))
    patches.wrap(torch.optim.Optimizer, "load_state_dict", OptimizerRestored(outlet))
    patches.wrap(torch.optim.Optimizer, "zero_grad", ZeroGrad(outlet))
    patches.wrap(torch.nn.Module, "zero_grad", ZeroGrad(outlet))
