"""What the hooks and the observers share in one process."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

from gradsleuth.probe.events import Backward, Forward, LoaderState, Observer, Step
from gradsleuth.probe.fits import Fit, Fits
from gradsleuth.probe.ops.graph import Dataflow
from gradsleuth.probe.recorder import Recorder
from gradsleuth.probe.registry import Registry
from gradsleuth.probe.routine import Routine
from gradsleuth.probe.schedule import Sampler
from gradsleuth.probe.sites import Sites
from gradsleuth.probe.tensors import Number, readable
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.base import Record
from gradsleuth.trace.loop import Event
from gradsleuth.trace.plan import Plan
from gradsleuth.trace.process import ObserverFailed, Progress

# More backward passes than this between two steps are counted, but their losses are not averaged.
MAX_RECENT = 256
STOP_POLL_S = 0.25

_EVENTS = tuple(
    name for name, value in vars(Observer).items() if name[0] != "_" and callable(value)
)
SomeObserver = TypeVar("SomeObserver", bound=Observer)


class Local(threading.local):
    """Where this thread is within the training loop."""

    forward: Forward | None = None
    # The innermost running module, followed only while `detailed`.
    module: torch.nn.Module | None = None
    detailed = False
    loss_module: torch.nn.Module | None = None
    in_loss = False
    in_loader = False
    starting_epoch = False
    in_scheduler = 0
    setting_mode = False
    loader: LoaderState | None = None
    batch = -1
    step: Step | None = None
    step_frame = 0
    # What GradScaler was last asked to scale.
    unscaled: torch.Tensor | None = None


class Probe:
    def __init__(self, plan: Plan, sink: Callable[[list[Record]], None]) -> None:
        self.plan = plan
        self.local = Local()
        self.recorder = Recorder(sink)
        self.write = self.recorder.write
        self.sites = Sites(self.write)
        self.registry = Registry(self)
        self.fits = Fits(self)
        self.sampler = Sampler(plan)
        self.flow = Dataflow(self)
        self.routine = Routine(self)
        self.loaders: dict[object, LoaderState] = {}
        self.step = 0
        self.backwards = 0
        self.backward: Backward | None = None
        self.failed: set[str] = set()
        # Set by whoever can end the process; asked at each step, and now and then in between.
        self.should_stop: Callable[[], bool] = lambda: False
        self.halt: Callable[[], None] = lambda: None
        self._recent: deque[Backward] = deque(maxlen=MAX_RECENT)
        self._observers: list[Observer] = []
        self._handlers: dict[str, list[tuple[str, Callable[..., Any]]]] = {}
        self._next_poll = 0.0
        self._rank = (0, 1)
        self.crashed = self.finished = False

    def listen(self, kinds: Iterable[type[Observer]]) -> None:
        for kind in kinds:
            try:
                self._observers.append(kind(self))
            except Exception as error:
                self.fail(kind.name, error)
        self._route()

    def observer(self, kind: type[SomeObserver]) -> SomeObserver | None:
        return next((o for o in self._observers if isinstance(o, kind)), None)

    def observers_can_rest(self) -> bool:
        for name, can_rest in self._handlers["can_rest"]:
            try:
                if not can_rest():
                    return False
            except Exception as error:
                self.fail(name, error)
                return False
        return True

    def emit(self, event: str, *args: Any) -> None:
        for name, handler in self._handlers[event]:
            try:
                handler(*args)
            except Exception as error:
                self.fail(name, error)

    def fail(self, name: str, error: Exception) -> None:
        # The script is about to meet the same error, and it is the script's.
        if name not in self.failed and not internals.is_kernel_assertion(error):
            self.failed.add(name)
            self.write(ObserverFailed(name, _describe(error)))
            self._route()

    def _route(self) -> None:
        self._observers = [o for o in self._observers if o.name not in self.failed]
        self._handlers = {
            event: [
                (o.name, getattr(o, event))
                for o in self._observers
                if getattr(type(o), event) is not getattr(Observer, event)
            ]
            for event in _EVENTS
        }

    def count(self, event: Event) -> None:
        self.recorder.count(event, self.step)
        if self.routine.followed:
            self.routine.counted(event)

    def is_at_hand(self, tensor: torch.Tensor) -> bool:
        """Reading a value is free on a CPU, and a wait on any other device."""
        return tensor.is_cpu if self.plan.synchronous is None else self.plan.synchronous

    def can_read(self, tensor: torch.Tensor) -> bool:
        return self.sampler.sampled or self.is_at_hand(tensor)

    def number(self, value: object) -> Number | None:
        scalar = readable(value)
        if scalar is None or scalar.numel() != 1:
            return None
        # The copy is safe from a later `loss /= n`.
        return float(scalar.item()) if self.can_read(scalar) else scalar.clone()

    def note_backward(self, backward: Backward) -> None:
        self.backwards += 1
        self._recent.append(backward)

    def begin_step(self, fit: Fit, site: int) -> Step:
        step = Step(fit, site, fit.pace.deep, fit.pace.sampled)
        self.emit("before_step", step)
        return step

    def end_step(self, step: Step) -> None:
        fit = step.fit
        step.backwards = self._backwards_for(fit)
        self.fits.stepping(fit, step.site)
        self.emit("after_step", step)
        # Two optimizers that share one backward make one update between them.
        if not step.backwards or not step.backwards[-1].counted:
            self.step += 1
        for backward in step.backwards:
            backward.used = backward.counted = True
        self.fits.stepped(fit)
        self.sampler.stepped(fit.pace, fit.steps, self.step, self.flow.size)
        self.flow.reset()
        self.routine.stepped(step)
        if self.plan.steps is not None and self.step >= self.plan.steps:
            self.halt()
        self.tick()

    def skip_step(self, fit: Fit) -> None:
        for backward in self._backwards_for(fit):
            backward.used = True
        fit.skipped += 1
        fit.backwards_before = self.backwards
        self.fits.changed(fit)
        self.emit("on_skipped_step", fit)

    def _backwards_for(self, fit: Fit) -> list[Backward]:
        since = min(self.backwards - fit.backwards_before, len(self._recent))
        return [self._recent[-back] for back in range(since, 0, -1)]

    def tick(self) -> None:
        now = time.monotonic()
        if now >= self._next_poll:
            self._next_poll = now + STOP_POLL_S
            if self.should_stop():
                self.halt()
            if now >= self.recorder.due:
                self.flush()

    def note_rank(self) -> None:
        if size := internals.group_size():
            self._rank = (torch.distributed.get_rank(), size)

    def flush(self, ending: str = "") -> None:
        self.emit("on_flush")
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
            self.routine.inside = False
            self.routine.wake()
            self.emit("on_finish")
            self.flush(ending)


def _describe(error: Exception) -> str:
    traceback = error.__traceback__
    place = ""
    while traceback is not None:
        module = traceback.tb_frame.f_globals.get("__name__", "")
        if module.startswith("gradsleuth"):
            place = f" in {module}:{traceback.tb_lineno}"
        traceback = traceback.tb_next
    return f"{type(error).__name__}: {str(error)[:200]}{place}"
