"""A digest of every step, and of each tensor in the first step and in those that the plan names."""

import zlib
from collections import defaultdict
from collections.abc import Iterable

import torch

from gradsleuth.probe.data.batches import outputs_of
from gradsleuth.probe.events import Backward, Call, Forward, Loss, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops.graph import Made, Op
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import ParamState
from gradsleuth.probe.tensors import gradient_values, readable, sample
from gradsleuth.trace.audit import Fingerprints, Mark, Marks, Stage

# A mark reads so many elements of a tensor, and the digest of a step so many of each weight.
MARKED, WEIGHED = 1 << 18, 1 << 10
MAX_MARKS = 10_000


def digest_of(tensor: torch.Tensor, most: int = MARKED) -> int:
    # Memory that NumPy has seen can no longer be resized, as FSDP2 does with its weights.
    values = sample(tensor, most).to("cpu", copy=True).contiguous()
    # NumPy has no bfloat16, and adding zero makes the two zeros one.
    plain = (values.float() if values.dtype is torch.bfloat16 else values).numpy()
    return zlib.crc32((plain + 0).tobytes())


class Fingerprinter(Observer):
    name = "fingerprints"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._wanted = {0, *probe.plan.deep_steps}
        self._steps: dict[int, int] = defaultdict(int)
        self._marks: dict[int, list[Mark]] = defaultdict(list)
        # In a marked step: the places of the ops' marks, and the names of layers and weights.
        self._places: dict[Made, int] = {}
        self._layers: dict[int, str] = {}
        self._weights: dict[ParamState, str] = {}

    @property
    def _is_marked(self) -> bool:
        return self.probe.step in self._wanted

    def sleep_until(self) -> float:
        return 0

    def _mark(
        self, stage: Stage, name: str, site: int, value: object, parents: Iterable[Made | None] = ()
    ) -> bool:
        marks = self._marks[self.probe.step]
        if (tensor := readable(value)) is None or (stage == "op" and len(marks) >= MAX_MARKS):
            return False
        values = sample(tensor, MARKED).to("cpu", torch.float64).nan_to_num(0, 0, 0)
        wave = torch.arange(len(values), dtype=torch.float64, device="cpu").cos()
        size, lean = (float(n) / len(values) ** 0.5 for n in (values.norm(), values @ wave))
        places = tuple(self._places[made] for made in parents if made in self._places)
        marks.append(Mark(stage, name, site, digest_of(tensor), tensor.numel(), size, lean, places))
        return True

    def before_forward(self, forward: Forward, call: Call) -> None:
        if not (self._is_marked and forward.grad):
            return
        owner = forward.model.ref() or call.module
        for name, layer in owner.named_modules():
            self._layers[id(layer)] = type(layer).__name__ if name.isdigit() else name
        for name, weight in owner.named_parameters():
            state = self.probe.registry.find(weight)
            if state is not None and state not in self._weights:
                self._weights[state] = name
                self._mark("weights", name, state.record.site, weight)
        if call.input is not None and not call.input.requires_grad:
            self._mark("data", "", forward.site, call.input)

    def on_op(self, op: Op) -> None:
        if self._is_marked and self.probe.flow.tracing:
            made = op.made
            layer = self._layers.get(id(self.probe.local.module)) if made.layer_site else None
            site = made.layer_site if layer else made.site
            if self._mark("op", layer or op.name, site, op.output, made.parents):
                self._places[made] = len(self._marks[self.probe.step]) - 1

    def after_forward(self, forward: Forward, call: Call) -> None:
        for output in outputs_of(call.output) if self._is_marked and forward.grad else ():
            self._mark("output", "", forward.site, output)

    def on_loss(self, loss: Loss) -> None:
        if self._is_marked and loss.prediction.requires_grad:
            self._mark("labels", "", loss.site, loss.target)

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        if (value := readable(loss)) is not None:
            self._steps[self.probe.step] += digest_of(value)
        if self._is_marked:
            self._mark("loss", "", backward.site, loss, [self.probe.flow.made(loss)])

    def after_backward(self, backward: Backward) -> None:
        if self._is_marked:
            self._mark_gradients("gradient", backward.site)

    def _mark_gradients(self, stage: Stage, site: int) -> None:
        for state, name in reversed(self._weights.items()):
            if (weight := state.tensor()) is not None:
                self._mark(stage, name, site, gradient_values(weight))

    def before_step(self, step: Step) -> None:
        if self._is_marked:
            self._mark_gradients("clipped", step.site)
            for group in step.fit.param_groups():
                rate = torch.tensor(float(group.get("lr", 0)), dtype=torch.float64, device="cpu")
                self._mark("rate", "", step.fit.site, rate)

    def after_step(self, step: Step) -> None:
        for state in step.fit.params:
            if (weight := readable(state.tensor())) is None:
                continue
            self._steps[self.probe.step] += digest_of(weight, WEIGHED)
            if self._is_marked:
                name = self._weights.get(state, state.record.name)
                self._mark("update", name, step.fit.site or step.site, weight)
        self._places.clear()
        if self.probe.step + 1 in self._wanted or self._is_marked:
            self._weights.clear()

    def on_finish(self) -> None:
        digests = (self._steps[step] % 2**32 for step in range(self.probe.step))
        self.probe.write(Fingerprints(tuple(digests)))
        for step, marks in self._marks.items():
            self.probe.write(Marks(step, tuple(marks)))
