"""Recognises the ops with which a loss that is written by hand sets a prediction against labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from gradsleuth.probe.data.scoring import BINARY, CLASSES, Task
from gradsleuth.probe.ops import terms
from gradsleuth.probe.ops.graph import Made, Op, OpGraph
from gradsleuth.probe.tensors import readable

# Probabilities in 16 bits sum to 1 only this nearly.
SUM_TOLERANCE = 0.02
_LOGS = ("log", "logsigmoid", "log_sigmoid")
# Those of torch's losses that no measure of ours equals, and the nearest. None is a distance.
OTHER_LOSSES = {
    "multi_margin_loss": Task(CLASSES),
    "multilabel_soft_margin_loss": Task(BINARY),
    "gaussian_nll_loss": None,
}


@dataclass(frozen=True, slots=True)
class Candidate:
    """An op that sets a prediction against targets, and may turn out to be part of the loss."""

    made: Made
    # None for a difference, which the ops after it make squared or absolute.
    task: Task | None
    prediction: torch.Tensor
    target: torch.Tensor
    source: Made | None
    moving: bool
    # The prediction is the first operand.
    forwards: bool
    # No loss that is built on it is one of our measures.
    rough: bool = False


def candidate(op: Op, flow: OpGraph, earlier: Sequence[Candidate]) -> Candidate | None:
    first, second = op.inputs[:2]
    last = second if op.name in OTHER_LOSSES else op.inputs[-1]
    prediction, target = (first, last) if first.requires_grad else (second, first)
    if target.requires_grad or target.numel() < 2:
        return None
    source, alike = flow.made(prediction), prediction.shape == target.shape
    moving, forwards = moves(flow, target), first.requires_grad
    found = Candidate(op.made, None, prediction.detach(), target, source, moving, forwards)
    before = next((c for c in earlier if c.made is source and c.task is None), None)
    if before and op.name == "add" and before.forwards and alike:
        # `prediction - a + b` has the target `a - b`.
        return replace(before, made=op.made, target=before.target - target)
    if op.name in OTHER_LOSSES:
        return replace(found, task=OTHER_LOSSES[op.name], rough=True)
    if op.name == "kl_div" and alike and prediction.dim() == 2 and _is_distribution(target):
        return replace(found, task=Task(CLASSES), rough=True)
    if op.name in terms.PRODUCTS and alike:
        return _weighted(found)
    if op.name in ("gather", "getitem"):
        return _picked(found)
    is_difference = op.name in terms.DIFFERENCES and prediction.numel() == target.numel()
    return found if is_difference and op.made.shape in (prediction.shape, target.shape) else None


def moves(flow: OpGraph, target: torch.Tensor) -> bool:
    """Whether a model's own output went into some targets."""
    made = flow.made(target)
    return target.requires_grad or (made is not None and made.source is not None)


def _weighted(found: Candidate) -> Candidate | None:
    """Labels times log-probabilities, or times probabilities as in a Dice loss."""
    name, origin = found.source.name if found.source else "", terms.origin(found.source).op
    is_table = found.prediction.dim() == 2
    if is_table and (name == "log_softmax" or origin == "log of softmax"):
        return replace(found, task=Task(CLASSES), target=found.target.float())
    if not (name in _LOGS or origin == "sigmoid") or not _is_zero_or_one(found.target):
        return None
    task = Task(BINARY, probabilities=True)
    if name in _LOGS:
        return replace(found, task=task, prediction=found.prediction.exp())
    return replace(found, task=task, rough=True)


def _picked(found: Candidate) -> Candidate | None:
    """Each row's score for its label."""
    rows, target = len(found.prediction) if found.prediction.dim() == 2 else 0, found.target
    if target.dtype is not torch.int64 or target.numel() != rows:
        return None
    if found.made.shape not in ((rows,), (rows, 1)):
        return None
    is_softmax = found.source is not None and found.source.name == "softmax"
    return replace(found, task=Task(CLASSES, probabilities=is_softmax))


def with_softmax(found: Candidate, normaliser: Made) -> Candidate:
    """`logsumexp(scores) - scores[label]` holds a softmax that no op of that name shows."""
    source = replace(normaliser, name="log_softmax", shape=tuple(found.prediction.shape))
    return replace(found, task=Task(CLASSES), source=source)


def unbiased(found: Candidate, counted: torch.Tensor | None) -> Candidate:
    """Without the offset from its targets that a quantile, say, is meant to have."""
    guess, truth = readable(found.prediction), readable(found.target)
    if guess is None or truth is None or guess.shape != truth.shape:
        return found
    miss = guess.float() - truth.float()
    offset = (miss if counted is None else miss.where(counted, torch.nan)).nanmean(0)
    return replace(found, prediction=guess - offset.nan_to_num(0))


def _is_distribution(tensor: torch.Tensor) -> bool:
    values = readable(tensor)
    return values is not None and bool(((values.sum(1) - 1).abs() < SUM_TOLERANCE).all())


def _is_zero_or_one(tensor: torch.Tensor) -> bool:
    values = readable(tensor)
    return values is not None and bool(((values == 0) | (values == 1)).all())


def guess_and_truth(op: Op, flow: OpGraph) -> tuple[torch.Tensor, torch.Tensor, Made] | None:
    """Of two operands, the one that comes from a model, the other, and what made the first."""
    made = [flow.made(tensor) for tensor in op.inputs]
    ours = [m for m in made if m is not None and m.source is not None]
    if len(op.inputs) != 2 or len(ours) != 1:
        return None
    guess, truth = map(readable, op.inputs if made[0] is ours[0] else op.inputs[::-1])
    return None if guess is None or truth is None else (guess, truth, ours[0])
