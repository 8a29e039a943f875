"""Sees weight updates that no optimizer announces, by comparing values between backward passes."""

import math

import torch

from gradsleuth.probe.events import Backward, Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops import autograd
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import Fit
from gradsleuth.probe.tensors import readable, sample

COMPARED_WEIGHTS = 3
COMPARED_ELEMENTS = 64


class ByHand(Observer):
    name = "updates by hand"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._fit: Fit | None = None
        self._open: Step | None = None
        self._values: torch.Tensor | None = None
        self._moving = self._rebinds = False

    def sleep_until(self) -> float:
        return math.inf if self._fit is None else 0

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        if backward.deep:
            self._find_weights(backward, loss)
        if self._fit is not None and self._values is None:
            self._values = self._read(self._fit)

    def after_backward(self, backward: Backward) -> None:
        fit = self._fit
        if fit is not None and self.probe.local.step is None:
            if backward.deep and not fit.steps:
                hooked = (f for f in self.probe.fits.recorded if f.hooked)
                fit.hooked = any(state in fit.params for f in hooked for state in f.params[:1])
            self._open = self.probe.begin_step(fit, backward.site)

    def before_step(self, step: Step) -> None:
        fit = self._fit
        if fit is None or step.fit is fit:
            return
        if fit.steps == 0 or not set(step.fit.params).isdisjoint(fit.params):
            self._let_go()

    def before_forward(self, forward: Forward, call: Call) -> None:
        self._settle()

    def prepare_backward(self, loss: torch.Tensor) -> None:
        if self._open is not None and (self._rebinds or self.probe.schedule.credit):
            self._follow_rebinding(self._open.fit, loss)
        self._settle()

    def on_zero_grad(self, site: int) -> None:
        self._settle()

    def on_finish(self) -> None:
        self._settle()

    def _follow_rebinding(self, fit: Fit, loss: torch.Tensor) -> None:
        """`w = (w - rate * w.grad).detach().requires_grad_()` makes a new tensor at each step."""
        registry, leaves = self.probe.registry, autograd.leaves(loss)
        new = [leaf for leaf in leaves if type(leaf) is torch.Tensor and not registry.find(leaf)]
        gone = (
            [s for s in fit.params if not any(s.tensor() is leaf for leaf in leaves)] if new else []
        )
        if gone and [state.record.shape for state in gone] == [tuple(leaf.shape) for leaf in new]:
            self._rebinds = True
            for state, leaf in zip(gone, new, strict=True):
                registry.rebind(state, leaf)

    def _settle(self) -> None:
        if self._open is None:
            return
        now = self._read(self._open.fit)
        if now is not None and self._values is not None:
            self._moving = now.shape != self._values.shape or not torch.equal(now, self._values)
        if self._moving:
            step, self._open, self._values = self._open, None, None
            self.probe.end_step(step)

    def _read(self, fit: Fit) -> torch.Tensor | None:
        """A few of the weights. Where they cannot be read now, the last verdict stands."""
        spaced = fit.params[:: max(len(fit.params) // COMPARED_WEIGHTS, 1)]
        weights = [w for state in spaced if (w := readable(state.tensor())) is not None]
        if not weights or not self.probe.can_read(weights[0]):
            return None
        return torch.cat([sample(weight, COMPARED_ELEMENTS).cpu() for weight in weights])

    def _find_weights(self, backward: Backward, loss: torch.Tensor) -> None:
        probe = self.probe
        if probe.local.step is not None:
            return
        stepped = {s for f in probe.fits.live if f.optimizer and f.steps for s in f.params}
        leaves = []
        for node in filter(autograd.is_leaf, autograd.nodes(loss)):
            if probe.registry.find(node.variable) in stepped:
                return
            leaves.append(node.variable)
        states = [state for leaf in leaves if (state := probe.registry.find(leaf)) is not None]
        if self._fit is not None and not set(self._fit.params).isdisjoint(states):
            return
        if not states and not probe.registry.models:
            states = [probe.registry.announce(leaf) for leaf in leaves if leaf is not loss]
        if states:
            self._let_go()
            self._fit = probe.fits.by_hand(sorted(states, key=lambda s: s.id), backward.site)

    def _let_go(self) -> None:
        if self._fit is not None:
            self.probe.fits.drop(self._fit)
        self._fit = self._open = self._values = None
        self._moving = self._rebinds = False
