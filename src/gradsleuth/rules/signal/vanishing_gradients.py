import statistics
from collections.abc import Iterator
from itertools import pairwise

from gradsleuth.analysis.depth import activation, is_sigmoid, late_layers
from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count, figure
from gradsleuth.rules.evidence import outcome
from gradsleuth.rules.names import one_layer
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.weights import activation_edits, init_edits
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import harmed, judged_with, needs_ops, present
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project

MIN_LAYERS = 4
DECAY = 1e-3
# Of the pairs of neighbouring layers, the share in which the earlier has the smaller gradient.
STEADY_SHARE = 0.7
# An early layer that has moved by this share of its size is learning.
MOVED = 0.02
STALLED_SKILL = 0.3


_deep = judged_with(
    lambda training: any(len(layers) >= MIN_LAYERS for layers in late_layers(training)),
    f"the model has fewer than {MIN_LAYERS} layers",
    present,
)


@rule(
    "mechanism",
    subject=_deep,
    needs=("layers", "updates", "losses", "dataflow"),
    harms=Harm.STALL,
    explains=("lr-too-low",),
    mending=Mending(safe=False),
    charts=("gradients", "loss"),
    checklist="gradient sizes",
)
def vanishing_gradients(run: Run, code: Code) -> Iterator[Finding]:
    """Gradients shrink steadily towards the input, and the early layers do not move.

    A deep stack of sigmoids does this under any init. Adam scales small gradients up again, until
    they fall below its `eps`.

    Silent on a layer that is merely rarely used, and on any run that learns.

    ```diff
    - layers = [nn.Sequential(nn.Linear(64, 64), nn.Sigmoid()) for _ in range(12)]
    + layers = [nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(12)]
    ```
    """
    needs_ops(run)
    for training in harmed(run, STALLED_SKILL):
        late = late_layers(training)
        updates = [u for u in training.updates if 2 * u.fit_step >= training.steps]
        if not late or not updates:
            continue
        last = updates[-1]
        layers = [layer for layer in late[-1] if all(layer.param in u.params for u in updates)]
        sizes = [
            statistics.median(u.gradient[u.params.index(layer.param)] or 0.0 for u in updates)
            for layer in layers
        ]
        if len(sizes) < MIN_LAYERS or not sizes[0] < DECAY * sizes[-1]:
            continue
        first = last.params.index(layers[0].param)
        steady = sum(a < b for a, b in pairwise(sizes)) >= STEADY_SHARE * (len(sizes) - 1)
        if not steady or last.moved[first] > MOVED * last.weight[first]:
            continue
        name, middle = activation(layers), layers[len(layers) // 2]
        remedy = "add residual connections or normalisation, or use fewer layers"
        yield finding(
            "warning",
            f"gradients vanish on their way back to {one_layer(run, layers[0].param)}",
            code.at(middle.activation_site or middle.site, "each such layer shrinks them"),
            seen=f"they fall from {figure(sizes[-1])} to {figure(sizes[0])} over "
            f"{count(len(sizes), 'layer')}; {outcome(training)}",
            help=f"use tanh or ReLU in place of the sigmoids, or {remedy}"
            if is_sigmoid(name)
            else remedy,
            step=training.step_of(updates[0].fit_step),
            fit=training.id,
            ratio=sizes[0] / sizes[-1],
            activation=name,
        )


@vanishing_gradients.remedy
def _keep_the_slope(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if training := training_of(run, found):
        for name in ("tanh", "relu"):
            yield from activation_edits(project, training, "sigmoid", name)
        yield from init_edits(run, project, training)
