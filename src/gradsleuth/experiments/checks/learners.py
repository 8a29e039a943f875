"""What the training experiments need from a step: a loss, gradients and a prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from gradsleuth.experiments.tape.loss_calls import loss_call
from gradsleuth.experiments.tape.memory import is_out_of_memory
from gradsleuth.experiments.tape.ops import Forked, Inconclusive, Op, Tape, needed_for
from gradsleuth.experiments.tape.replay import Program, gradients_from, with_fresh_noise
from gradsleuth.probe.data.scoring import Comparison
from gradsleuth.probe.torch_api.replaying import module_calls, torch_functions

# What torch raises, or a replay of it, when it is given NaN.
REFUSALS = (RuntimeError, ValueError, AssertionError, Inconclusive)


@dataclass(frozen=True)
class Outcome:
    loss: float
    # None unless the loss makes exactly one comparison with fixed targets.
    call: Comparison | None


class Learner(Protocol):
    # An optimizer may change these. They are never the user's values.
    parameters: list[Tensor]
    batches: int

    def reset(self) -> None:
        """Go back to the first weights."""

    def learn(self, batch: int) -> Outcome:
        """Add the batch's gradients to the parameters' `.grad`."""

    def score(self, batch: int) -> Outcome: ...


class TapeLearner:
    """Trains on recorded steps, each of which holds its own batch.

    The weights before `start` stay as they are: they are not copied, and get no backward pass.
    """

    def __init__(self, tapes: Sequence[Tape], weights: Sequence[Tensor], start: int = 0) -> None:
        _require_closed(tapes)
        self._tapes = [tape.training_from(start) for tape in tapes]
        self._first = weights[start:]
        self.parameters = [weight.detach().clone().requires_grad_() for weight in self._first]
        self.weights = [*weights[:start], *self.parameters]
        self.batches = len(tapes)
        self._programs: dict[tuple[int, bool], Program] = {}

    def reset(self) -> None:
        for parameter, first in zip(self.parameters, self._first, strict=True):
            parameter.grad = None
            parameter.detach().copy_(first)

    def learn(self, batch: int) -> Outcome:
        tape = self._tapes[batch]
        taken = self._run(batch, backward=True)
        gradients = gradients_from(tape, taken)
        if tape.scale != 1 and not all(g.sum().isfinite() for g in gradients.values()):
            gradients = {}  # A GradScaler skips the step.
        for index, gradient in gradients.items():
            parameter, gradient = self.weights[index], gradient.div_(tape.scale)
            if not gradient.is_sparse and gradient.stride() != parameter.stride():
                gradient = torch.empty_like(parameter).copy_(gradient)  # Fused optimizers need it.
            parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
        return _outcome(tape, taken)

    def score(self, batch: int) -> Outcome:
        return _outcome(self._tapes[batch], self._run(batch, backward=False))

    def _run(self, batch: int, *, backward: bool) -> dict[Op, Tensor]:
        tape = self._tapes[batch]
        if (batch, backward) not in self._programs:
            wanted = [tape.loss, *tape.branches, *(c.prediction for c in tape.comparisons)]
            self._programs[batch, backward] = Program(
                tape, wanted + tape.gradient_taps if backward else wanted
            )
        return self._programs[batch, backward].run(self.weights, call=with_fresh_noise())


class EagerLearner:
    """Trains by calling the user's code, whose tensors `state.borrowed` has swapped for copies."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        buffers: Sequence[Tensor],
        loss_of: Callable[[int], Tensor],
        batches: int,
    ) -> None:
        self.parameters = list(parameters)
        self.batches = batches
        self._loss_of = loss_of
        self._first = [(tensor, tensor.detach().clone()) for tensor in (*parameters, *buffers)]

    def reset(self) -> None:
        for tensor, first in self._first:
            tensor.grad = None
            tensor.detach().copy_(first)

    def learn(self, batch: int) -> Outcome:
        loss, call = self._forward(batch)
        loss.backward()
        return Outcome(float(loss.detach()), call)

    def score(self, batch: int) -> Outcome:
        # Autograd stays on: a loss may take gradients, and the prediction is known by its graph.
        loss, call = self._forward(batch)
        return Outcome(float(loss.detach()), call)

    def _forward(self, batch: int) -> tuple[Tensor, Comparison | None]:
        calls = []
        depth = 0

        def module(call: Any, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            nonlocal depth
            is_model = depth > 0 or next(module.parameters(), None) is not None
            depth += is_model
            try:
                return call(module, *args, **kwargs)
            finally:
                depth -= is_model

        def function(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            call = loss_call(func, args, kwargs, depth > 0)
            if call is not None:
                calls.append(call)
            return func(*args, **kwargs)

        with module_calls(module), torch_functions(function):
            loss = self._loss_of(batch)
        return loss, calls[0] if len(calls) == 1 else None


def blew_up(learner: Learner, batch: int, error: Exception) -> bool:
    """Whether an error came of training too fast: some operations refuse NaN, and raise."""
    if isinstance(error, Forked) or is_out_of_memory(error):
        return False
    learner.reset()
    learner.score(batch)  # An error that the first weights give too is the caller's to see.
    return True


def _outcome(tape: Tape, taken: dict[Op, Tensor]) -> Outcome:
    loss = float(taken[tape.loss]) / tape.scale
    if len(tape.comparisons) != 1:
        return Outcome(loss, None)
    return Outcome(loss, tape.comparisons[0].comparison(taken))


def _require_closed(tapes: Sequence[Tape]) -> None:
    """Refuse a step that takes a value out of torch and may bring it back as a constant.

    A number that is only logged leaves no mark, so every step then has the same constants.
    """
    escapes = [escape for tape in tapes for escape in tape.open_ends]
    arrays = [escape for escape in escapes if escape.kind == "array"]
    if arrays or (escapes and not (len(tapes) >= 3 and _same_numbers(tapes))):
        reason = "the step takes a value that depends on the weights out of torch"
        raise Inconclusive(reason, (arrays or escapes)[0].place)


def _same_numbers(tapes: Sequence[Tape]) -> bool:
    def numbers(tape: Tape) -> list[object]:
        return [
            (op.func, float(arg.real))
            for op in needed_for(tape.ops, [tape.loss])
            for arg in op.args
            if isinstance(arg, float) or (isinstance(arg, Tensor) and arg.ndim == 0)
        ]

    return numbers(tapes[0]) == numbers(tapes[1]) == numbers(tapes[2])
