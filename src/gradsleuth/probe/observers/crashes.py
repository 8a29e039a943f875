"""What was at hand when an exception came out of torch."""

import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from msgspec.structs import replace

from gradsleuth.probe.events import Backward, Call, Forward, Loss, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.observers.loss_facts import describe, is_out_of_domain
from gradsleuth.probe.packages import USER
from gradsleuth.probe.registry import members
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import dtype_name, tensors_in
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.process import Crash, Operand

# A batch-size search may catch thousands.
MAX_CAUGHT = 32
MAX_MESSAGE = 600
_MIXED = re.compile(r"device|dtype|type|Tensor")


class Crashes(Observer):
    name = "crashes"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._caught = 0
        self._forward: Forward | None = None
        self._backward: Backward | None = None
        self._step_site = 0
        self._last: tuple[int, Crash] | None = None
        # The line of a loss whose kernel is going to fail its assertion.
        self._refusing_site = 0

    def before_forward(self, forward: Forward, call: Call) -> None:
        self._forward = forward

    def before_loss(self, loss: Loss) -> None:
        """A GPU raises later and from another line, and by then its tensors cannot be read."""
        if not loss.prediction.is_cpu and self.probe.schedule.sampled and is_out_of_domain(loss):
            self._describe(loss)
            self._refusing_site = loss.site

    def _describe(self, loss: Loss) -> None:
        made = self.probe.flow.made(loss.prediction)
        if (facts := describe(loss, self.probe.step, made, raised=True)) is not None:
            self.probe.write(facts)

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        self._backward = backward

    def sleep_until(self) -> float:
        self._backward = None
        return math.inf

    def after_step(self, step: Step) -> None:
        self._step_site = step.site

    def on_error(self, phase: str, error: BaseException, subject: Any) -> None:
        probe, forward, backward = self.probe, self._forward, self._backward
        if not isinstance(error, Exception):
            return
        known = self._last is not None and self._last[0] == id(error)
        if known and self._last is not None:
            if phase == "other" and not self._last[1].uncaught:
                self._write(error, replace(self._last[1], uncaught=True))
            return
        self._caught += 1
        if phase != "other" and self._caught > MAX_CAUGHT:
            return
        late = internals.is_kernel_assertion(error)
        if isinstance(subject, Loss) and not late:
            self._describe(subject)
        message = str(error)[:MAX_MESSAGE]
        mixed = not late and _MIXED.search(message) is not None
        crash = Crash(
            step=probe.step,
            site=probe.sites.of_traceback(error.__traceback__) or probe.sites.here(),
            phase=phase,
            kind=type(error).__name__,
            message=message.encode(errors="replace").decode(),
            call_site=forward.site if forward else 0,
            no_grad=forward is not None and not forward.grad,
            model=forward.model.id if forward else 0,
            operands=tuple(self._operands(error, subject)) if mixed else (),
            step_site=self._step_site if phase == "backward" else 0,
            stepped_since_forward=backward is not None
            and any(used.step < probe.step for used in backward.forwards),
            uncaught=phase == "other",
        )
        if late and self._refusing_site:
            crash = replace(crash, site=self._refusing_site, phase="loss")
        self._write(error, crash)

    def _write(self, error: BaseException, crash: Crash) -> None:
        self._last, self.probe.crashed = (id(error), crash), True
        self.probe.write(crash)
        self.probe.recorder.hurry()

    def _operands(self, error: BaseException, subject: Any) -> Iterator[Operand]:
        if isinstance(subject, Loss):
            yield _operand("prediction", "input", subject.prediction)
            yield _operand("target", "target", subject.target)
        elif isinstance(subject, Call):
            for index, tensor in enumerate(tensors_in((subject.args, subject.kwargs))):
                yield _operand(str(index), "input", tensor)
            yield from self._held_by(subject.module)
        # The frame has ended, so reading its variables changes nothing.
        traceback, innermost = error.__traceback__, None
        while traceback is not None:
            if self.probe.sites.package(traceback.tb_frame.f_code) is USER:
                innermost = traceback.tb_frame
            traceback = traceback.tb_next
        for name, value in list(innermost.f_locals.items())[:256] if innermost else ():
            if issubclass(type(value), torch.Tensor):
                yield _operand(name, "local", value)

    def _held_by(self, model: torch.nn.Module) -> Iterator[Operand]:
        seen = set()
        for path, module in model.named_modules():
            info = self.probe.registry.info(module)
            attributes = ((k, v) for k, v in vars(module).items() if isinstance(v, torch.Tensor))
            listed = (
                (name, weight)
                for name, value in vars(module).items()
                if name != "_modules"
                for layer in members(value)
                if isinstance(layer, torch.nn.Module)
                for weight in layer.parameters()
            )
            for role, held, site in (
                ("listed", listed, info.class_site or info.site),
                ("parameter", module.named_parameters(recurse=False), info.site),
                ("buffer", module.named_buffers(recurse=False), info.site),
                ("attribute", attributes, info.class_site or info.site),
            ):
                for name, tensor in held:
                    operand = _operand(f"{path}.{name}".lstrip("."), role, tensor, site)
                    # One parameter of each kind tells as much as all of them.
                    if (
                        key := (role, operand.device, operand.dtype)
                    ) not in seen or role == "attribute":
                        seen.add(key)
                        yield operand


def _operand(name: str, role: str, tensor: torch.Tensor, site: int = 0) -> Operand:
    return Operand(name, role, str(tensor.device), dtype_name(tensor), site)
