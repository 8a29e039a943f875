from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import Curve
from gradsleuth.analysis.training import Training, no_better_than_constant, validation_skill
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure, percent
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import judged, observed
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import Evaluation

# A figure from fewer labels than the first is mostly luck, and one from the second is not.
MIN_LABELS, SURE_LABELS = 30, 100
# With less skill than this in training, there was little to carry over.
LEARNT_SKILL = 0.3
# With a class this common, a model can rank well and still do no better than to name that one.
DOMINANT_SHARE = 0.7


def _validated(run: Run) -> list[tuple[Training, Curve, Evaluation]]:
    found = (
        (training, curve, last)
        for training, curve in judged(run)
        if (last := training.last_validation) and last.count >= MIN_LABELS
        if validation_skill(last) is not None and training is run.final_training
    )
    return observed(found, "no late validation could be set against a constant prediction")


@rule(
    "symptom",
    subject=_validated,
    needs=("evaluations", "losses"),
    harms=Harm.VALIDATION,
    whole_run=True,
    mending=Mending(safe=False),
    checklist="training against validation",
)
def validation_at_chance(run: Run, code: Code) -> Iterator[Finding]:
    """The model learns its training rows, and on held-out ones does no better than a constant.

    Either it has only memorised labels that its inputs do not explain, or the held-out rows are
    prepared or labelled differently. This is a symptom: it stands alone only where no cause was
    found. It is a warning for a classifier that never did better on many rows, and otherwise a
    note, since an anomaly's large error may be the very aim.

    Silent where any late validation does better.

    ```diff
    - x_val = x_val[torch.randperm(len(x_val))]  # the labels keep their order
      accuracy = (model(x_val).argmax(1) == y_val).float().mean()
    ```
    """
    for training, curve, last in _validated(run):
        late = [e for e in training.validations if e.step == last.step and e.loss is not None]
        if training.at_chance or not all(map(no_better_than_constant, late)):
            continue
        # Our measure is not the script's own loss, so only a classifier's mistakes bear it out.
        if training.curve is None and (last.error is None or not curve.final >= LEARNT_SKILL):
            continue
        balanced = any(last.labels) and max(last.labels) < DOMINANT_SHARE * sum(last.labels)
        scored = (e for e in training.validations if e.loss is not None)
        sure = balanced and last.count >= SURE_LABELS and all(map(no_better_than_constant, scored))
        wrong = "" if last.error is None else f", and {percent(last.error)} are wrong"
        yield finding(
            "warning" if sure and curve.final >= LEARNT_SKILL else "note",
            "in validation the model does no better than a constant prediction",
            code.at(last.site, "these rows are held out"),
            seen=f"the loss is {figure(last.loss or 0.0)} where a constant scores "
            f"{figure(last.baseline or 0.0)}{wrong}; in training it is {figure(curve.final_loss)}",
            help="check that each input is paired with its own label, and that both sets are "
            "prepared alike; then run `gradsleuth diagnose`",
            step=training.optimizer.last_step,
            fit=training.id,
            loss=last.loss,
            baseline=last.baseline,
        )
