"""Reads the state of a few gradients around each backward and step, whatever calls were made."""

import weakref
from dataclasses import dataclass, field

import torch
from msgspec.structs import replace

from gradsleuth.probe.events import Backward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import Fit, ParamState
from gradsleuth.probe.tensors import gradient_values, sample
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.loop import Cycle

# One at each end and one between catch a `zero_grad` that covers only part of the optimizer.
FOLLOWED = 3
MAX_FOLLOWED = 12
VALUE_ELEMENTS = 1024
MAX_BACKWARDS = 4096


@dataclass(slots=True, eq=False)
class _Gradient:
    param: ParamState
    # The gradient tensor and its version, when last looked at. None: there was no gradient.
    grad: weakref.ref[torch.Tensor] | None = None
    version: int = -1
    backwards: list[Backward] = field(default_factory=list)
    # A step has used what the gradient holds; and a backward has since added to that.
    used: bool = False
    stale: bool = False
    # Written by something other than backward, clipping or unscaling.
    edited: bool = False
    size: float | None = None
    # The last answer to "is it all zeros?", for when the device may not be asked.
    was_zero: bool = True

    def stamp(self, grad: torch.Tensor | None) -> None:
        if grad is None:
            self.grad = None
        else:
            self.grad, self.version = weakref.ref(grad), internals.version(grad)

    def holds(self, grad: torch.Tensor) -> bool:
        return self.grad is not None and self.grad() is grad

    def is_stamped(self, grad: torch.Tensor) -> bool:
        return self.holds(grad) and internals.version(grad) == self.version


@dataclass(slots=True, eq=False)
class _Tracker:
    gradients: list[_Gradient]
    # Cleared before this optimizer stepped. Another may still have used them.
    lost: dict[Backward, int] = field(default_factory=dict)
    missed_site: int = 0
    # The tracker was opened too late to have seen this step's backward.
    late: bool = False


