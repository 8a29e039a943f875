from collections.abc import Callable, Iterator

from gradsleuth.analysis.depth import late_layers
from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import percent
from gradsleuth.rules.evidence import outcome
from gradsleuth.rules.names import one_layer
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.tuning import rate_edits
from gradsleuth.rules.repairs.weights import activation_edits, bias_edits, init_edits
from gradsleuth.rules.rule import Harm, Mending, Subject, finding, rule
from gradsleuth.rules.subjects import harmed, judged_with, needs_ops, present
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import Layer

# Healthy networks have been seen with half their units dead, and 88% saturated.
DEAD_SHARE = 0.9
SATURATED_SHARE = 0.9
STALLED_SKILL = 0.3
# A layer that passes only signs still learns a little.
SATURATED_SKILL = 0.85
# A unit that is off for fewer rows than this may be on for the next.
MIN_ROWS = 8


def _with_activation(*names: str) -> Subject:
    def has(training: Training) -> bool:
        hidden = [layer for layers in late_layers(training) for layer in layers[:-1]]
        return any(name in layer.activation for layer in hidden for name in names)

    return judged_with(has, f"no hidden layer was seen to have a {names[0]} or the like", present)


@rule(
    "mechanism",
    subject=_with_activation("tanh", "sigmoid"),
    needs=("layers", "losses", "dataflow"),
    harms=Harm.STALL,
    explains=("vanishing-gradients",),
    mending=Mending(safe=False),
    charts=("idle", "activations"),
)
def saturated_units(run: Run, code: Code) -> Iterator[Finding]:
    """Nearly a whole tanh or sigmoid layer sits on its flat ends, and the loss has stalled.

    Large inputs to these activations leave almost no slope for the gradient.

    Silent on an output layer, and on any run that learns.

    ```diff
    - hidden = torch.tanh(100 * self.fc(x))
    + hidden = torch.tanh(self.fc(x))
    ```
    """
    needs_ops(run)
    for training in harmed(run, SATURATED_SKILL):
        for layer, since in _flat(training, lambda layer: layer.saturated >= SATURATED_SHARE):
            yield finding(
                "warning",
                f"the {layer.activation} after {one_layer(run, layer.param)} is saturated",
                code.at(layer.activation_site, "almost no gradient passes here"),
                seen=f"{percent(layer.saturated)} of its outputs are at the ends of its range; "
                f"{outcome(training)}",
                help="scale down what goes into it, normalise before it, or use ReLU or GELU",
                step=training.step_of(since),
                fit=training.id,
                saturated=layer.saturated,
                activation=layer.activation,
            )


@rule(
    "mechanism",
    subject=_with_activation("relu", "gelu", "silu", "mish", "hardswish"),
    needs=("layers", "losses", "dataflow"),
    harms=Harm.STALL,
    explains=("vanishing-gradients",),
    mending=Mending(safe=False),
    charts=("idle", "activations"),
)
def dead_units(run: Run, code: Code) -> Iterator[Finding]:
    """Nearly a whole ReLU layer is off for every input, and the loss has stalled.

    A unit that is always off gets no gradient, so it never comes back.

    Silent on sparse layers in a run that learns.

    ```diff
    - nn.init.constant_(layer.bias, -5.0)
    + nn.init.zeros_(layer.bias)
    ```
    """
    needs_ops(run)
    for training in harmed(run, STALLED_SKILL):
        for layer, since in _flat(training, lambda x: x.dead >= DEAD_SHARE and x.rows >= MIN_ROWS):
            yield finding(
                "warning",
                f"the {layer.activation} units after {one_layer(run, layer.param)} are dead",
                code.at(layer.activation_site, "almost nothing passes here"),
                seen=f"{percent(layer.dead)} of them are off for every row, "
                f"since step {since + 1:,}; {outcome(training)}",
                help="check the layer's bias and what goes into it, lower the learning rate, "
                "or use LeakyReLU",
                step=training.step_of(since),
                fit=training.id,
                dead=layer.dead,
                activation=layer.activation,
            )


def _flat(training: Training, is_flat: Callable[[Layer], bool]) -> Iterator[tuple[Layer, int]]:
    """The first hidden layer that is flat all through the later half, and the step it became so."""
    late = late_layers(training)
    for layer in late[-1][:-1] if late else ():
        history = [
            (sample.fit_step, is_flat(other))
            for sample in training.activations
            for other in sample.layers
            if other.param == layer.param
        ]
        if all(flat for step, flat in history if 2 * step >= training.steps):
            last_alive = max((step for step, flat in history if not flat), default=-1)
            yield layer, min(step for step, _ in history if step > last_alive)
            return


@saturated_units.remedy
@dead_units.remedy
def _wake(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if training := training_of(run, found):
        yield from bias_edits(project)
        yield from activation_edits(project, training, found.evidence["activation"], "leaky_relu")
        yield from init_edits(run, project, training)
        yield from rate_edits(run, project, training, (0.1,))
