"""Lets the observers rest while a healthy loop repeats itself.

A watched step that was in good order is noted as a list of calls. While later steps make the same
calls from the same lines, each is only counted, and has its loss noted. Any other call, or a loss
that is seen not to be finite, wakes the observers, and they are told what the step has done so far.
"""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from gradsleuth.probe.events import Backward, Step
from gradsleuth.probe.tensors import Number
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.loop import Clip, Cycle, Event

if TYPE_CHECKING:
    from gradsleuth.probe.hooks.base import Hook
    from gradsleuth.probe.state import Probe

NAME = "routine"
# Until here every step is sampled.
FIRST_REST = 50
# What changes without any call, such as gradients no longer cleared by hand, waits this long.
MAX_REST = 128
# A loop that never qualifies is tried again at most this many steps later.
MAX_WAIT = 64
MAX_CALLS = 64


@dataclass(frozen=True, slots=True)
class Expected:
    """One call of the routine, made from outside any other."""

    # Equal for two calls that would tell the observers the same.
    mark: object
    # Set for a forward pass, a loss, a backward pass or a step: calls inside it are its own affair.
    site: int | None


@dataclass(slots=True)
class Unwatched:
    """A call that was let through. It is kept until backward, in case the observers wake."""

    hook: Hook
    site: int
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any = None


class Routine:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        # Calls are being noted, or compared.
        self.followed = self.resting = False
        self.inside = False
        self.calls: list[Expected] = []
        self.position = 0
        self.unwatched: list[Unwatched] = []
        # The loss of this step, once its backward pass has been let through.
        self.loss: Number | None = None
        # The frame of the optimizer's step, once it has begun.
        self.step_frame = 0
        self._events: list[Event] = []
        self._tallies: list[list[int]] = []
        self._model: Step | None = None
        self._regular = False
        self._thread = 0
        self._rested = self._until = self._wait = 0
        # An experiment's observers want every step.
        wanted = probe.plan.observers or probe.plan.deep_steps
        self._next_try: float = math.inf if wanted else FIRST_REST

    def is_busy(self) -> bool:
        local = self._probe.local
        return bool(local.forward or local.in_loss or self._probe.backward or local.step)

    def note(self, mark: object, outermost: bool) -> None:
        """Add a call that the observers have just heard of. A mark of None spoils the routine."""
        if mark is None or len(self.calls) >= MAX_CALLS or threading.get_ident() != self._thread:
            self._regular = False
        elif outermost:
            self.calls.append(Expected(mark, self._probe.sites.here() if self.is_busy() else None))
        elif self._probe.local.step is not None:
            self._regular = False

    def counted(self, event: Event) -> None:
        if not self.resting and len(self._events) < MAX_CALLS:
            self._events.append(event)

    def stepped(self, step: Step) -> None:
        """Decide, after a watched step, how the next one is watched."""
        probe, noted = self._probe, self.followed
        self.wake()
        self.followed = False
        if probe.step < self._next_try or probe.sampler.credit or NAME in probe.failed:
            return
        if not noted or probe.sampler.sampled:
            self._begin_noting()
        elif self._is_in_order(step):
            self._model, self._wait = step, 0
            self._tallies = probe.recorder.tallies_of(self._events)
            self.position = self._rested = 0
            self._until = min(probe.step + MAX_REST, (probe.plan.steps or 2**63) - 1)
            self.followed = self.resting = probe.step < self._until
        else:
            self._next_try = probe.step + self._wait
            self._wait = min(2 * self._wait + 1, MAX_WAIT)

    def _begin_noting(self) -> None:
        self.calls, self._events, self._thread = [], [], threading.get_ident()
        self.followed = self._regular = True

    def _is_in_order(self, step: Step) -> bool:
        """One backward pass, through every forward pass, for the only optimizer."""
        probe, fit = self._probe, step.fit
        if not self._regular or len(step.backwards) != 1 or fit.optimizer is None:
            return False
        backward = step.backwards[0]
        others = (other for other in probe.fits.live if other is not fit and other.steps)
        return (
            backward.value is not None
            and bool(self.calls)
            and self.calls[-1].mark == id(fit.optimizer())
            and any(isinstance(event, Cycle) for event in self._events)
            and all(map(_is_orderly, self._events))
            and all(probe.step - other.last_step > MAX_REST for other in others)
            and not probe.failed
            and not internals.compiler_was_used()
            and probe.observers_can_rest()
        )

    def expects(self, mark: object) -> Expected | None:
        position = self.position
        if position < len(self.calls) and (expected := self.calls[position]).mark == mark:
            self.position = position + 1
            return expected
        return None

    def end_step(self) -> None:
        """Count a step that was let through."""
        probe, model, loss = self._probe, self._model, self.loss
        assert model is not None and loss is not None
        fit = model.fit
        self.position, self.step_frame, self.loss = 0, 0, None
        for tally in self._tallies:
            tally[0] += 1
            tally[2] = probe.step
        probe.backwards += 1
        probe.emit("on_routine_step", fit, loss)
        self._rested += 1
        probe.step += 1
        probe.fits.stepped(fit)
        pace = fit.pace
        if probe.step >= self._until or fit.steps >= min(pace.next_sample, pace.next_deep):
            probe.sampler.stepped(pace, fit.steps, probe.step, probe.flow.size)
            self.wake()
            if not probe.sampler.credit:
                self._begin_noting()
        probe.tick()

    def wake(self) -> None:
        if not self.resting:
            return
        if self.inside:
            # The rest of this call would be taken for calls of the script's own.
            self.position = len(self.calls)
            return
        probe, model = self._probe, self._model
        assert model is not None
        unwatched, loss, step_frame = self.unwatched, self.loss, self.step_frame
        self.followed = self.resting = False
        self.unwatched, self.loss, self.step_frame = [], None, 0
        if loss is None:
            probe.emit("on_wake", model.fit, self._rested, False)
        else:
            usual = model.backwards[0]
            backward = Backward(usual.site, loss, False, False, list(usual.forwards))
            probe.note_backward(backward)
            value = loss if isinstance(loss, torch.Tensor) else torch.tensor(loss, device="cpu")
            probe.emit("before_backward", backward, value)
            probe.emit("on_wake", model.fit, self._rested, True)
            probe.emit("after_backward", backward)
        for call in unwatched:
            if (token := self.tell_of(call)) is not None:
                call.hook.leave(probe, token, call.result)
        if step_frame:
            probe.local.step = probe.begin_step(model.fit, model.site)
            probe.local.step_frame = step_frame

    def tell_of(self, call: Unwatched) -> Any:
        """Announce a call late, as it was when it began."""
        sites = self._probe.sites
        sites.pinned = call.site
        try:
            with torch.inference_mode(False), torch.enable_grad():
                return call.hook.enter(self._probe, call.args, call.kwargs)
        finally:
            sites.pinned = None


def _is_orderly(event: Event) -> bool:
    if isinstance(event, Cycle):
        return event.backwards == 1 and not event.stale and not event.discarded
    return isinstance(event, Clip)


internals.hide_from_compiler(Routine.expects)
internals.hide_from_compiler(Routine.is_busy)
