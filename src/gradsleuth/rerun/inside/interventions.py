"""Applies the plan's intervention to the running script."""

import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from gradsleuth.probe.events import Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api import internals

# The inputs' mean and spread are fixed once this many rows have been seen.
STATISTICS_ROWS = 1000
_SETTINGS = {"rate": "lr", "decay": "weight_decay"}


class _Standardiser:
    """Per feature for rows and sequences of features, and per channel for images."""

    def __init__(self) -> None:
        self._rows = 0
        self._count = 0
        self._sums: torch.Tensor | None = None

    def __call__(self, data: torch.Tensor) -> torch.Tensor:
        axis = 1 if data.dim() > 3 else -1
        features = data.movedim(axis, -1)
        if self._sums is not None and self._sums.shape[1] != features.shape[-1]:
            return data
        if self._sums is None or (self._rows < STATISTICS_ROWS and torch.is_grad_enabled()):
            rows = features.detach().reshape(-1, features.shape[-1]).cpu().double()
            sums = torch.stack([rows.sum(0), rows.square().sum(0)])
            self._sums = sums if self._sums is None else self._sums + sums
            self._rows, self._count = self._rows + len(data), self._count + len(rows)
        mean, square = self._sums / self._count
        spread = (square - mean.square()).clamp(min=0).sqrt()
        spread = torch.where(spread > 1e-6 * mean.abs(), spread, 1.0)
        standard: torch.Tensor = (features - mean.to(data)) / spread.to(data)
        return standard.movedim(-1, axis).contiguous()


def _fill(data: torch.Tensor) -> torch.Tensor:
    return data.nan_to_num(0.0, 0.0, 0.0)


class _InputHook:
    """A class, so that a script can still pickle its model."""

    def __init__(self, kind: str) -> None:
        self._change = _Standardiser() if kind == "standardise" else _fill

    def __call__(self, module: torch.nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        data = args[0] if args else None
        # An input with a gradient is another model's output, and not the data.
        if isinstance(data, torch.Tensor) and data.is_floating_point() and data.dim() >= 2:
            return None if data.requires_grad else (self._change(data), *args[1:])
        return None


class Intervener(Observer):
    """It acts through torch's own hooks, which are called while the probe sleeps too."""

    name = "intervention"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        assert probe.plan.intervention is not None
        self._kind, self._factor = probe.plan.intervention.kind, probe.plan.intervention.factor
        self._seen: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
        # The script's own settings during a step, and how many calls of `step` are under way.
        self._saved: list[tuple[dict[str, Any], str, Any]] = []
        self._depth = 0
        hook = self._clip if self._kind == "clip" else self._scale
        self._hooks = [register_optimizer_step_pre_hook(hook)]

    def on_finish(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _clip(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """With a closure, as Lightning gives, the gradients do not exist until it has run."""
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            return _clip(optimizer, self._factor)

        def clipping() -> Any:
            loss = closure()
            _clip(optimizer, self._factor)
            return loss

        if len(args) > 1:
            return (args[0], clipping, *args[2:]), kwargs
        return args, {**kwargs, "closure": clipping}

    def before_forward(self, forward: Forward, call: Call) -> None:
        if self._kind not in ("standardise", "fill") or call.module in self._seen:
            return
        self._seen.add(call.module)
        # A deep copy of the model has brought its hook along.
        hooks = internals.own(call.module, "_forward_pre_hooks").values()
        hooked = any(isinstance(h, _InputHook) for h in hooks)
        if not hooked and call.input is not None and not call.input.requires_grad:
            call.module.register_forward_pre_hook(_InputHook(self._kind))

    def _scale(self, optimizer: Any, *_: object) -> None:
        """For this step only, so that a scheduler goes on from the script's own values."""
        if (setting := _SETTINGS.get(self._kind)) is None:
            return
        if len(self._hooks) == 1:  # After the probe's, which is to see the value that was used.
            self._hooks.append(register_optimizer_step_post_hook(self._restore))
        # A subclass or a wrapper calls another `step`, on the same groups.
        self._depth += 1
        for group in optimizer.param_groups:
            if setting in group and not any(group is saved for saved, _, _ in self._saved):
                self._saved.append((group, setting, group[setting]))
                group[setting] = group[setting] * self._factor

    def _restore(self, *_: object) -> None:
        self._depth -= 1
        while self._saved and not self._depth:
            group, setting, value = self._saved.pop()
            group[setting] = value

    def wants_glimpses(self) -> bool:
        return self._kind == "clear"

    def after_step(self, step: Step) -> None:
        for parameter in _parameters(step) if self._kind == "clear" else ():
            parameter.grad = None

    on_unwatched_step = after_step


def _clip(optimizer: Any, limit: float) -> None:
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    gradients = [p.grad for p in parameters if p.grad is not None]
    # A fused optimizer is given the GradScaler's factor, and gradients that still hold it.
    if (scale := getattr(optimizer, "grad_scale", None)) is not None:
        limit *= float(scale)
    norm = torch.nn.utils.get_total_norm(
        [g.coalesce().values() if g.is_sparse else g for g in gradients]
    )
    for gradient in gradients:
        gradient.mul_((limit / norm).clamp(max=1.0))


def _parameters(step: Step) -> Iterator[torch.Tensor]:
    return (tensor for state in step.fit.params if (tensor := state.tensor()) is not None)
