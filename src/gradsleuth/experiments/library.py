"""The experiments as plain functions, for notebooks and unit tests."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gradsleuth.experiments.checks import gradients, overfit, rates
from gradsleuth.experiments.checks.ignored import check_inputs_used
from gradsleuth.experiments.checks.leak import check_future_leak
from gradsleuth.experiments.checks.learners import EagerLearner
from gradsleuth.experiments.checks.mixing import check_batch_mixing
from gradsleuth.experiments.state import borrowed, clone_optimizer, no_autocast, parameters_of
from gradsleuth.experiments.tape.ops import Inconclusive, Tape
from gradsleuth.experiments.tape.recorder import Recorder
from gradsleuth.probe.torch_api import replaying
from gradsleuth.trace.experiments import Dependence, GradientCheck, Overfit, RateSweep, Result

Loss = Callable[..., Tensor]

RATE_STEPS = 200


@dataclass(frozen=True)
class Checks:
    """What `check` found. It is true if no experiment failed."""

    gradients: GradientCheck
    overfit: Overfit
    batch_mixing: Dependence
    future_leak: Dependence
    inputs_used: Dependence
    # None unless an optimizer was given.
    rates: RateSweep | None

    @property
    def failures(self) -> list[Result]:
        return [result for result in vars(self).values() if result and result.failed]

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {result}" for name, result in vars(self).items() if result)


def check_gradients(model: nn.Module, batch: Any, loss: Loss | None = None) -> GradientCheck:
    """Compare the backward pass with float64 finite differences, and name a wrong function.

    `batch` is `(*inputs, target)`, for `loss(model(*inputs), target)`. With no `loss`, the model
    is called on the whole batch and returns its own loss.
    """
    with _lent(model, loss) as named:
        try:
            tape = _record(model, batch, loss, named)
        except Inconclusive as why:
            return why.as_result(GradientCheck)
        with no_autocast(tape.parameters):
            return gradients.check_gradients(tape, tape.parameters, list(named))


def overfit_batch(
    model: nn.Module, batch: Any, loss: Loss | None = None, *, steps: int = overfit.STEPS
) -> Overfit:
    """Try to memorise one batch of 10 to 100 rows, for at most `steps` at each of a few rates."""
    _require_positive(steps)
    with _lent(model, loss) as named:
        return overfit.overfit(_learner(model, [batch], loss, named), steps)


def find_lr(
    model: nn.Module,
    batches: Iterable[Any],
    loss: Loss | None = None,
    *,
    optimizer: Optimizer,
    steps: int = RATE_STEPS,
) -> RateSweep:
    """Train for `steps` at each of about ten rates, and give the best and the range that works.

    `batches` is a DataLoader or another iterable of batches.
    """
    _require_positive(steps)
    if isinstance(batches, Tensor | Mapping) or (
        isinstance(batches, tuple) and all(isinstance(item, Tensor) for item in batches)
    ):
        raise TypeError("find_lr takes an iterable of batches: for a single one, pass [batch]")
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be a torch Optimizer, not {type(optimizer).__name__}")
    with _lent(model, loss, parameters_of(optimizer)) as named:
        if {id(p) for p in model.parameters()}.isdisjoint(map(id, parameters_of(optimizer))):
            raise ValueError("the optimizer holds none of the model's parameters")
        taken = list(itertools.islice(batches, steps + rates.MAX_HELD_OUT))
        if not taken:
            raise ValueError("batches is empty")
        recipe = rates.Recipe(lambda: [clone_optimizer(optimizer, {})])
        return rates.sweep(_learner(model, taken, loss, named), recipe, steps)


def check(
    model: nn.Module, batch: Any, loss: Loss | None = None, *, optimizer: Optimizer | None = None
) -> Checks:
    """Run every experiment that one batch allows. `assert check(...)` prints them on failure."""
    with _lent(model, loss) as named:
        try:
            tape = _record(model, batch, loss, named)
        except Inconclusive as why:
            gradient = why.as_result(GradientCheck)
            mixing = why.as_result(Dependence, test="batch-mixing")
            leak = why.as_result(Dependence, test="future-leak")
            used = why.as_result(Dependence, test="input-ignored")
        else:
            weights = [parameter.detach() for parameter in tape.parameters]
            with no_autocast(weights):
                gradient = gradients.check_gradients(tape, weights, list(named))
                mixing = check_batch_mixing(tape, weights)
                leak = check_future_leak(tape, weights)
                used = check_inputs_used([tape], weights)
    sweep = None if optimizer is None else find_lr(model, [batch], loss, optimizer=optimizer)
    return Checks(gradient, overfit_batch(model, batch, loss), mixing, leak, used, sweep)


@contextmanager
def _lent(
    model: nn.Module, loss: Loss | None, others: Sequence[Tensor] = ()
) -> Iterator[dict[str, Tensor]]:
    """The trainable tensors by name, holding copies of their values for as long as this lasts."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if loss is not None and (not callable(loss) or isinstance(loss, type)):
        raise TypeError("loss must be a function or a module, such as nn.CrossEntropyLoss()")
    if any(nn.parameter.is_lazy(parameter) for parameter in model.parameters()):
        raise ValueError("the model has lazy parameters: call it once to give them their shapes")
    modules = [model, loss] if isinstance(loss, nn.Module) else [model]
    names = {id(p): (f"optimizer[{i}]", p) for i, p in enumerate(others)}
    for prefix, module in zip(("", "loss"), modules, strict=False):
        names.update({id(p): (name, p) for name, p in module.named_parameters(prefix)})
    named = {name: p for name, p in names.values() if p.requires_grad}
    if not named:
        raise ValueError("the model has no parameter that requires a gradient")
    with borrowed(modules, others), torch.inference_mode(False), torch.enable_grad():
        yield named


