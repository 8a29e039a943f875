"""Recognise a supervised loss, and say how well a prediction does against its targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.tape.ops import LossKind

_KINDS: dict[str, LossKind] = {
    "cross_entropy": "classes",
    "nll_loss": "classes",
    "binary_cross_entropy": "binary",
    "binary_cross_entropy_with_logits": "binary",
    "mse_loss": "values",
    "l1_loss": "values",
    "smooth_l1_loss": "values",
    "huber_loss": "values",
}
_DIFFERENCES = ("sub", "__sub__", "subtract")


@dataclass(frozen=True)
class LossCall:
    kind: LossKind
    probabilities: bool
    prediction: Tensor
    # Class indices are negative where the loss ignores them.
    target: Tensor


def may_be_loss(func: Callable[..., Any]) -> bool:
    return getattr(func, "__name__", "") in (*_KINDS, *_DIFFERENCES)


def loss_call(
    func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], in_model: bool
) -> LossCall | None:
    """What a call compares, if it is a loss with fixed targets."""
    name = getattr(func, "__name__", "")
    by_hand = name in _DIFFERENCES and not in_model
    if (name not in _KINDS and not by_hand) or len(args) < 2:
        return None
    prediction, target = args[:2]
    if not (isinstance(prediction, Tensor) and isinstance(target, Tensor)):
        return None
    kind = _KINDS.get(name, "values")
    if kind == "values" and target.requires_grad:
        prediction, target = target, prediction
    if target.requires_grad or prediction.is_complex() or prediction.ndim == 0:
        return None
    if kind != "classes" and prediction.shape != target.shape:
        return None
    if kind == "classes" and prediction.ndim < 2:
        return None
    if kind == "classes" and not target.is_floating_point():
        target = target.long().masked_fill(target == kwargs.get("ignore_index", -100), -1)
    return LossCall(kind, name == "binary_cross_entropy", prediction, target)


def by_position(kind: LossKind, prediction: Tensor) -> Tensor:
    """The prediction as (positions, values), with positions in the order of the flat targets."""
    if kind == "classes":
        return prediction.movedim(1, -1).reshape(-1, prediction.shape[1])
    return prediction.reshape(-1, 1)


def hard_labels(kind: LossKind, target: Tensor) -> Tensor:
    return target.argmax(1) if kind == "classes" and target.is_floating_point() else target


def errors(call: LossCall) -> tuple[float, float]:
    """The prediction's error and that of the best constant: wrong labels, or squared distance.

    Unlike the loss, these reach 0 under label smoothing, soft targets and penalties.
    """
    prediction, target = call.prediction.detach(), call.target
    if call.kind == "values":
        prediction, target = prediction.float(), target.float()
        return float((prediction - target).square().sum()), _spread(target)
    if call.kind == "binary":
        truth = target > 0.5
        wrong = (prediction > (0.5 if call.probabilities else 0.0)) != truth
        ones = truth.sum(0)
        return float(wrong.sum()), float(torch.minimum(ones, len(truth) - ones).sum())
    labels = hard_labels(call.kind, target).flatten()
    counted = labels >= 0
    if not counted.any():
        return 0.0, 0.0
    wrong = by_position(call.kind, prediction).argmax(1) != labels
    return float(wrong[counted].sum()), float(counted.sum() - labels[counted].bincount().max())


def plain_loss(call: LossCall) -> tuple[float, int]:
    """The summed log loss or squared error, with no weights or penalties, and its count."""
    prediction, target = call.prediction.detach().float(), call.target
    if call.kind == "values":
        return float((prediction - target).square().sum()), target.numel()
    if call.kind == "binary":
        logits = prediction.logit(1e-7) if call.probabilities else prediction
        losses = torch.logaddexp(logits, torch.zeros_like(logits)) - logits * target
        return float(losses.sum()), target.numel()
    scores = by_position(call.kind, prediction).log_softmax(1)
    if target.is_floating_point():
        return float(-(scores * by_position(call.kind, target)).nansum()), len(scores)
    labels = target.flatten()
    picked = scores[labels >= 0].gather(1, labels[labels >= 0, None])
    return float(-picked.sum()), len(picked)


def constant_loss(kind: LossKind, targets: Sequence[Tensor]) -> float:
    """The mean of `plain_loss` for the best constant prediction."""
    if kind == "classes":
        if targets[0].is_floating_point():
            counts = torch.cat([by_position(kind, target) for target in targets]).float().sum(0)
        else:
            labels = torch.cat([target.flatten() for target in targets])
            counts = labels[labels >= 0].bincount().float()
        return float(torch.special.entr(counts / counts.sum()).sum())
    if len({target.shape[1:] for target in targets}) > 1:
        targets = [target.flatten() for target in targets]
    values = torch.cat(list(targets)).float()
    if kind == "values":
        return _spread(values) / values.numel()
    mean = values.mean(0)
    return float((torch.special.entr(mean) + torch.special.entr(1 - mean)).mean())


def _spread(values: Tensor) -> float:
    return float((values - values.mean(0)).square().sum())
