import math
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import Curve, mean
from gradsleuth.analysis.training import Training, no_better_than_constant, validation_loss
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.advice import LIGHTNING, SKORCH, TRAINER, Advice
from gradsleuth.rules.repairs.loop import (
    held_out_loss,
    loops_around,
    model_called,
    name_at,
    training_of,
    usual_cycle,
)
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import judged, judged_with
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Before, Edit, edit
from gradsleuth.source.names import fresh, spell
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Saved
from gradsleuth.trace.measures import Evaluation

MIN_VALIDATIONS = 8
# The end must be this much worse than the best, and by this share of the constant's loss.
RISE = 1.2
SKILL_LOST = 0.1
# A classifier's loss also rises from mere overconfidence, which counts for a third unless its error
# rises as well.
ERROR_RISE = 1.1
# Validations without a new best before training stops. The second suits a noisy curve.
PATIENCE = (5, 10)


def _validated(training: Training) -> list[Evaluation]:
    series = [e for e in training.validation_series if validation_loss(e) is not None]
    return series if len(series) >= MIN_VALIDATIONS else []


_often_validated = judged_with(_validated, f"it needs {MIN_VALIDATIONS} validations with a loss")


@rule(
    "symptom",
    subject=_often_validated,
    needs=("evaluations", "losses", "provenance"),
    harms=Harm.VALIDATION,
    explains=("validation-at-chance",),
    whole_run=True,
    mending=Mending(safe=False),
    advice=(
        Advice(
            LIGHTNING,
            "add an `EarlyStopping` or `ModelCheckpoint` callback that monitors the validation "
            "loss; weight decay, dropout and more data help too",
            at=("max_epochs",),
            always=True,
        ),
        Advice(
            TRAINER,
            'set `load_best_model_at_end=True`, `eval_strategy="epoch"` and '
            '`save_strategy="epoch"`, or lower `num_train_epochs`',
            at=("num_train_epochs", "max_steps"),
        ),
        Advice(SKORCH, "add the callback `EarlyStopping(load_best=True)`", at=("max_epochs",)),
    ),
    checklist="training against validation",
)
def overfitting(run: Run, code: Code) -> Iterator[Finding]:
    """The validation loss rises for long while the training loss falls, and the last weights stay.

    Silent on an ordinary gap, on early stopping, where weights are saved along the way, and where
    validation was never better than a constant prediction.

    ```diff
      val_loss = validate(model)
    + if val_loss < best_loss:
    +     best_loss, best_weights = val_loss, copy.deepcopy(model.state_dict())
    ```
    """
    for training, curve in judged(run):
        series = _validated(training)
        best = _long_past_best(training, curve, series) if series else None
        if best is None or not curve.final > curve.between(best.fit_step / 2, best.fit_step + 1):
            continue
        # Weights that never did better than a constant on these rows are not worth keeping.
        if all(map(no_better_than_constant, series)):
            continue
        if _saves(run, training) or any(code.can_break(span) for span in code.stack(best.site)):
            continue
        yield finding(
            "warning",
            "the model overfits, and its best weights are not kept",
            code.at(best.loss_site or best.site, "this gets worse as training goes on"),
            seen=f"the validation loss was {figure(_loss(best))} at step {best.step:,} and rose to "
            f"{figure(_loss(series[-1]))}, while the training loss fell to "
            f"{figure(curve.final_loss)}",
            help="stop early or keep the best checkpoint; weight decay and more data help too",
            step=training.optimizer.last_step,
            fit=training.id,
            best_step=best.step,
        )


def _loss(evaluation: Evaluation) -> float:
    return validation_loss(evaluation) or 0.0


def _smoothed(values: list[float]) -> list[float]:
    return [mean(values[max(index - 1, 0) : index + 2]) for index in range(len(values))]


def _long_past_best(
    training: Training, curve: Curve, series: list[Evaluation]
) -> Evaluation | None:
    """The best validation, if it came in the first half and the end is clearly worse."""
    losses, late = _smoothed([_loss(e) for e in series]), slice(-max(len(series) // 5, 2), None)
    lowest, best = min(zip(losses, series, strict=True), key=lambda pair: pair[0])
    # The script may restore its best weights, and evaluate them from another line.
    end = min(mean(losses[late]), _loss(series[-1]), _loss(training.validations[-1]) or math.inf)
    if 2 * best.fit_step > training.steps or not end > RISE * lowest > 0:
        return None
    skill_lost = (1 - lowest / end) * (series[-1].loss or end) / curve.baseline
    errors = _smoothed([e.error for e in series if e.error is not None])
    merely_confident = bool(errors) and mean(errors[late]) < ERROR_RISE * min(errors)
    # A loss of the script's own may not mind the confidence that our measure does.
    if merely_confident and training.curve is None:
        return None
    return best if skill_lost > (3 * SKILL_LOST if merely_confident else SKILL_LOST) else None


def _saves(run: Run, training: Training) -> bool:
    """Whether weights were read out between its first step and its last."""
    first, last = training.optimizer.first_step, training.optimizer.last_step
    return any(
        first < seen.first < last
        or first < seen.last < last
        or (seen.first <= first and seen.last >= last and seen.count > 2)
        for seen in run.events(Saved)
    )


@overfitting.remedy
def _stop_early(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    training = training_of(run, found)
    if training is None:
        return
    site = training.validation_series[-1].site
    loops = loops_around(project, site)
    epochs = next((loop for loop in loops if _trains(project, run, training, loop)), None)
    metric = held_out_loss(project, training, epochs) if epochs else None
    if epochs is None or metric is None:
        return
    loss, line = metric
    model = name_at(project, line, model_called(project.call(site)))
    best, kept, waited = (fresh(epochs, name) for name in ("best_loss", "best_weights", "waited"))
    if model is None:
        return
    for patience in PATIENCE:
        check = (
            f"if {loss} < {best}:\n"
            f"    {best}, {waited} = float({loss}), 0\n"
            f"    {kept} = {spell(line, 'copy.deepcopy')}({model}.state_dict())\n"
            f"elif ({waited} := {waited} + 1) == {patience}:\n"
            f"    {model}.load_state_dict({kept})\n"
            "    break"
        )
        yield edit(
            f"stop after {patience} validations without a new best, and keep the best weights",
            Before(epochs, f'{best}, {waited} = float("inf"), 0'),
            After(tree.block(line)[-1], check),
        )


def _trains(project: Project, run: Run, training: Training, loop: tree.Loop) -> bool:
    return loop in loops_around(project, usual_cycle(run, training).site)