class Gradients(Observer):
    name = "gradients"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._trackers: dict[Fit, _Tracker] = {}
        self._live: list[Fit] | None = None

    def _open_trackers(self) -> dict[Fit, _Tracker]:
        if (live := self.probe.fits.live) is not self._live:
            self._live = live
            self._trackers = {fit: self._trackers.get(fit) or self._open(fit) for fit in live}
        return self._trackers

    def _open(self, fit: Fit) -> _Tracker:
        trainable = [s for s in fit.params if (p := s.tensor()) is not None and p.requires_grad]
        tracker = _Tracker([_Gradient(state) for state in _spread(trainable or fit.params)])
        for followed in tracker.gradients:
            followed.stamp(grad := _grad(followed))
            tracker.late = tracker.late or grad is not None
        return tracker

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        self._look(0)

    def on_zero_grad(self, site: int) -> None:
        self._look(site)

    def before_rescale(self) -> None:
        self._look(0)

    def on_clip(self, site: int, empty: bool) -> None:
        self.on_unscale()

    def on_unscale(self) -> None:
        for tracker in self._trackers.values():
            for followed in tracker.gradients:
                followed.stamp(_grad(followed))
                followed.size = None

    def on_wake(self) -> None:
        for tracker in self._trackers.values():
            for followed in tracker.gradients:
                followed.stamp(_grad(followed))
                followed.used, followed.edited = followed.grad is not None, False

    def on_odd_step(self, step: Step, cleared: int) -> None:
        """A group of micro-batches that was cut short, or joined by an epoch's remainder."""
        cycles = [event for event in step.fit.habits.usual if isinstance(event, Cycle)]
        kept = len(step.backwards) - cleared
        if len(cycles) == 1 and (usual := cycles[0]).one_site and not usual.discarded and kept:
            lost = (usual.backward_site, step.fit.zero_grad_site) if cleared else (0, 0)
            odd = replace(usual, backwards=kept, discarded=cleared)
            self.probe.count(replace(odd, discarded_site=lost[0], clear_site=lost[1]))

    def on_swap(self) -> None:
        self._trackers, self._live = {}, None

    def after_backward(self, backward: Backward) -> None:
        # LBFGS and SAM clear and recompute within one step.
        backward.used = backward.in_step = self.probe.local.step is not None
        for tracker in self._trackers.values():
            reached = False
            for followed in tracker.gradients:
                grad = _grad(followed)
                if grad is not None and not followed.is_stamped(grad):
                    reached, followed.stale = True, followed.stale or followed.used
                    followed.used = followed.edited = False
                    if len(followed.backwards) < MAX_BACKWARDS:
                        followed.backwards.append(backward)
                    followed.stamp(grad)
                    accumulating = len(followed.backwards) > 1 and self.probe.schedule.sampled
                    followed.size = _size(followed) if accumulating else None
            if not reached:
                tracker.missed_site = backward.site

    def before_step(self, step: Step) -> None:
        if step.fit.optimizer is not None:
            self.probe.fits.follow(step.fit)
            self._look(0)

    def after_step(self, step: Step) -> None:
        fit, tracker = step.fit, self._open_trackers()[step.fit]
        fullest = max(tracker.gradients, key=lambda g: len(g.backwards), default=None)
        backwards = fullest.backwards if fullest is not None else []
        edited = fit.optimizer is None or any(g.edited for g in tracker.gradients)
        if backwards or edited or not (tracker.late or self._found_gradient(fit, tracker)):
            self.probe.count_for(step, self._cycle(step, tracker, backwards, edited))
        if not self.probe.is_whole(fit):
            sites = fit.habits.backward_sites
            step.backwards = [b for b in step.backwards if b in backwards or b.site in sites]
        elif backwards:
            step.backwards = backwards
        tracker.lost, tracker.missed_site, tracker.late = {}, 0, False
        for followed in tracker.gradients:
            # After an update by hand, the script has already had its chance to clear.
            if fit.optimizer is not None:
                followed.stamp(_grad(followed))
            followed.backwards, followed.used = [], followed.grad is not None
            followed.stale = followed.edited = False
            followed.size = None

    def _cycle(
        self, step: Step, tracker: _Tracker, backwards: list[Backward], edited: bool
    ) -> Cycle:
        kept = set(backwards) if tracker.lost else ()
        lost = [(b, site) for b, site in tracker.lost.items() if not b.used and b not in kept]
        if backwards:
            lost = [(b, site) for b, site in lost if _repeats(b, backwards[-1])]
        site = backwards[-1].site if backwards else 0
        stale = [followed for followed in tracker.gradients if followed.stale]
        reached = sum(bool(followed.backwards) for followed in tracker.gradients) if stale else 0
        return Cycle(
            fit=step.fit.id,
            site=step.site,
            backwards=len(backwards),
            backward_site=site,
            one_site=len(backwards) < 2 or all(b.site == site for b in backwards),
            fresh=bool(backwards) or edited,
            stale=bool(stale),
            uncleared=stale[0].param.id if stale and len(stale) < reached else 0,
            discarded=len(lost),
            discarded_site=lost[-1][0].site if lost else 0,
            clear_site=lost[-1][1] if lost else 0,
            edited=edited,
            same_batch=bool(lost and backwards) and _repeats_input(backwards[-1]),
            closure=len(backwards) > 1 and all(backward.in_step for backward in backwards),
            missed_site=0 if backwards else tracker.missed_site,
        )

    def _found_gradient(self, fit: Fit, tracker: _Tracker) -> bool:
        """Before a step is called empty, look for gradients among all its parameters."""
        watched = {followed.param for followed in tracker.gradients}
        if any(g.grad is not None for g in tracker.gradients) and not tracker.missed_site:
            return False
        for state in fit.params:
            param = state.tensor()
            if state not in watched and param is not None and param.grad is not None:
                tracker.gradients = [*tracker.gradients[1 - MAX_FOLLOWED :], _Gradient(state)]
                return True
        return False

    def _look(self, clear_site: int) -> None:
        for tracker in self._open_trackers().values():
            for followed in tracker.gradients:
                grad = _grad(followed)
                if grad is None:
                    if followed.grad is not None:
                        _cleared(tracker, followed, clear_site, None)
                elif not followed.is_stamped(grad):
                    if clear_site or self._is_zero(followed, grad):
                        _cleared(tracker, followed, clear_site, grad)
                    else:
                        # A gradient that the script assigns owes nothing to the one before.
                        followed.stale = followed.stale and followed.holds(grad)
                        followed.edited, followed.used = True, False
                        followed.stamp(grad)
                # Writing through `.data` leaves the version as it was.
                elif followed.used and self._is_zero(followed, grad):
                    _cleared(tracker, followed, clear_site, grad)
                elif followed.size is not None and abs(followed.size - _size(followed)) > 0:
                    # Not `!=`, by which a NaN would differ from itself.
                    followed.edited = True

    def _is_zero(self, followed: _Gradient, grad: torch.Tensor) -> bool:
        if self.probe.can_read(grad):
            followed.was_zero = not _size(followed)
        return followed.was_zero


def _spread(states: list[ParamState]) -> list[ParamState]:
    if len(states) <= FOLLOWED:
        return states
    return [states[i * (len(states) - 1) // (FOLLOWED - 1)] for i in range(FOLLOWED)]


def _grad(followed: _Gradient) -> torch.Tensor | None:
    param = followed.param.tensor()
    return None if param is None else param.grad


def _size(followed: _Gradient) -> float:
    param = followed.param.tensor()
    values = None if param is None else gradient_values(param)
    return 0.0 if values is None else sample(values, VALUE_ELEMENTS).abs().max().item()


def _cleared(tracker: _Tracker, followed: _Gradient, site: int, grad: torch.Tensor | None) -> None:
    if len(tracker.lost) < MAX_BACKWARDS:
        for backward in followed.backwards:
            tracker.lost.setdefault(backward, site)
    followed.backwards, followed.size = [], None
    followed.used = followed.stale = followed.edited = False
    followed.stamp(grad)


def _repeats(lost: Backward, used: Backward) -> bool:
    """Whether a cleared backward was another batch of the same work as the one that was used.

    Or another term of it, where the one that was used met no data. SAM and attacks clear a pass on
    purpose, but theirs is called from elsewhere.
    """
    calls = [forward.site for forward in used.forwards]
    return lost.site == used.site and calls in ([], [forward.site for forward in lost.forwards])


def _repeats_input(backward: Backward) -> bool:
    return any(forward.same_input for forward in backward.forwards)
