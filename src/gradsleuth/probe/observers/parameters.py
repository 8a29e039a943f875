"""On deep steps, notes for every parameter whether it ran, got a gradient and has changed."""

from dataclasses import dataclass
from typing import Any

import torch

from gradsleuth.probe.events import Backward, Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops import autograd, cuts, terms
from gradsleuth.probe.ops.graph import Made, ancestry
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import ModelState, ParamState
from gradsleuth.probe.tensors import host, readable, sample
from gradsleuth.probe.torch_api import internals

ELEMENTS = 128
# Rows this alike, relative to their size, are one unit repeated.
SYMMETRY_TOLERANCE = 1e-4
# Passes without grad from one line that a deep step follows, in case they lead to the loss.
FOLLOWED_PASSES = 2
# Unrelated samples of this many weights correlate by 0.09, give or take as much.
UNRELATED = 0.4
MIN_CORRELATED_ELEMENTS = 48


@dataclass(slots=True)
class _Values:
    first: torch.Tensor
    # Sparse updates may miss the sample, but not this.
    first_sum: float
    last: torch.Tensor
    loads: int


class Parameters(Observer):
    name = "parameters"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._values: dict[ParamState, _Values] = {}
        self._known: set[ModelState] = set()
        self._with_grad: dict[ModelState, None] = {}
        self._without_grad: dict[Forward, list[ParamState]] = {}
        self._passes: dict[int, int] = {}
        self._idle_passes = 0
        self._reached: set[ParamState] = set()
        self._loss: Made | None = None
        # What the latest backward pass reached, if it was followed.
        self._in_loss: set[ParamState] = set()

    def after_forward(self, forward: Forward, call: Call) -> None:
        probe, model = self.probe, forward.model
        if model.muted:
            return
        if model.record.blank_norm_site:
            self.check_statistics(model)
        if model not in self._known:
            self._known.add(model)
            probe.registry.survey(model)
            self._look(model.params)
        elif not probe.step:
            # A loop that never steps, or steps unseen, has no deep steps to go by.
            self._idle_passes += 1
            if self._idle_passes & (self._idle_passes - 1) == 0:
                self._look(model.params)
        if not probe.schedule.credit:
            return
        if forward.grad:
            self._with_grad[model] = None
        elif self._passes.get(forward.site, 0) < FOLLOWED_PASSES:
            self._passes[forward.site] = self._passes.get(forward.site, 0) + 1
            found = map(probe.registry.find, call.module.parameters())
            self._without_grad[forward] = [state for state in found if state is not None]
            probe.flow.tail()

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        if backward.deep:
            found = map(self.probe.registry.find, autograd.leaves(loss))
            self._reached = {state for state in found if state is not None}
            self._loss = self.probe.flow.made(loss)

    def after_backward(self, backward: Backward) -> None:
        self._in_loss = self._reached
        if backward.deep:
            self._count()

    def on_error(self, phase: str, error: BaseException, subject: Any) -> None:
        if phase == "backward" and self.probe.schedule.credit and not subject.requires_grad:
            self._count()

    def after_step(self, step: Step) -> None:
        in_loss, self._in_loss = self._in_loss, set()
        if step.deep and not step.fit.pace.muted:
            for state in in_loss:
                steps = (*state.record.reached_at[-1:], self.probe.step)
                self.probe.registry.revise(state, reached_at=steps)
            self._look([state for state in step.fit.params if state.model not in self._known])

    def on_finish(self) -> None:
        self._look(list(self._values))

    def _count(self) -> None:
        registry, ops = self.probe.registry, [made for _, made in self.probe.flow.ops]
        lineage = set(ancestry(self._loss)) if self._loss is not None else set()
        sources = {made.source for made in lineage}
        ran = {s for made in ops if made.grad or made in lineage for s in made.params}
        frozen = {
            state: forward.site
            for forward, states in self._without_grad.items()
            if forward in sources or not (self._with_grad or self._reached)
            for state in states
        }
        models = {*self._with_grad, *(s.model for s in frozen if s.model is not None)}
        for model in models:
            registry.survey(model)
        states = {*self._reached, *ran, *(state for model in models for state in model.params)}
        states.update(s for fit in self.probe.fits.live for s in fit.params if s.model is None)
        self._look([state for state in states if state.id])
        reached = {s for s in states if s in self._reached or _has_gradient(s)}
        reached -= _penalised_only(self._loss, ran)
        severed = cuts.find(ops, lineage, {s for s in ran - reached if s.record.trainable})
        for state in states:
            record = state.record
            if state in reached:
                changes = {"ran": record.ran + 1, "reached": record.reached + 1}
                registry.revise(state, looks=record.looks + 1, **changes)
            elif state in ran or state in frozen:
                default = (cuts.NO_GRAD, frozen[state]) if state in frozen else ("", 0)
                cut, site = severed.get(state, default)
                registry.revise(
                    state, looks=record.looks + 1, ran=record.ran + 1, cut=cut, cut_site=site
                )
            elif ops and not (state.model is not None and state.model.record.opaque):
                registry.revise(state, looks=record.looks + 1)
        self._with_grad, self._without_grad, self._passes = {}, {}, {}
        self._reached, self._loss = set(), None

    def _look(self, states: list[ParamState]) -> None:
        revise = self.probe.registry.revise
        for state in states:
            record, values = state.record, self._values.get(state)
            settled = record.changed and not record.symmetric
            if values is not None and (settled or not record.trainable):
                continue
            if (weight := readable(state.tensor())) is None or not weight.is_floating_point():
                continue
            now = host(sample(weight, ELEMENTS))
            if values is None:
                self._values[state] = _Values(now, _total(weight), now, state.loads)
            elif not record.changed:
                same = _equal(now, values.first) and _total(weight) == values.first_sum
                revise(state, changed=not same)
            if values is None or record.symmetric:
                revise(state, symmetric=_is_symmetric(weight), symmetric_step=self.probe.step)

    def remember(self, states: list[ParamState], samples: list[torch.Tensor]) -> None:
        """Keep the latest trained values, to compare with after their model is gone."""
        for state, values in zip(states, samples, strict=True):
            if state in self._values:
                self._values[state].last = values

    def unlike(self, model: ModelState) -> int:
        """For a model with untrained weights, the trained model that it is mistaken for."""
        trainable = [state for state in model.params if state.record.trainable]
        if model.fit is not None:
            return model.id if self._is_reset(model) else 0
        if any(state.trained or state.loads for state in model.params):
            return 0
        if trainable and all(state.record.pretrained for state in trainable):
            return 0
        twins = self._trained_twins(model)
        if not twins or any(self._shares_training(model, twin) for twin in twins):
            return 0
        return twins[-1].id

    def check_statistics(self, model: ModelState) -> None:
        """Note a copy that has the trained weights, and BatchNorm statistics that saw no data."""
        registry, site = self.probe.registry, 0
        for twin in self._trained_twins(model)[-1:] if model.fit is None else ():
            ours, theirs = _first_norm(model), _first_norm(twin)
            left_behind = ours is not None and _is_blank(ours) and theirs is not None
            if left_behind and not _is_blank(theirs) and self._shares_training(model, twin):
                site = registry.info(ours).site or model.record.site
        if not model.muted:
            registry.describe(model, blank_norm_site=site)

    def _trained_twins(self, model: ModelState) -> list[ModelState]:
        trained = (other for other in self.probe.registry.models if other.fit is not None)
        return [other for other in trained if other.record.layout == model.record.layout]

    def _is_reset(self, model: ModelState) -> bool:
        """Whether a load has put back the random weights that the training began with."""
        trained = [s for s in model.params if s.record.changed and s in self._values]
        return bool(trained) and all(
            state.loads > self._values[state].loads == 0
            and (weight := readable(state.tensor())) is not None
            and _equal(host(sample(weight, ELEMENTS)), self._values[state].first)
            for state in trained
        )

    def _shares_training(self, model: ModelState, twin: ModelState) -> bool:
        for ours, theirs in zip(model.params, twin.params, strict=True):
            values, weight = self._values.get(theirs), readable(ours.tensor())
            if values is None or weight is None or not theirs.record.changed:
                continue
            now = host(sample(weight, ELEMENTS))
            if _equal(now, values.first) or len(now) < MIN_CORRELATED_ELEMENTS:
                continue
            if now.shape != values.last.shape or _correlation(now, values.last) > UNRELATED:
                return True
        return not any(state.record.changed for state in twin.params)


