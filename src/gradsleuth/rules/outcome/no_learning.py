from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import Curve
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.phrases import figure, percent
from gradsleuth.rules.evidence import judged
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code

# Many healthy runs start on a plateau. One that is still on it after this long has a problem.
MIN_STEPS = 150
# A run whose skill rose by this much over its second half is slow, and not stuck.
STILL_IMPROVING = 0.02
# Predictions that vary by less than this share of the targets' variation are one prediction.
CONSTANT_SPREAD = 0.002
_NEXT = (
    "run `gradsleuth diagnose`: it tries to overfit one batch, "
    "sweeps the rate and audits the labels"
)


def _stuck(training: Training, curve: Curve) -> bool:
    half = training.steps / 2
    gain = curve.between(1.5 * half, 2 * half) - curve.between(half / 2, half)
    return (
        training.at_chance
        and training.steps >= MIN_STEPS
        and not gain > STILL_IMPROVING + 2 * curve.noise
    )


@rule("losses", "objective")
def loss_at_chance(run: Run, code: Code) -> Iterator[Finding]:
    """The loss stays at that of the best constant prediction.

    For two even classes that is 0.693. The model has learnt at most how often each target occurs.
    This is a symptom: it stands alone only where no cause was found.

    Silent on GANs and reinforcement learning, whose losses mean something else, and on short runs.
    """
    for training, curve in judged(run):
        if _stuck(training, curve) and not training.lost:
            yield finding(
                "warning",
                "the loss is no better than that of a constant prediction",
                code.at(curve.site, "this loss"),
                seen=f"after {training.steps:,} steps it is {figure(curve.final_loss)}, "
                f"and the best constant scores {figure(curve.baseline)}",
                help=f"check that each input is paired with its own target; then {_NEXT}",
                step=training.optimizer.last_step,
                fit=training.id,
                loss=curve.final_loss,
                baseline=curve.baseline,
            )


@rule("losses", "objective")
def constant_prediction(run: Run, code: Code) -> Iterator[Finding]:
    """The model gives the same output whatever its input.

    This is a symptom: it stands alone only where no cause was found.

    Silent in the first steps of a run.
    """
    for training, curve in judged(run):
        spread = curve.final_spread
        if spread is not None and spread < CONSTANT_SPREAD and _stuck(training, curve):
            yield finding(
                "warning",
                "the model's output does not depend on its input",
                code.at(
                    training.inputs.site if training.inputs else 0, "every row gets the same output"
                ),
                code.at(curve.site, "so this loss stays at chance"),
                seen=f"after {training.steps:,} steps the predictions vary by {percent(spread)} "
                "of what the targets do",
                help="check that the inputs differ, "
                f"and that nothing on the way averages them out; then {_NEXT}",
                step=training.optimizer.last_step,
                fit=training.id,
                spread=spread,
            )
