from collections.abc import Iterator, Sequence

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import Curve, per_class
from gradsleuth.analysis.training import CHANCE_SKILL, OWN_LOSS, Training, no_better_than_constant
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure, percent
from gradsleuth.rules.evidence import MEASURES
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import judged, judged_with, observed
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import Evaluation, Score

# Many healthy runs start on a plateau. One that is still on it after this long has a problem.
MIN_STEPS = 150
# A run whose skill rose by this much over its second half is slow, and not stuck.
STILL_IMPROVING = 0.02
# Predictions that vary by less than this share of the targets' variation are one prediction.
CONSTANT_SPREAD = 0.002
# Guessing: of what blind guesses get wrong, less than this share is put right, on enough rows.
# With a dominant class a model can rank well and still always name it, so those are left out.
GUESSING, MIN_ROWS, MIN_BLIND_ERROR = 0.05, 100, 0.4
_NEXT = (
    "run `gradsleuth diagnose`: it tries to overfit one batch, "
    "sweeps the rate and audits the labels"
)


def _stuck(training: Training, curve: Curve) -> bool:
    half = training.steps / 2
    gain = curve.between(1.5 * half, 2 * half) - curve.between(half / 2, half)
    last = training.last_validation
    # Under a loss of the script's own, our measure needs the validation to bear it out.
    borne_out = training.curve is not None or (last is not None and no_better_than_constant(last))
    return (
        training.poor(CHANCE_SKILL)
        and borne_out
        and training.steps >= MIN_STEPS
        and not gain > STILL_IMPROVING + 2 * curve.noise
    )


_long_runs = judged_with(
    lambda training: training.steps >= MIN_STEPS and not training.lost,
    f"it needs {MIN_STEPS} steps with a finite loss",
)


def _with_spread(run: Run) -> list[Training]:
    found = (t for t in _long_runs(run) if t.curve and t.curve.final_spread is not None)
    return observed(found, "the spread of the predictions is not known")


@rule(
    "symptom",
    subject=_long_runs,
    needs=("losses", "objective"),
    harms=Harm.STALL,
    explains=("validation-at-chance",),
    mending=Mending(safe=False),
)
def loss_at_chance(run: Run, code: Code) -> Iterator[Finding]:
    """The loss stays at that of the best constant prediction.

    For two even classes that is 0.693. The model has learnt at most how often each target occurs.
    This is a symptom: it stands alone only where no cause was found. Under a loss of the script's
    own, such as a focal loss, it goes by the errors in training and in validation.

    It is a note for a run that is short or still improving. Silent on GANs and reinforcement
    learning, whose losses mean something else.

    ```diff
    - x, y = x[torch.randperm(len(x))], y[torch.randperm(len(y))]
    + order = torch.randperm(len(x))
    + x, y = x[order], y[order]
    ```
    """
    if guessing := list(_guessing(run, code)):
        yield from guessing
        return
    for training, curve in judged(run):
        stuck = _stuck(training, curve)
        ended_so = training.poor(CHANCE_SKILL) and training is run.final_training and run.complete
        labels = per_class([score.labels for score in curve.late])
        is_uneven = any(labels) and max(labels) > (1 - MIN_BLIND_ERROR) * sum(labels)
        # A loss of the script's own may be there to favour the rare class, at our measure's cost.
        if (stuck or ended_so) and not training.lost and (training.curve or not is_uneven):
            measure = "it" if training.curve else MEASURES[curve.kind]
            yield finding(
                "warning" if stuck else "note",
                "the loss is no better than that of a constant prediction",
                code.at(curve.site, "this loss"),
                seen=f"after {training.steps:,} steps {measure} is {figure(curve.final_loss)}, "
                f"and the best constant scores {figure(curve.baseline)}",
                help=("" if stuck else "train for longer, or ")
                + f"check that each input is paired with its own target; then {_NEXT}",
                step=training.optimizer.last_step,
                fit=training.id,
                loss=curve.final_loss,
                baseline=curve.baseline,
            )


def _guessing(run: Run, code: Code) -> Iterator[Finding]:
    training = run.trainings[-1] if run.trainings else None
    if training is None or training.unsupervised != OWN_LOSS or training.steps < MIN_STEPS:
        return
    last, curves = training.last_validation, training.curves
    if last is None or not curves or training.lost or training.is_range_test:
        return
    blind = _blind_error([last])
    if blind and last.error and all(_blind_error(c.late) and not c.best > 0.1 for c in curves):
        yield finding(
            "warning",
            "the predictions are no better than guesses",
            code.at(curves[0].site, "the loss is built on this"),
            seen=f"after {training.steps:,} steps {percent(last.error)} are wrong in validation, "
            f"where blind guesses get {percent(blind)} wrong; training is no better",
            help="check the signs and weights in the loss, or try the plain loss in its place",
            step=training.optimizer.last_step,
            fit=training.id,
            error=last.error,
        )


def _blind_error(batches: Sequence[Score | Evaluation]) -> float | None:
    """The error of guesses that ignore the input, if these batches do no better."""
    labels = per_class([batch.labels for batch in batches])
    guesses = per_class([batch.predicted for batch in batches])
    if (rows := sum(labels)) < MIN_ROWS:
        return None
    blind = 1 - sum(a * b for a, b in zip(labels, guesses, strict=True)) / rows**2
    error = sum((batch.error or 0) * sum(batch.labels) for batch in batches) / rows
    return blind if blind >= MIN_BLIND_ERROR and error > (1 - GUESSING) * blind else None


@rule(
    "symptom",
    subject=_with_spread,
    needs=("losses", "objective"),
    harms=Harm.STALL,
    explains=("loss-at-chance",),
    mending=Mending(safe=False),
    checklist="outputs and shapes",
)
def constant_prediction(run: Run, code: Code) -> Iterator[Finding]:
    """The model gives the same output whatever its input.

    This is a symptom: it stands alone only where no cause was found.

    Silent in the first steps of a run.

    ```diff
    - x = (pixels // 256).float()  # every pixel becomes 0
    + x = pixels / 255
    ```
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