def _record(model: nn.Module, batch: Any, loss: Loss | None, named: dict[str, Tensor]) -> Tape:
    parameters = list(named.values())
    batch = _own_copy(batch, parameters[0].device)
    with Recorder(parameters) as recorder:
        if recorder.recording:
            _loss_of(model, batch, loss).backward()
    return recorder.tape()


def _learner(
    model: nn.Module, batches: Sequence[Any], loss: Loss | None, named: dict[str, Tensor]
) -> EagerLearner:
    parameters = list(named.values())

    def loss_of(index: int) -> Tensor:
        return _loss_of(model, _own_copy(batches[index], parameters[0].device), loss)

    return EagerLearner(parameters, list(model.buffers()), loss_of, len(batches))


def _own_copy(batch: Any, device: torch.device) -> Any:
    """A model may write to its input, and an input may collect a gradient."""

    def copy(tensor: Tensor) -> Tensor:
        return tensor.detach().to(device, copy=True).requires_grad_(tensor.requires_grad)

    return replaying.map_tensors(copy, dict(batch) if isinstance(batch, Mapping) else batch)


def _loss_of(model: nn.Module, batch: Any, loss: Loss | None) -> Tensor:
    if loss is None:
        if isinstance(batch, Mapping):
            output = model(**batch)
        else:
            output = model(*batch) if isinstance(batch, tuple | list) else model(batch)
        value = output.get("loss") if isinstance(output, Mapping) else output
    elif isinstance(batch, tuple | list) and len(batch) > 1:
        *inputs, target = batch
        by_name = len(inputs) == 1 and isinstance(inputs[0], Mapping)
        value = loss(model(**inputs[0]) if by_name else model(*inputs), target)
    else:
        raise TypeError("with a loss, batch must be a tuple of the model's inputs and a target")
    if not isinstance(value, Tensor) or value.numel() != 1:
        got = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        source = "with no loss given, the model" if loss is None else "the loss"
        raise ValueError(f"{source} must return a tensor with one element, not {got}")
    if not value.requires_grad:
        raise ValueError("the loss does not depend on any parameter: the graph is cut before it")
    return value


def _require_positive(steps: int) -> None:
    if not isinstance(steps, int) or steps < 1:
        raise ValueError(f"steps must be a positive integer, not {steps!r}")
