from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import count, listed, percent
from gradsleuth.rules.evidence import judged
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code

# A class is rare at under this share of the commonest one's rows.
RARE = 0.125
# It must have come up this often, late in training, for its absence from the predictions to tell.
MIN_MISSES = 8
# With more classes than this, a long tail is the nature of the task, as in text.
MAX_CLASSES = 20


@rule("losses")
def class_imbalance(run: Run, code: Code) -> Iterator[Finding]:
    """A rare class is never predicted.

    Accuracy looks fine, because ignoring the class costs little.

    Silent with a weighted loss or a balancing sampler, and on the long tail of a vocabulary.
    """
    for training, curve in judged(run):
        scores = [s for s in curve.scores if s.labels and 3 * s.fit_step >= training.steps]
        if not scores or scores[0].weighted or scores[0].classes > MAX_CLASSES:
            continue
        if training.inputs is not None and "float" not in training.inputs.summary.dtype:
            continue
        labels = [sum(column) for column in zip(*(s.labels for s in scores), strict=False)]
        guesses = [sum(column) for column in zip(*(s.predicted for s in scores), strict=False)]
        ignored = [
            index
            for index, (rows, guessed) in enumerate(zip(labels, guesses, strict=True))
            if MIN_MISSES <= rows <= RARE * max(labels) and not guessed
        ]
        if not ignored:
            continue
        missed = sum(labels[index] for index in ignored)
        weight = "pos_weight" if curve.kind == "binary" else "weight"
        yield finding(
            "warning",
            f"the rare {'class' if len(ignored) == 1 else 'classes'} {listed(map(str, ignored))} "
            f"{'is' if len(ignored) == 1 else 'are'} never predicted",
            code.at(curve.site, "this loss counts every row alike"),
            seen=f"late in training the model missed all {count(missed, 'such row')} that were sampled, "
            f"{percent(missed / sum(labels))} of the data",
            help=f"give the loss a `{weight}`, use a `WeightedRandomSampler`, or move the decision threshold",
            step=training.optimizer.first_step,
            fit=training.id,
            classes=ignored,
        )
