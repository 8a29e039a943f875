"""Recognises a supervised loss among the torch functions that a step calls."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from gradsleuth.probe.data.scoring import CLASSES, DISTANCES, KINDS, Comparison, comparison_of

# Outside a model, a difference from fixed values is taken for a squared error written by hand.
_DIFFERENCES = ("sub", "__sub__", "subtract")
_NAMES = {*KINDS, *_DIFFERENCES}


def may_be_loss(func: Callable[..., Any]) -> bool:
    return getattr(func, "__name__", "") in _NAMES


def loss_call(
    func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], in_model: bool
) -> Comparison | None:
    """What a call compares, if it is a loss with a prediction to train and fixed targets."""
    if not may_be_loss(func) or (in_model and func.__name__ in _DIFFERENCES) or len(args) < 2:
        return None
    name = func.__name__ if func.__name__ in KINDS else "mse_loss"
    prediction, target = args[:2]
    if not (isinstance(prediction, Tensor) and isinstance(target, Tensor)):
        return None
    if KINDS[name] in DISTANCES and target.requires_grad:
        prediction, target = target, prediction
    if target.requires_grad or not prediction.requires_grad or prediction.is_complex():
        return None
    fits = prediction.ndim >= 2 if KINDS[name] == CLASSES else prediction.shape == target.shape
    if not fits or prediction.ndim == 0:
        return None
    return with_negative_ignored(comparison_of(name, prediction, target, kwargs))


def with_negative_ignored(comparison: Comparison) -> Comparison:
    """The same comparison, in which a class index is negative where it does not count."""
    task, target = comparison.task, comparison.target
    if task.kind != CLASSES or target.is_floating_point() or task.ignored is None:
        return comparison
    target = target.long().masked_fill(target == task.ignored, -1)
    return replace(comparison, task=replace(task, ignored=-1), target=target)
