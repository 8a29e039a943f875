"""What the hooks and the observers share in one process."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import replace

import torch

from gradsleuth.probe.backlog import MAX_STEPS, Backlog
from gradsleuth.probe.dispatch import Dispatcher
from gradsleuth.probe.events import Backward, Step
from gradsleuth.probe.fits import Fits
from gradsleuth.probe.local import Local
from gradsleuth.probe.ops.graph import NAME as FLOW
from gradsleuth.probe.ops.graph import OpGraph
from gradsleuth.probe.recorder import Recorder
from gradsleuth.probe.registry import Registry
from gradsleuth.probe.schedule import Schedule
from gradsleuth.probe.sites import Sites
from gradsleuth.probe.sleep import GROWTH, Sleep
from gradsleuth.probe.subjects import Fit, LoaderState
from gradsleuth.probe.tensors import Number, readable
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.base import Record
from gradsleuth.trace.loop import Event
from gradsleuth.trace.plan import Plan
from gradsleuth.trace.process import Progress

# More backward passes than this between two steps are counted, but their losses are not averaged.
MAX_RECENT = 256
STOP_POLL_S = 0.25
CROWDED = "several threads trained at once, so only their losses and rates were followed"


class Probe(Dispatcher):
    def __init__(self, plan: Plan, sink: Callable[[list[Record]], None]) -> None:
        self.plan = plan
        self.local = Local()
        self.recorder = Recorder(sink)
        super().__init__(self.recorder.write)
        self.sites = Sites(self.write)
        self.schedule = Schedule(plan)
        self.registry = Registry(self.recorder, self)
        self.fits = Fits(self.registry, self.recorder, self.schedule, self)
        self.flow = OpGraph(self, self.registry, self.sites, self.local)
        self.sleep = Sleep(self.recorder)
        # Held while our code runs, since the script's threads share this probe.
        self.lock = threading.RLock()
        self.awake = True
        self.backlog: Backlog | None = None
        self._wants_glimpses = True
        self.wants_calls = False
        self.losses_at_hand = False
        # An evaluation has been measured since the last step.
        self.evaluating = False
        self.loaders: dict[object, LoaderState] = {}
        self.step = 0
        self.backwards = 0
        # The count of backward passes when `zero_grad` was last called.
        self.cleared_at = 0
        self.backward: Backward | None = None
        self.backward_thread = 0
        # Set by whoever can end the process; asked at each step, and now and then in between.
        self.should_stop: Callable[[], bool] = lambda: False
        self.halt: Callable[[], None] = lambda: None
        self._recent: deque[Backward] = deque(maxlen=MAX_RECENT)
        self.next_poll = 0.0
        # The count of backward passes on waking, with one that was under way.
        self._woke_at = 0
        # A cause has woken the probe, and no whole step has been watched since.
        self._woken = False
        self._wanted_step = math.inf
        self._rank = (0, 1)
        self.crashed = self.crowded = self.finished = False

    def check_alone(self) -> bool:
        """Whether no other thread is in a backward pass. If one is, the probe sleeps for good.

        autograd writes gradients without the interpreter's lock, so reading one could crash.
        """
        busy = self.backward is not None and self.backward_thread != self.local.thread
        if busy and not self.crowded and not internals.in_backward():
            self.crowded, self.awake, self.flow.allowance = True, False, 0
            self.switch_off(FLOW, ("series", "non-finite"), CROWDED)
            self.failed |= {"forward", "loss"}
            for fit in self.fits.recorded:
                fit.near_input = None
        return not self.crowded

    def count(self, event: Event) -> None:
        self.recorder.count(event, self.step)
        if self.awake:
            self.sleep.note(event)

    def count_for(self, step: Step, event: Event) -> None:
        """Count what describes a step, unless the probe slept through a part of it."""
        if self.is_whole(step.fit):
            self.count(event)

    def is_whole(self, fit: Fit) -> bool:
        return self.awake and fit.backwards_before >= self._woke_at

    def wake_for(self, cause: Hashable, growth: float = GROWTH) -> bool:
        """Wake, unless the cause is usual or has done so lately. Says whether it is awake."""
        if self.awake or self.sleep.is_due(cause, self.step):
            self.sleep.heed(cause, self.step, growth)
            self.wake()
        return self.awake

    def wake(self, by_schedule: bool = False) -> None:
        if not self.awake and not self.crowded:
            local = self.local
            self.awake, self._woken = True, not by_schedule
            self._woke_at = self.backwards + bool(local.calls or local.unwatched)
            local.calls, local.labels = {}, None
            self.emit("on_wake")

    def is_at_hand(self, tensor: torch.Tensor) -> bool:
        """Reading a value is free on a CPU, and a wait on any other device."""
        return tensor.is_cpu if self.plan.synchronous is None else self.plan.synchronous

    def can_read(self, tensor: torch.Tensor) -> bool:
        return self.schedule.sampled or self.is_at_hand(tensor)

    def number(self, value: object) -> Number | None:
        scalar = readable(value)
        if scalar is None or scalar.numel() != 1:
            return None
        # The copy is safe from a later `loss /= n`.
        return float(scalar.item()) if self.can_read(scalar) else scalar.clone()

    def note_backward(self, backward: Backward) -> None:
        self.backwards += 1
        self._recent.append(backward)
        if self.crowded:
            self.local.backwards = [*self.local.backwards[-MAX_RECENT:], backward]

    def tell_calls(self) -> None:
        if self.wants_calls:
            self.emit("on_unwatched_calls", self.local.calls)

    def begin_step(self, fit: Fit, site: int) -> Step:
        step = Step(fit, site, fit.pace.deep and self.awake, fit.pace.sampled and self.awake)
        if self.awake:
            self.emit("before_step", step)
        return step

    def end_step(self, step: Step) -> None:
        fit, habits, whole = step.fit, step.fit.habits, self.is_whole(step.fit)
        step.backwards = since = self._backwards_for(fit)
        if self.crowded:
            self.fits.stepping(fit, step.site)
            habits.backward_sites.update(backward.site for backward in since)
        elif self.awake:
            self.fits.stepping(fit, step.site)
            self.emit("after_step", step)
            habits.backward_sites.update(backward.site for backward in step.backwards)
        own = [backward for backward in since if backward.site in habits.backward_sites]
        odd = not whole and (fit, len(own)) not in habits.usual
        cleared = min(max(self.cleared_at - fit.backwards_before, 0), len(own)) if odd else 0
        if not self.awake:
            step.backwards = own[cleared:] or own
            self.emit("on_unwatched_step", step)
        if odd:
            self.emit("on_odd_step", replace(step, backwards=own), cleared)
        # Two optimizers that share one backward make one update between them.
        if not step.backwards or not step.backwards[-1].counted:
            self.step += 1
        for backward in step.backwards:
            backward.used = backward.counted = True
        self.fits.stepped(fit)
        self.schedule.stepped(fit.pace, fit.steps, self.step, self.flow.size)
        if whole:
            self._end_watched_step(fit, len(own))
        else:
            self._end_unwatched_step(fit, len(own), odd)
        if self.plan.steps is not None and self.step >= self.plan.steps:
            self.halt()
        self.tick()
        # A hook does not ask whether it has failed before it adds to a backlog.
        if own and not (self.awake or self._wants_glimpses or self.failed or odd):
            self._open_backlog(fit, own)

    def _open_backlog(self, fit: Fit, backwards: list[Backward]) -> None:
        optimizer, last = fit.optimizer and fit.optimizer(), backwards[-1]
        ends = (self._wanted_step, self.plan.steps or math.inf)
        room = min(
            MAX_STEPS,
            self.schedule.steps_left(fit.pace, fit.steps, self.step),
            min(ends) - self.step - 1,
        )
        plain = len(fit.habits.backward_sites) == 1 and self.sleep.is_alone(fit.habits, self.step)
        if plain and room > 0 and optimizer is not None and last.value is not None:
            at_hand = self.losses_at_hand
            self.backlog = Backlog(
                fit, id(optimizer), last.site, len(backwards), int(room), at_hand, fit.pace.ceiling
            )

    def catch_up(self) -> None:
        """Work off the backlog, and bring the step under way to where it would be without one."""
        backlog, self.backlog = self.backlog, None
        if backlog is None:
            return
        fit, steps = backlog.fit, len(backlog.steps)
        self.step -= steps
        self.emit("on_plain_steps", backlog)
        self.step += steps
        if steps:
            self.backwards += steps * backlog.backwards
            self.fits.stepped(fit, steps)
            self.sleep.missed(fit.habits, self.step, steps)
        for scheduler, times in Counter(backlog.schedulers).items():
            self.emit("on_scheduler_step", scheduler, None, [], times)
        self.cleared_at = self.backwards + backlog.cleared_after
        for loss in backlog.losses:
            self.note_backward(Backward(backlog.site, loss, False, False))
        if backlog.opened:
            self.local.step, self.local.step_frame = self.begin_step(fit, fit.step_site), 0
        for loader in filter(None, [self.local.loader]):
            self.recorder.update(loader, loader.snapshot)

    def _end_watched_step(self, fit: Fit, backwards: int) -> None:
        self.sleep.note((fit, backwards))
        self.sleep.watched(fit.habits, self.step, fair=not self._woken)
        self._woken = False
        self.flow.forget_unless(self.schedule.credit > 0)
        if self.schedule.sampled or not self.sleep.may_begin(self.step):
            return
        self._wanted_step = min(self.ask("sleep_until"), default=math.inf)
        self._wants_glimpses = any(self.ask("wants_glimpses"))
        self.wants_calls = any(self.ask("wants_calls"))
        self.awake = self._wanted_step <= self.step

    def _end_unwatched_step(self, fit: Fit, backwards: int, odd: bool) -> None:
        self.sleep.missed(fit.habits, self.step, as_usual=int(not odd and not self.crowded))
        self._woke_at = min(self._woke_at, self.backwards)
        if self.schedule.sampled or self.step >= self._wanted_step:
            self.wake(by_schedule=True)
        elif odd:
            self.wake_for((fit, backwards))

    def skip_step(self, fit: Fit) -> None:
        for backward in self._backwards_for(fit):
            backward.used = True
        fit.skipped += 1
        fit.backwards_before = self.backwards
        self.fits.changed(fit)
        self.emit("on_skipped_step", fit)

    def _backwards_for(self, fit: Fit) -> list[Backward]:
        if self.crowded:
            own, self.local.backwards = self.local.backwards, []
            return own
        since = min(self.backwards - fit.backwards_before, len(self._recent))
        return [self._recent[-back] for back in range(since, 0, -1)]

    def is_due(self) -> bool:
        """Whether `tick` has anything to do."""
        now = time.monotonic()
        if now < self.next_poll:
            return False
        if now >= self.recorder.due or self.should_stop():
            return True
        self.next_poll = now + STOP_POLL_S
        return False

    def tick(self) -> None:
        if self.is_due():
            self.next_poll = time.monotonic() + STOP_POLL_S
            if self.should_stop():
                self.halt()
            if time.monotonic() >= self.recorder.due:
                self.flush()

    def note_rank(self) -> None:
        if size := internals.group_size():
            self._rank = (torch.distributed.get_rank(), size)

    def flush(self, ending: str = "") -> None:
        self.emit("on_flush")
        self.sleep.settle()
        self.note_rank()
        progress = Progress(
            self.step,
            self.backwards,
            time.monotonic() - self.recorder.started,
            *self._rank,
            ending,
            internals.compiler_was_used(),
        )
        self.recorder.update(Progress, lambda: progress)
        self.recorder.flush()

    def finish(self, ending: str) -> None:
        if self.finished:
            return
        self.finished = True
        self.halt = lambda: None
        self.flow.leave()
        with internals.no_function_modes():
            self.emit("on_finish")
            self.flush(ending)
