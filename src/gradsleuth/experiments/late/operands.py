"""Names what the script gives to its models, and to each op of its own outside them.

A batch takes any shape, and reaches the loss by any way, but it must pass through these operands.
So the same lines repeat a step if they are given the same operands.
"""

import functools
import linecache
import os
import sys
import threading
from collections import Counter
from types import CodeType, FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader

from gradsleuth.probe.events import Backward, Call, Forward, Step
from gradsleuth.probe.hooks.forward import FAST_PATH
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops import blame
from gradsleuth.probe.ops.graph import OpGraph
from gradsleuth.probe.packages import USER
from gradsleuth.probe.sites import Sites, frames_from
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.probe.torch_api.patching import WRAPPER_FILE, Patches

# A line's later executions within one pass go unnamed, so that a long loop holds no memory.
MAX_REPEATS = 64
_TORCH = os.path.dirname(torch.__file__) + os.sep


class Operands(Observer):
    """Tells its subclass of each call, by a key that another execution of the script shares."""

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._mode, self._patches = _Mode(self), Patches()
        self._counts: Counter[str] = Counter()
        self._thread = self.busy = self.aside = 0
        self._on = self._wanted = self._has_gradients = self._closed = False
        # A function mode changes what these compute, or would be inherited by what they start.
        for owner, name in [
            *((layer, "forward") for layer in FAST_PATH),
            (torch, "compile"),
            (torch.cuda.CUDAGraph, "capture_begin"),
            (DataLoader, "__iter__"),
            # Ours goes back in beneath the probe's, which is to see the script's real frames.
            (OpGraph, "enter"),
            (internals.loader_iterator(), "__next__"),
        ]:
            self._patches.wrap(owner, name, _Aside(self, resumes=name != "capture_begin"))

    def on_operands(self, key: str, name: str, args: tuple[Any, ...], kwargs: Any) -> Any:
        """Before an op. Returns the positional arguments that it is to get."""
        return args

    def on_model(self, key: str, call: Call) -> None: ...

    def on_pass(self, key: str, backward: Backward, loss: torch.Tensor) -> None: ...

    def sleep_until(self) -> float:
        return 0

    def before_forward(self, forward: Forward, call: Call) -> None:
        self.listen(False)
        if forward.grad and (key := self._key(self.label(forward.site), "model")):
            self.on_model(key, call)

    def after_forward(self, forward: Forward, call: Call) -> None:
        self.listen(True)

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        self.listen(False)
        self._counts.clear()
        self._has_gradients = True
        self.on_pass(self.label(backward.site), backward, loss)

    def after_backward(self, backward: Backward) -> None:
        self.listen(self.probe.local.step is None)

    def before_step(self, step: Step) -> None:
        # With a closure, the pass is still to come.
        self.listen(not self._has_gradients)

    def after_step(self, step: Step) -> None:
        self._has_gradients = False
        self.listen(True)

    def on_finish(self) -> None:
        self._closed = True
        self.settle()
        self._patches.remove()

    def listen(self, wanted: bool) -> None:
        self._thread = self._thread or threading.get_ident()
        self._wanted = wanted
        self.settle()

    def settle(self) -> None:
        """torch lifts a mode off the stack while it runs, so a busy one cannot be moved."""
        if self.busy or self._thread != threading.get_ident():
            return
        ended = self._closed or self.name in self.probe.failed
        on = self._wanted and not (self.aside or ended or internals.compiler_was_used())
        if on != self._on:
            self._on = on
            (internals.insert_mode if on else internals.remove_mode)(self._mode)

    def label(self, site: int) -> str:
        found = self.probe.sites.records.get(site)
        return _label(found.file, found.line, found.column) if found else ""

    def saw(self, func: Any, args: tuple[Any, ...], kwargs: Any, frame: FrameType | None) -> Any:
        if not torch.is_grad_enabled() or self.name in self.probe.failed:
            return args
        try:
            while frame is not None and _is_between(frame.f_code):
                frame = frame.f_back
            if frame is None or self.probe.sites.package(frame.f_code) is not USER:
                return args
            name = getattr(func, "__name__", "")
            key = self._key(self.label(real_site(self.probe.sites, frame)), name)
            if not key or not internals.is_real():
                return args
            with internals.no_function_modes(), internals.no_dispatch_modes():
                return self.on_operands(key, name, args, kwargs)
        except Exception as error:
            self.probe.fail(self.name, error)
            return args

    def _key(self, label: str, name: str) -> str:
        self._counts[key := f"{label}: {name}"] += 1
        return f"{key} {self._counts[key]}" if self._counts[key] <= MAX_REPEATS else ""


def real_site(sites: Sites, frame: FrameType) -> int:
    """The user's line at or above a frame, past those through which a function mode calls."""
    users = (f for f in frames_from(frame) if sites.package(f.f_code) is USER)
    real = next((f for f in users if not blame.is_posing(f.f_code)), None)
    return sites.here(real) if real else 0


@functools.lru_cache(maxsize=4096)
def _label(file: str, line: int, column: int) -> str:
    """By the line's text, which survives an edit above it."""
    return f"{os.path.basename(file)}: {linecache.getline(file, line).strip()}: {column}"


def _is_between(code: CodeType) -> bool:
    return code.co_filename.startswith((_TORCH, "<gradsleuth"))


class _Mode(TorchFunctionMode):
    def __init__(self, owner: Operands) -> None:
        super().__init__()
        self.owner = owner

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        owner, kwargs, posing = self.owner, kwargs or {}, 0
        if internals.is_dynamo_compiling():
            return func(*args, **kwargs)
        args = owner.saw(func, args, kwargs, sys._getframe(1))
        owner.busy += 1
        try:
            call, posing = blame.from_callers((func, args, kwargs), sys._getframe(1))
            return call[0](*call[1], **call[2])
        except BaseException as error:
            for _ in range(1 + posing):
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            owner.busy -= 1


_handler = _Mode.__torch_function__
_handler.__code__ = _handler.__code__.replace(co_filename=WRAPPER_FILE)


class _Aside:
    """Takes the mode off for the length of a call, or for good."""

    def __init__(self, owner: Operands, resumes: bool) -> None:
        self._owner, self._resumes = owner, resumes

    @hide_from_compiler
    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool | None:
        return (self._move(1) and self._resumes) or None

    @hide_from_compiler
    def after(self, token: Any, result: Any) -> None:
        self._move(-1)

    failed = after

    @hide_from_compiler
    def _move(self, by: int) -> bool:
        if internals.is_dynamo_compiling():
            return False
        compiler = internals.set_eval_frame(None)
        try:
            self._owner.aside += by
            self._owner.settle()
        finally:
            internals.set_eval_frame(compiler)
        return True
