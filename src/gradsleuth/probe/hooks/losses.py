"""torch's supervised losses."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from gradsleuth.probe.data.scoring import KINDS
from gradsleuth.probe.events import Labels, Loss
from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet, Unwatched
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.probe.torch_api.patching import Patches


class LossCall(Hook):
    name = "loss"

    def __init__(self, outlet: Outlet, function: Callable[..., Any]) -> None:
        super().__init__(outlet)
        self._function = function
        self._names = tuple(inspect.signature(function).parameters)

    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        if probe is None or probe.awake:
            return Hook.before(self, args, kwargs)
        if args and torch.is_grad_enabled():
            probe.local.labels = (self._labels, args[1:], kwargs)
        return Unwatched((args, kwargs))

    def _labels(self, args: Args, kwargs: Kwargs) -> Labels | None:
        options = _options(self._names[1:], args, kwargs)
        target = options.pop("target", None)
        if not isinstance(target, torch.Tensor):
            return None
        return Labels(self._function.__name__, target, options)

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Loss | None:
        local = probe.local
        if local.in_loss or not internals.is_real():
            return None
        options = _options(self._names, args, kwargs)
        prediction, target = options.pop("input", None), options.pop("target", None)
        if not isinstance(prediction, torch.Tensor) or not isinstance(target, torch.Tensor):
            return None
        loss = Loss(self._function.__name__, probe.sites.here(), prediction, target, options)
        if local.loss_module is not None:
            loss.built_site = probe.registry.info(local.loss_module).site
        local.in_loss = True
        # Under the mode, the loss's warnings would name a line of torch's and not the user's.
        loss.followed = probe.flow.leave()
        probe.emit("before_loss", loss)
        return loss

    def leave(self, probe: Probe, token: Loss, result: Any) -> None:
        probe.local.in_loss = False
        token.result = result
        if token.followed:
            if probe.flow.allowance > 0:
                probe.flow.saw(self._function, (token.prediction, token.target), {}, result)
            probe.flow.enter()
        probe.emit("on_loss", token)

    def abort(self, probe: Probe, token: Loss, error: BaseException) -> None:
        probe.local.in_loss = False
        probe.emit("on_error", "loss", error, token)


def _options(names: tuple[str, ...], args: Args, kwargs: Kwargs) -> dict[str, Any]:
    """A loss's arguments by name, with the two that `reduction` has replaced folded into it."""
    options = dict(zip(names, args, strict=False)) | kwargs
    average, reduce = options.pop("size_average", None), options.pop("reduce", None)
    if average is not None or reduce is not None:
        summed = average is not None and not average
        kept = reduce is not None and not reduce
        options["reduction"] = "none" if kept else "sum" if summed else "mean"
    return options


def install(patches: Patches, outlet: Outlet) -> None:
    for name in KINDS:
        patches.wrap(functional, name, LossCall(outlet, getattr(functional, name)))
