"""Gradient norms and update sizes per parameter, on deep steps."""

import math
from dataclasses import dataclass

import torch

from gradsleuth.probe.events import Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.observers.parameters import ELEMENTS, Parameters
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import Fit, ParamState
from gradsleuth.probe.tensors import gradient_values, host, readable, sample
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.models import Update


@dataclass(slots=True)
class _Before:
    step: Step
    states: list[ParamState]
    values: torch.Tensor
    gradients: tuple[float | None, ...] | None


class Updates(Observer):
    name = "updates"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._before: _Before | None = None
        self._starts: dict[Fit, torch.Tensor] = {}

    def before_step(self, step: Step) -> None:
        fit, self._before = step.fit, None
        if not step.deep or fit.pace.muted or fit.hooked:
            return
        states = [s for s in fit.params if s.record.trainable and readable(s.tensor()) is not None]
        if states:
            # An update by hand is noticed only after the script has cleared the gradients.
            gradients = _gradients(states) if fit.optimizer is None else None
            self._before = _Before(step, states, _joined(_samples(states)), gradients)

    def after_step(self, step: Step) -> None:
        before, self._before = self._before, None
        if before is None or before.step is not step:
            return
        fit, states = step.fit, before.states
        if not (samples := _samples(states)):
            return
        after, lengths = _joined(samples), [len(values) for values in samples]
        if after.shape != before.values.shape:
            return
        if fit not in self._starts or self._starts[fit].shape != after.shape:
            self._starts[fit] = before.values
        counts = torch.tensor(lengths, device="cpu")
        owner = torch.repeat_interleave(counts)
        series = [before.values, after, after - before.values, after - self._starts[fit]]
        stacked = torch.stack(series).double()
        squares = stacked.new_zeros(len(series), len(states)).index_add_(1, owner, stacked.square())
        earlier, weight, update, moved = map(tuple, (squares / counts).sqrt().tolist())
        self.probe.write(
            Update(
                fit=fit.id,
                fit_step=fit.steps,
                params=tuple(state.id for state in states),
                gradient=before.gradients or _gradients(states),
                weight=weight,
                update=update,
                moved=moved,
                before=earlier,
                rounded_away=_rounded_away(states, (after == before.values).split(lengths)),
            )
        )
        if (parameters := self.probe.observer(Parameters)) is not None:
            parameters.remember(states, list(after.split(lengths)))


def _samples(states: list[ParamState]) -> list[torch.Tensor]:
    return [sample(w, ELEMENTS) for state in states if (w := readable(state.tensor())) is not None]


def _joined(samples: list[torch.Tensor]) -> torch.Tensor:
    if len({values.device for values in samples}) > 1:
        samples = [values.cpu() for values in samples]
    joined = torch.cat(samples).cpu()
    return joined if joined.dtype is torch.float64 else joined.float()


def _gradient(state: ParamState) -> torch.Tensor | None:
    param = state.tensor()
    return None if param is None else gradient_values(param)


def _gradients(states: list[ParamState]) -> tuple[float | None, ...]:
    gradients = [_gradient(state) for state in states]
    norms = iter(internals.norms([grad for grad in gradients if grad is not None]))
    return tuple(None if g is None else next(norms) / math.sqrt(g.numel()) for g in gradients)


def _rounded_away(states: list[ParamState], unchanged: tuple[torch.Tensor, ...]) -> float:
    lost = pushed = 0
    for state, same in zip(states, unchanged, strict=True):
        if state.record.dtype in ("float16", "bfloat16") and (grad := _gradient(state)) is not None:
            has_gradient = host(sample(grad, ELEMENTS)) != 0
            if has_gradient.shape == same.shape:
                lost += int((same & has_gradient).sum())
                pushed += int(has_gradient.sum())
    return lost / pushed if pushed else 0.0
