"""Describes the values that a loss was given."""

import math

import torch
from msgspec.structs import replace

from gradsleuth.probe.data.scoring import ignored_label
from gradsleuth.probe.events import Loss
from gradsleuth.probe.ops import terms
from gradsleuth.probe.ops.graph import Made
from gradsleuth.probe.tensors import host, readable, sample, summarise
from gradsleuth.trace.measures import LossSample

CLASS_LOSSES = ("cross_entropy", "nll_loss", "classes by hand")
# Row tests look at the first rows of a larger tensor, which rules out testing the batch axis.
MAX_ELEMENTS = 1 << 18
# torch's BCE clamps p(1 - p) here, so the gradient of a smaller probability is lost.
BCE_CLAMP = 1e-12
_RANGES = {
    "sigmoid": (0.0, 1.0),
    "softmax": (0.0, 1.0),
    "tanh": (-1.0, 1.0),
    "relu": (0.0, math.inf),
    "relu6": (0.0, 6.0),
    "hardsigmoid": (0.0, 1.0),
    "abs": (0.0, math.inf),
    "softplus": (0.0, math.inf),
    "exp": (0.0, math.inf),
    "log_softmax": (-math.inf, 0.0),
}
# A target this near the range, in standard deviations of the targets, is as good as reached.
RANGE_MARGIN = 0.25


def describe(
    loss: Loss,
    step: int,
    made: Made | None,
    raised: bool = False,
    counted: torch.Tensor | None = None,
) -> LossSample | None:
    prediction, target = readable(loss.prediction), readable(loss.target)
    if prediction is None or target is None:
        return None
    shapes = tuple(prediction.shape), tuple(target.shape)
    if counted is not None and loss.name not in CLASS_LOSSES and shapes[0] == shapes[1]:
        counted = counted.to(target.device).expand_as(target)
        if not counted.any():
            return None
        prediction, target = prediction[counted], target[counted]
    facts = LossSample(
        site=loss.site,
        step=step,
        name=loss.name,
        prediction=summarise(prediction, shapes[0]),
        target=summarise(target, shapes[1]),
        origin=terms.origin(made),
        built_site=loss.built_site,
        raised=raised,
    )
    if loss.name in CLASS_LOSSES:
        return _class_facts(facts, prediction, target, ignored_label(loss.options))
    if loss.name == "binary_cross_entropy" and prediction.shape == target.shape:
        p, y = host(sample(prediction)), host(sample(target))
        wrong = ((p >= 1) & (y < 0.5)) | ((p < BCE_CLAMP) & (y > 0.5))
        facts = replace(facts, saturated_wrong=wrong.float().mean().item())
    if facts.origin.op in _RANGES:
        (low, high), values = _RANGES[facts.origin.op], host(sample(target))
        margin = RANGE_MARGIN * facts.target.std
        outside = (values < low - margin) | (values > high + margin)
        facts = replace(facts, unreachable=outside.float().mean().item())
    return facts


def is_out_of_domain(loss: Loss) -> bool:
    """Whether the loss is given values that torch refuses. This waits for the device."""
    prediction, target = readable(loss.prediction), readable(loss.target)
    if prediction is None or target is None:
        return False
    if loss.name == "binary_cross_entropy":
        return any(not ((values >= 0) & (values <= 1)).all() for values in (prediction, target))
    if loss.name not in CLASS_LOSSES or prediction.dim() < 2 or target.is_floating_point():
        return False
    return _share_out_of_range(target, prediction.shape[1], ignored_label(loss.options)) > 0


def misread_as_logs(given: torch.Tensor, target: torch.Tensor) -> bool | None:
    """For an input of `kl_div` that cannot be log-probabilities: whether it is probabilities."""
    guess, truth = readable(given), readable(target)
    if guess is None or truth is None or guess.shape != truth.shape:
        return None
    (values, _), (wanted, axes) = _first_rows(guess), _first_rows(truth)
    classes = [axis for axis in _summing_to_one(wanted, axes, 2e-2) if wanted.shape[axis] > 1]
    if not classes or wanted.min() < 0:
        return None
    if values.min() >= 0 and set(classes) & {*_summing_to_one(values, axes, 2e-2)}:
        return True
    # `log(p + epsilon)` can be just above zero.
    return False if values.max() > 0.1 else None


def _share_out_of_range(target: torch.Tensor, classes: int, ignored: int) -> float:
    labels = sample(target).cpu().long()
    return (((labels < 0) | (labels >= classes)) & (labels != ignored)).float().mean().item()


def _class_facts(
    facts: LossSample, prediction: torch.Tensor, target: torch.Tensor, ignored: int
) -> LossSample:
    tolerance = 1e-3 if prediction.element_size() >= 4 else 2e-2
    values, axes = _first_rows(prediction)
    if facts.prediction.low >= 0 and facts.prediction.high <= 1:
        facts = replace(facts, probability_axes=_summing_to_one(values, axes, tolerance))
    elif facts.prediction.high <= tolerance:
        facts = replace(
            facts, log_probability_axes=_summing_to_one(values.exp(), axes, 10 * tolerance)
        )
    if target.is_floating_point():
        values, axes = _first_rows(target)
        facts = replace(
            facts,
            target_axes=_summing_to_one(values, axes, 2e-2),
            whole_targets=bool((values == values.round()).all()),
        )
        if target.dim() >= 2:
            sums = values.sum(1)
            return replace(facts, target_sums=(sums.min().item(), sums.max().item()))
    elif prediction.dim() >= 2:
        share = _share_out_of_range(target, prediction.shape[1], ignored)
        return replace(facts, out_of_range=share)
    return facts


def _first_rows(tensor: torch.Tensor) -> tuple[torch.Tensor, range]:
    if tensor.numel() <= MAX_ELEMENTS or tensor.dim() < 2:
        return host(tensor), range(tensor.dim())
    rows = max(MAX_ELEMENTS * len(tensor) // tensor.numel(), 1)
    return host(tensor[:rows]), range(1, tensor.dim())


def _summing_to_one(values: torch.Tensor, axes: range, tolerance: float) -> tuple[int, ...]:
    return tuple(axis for axis in axes if (values.sum(axis) - 1).abs().max().item() <= tolerance)
