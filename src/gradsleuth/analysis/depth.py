"""How signals and gradients change from a network's first layer to its last."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.trace.measures import Layer
from gradsleuth.trace.models import Update

_INITS = {
    "relu": '`nn.init.kaiming_normal_(weight, nonlinearity="relu")`',
    "tanh": '`nn.init.xavier_normal_(weight, gain=nn.init.calculate_gain("tanh"))`',
}


def first_layers(training: Training) -> Sequence[Layer]:
    """The layers at the start of a run from fresh weights, in the order in which they ran."""
    early = [a for a in training.activations if a.layers and a.fit_step <= 2]
    if not early or not training.is_fresh:
        return ()
    return early[0].layers


def late_layers(training: Training) -> list[Sequence[Layer]]:
    return [a.layers for a in training.activations if a.layers and 2 * a.fit_step >= training.steps]


def activation(layers: Sequence[Layer]) -> str:
    names = Counter(layer.activation for layer in layers if layer.activation)
    return names.most_common(1)[0][0] if names else ""


def is_sigmoid(name: str) -> bool:
    return name in ("sigmoid", "hardsigmoid")


def suitable_init(layers: Sequence[Layer]) -> str:
    name = activation(layers)
    if not name or is_sigmoid(name):
        return "`nn.init.xavier_normal_(weight)`"
    return f"{_INITS.get(name, _INITS['relu'])}, which suits {name}"


def gain(run: Run, training: Training, layer: Layer) -> float:
    """A weight's first size, against the one that keeps a linear layer's variance."""
    param, update = run.params.get(layer.param), next(iter(training.updates), None)
    if param is None or update is None or param.id not in update.params:
        return math.nan
    fan_in = (
        math.prod(param.shape[1:]) if layer.op.startswith(("linear", "conv")) else param.shape[0]
    )
    return update.before[update.params.index(param.id)] * math.sqrt(fan_in)


def gradient_norm(run: Run, update: Update) -> float:
    squares = (
        size * size * math.prod(run.params[param].shape)
        for param, size in zip(update.params, update.gradient, strict=True)
        if size is not None and param in run.params
    )
    return math.sqrt(sum(squares))


def relative(update: Update, sizes: Sequence[float], run: Run) -> list[float]:
    """Sizes as a share of their weights, for the weight matrices."""
    return [
        size / weight
        for param, size, weight in zip(update.params, sizes, update.weight, strict=True)
        if weight > 0 and param in run.params and len(run.params[param].shape) > 1
    ]


def update_sizes(run: Run, training: Training) -> list[tuple[int, float]]:
    """Each measured step's typical size, beside the weight matrices at their largest so far.

    Matrices that start at zero are left out, since any step is large beside those.
    """
    first = training.updates[0] if training.updates else None
    largest = {
        param: size
        for param, size in (zip(first.params, first.before, strict=True) if first else ())
        if size > 0 and param in run.params and len(run.params[param].shape) > 1
    }
    sizes = []
    for update in training.updates:
        shares = []
        for param, before, step in zip(update.params, update.before, update.update, strict=True):
            if param in largest and math.isfinite(before + step):
                largest[param] = max(largest[param], before)
                shares.append(step / largest[param])
        if shares:
            sizes.append((update.fit_step, statistics.median(shares)))
    return sizes
