from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.experiment.audits import label_finding, wrong_labels
from gradsleuth.rules.experiment.results import at, experiments, held_out_skill, recorded
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.experiments import LabelAudit, Overfit, RateSweep

# The skill that chance gives on a few hundred validation rows.
NO_SKILL = 0.03
_KEEP_TOGETHER = "shuffle, sort, filter and split the inputs and the labels with the same indices"


@rule(
    "mechanism",
    subject=experiments(LabelAudit),
    needs=("experiments",),
    harms=Harm.DRIFT,
    explains=("label-noise",),
    mending=Mending(changes_loss=True, changes_data=True),
    advice=(Advice(TRAINER, at=("train_dataset",)),),
)
def labels_misaligned(run: Run, code: Code) -> Iterator[Finding]:
    """The labels do not belong to the inputs that they come with.

    Inputs were shuffled, sorted or filtered without their labels, or images were flipped and
    shifted without their masks. `diagnose` reports it in three cases:

    - Validation labels follow their inputs, and training labels are no better than chance.
    - Masks match their images only after a flip or a shift, and the model does badly.
    - The model can memorise a batch, yet no learning rate and no cheap learner predicts unseen
      labels better than chance. A task that is too hard looks the same, so this is not confirmed.

    To fix it, apply each reordering and each geometric augmentation to both.

    ```diff
    - x = x[order]
    + x, y = x[order], y[order]
    ```
    """
    for audit in recorded(run, LabelAudit):
        if audit.pattern == "unrelated" and not audit.failed and _nothing_generalises(run, audit):
            yield finding(
                "warning",
                "the labels carry no signal about their inputs",
                at(code, audit.loss, "they are compared here"),
                seen=f"the model memorises a batch, but in {audit.rows:,} rows neither it, at any "
                "rate, nor a row's neighbours predict an unseen label better than chance",
                help=f"{_KEEP_TOGETHER}; look at a few rows beside their labels",
                fit=audit.fit,
                rows=audit.rows,
            )
            return
    for audit in wrong_labels(run):
        if audit.pattern == "displaced":
            message = "the masks do not line up with their images"
            advice = "give each mask the same flips, shifts and crops as its image"
            yield label_finding(code, audit, message, advice)
        elif audit.pattern == "unrelated":
            message = "the training labels do not belong to their inputs"
            yield label_finding(code, audit, message, _KEEP_TOGETHER)


def _nothing_generalises(run: Run, audit: LabelAudit) -> bool:
    training = run.training(audit.fit)
    if training is None or training.curve is None or training.loses_to_reference:
        return False
    held_out = held_out_skill(training)
    failed = training.at_chance if held_out is None else held_out < NO_SKILL
    memorises = any(test.passed for test in run.all(Overfit) if test.fit == audit.fit)
    sweeps = [sweep for sweep in run.all(RateSweep) if sweep.fit == audit.fit and not sweep.partial]
    trials = [trial for sweep in sweeps for trial in sweep.trials]
    held = [trial.skill for trial in trials if trial.held_out_loss is not None]
    return failed and run.complete and memorises and bool(held) and max(held) < NO_SKILL
