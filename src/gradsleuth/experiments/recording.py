"""What is gathered about one training while it runs, and the experiments made on it afterwards."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import replace
from torch import Tensor
from torch.optim import Optimizer

from gradsleuth.experiments.checks import rates
from gradsleuth.experiments.checks.examples import Collection
from gradsleuth.experiments.checks.gradients import check_gradients
from gradsleuth.experiments.checks.ignored import check_inputs_used
from gradsleuth.experiments.checks.leak import check_future_leak
from gradsleuth.experiments.checks.learners import TapeLearner
from gradsleuth.experiments.checks.mixing import check_batch_mixing
from gradsleuth.experiments.checks.overfit import overfit
from gradsleuth.experiments.standing import Standing
from gradsleuth.experiments.state import clone_optimizer, no_autocast
from gradsleuth.experiments.tape.frozen import Frozen
from gradsleuth.experiments.tape.memory import (
    OutOfMemory,
    is_big,
    is_out_of_memory,
    start_of_small_end,
)
from gradsleuth.experiments.tape.ops import Inconclusive, Tape
from gradsleuth.experiments.tape.replay import Program
from gradsleuth.messages.phrases import count
from gradsleuth.trace.experiments import (
    Dependence,
    GradientCheck,
    LabelAudit,
    Overfit,
    Place,
    RateSweep,
    Reference,
    Result,
)

# Each holds one batch. The sweep trains on most of them and holds the others out.
MAX_TAPES = 40
# Once they hold this much, only those that a sweep needs are added.
HEAVY_TAPES_BYTES = 96 << 20
# A step that cannot be recorded this many times never will be.
MAX_REFUSALS = 4
# An input that classifier-free guidance drops at random is not dropped from all of these.
TAPES_FOR_INPUTS = 12
# More steps go round the same few batches too often.
MAX_SWEEP_STEPS = 120
# Steps beyond the usual number are taken only while the sweep stays this short.
USUAL_SWEEP_STEPS, QUICK_SECONDS = 60, 3.0
# What a sweep usually costs, in trainings, with its optimizer steps and held-out scores.
SWEEP_COST = 20
# The same for three rates alone, and the fewest steps that give figures worth showing.
NEARBY_COST, MIN_NEARBY_STEPS = 6, 6
# All the experiments, at their shortest, take about as long as so many replays of a step.
LEAST_REPLAYS = 240
# The share of the remaining time that one experiment may take.
TIME_SHARE = 0.35
_TURNS = "two optimizers take turns, as in a GAN"
Some = TypeVar("Some", bound=Result)


@dataclass(eq=False)
class Recording:
    """One optimizer, or several that step on the same backward pass."""

    fit: int
    parameters: list[Tensor] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    # Their values before the first step.
    weights: list[Tensor] = field(default_factory=list)
    # Clones for `weights`, as they were before the first step, with each group at its peak rate.
    optimizers: list[Optimizer] = field(default_factory=list)
    no_sweep: str = "there is no optimizer that can be cloned"
    # The clones' groups, by the id of the fit whose rates they follow.
    groups: dict[int, list[dict[str, Any]]] = field(default_factory=dict)
    batches_per_step: int = 1
    max_norm: float | None = None
    steps: int = 0
    # Another training's steps come between this one's, as in a GAN.
    takes_turns: bool = False
    room: int = 0
    frozen: Frozen = field(default_factory=Frozen)
    # The weights that the first tape was recorded at, where its shapes do not hold at the first.
    recorded_at: list[Tensor] = field(default_factory=list)
    tapes: list[Tape] = field(default_factory=list)
    refusals: list[Inconclusive] = field(default_factory=list)
    rows: Collection = field(default_factory=Collection)
    held_out: Collection = field(default_factory=Collection)
    loss: Place | None = None
    standing: Standing = field(default_factory=Standing)

    @property
    def wants_tapes(self) -> bool:
        enough = 2 if self.takes_turns else MAX_TAPES
        if sum(tape.size for tape in self.tapes) > HEAVY_TAPES_BYTES:
            enough = min(enough, rates.MIN_BATCHES_TO_HOLD_OUT)
        return len(self.tapes) < enough and len(self.refusals) < MAX_REFUSALS

    @property
    def least_seconds(self) -> float:
        replay = min((tape.seconds for tape in self.tapes), default=0.0)
        return LEAST_REPLAYS * self.batches_per_step * replay

    def note_weights(self, tape: Tape, weights: Sequence[Tensor]) -> None:
        """The first ones are better, since one step at too high a rate can kill a network."""
        if self.tapes:
            return
        try:
            with no_autocast(self.weights):
                Program(tape, [tape.loss]).run(self.weights)
            self.recorded_at = []
        except Inconclusive:
            self.recorded_at = [weight.detach().clone() for weight in weights]

    def release(self, optimizer: Optimizer | None) -> None:
        """Free a big model's trained weights, its gradients and the user's optimizer's state."""
        if not is_big(self.weights):
            return
        if optimizer is not None:
            optimizer.state.clear()
        for parameter, first in zip(self.parameters, self.weights, strict=True):
            with contextlib.suppress(RuntimeError):  # It may have moved to another device.
                parameter.grad, parameter.data = None, first

    def experiments(
        self, deadline: float, *, only_gradients: bool = False
    ) -> Iterator[Result | Reference]:
        """The cheapest first, so that an interrupt loses the least."""

        def share() -> float:
            return time.monotonic() + TIME_SHARE * (deadline - time.monotonic())

        tapes = self.frozen.unspoilt(self.tapes)
        if self.tapes and not tapes:
            self.refusals = [Inconclusive("the frozen weights changed after the step was recorded")]
        weights, self.tapes = self.recorded_at or self.weights, tapes
        plans: list[tuple[Result, Callable[[], Result]]] = [
            (
                GradientCheck(status="inconclusive", summary=""),
                lambda: check_gradients(tapes[0], weights, self.names, share()),
            ),
            (
                Dependence(status="inconclusive", summary="", test="batch-mixing"),
                lambda: check_batch_mixing(tapes[0], weights),
            ),
            (
                Dependence(status="inconclusive", summary="", test="future-leak"),
                lambda: check_future_leak(tapes[0], weights),
            ),
            (
                Dependence(status="inconclusive", summary="", test="input-ignored"),
                lambda: check_inputs_used(tapes[:TAPES_FOR_INPUTS], weights),
            ),
            (
                Overfit(status="inconclusive", summary=""),
                lambda: self._overfit(share()),
            ),
            (RateSweep(status="inconclusive", summary=""), lambda: self._sweep(deadline)),
        ]
        if not only_gradients:
            yield replace(self._audit(), fit=self.fit, loss=self.loss)
            yield from self._reference()
        for blank, run in plans[:1] if only_gradients else plans:
            yield replace(self._attempt(blank, run, deadline), fit=self.fit)

    def _attempt(self, blank: Some, run: Callable[[], Some], deadline: float) -> Some:
        try:
            if not self.tapes:
                raise next(iter(self.refusals), Inconclusive("no second step was seen to record"))
            if time.monotonic() > deadline:
                raise Inconclusive("the time for experiments ran out")
            return run()
        except Inconclusive as why:
            return replace(blank, summary=why.reason, place=why.place)
        except Exception as error:
            if is_out_of_memory(error):
                return replace(blank, summary=OutOfMemory().reason)
            # The user's optimizer runs in here, and one experiment's end must not be all of theirs.
            reason = str(error).partition("\n")[0]
            return replace(blank, summary=f"it ended with {type(error).__name__}: {reason}")

    def _audit(self) -> LabelAudit:
        try:
            if self.takes_turns:
                raise Inconclusive(_TURNS)
            return self.rows.audit(self.held_out)
        except (Inconclusive, RuntimeError, MemoryError) as why:
            return LabelAudit(status="inconclusive", summary=str(why).partition("\n")[0])

    def _reference(self) -> Iterator[Reference]:
        with contextlib.suppress(RuntimeError, MemoryError):  # It only adds to the summary.
            if not self.takes_turns and (found := self.rows.reference(self.held_out)):
                yield replace(found, fit=self.fit)

    def _learner(self, start: int) -> TapeLearner:
        if self.takes_turns:
            raise Inconclusive(_TURNS)
        return TapeLearner(self.tapes, self.weights, start)

    def _overfit(self, deadline: float) -> Overfit:
        """What a big model's last tensors can fit, the whole can. Only a failure needs them all."""
        if start := start_of_small_end(self.weights):
            halfway = (time.monotonic() + deadline) / 2
            found = overfit(self._learner(start), deadline=halfway)
            if found.passed:
                part = f"by the last {count(len(self.weights) - start, 'tensor')} alone"
                return replace(found, summary=f"{found.summary}, {part}")
        return overfit(self._learner(0), deadline=deadline)

    def _sweep(self, deadline: float) -> RateSweep:
        """Where the whole model is too slow or too large, its last tensors give some figures."""
        if not self.optimizers:
            raise Inconclusive(self.no_sweep)
        start = start_of_small_end(self.weights)
        blank = RateSweep(status="inconclusive", summary="")
        whole = self._attempt(blank, lambda: self._sweep_from(0, deadline), deadline)
        if whole.trials or not start:
            return whole
        part = self._attempt(blank, lambda: self._sweep_from(start, deadline), deadline)
        if not part.trials:
            return whole
        why = f"only the last {count(len(self.weights) - start, 'tensor')} learnt: {whole.summary}"
        return replace(rates.unranked(part, why), partial=True, all_weights=False)

    def _sweep_from(self, start: int, deadline: float) -> RateSweep:
        learner = self._learner(start)
        stand_ins = {id(w): p for w, p in zip(self.weights, learner.weights, strict=True)}
        learner.learn(0)
        learner.reset()
        wall, cpu = time.monotonic(), time.process_time()
        learner.learn(0)
        replays = SWEEP_COST * self.batches_per_step
        cost = replays * max(time.monotonic() - wall, 1e-6)
        quick = int(QUICK_SECONDS / min(cost, replays * max(time.process_time() - cpu, 1e-6)))
        affordable = int((deadline - time.monotonic()) / cost)
        recipe = rates.Recipe(
            lambda: [clone_optimizer(optimizer, stand_ins) for optimizer in self.optimizers],
            self.batches_per_step,
            self.max_norm,
        )
        if affordable < rates.MIN_STEPS:
            cost *= NEARBY_COST / SWEEP_COST
            steps = min(int((deadline - time.monotonic()) / cost), rates.MIN_STEPS)
            if steps < MIN_NEARBY_STEPS:
                seconds = MIN_NEARBY_STEPS * cost
                raise Inconclusive(f"a sweep would take about {seconds:.0f} s, more than is left")
            return rates.sweep_nearby(learner, recipe, steps, deadline)
        steps = min(max(self.steps, rates.MIN_STEPS), MAX_SWEEP_STEPS, affordable)
        reached = self.standing.skill
        steps = min(steps, max(quick if reached < rates.BEYOND_DOUBT else 0, USUAL_SWEEP_STEPS))
        return rates.sweep(learner, recipe, steps, deadline, reached)
