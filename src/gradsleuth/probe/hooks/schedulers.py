"""Learning-rate schedulers."""

import weakref
from typing import Any

from torch.optim import lr_scheduler

from gradsleuth.probe.fits import as_float
from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet, argument
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.probe.torch_api.patching import Patches

_PLATEAU = lr_scheduler.ReduceLROnPlateau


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
    def __init__(self, outlet: Outlet) -> None:
        super().__init__(outlet)
        # Those whose line is known, and whose calls need only be counted.
        self._frequent: dict[int, weakref.ref[Any]] = {}

    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        # Building a scheduler steps it, and SequentialLR steps its children.
        if probe is None or probe.local.in_scheduler:
            return None
        if probe.backlog is None or id(args[0]) not in self._frequent:
            return Hook.before(self, args, kwargs)
        probe.local.in_scheduler = 1
        probe.backlog.schedulers.append(args[0])
        return ()

    @hide_from_compiler
    def after(self, token: Any, result: Any) -> None:
        if token:
            Hook.after(self, token, result)
        elif (probe := self.outlet.probe) is not None:
            probe.local.in_scheduler = 0

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        cuts = isinstance(args[0], _PLATEAU)
        rates = [as_float(group["lr"]) for group in args[0].optimizer.param_groups] if cuts else []
        probe.local.in_scheduler += 1
        if not cuts and (key := id(args[0])) not in self._frequent:
            self._frequent[key] = weakref.ref(args[0], lambda _: self._frequent.pop(key, None))
        return args[0], argument(args, kwargs, 1, "metrics"), rates

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        probe.local.in_scheduler -= 1
        probe.emit("on_scheduler_step", *token)


def install(patches: Patches, outlet: Outlet) -> None:
    for kind in list(vars(lr_scheduler).values()):
        is_scheduler = isinstance(kind, type) and issubclass(kind, lr_scheduler.LRScheduler)
        if is_scheduler and "step" in vars(kind):
            patches.wrap(kind, "step", SchedulerStep(outlet))
            patches.wrap(kind, "__init__", SchedulerBuilt(outlet))
