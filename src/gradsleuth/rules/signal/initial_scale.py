import math
import statistics
from collections.abc import Iterator

from gradsleuth.analysis.depth import activation, first_layers, gain, is_sigmoid, suitable_init
from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count, figure
from gradsleuth.rules.evidence import outcome
from gradsleuth.rules.names import init_span
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.weights import activation_edits, init_edits
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import harmed, judged_with, needs_ops, present
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import Layer

# Five default ReLU layers shrink the signal a hundredfold, and still train.
COLLAPSE = 1e-3
# The weights themselves must shrink it by this much. Otherwise some other op loses it.
WEIGHTS_SHRINK = 0.1
STALLED_SKILL = 0.15
# He's init has a gain of 1.4 and torch's default 0.58. Each layer multiplies the signal by its own.
LARGE_GAIN = 3.5
EXPLOSION = 50.0
SATURATED_AT_START = 0.5
# A shallow model cannot multiply its signal so far. Less than that still shows in its first loss.
SHALLOW_EXPLOSION = 10.0
FIRST_LOSS_FACTOR = 100.0
# A run that recovers to this skill has not been harmed.
RECOVERED_SKILL = 0.7
# A deep sigmoid stack loses its signal under any init, which is `vanishing-gradients`.
SOUND_GAIN = 0.4


_from_scratch = judged_with(first_layers, "the weights do not start afresh", present)


@rule(
    "fact",
    subject=_from_scratch,
    needs=("layers", "losses", "updates", "dataflow"),
    harms=Harm.STALL,
    mending=Mending(safe=False, inferred=True),
    charts=("activations", "loss"),
    checklist="gradient sizes",
)
def init_too_small(run: Run, code: Code) -> Iterator[Finding]:
    """The first weights shrink the signal at every layer, until the output ignores the input.

    The rule measures how much each unit varies across the batch, since biases hide the collapse
    from an ordinary standard deviation. `nn.Linear`'s default is too small for a deep plain stack.

    Silent on shallow networks, on residual and normalised ones, on a small last layer, and on any
    run that learns.

    ```diff
    - nn.init.normal_(layer.weight, std=0.001)
    + nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    ```
    """
    needs_ops(run)
    for training in harmed(run, STALLED_SKILL):
        layers = first_layers(training)
        if len(layers) < 2 or not layers[0].spread_in:
            continue
        ratio = layers[-1].spread_in / layers[0].spread_in
        gains = [gain(run, training, layer) for layer in layers[:-1]]
        if not ratio < COLLAPSE or (
            is_sigmoid(activation(layers)) and statistics.median(gains) > SOUND_GAIN
        ):
            continue
        own = math.prod(x.spread / x.spread_in for x in layers[:-1] if x.spread_in)
        if own > WEIGHTS_SHRINK or any(_is_blocked(layer) for layer in layers[:-1]):
            continue
        yield finding(
            "warning",
            "the initial weights are too small: the signal dies out before it reaches the output",
            init_span(code, (run.params.get(layer.param) for layer in layers[1:]), "these weights"),
            seen="at the first step, the spread across "
            f"samples fell from {figure(layers[0].spread_in)} "
            f"to {figure(layers[-1].spread_in)} over {count(len(layers) - 1, 'layer')}; "
            f"{outcome(training)}",
            help=f"initialise the hidden layers with {suitable_init(layers)}",
            step=training.optimizer.first_step,
            fit=training.id,
            ratio=ratio,
            activation=activation(layers),
        )


def _is_blocked(layer: Layer) -> bool:
    """Whether the weights pass the signal on, and it is the activation that stops it."""
    return max(layer.dead, layer.saturated) > 0.9 and layer.spread > 0.1 * layer.spread_in > 0


@rule(
    "fact",
    subject=_from_scratch,
    needs=("layers", "losses", "updates", "dataflow"),
    harms=Harm.BLOW_UP | Harm.STALL,
    explains=("unstable-sigmoid-bce",),
    mending=Mending(safe=False, inferred=True),
    charts=("activations", "loss"),
    checklist="gradient sizes",
)
def init_too_large(run: Run, code: Code) -> Iterator[Finding]:
    """The first weights blow the signal up at every layer, or saturate its activations.

    `nn.init.normal_` and `torch.randn` draw from a unit normal, which is too wide by the square
    root of the layer's inputs.

    Silent on a run that recovers.

    ```diff
    - nn.init.normal_(layer.weight)
    + nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    ```
    """
    needs_ops(run)
    for training in harmed(run, RECOVERED_SKILL, min_steps=1):
        layers = first_layers(training)
        wide = [layer for layer in layers if gain(run, training, layer) > LARGE_GAIN]
        if not wide or not layers[0].spread_in:
            continue
        growth = layers[-1].spread / layers[0].spread_in
        flat = max(layer.saturated for layer in wide)
        curve = training.curve
        wild = curve is not None and curve.first_loss > FIRST_LOSS_FACTOR * curve.baseline
        if growth > (SHALLOW_EXPLOSION if wild else EXPLOSION) or growth != growth:
            effect = (
                "the spread across samples grew from "
                f"{figure(layers[0].spread_in)} to {figure(layers[-1].spread)}"
            )
        elif flat > SATURATED_AT_START:
            effect = f"{flat:.0%} of a layer's activations were saturated"
        else:
            continue
        factor = statistics.median(gain(run, training, layer) for layer in wide)
        yield finding(
            "warning",
            "the initial weights are too large",
            init_span(code, (run.params.get(layer.param) for layer in wide), "these weights"),
            seen=f"they are about {factor:,.0f} times the size that keeps the signal steady, "
            f"and at the first step {effect}; {outcome(training)}",
            help=f"initialise with {suitable_init(layers)}",
            step=training.optimizer.first_step,
            fit=training.id,
            gain=factor,
            activation=activation(layers),
        )


@init_too_small.remedy
@init_too_large.remedy
def _suit_the_activation(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if training := training_of(run, found):
        yield from init_edits(run, project, training)
        yield from activation_edits(project, training, "sigmoid", "tanh")
