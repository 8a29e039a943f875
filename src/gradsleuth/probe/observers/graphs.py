"""Follows each forward pass's graph: whether a backward used it, and how long it lives."""

import math
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch

from gradsleuth.probe.events import Call, Forward, Loss, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops import autograd
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import tensors_in
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.loop import Pass, Retained

MAX_OUTPUTS = 8
# A pile of unused graphs is measured, once, when it reaches this size.
MEASURE_AT = 4
MAX_BACKWARD_FORWARDS = 64


@dataclass(slots=True, eq=False)
class _Pile:
    """The live graphs from one line."""

    site: int
    unused: int = 0
    # Live graphs that backward has been through, counted by the step that made them.
    spent: dict[int, int] = field(default_factory=dict)
    most_unused: int = 0
    most_spent: int = 0
    bytes_each: int = 0
    ever_used: bool = False
    loss_site: int = 0
    step: int = 0

    def record(self) -> Retained:
        return Retained(
            self.site,
            self.step,
            self.most_unused,
            self.bytes_each,
            self.most_spent,
            self.ever_used,
            self.loss_site,
        )


class _Mark:
    """A hook on a graph node. Backward calls it, and it dies with the graph."""

    __slots__ = ("forward", "pile", "probe")

    def __init__(self, probe: Probe, forward: Forward, pile: _Pile) -> None:
        self.probe, self.forward, self.pile = probe, forward, pile

    def __call__(self, gradients: Any) -> None:
        forward, pile, backward = self.forward, self.pile, self.probe.backward
        if not forward.used:
            forward.used = pile.ever_used = True
            pile.unused -= 1
            pile.spent[forward.step] = pile.spent.get(forward.step, 0) + 1
        known = backward.forwards if backward is not None else None
        if known is not None and len(known) < MAX_BACKWARD_FORWARDS and forward not in known:
            known.append(forward)

    def __del__(self) -> None:
        # This may run at any point of the script, or while the interpreter is shutting down.
        try:  # noqa: SIM105
            self._release()
        except Exception:
            pass

    def _release(self) -> None:
        forward, pile = self.forward, self.pile
        if not forward.used:
            pile.unused -= 1
            self.probe.count(Pass(forward.site, forward.model.id, True, forward.training))
        elif pile.spent[forward.step] == 1:
            del pile.spent[forward.step]
        else:
            pile.spent[forward.step] -= 1


internals.hide_from_compiler(_Mark.__call__)
internals.hide_from_compiler(_Mark.__del__)
internals.hide_from_compiler(_Mark._release)


class Graphs(Observer):
    name = "graphs"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._piles: dict[tuple[int, bool], _Pile] = {}
        self._latest: _Pile | None = None
        # The latest step left more spent graphs alive than any before it.
        self._growing = False
        self._input: weakref.ref[torch.Tensor] | None = None

    def sleep_until(self) -> float:
        return (
            0 if self._growing or (self._latest is not None and self._latest.unused) else math.inf
        )

    def after_forward(self, forward: Forward, call: Call) -> None:
        output = call.output
        outputs = [output] if type(output) is torch.Tensor else list(tensors_in(output))
        graphed = [tensor for tensor in outputs[:MAX_OUTPUTS] if tensor.grad_fn is not None]
        if not graphed or not forward.grad:
            self._latest = None
            self.probe.count(Pass(forward.site, forward.model.id, False, forward.training))
            return
        pile = self._piles.get(key := (forward.site, forward.training))
        if pile is None:
            pile = self._piles[key] = _Pile(forward.site)
        self._latest = pile
        if (given := call.input) is not None and type(given) is torch.Tensor:
            forward.same_input = self._input is not None and self._input() is given
            self._input = weakref.ref(given)
        if pile.unused >= pile.most_unused and not pile.ever_used:
            self._grew(pile, graphed[0])
        pile.unused += 1
        mark = _Mark(self.probe, forward, pile)
        for tensor in graphed:
            internals.lasting_node(tensor).register_prehook(mark)

    def _grew(self, pile: _Pile, output: torch.Tensor) -> None:
        pile.most_unused = pile.unused + 1
        if pile.most_unused == MEASURE_AT:
            pile.step = self.probe.step
            pile.bytes_each = autograd.saved_bytes(output, 0)
        if pile.most_unused >= MEASURE_AT:
            self.probe.recorder.update(pile, pile.record)

    def on_loss(self, loss: Loss) -> None:
        if self._latest is not None:
            self._latest.loss_site = loss.site

    def after_step(self, step: Step) -> None:
        pile = self._latest
        self._growing = pile is not None and len(pile.spent) > pile.most_spent
        if pile is not None and self._growing:
            pile.most_spent = len(pile.spent)
            if pile.most_spent >= MEASURE_AT:
                self.probe.recorder.update(pile, pile.record)

    def on_finish(self) -> None:
        for pile in self._piles.values():
            if pile.ever_used and pile.most_unused >= MEASURE_AT:
                self.probe.recorder.update(pile, pile.record)
