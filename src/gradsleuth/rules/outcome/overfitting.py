from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import mean
from gradsleuth.analysis.training import Training, validation_loss
from gradsleuth.findings import Finding
from gradsleuth.phrases import figure
from gradsleuth.rules.evidence import judged
from gradsleuth.rules.repairs.loop import (
    held_out_loss,
    loops_around,
    model_called,
    name_at,
    training_of,
    usual_cycle,
)
from gradsleuth.rules.rule import NotChecked, finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Before, Edit, edit
from gradsleuth.source.names import fresh, spell
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Saved

MIN_VALIDATIONS = 8
# The end must be this much worse than the best, and by this share of the constant's loss.
RISE = 1.2
SKILL_LOST = 0.1
# A classifier's loss also rises from mere overconfidence, so its error must rise as well.
ERROR_RISE = 1.1


@rule("evaluations", "losses", "provenance", whole_run=True)
def overfitting(run: Run, code: Code) -> Iterator[Finding]:
    """The validation loss rises for long while the training loss falls, and the last weights stay.

    Silent on an ordinary gap, on early stopping, and where weights are saved along the way.
    """
    validated = [pair for pair in judged(run) if len(pair[0].validation_series) >= MIN_VALIDATIONS]
    if run.steps and not validated:
        raise NotChecked(f"it needs at least {MIN_VALIDATIONS} validations")
    for training, curve in validated:
        series = [e for e in training.validation_series if validation_loss(e) is not None]
        losses = [validation_loss(e) or 0.0 for e in series]
        smooth = [mean(losses[max(i - 1, 0) : i + 2]) for i in range(len(losses))]
        if len(smooth) < MIN_VALIDATIONS:
            continue
        index = smooth.index(min(smooth))
        best, late = series[index], slice(-max(len(series) // 5, 2), None)
        end = min(
            mean(losses[late]), losses[-1], validation_loss(training.validations[-1]) or losses[-1]
        )
        scale = (series[-1].loss or end) / end / curve.baseline if end > 0 else 0.0
        if 2 * best.fit_step > training.steps or not end > RISE * smooth[index]:
            continue
        if (end - smooth[index]) * scale < SKILL_LOST:
            continue
        errors = [e.error for e in series if e.error is not None]
        if errors and mean(errors[late]) < ERROR_RISE * min(
            mean(errors[i : i + 3]) for i in range(len(errors) - 2 or 1)
        ):
            continue
        if not curve.final > curve.between(0.5 * best.fit_step, best.fit_step + 1):
            continue
        during = range(training.optimizer.first_step + 1, training.optimizer.last_step + 1)
        kept = any(seen.first in during or seen.last in during for seen in run.events(Saved))
        kept = kept or any(
            s.first < during.start and s.last >= during.stop and s.count > 2
            for s in run.events(Saved)
        )
        if kept or any(code.can_break(span) for span in code.stack(best.site)):
            continue
        yield finding(
            "warning",
            "the model overfits, and its best weights are not kept",
            code.at(best.loss_site or best.site, "this gets worse as training goes on"),
            seen=f"the validation loss was {figure(losses[index])} at step {best.step:,} and rose to "
            f"{figure(losses[-1])}, while the training loss fell to {figure(curve.final_loss)}",
            help="stop early or keep the best checkpoint; weight decay, dropout and more data help too",
            step=training.optimizer.last_step,
            fit=training.id,
            best_step=best.step,
        )


# Validations without a new best before training stops. The second suits a noisy curve.
PATIENCE = (5, 10)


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
