from collections.abc import Iterator

from gradsleuth.analysis.depth import first_layers, suitable_init
from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import MIN_STEPS_TO_JUDGE, Training
from gradsleuth.findings import Finding
from gradsleuth.rules.evidence import outcome
from gradsleuth.rules.names import init_span, layer_names
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.weights import init_edits
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import harmed, judged_with
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.trace.models import Param

# Zeroed residual branches wake one after another, each a step after the one above it.
MIN_STEPS = 20
# A layer of identical units is one unit, which may still solve an easy task.
UNHARMED_SKILL = 0.8


def _has_units(training: Training) -> list[Param]:
    return [p for p in training.params if p.reached and len(p.shape) > 1 and p.shape[0] > 1]


@rule(
    "fact",
    subject=judged_with(_has_units, "no layer with several units was watched"),
    needs=("parameters", "losses"),
    explains=("init-too-small", "init-too-large"),
)
def symmetric_init(run: Run, code: Code) -> Iterator[Finding]:
    """A layer's units start out identical, and stay so.

    Equal weights get equal gradients, so the layer acts as a single unit. If they are all zero,
    nothing below the last bias learns.

    Silent on zero-initialised residual branches, heads and LoRA matrices, which part at once.

    ```diff
    - nn.init.zeros_(layer.weight)
    + nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    ```
    """
    for training in harmed(run, UNHARMED_SKILL, known=list(filter(_one_unit_wide, run.trainings))):
        since = training.optimizer.first_step + MIN_STEPS
        alike = [
            p for p in training.params if p.symmetric and p.reached and p.symmetric_step >= since
        ]
        if alike:
            yield finding(
                "error",
                f"the units of {layer_names(run, code, alike)} are all identical",
                init_span(code, alike, "every unit gets the same weights"),
                seen=f"they were still alike at step {alike[0].symmetric_step + 1:,}; "
                f"{outcome(training)}",
                help=f"start the weights at random, with {suitable_init(first_layers(training))}; "
                "only biases may start at zero",
                step=training.optimizer.first_step,
                fit=training.id,
            )


def _one_unit_wide(training: Training) -> bool:
    """Whatever the loss says: the steps do change a hidden layer, and never part its units."""
    matrices = [param for param in training.params if param.reached and len(param.shape) > 1]
    hidden = [param for param in matrices[:-1] if param.layer.startswith(("Linear", "Conv"))]
    layers = _has_units(training)
    everywhere = training.curve is None and len(layers) > 1 and all(p.symmetric for p in layers)
    return training.steps >= MIN_STEPS_TO_JUDGE and (
        any(param.symmetric and param.changed for param in hidden)
        or (everywhere and any(param.changed for param in training.params))
    )


@symmetric_init.remedy
def _draw_at_random(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if training := training_of(run, found):
        yield from init_edits(run, project, training)