def _penalised_only(loss: Made | None, ran: set[ParamState]) -> set[ParamState]:
    """The weights whose output went into a loss in which only a weight penalty has a graph."""
    if loss is None or loss.source is None or not loss.grad:
        return set()
    if not all(terms.is_penalty(term) for term, _ in terms.terms(loss)):
        return set()
    return {state for state in ran if state.model is loss.source.model}


def _first_norm(model: ModelState) -> Any:
    owner = model.ref()
    norms = (
        m for m in (() if owner is None else owner.modules()) if isinstance(m, internals.BATCH_NORM)
    )
    return next((norm for norm in norms if norm.track_running_stats), None)


def _is_blank(norm: Any) -> bool:
    variance = readable(norm.running_var)
    return variance is not None and bool((variance == 1).all())


def _has_gradient(state: ParamState) -> bool:
    param = state.tensor()
    return param is not None and param.grad is not None


def _equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and torch.equal(first, second)


def _total(weight: torch.Tensor) -> float:
    return weight.sum(dtype=torch.float32).item()


def _correlation(first: torch.Tensor, second: torch.Tensor) -> float:
    return torch.cosine_similarity(first - first.mean(), second - second.mean(), dim=0).item()


def _is_symmetric(weight: torch.Tensor) -> bool:
    if weight.dim() < 2 or len(weight) < 4:
        return False
    rows = host(weight[:8].reshape(min(len(weight), 8), -1)[:, : 8 * ELEMENTS])
    return bool((rows - rows[0]).abs().max() <= SYMMETRY_TOLERANCE * rows.abs().max())
