"""Evaluations that call no module, as when a recommender multiplies its two tables of weights."""

import torch

from gradsleuth.probe.data.held_out import Sums, best_of_top
from gradsleuth.probe.events import Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops.comparisons import guess_and_truth
from gradsleuth.probe.ops.graph import Op
from gradsleuth.probe.state import Probe
from gradsleuth.trace.measures import Evaluation

# After so many calls of `eval()` from one line that led to nothing, its ops are left alone.
TRIES = 2


class DirectUse(Observer):
    name = "evaluations"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._tries: dict[int, int] = {}
        # The line of the `eval()` call whose ops are being followed.
        self._site = 0
        self._sums: Sums | None = None

    def on_eval_mode(self, site: int) -> None:
        tries = self._tries.get(site, 0)
        if self.probe.step and tries < TRIES and self.probe.wake_for(("eval", site)):
            self._site, self._tries[site] = site, tries + 1
            self.probe.flow.tail()

    def before_forward(self, forward: Forward, call: Call) -> None:
        self._site, self._sums = 0, None

    def after_step(self, step: Step) -> None:
        self._site, self._sums = 0, None

    def on_op(self, op: Op) -> None:
        made = op.made
        if not self._site or made.grad:
            return
        if made.source is None and (model := made.params and made.params[0].model) and model.fit:
            if self._sums is None:
                forward = Forward(model, made.site, self.probe.step, False, False, None, -1)
                seen = Evaluation(model.id, made.site, forward.step, model.fit.id, model.fit.steps)
                self._sums = Sums(seen, [forward])
            made.source = self._sums.forwards[0]
        elif op.name == "eq" and self._sums and (found := guess_and_truth(op, self.probe.flow)):
            self._add(self._sums, *found[:2])

    def _add(self, sums: Sums, guess: torch.Tensor, truth: torch.Tensor) -> None:
        if guess.is_floating_point():
            return
        sums.add_decisions(*best_of_top(guess, truth, 0), classes=0)
        if sums.judged:
            self.probe.write(sums.finish(1))
            self._tries[self._site], self._site = 0, 0
