from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import percent
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.experiment.audits import label_finding, wrong_labels
from gradsleuth.rules.experiment.results import experiments
from gradsleuth.rules.rule import Harm, Mending, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.experiments import LabelAudit


@rule(
    "mechanism",
    subject=experiments(LabelAudit),
    needs=("experiments",),
    harms=Harm.DRIFT,
    explains=("overfitting", "constant-prediction"),
    mending=Mending(changes_loss=True, changes_data=True),
    advice=(Advice(TRAINER, at=("train_dataset",)),),
)
def label_noise(run: Run, code: Code) -> Iterator[Finding]:
    """Many training labels contradict their inputs.

    `diagnose` compares the labels of up to 3,000 rows with those of the rows that look most like
    them. It estimates the share that is wrong, and lists suspects by their index in the dataset.

    A hard task also has neighbours that disagree, so one of two patterns must hold. Either the rows
    contradict a part that agrees with itself (the validation set, or one end of the dataset), or
    they disagree as often deep inside a class as at its edge. It is silent under 12%, and on mixup,
    soft labels and noisy regression. Rows are compared by their raw values, so it finds nothing
    where those say little about the class, as in large photographs.

    To fix it, look at the suspects. If they come from one source, check how it numbers its classes.

    ```diff
    - y = torch.cat([y_first, y_second])  # the second source counts its classes backwards
    + y = torch.cat([y_first, 9 - y_second])
    ```
    """
    for audit in wrong_labels(run):
        if audit.pattern in ("contradicted", "scattered") and audit.share:
            yield label_finding(
                code,
                audit,
                f"about {percent(audit.share)} of the training labels contradict their inputs",
                "look at these rows; if they come from one source, check that it numbers its "
                "classes as the rest does",
            )
