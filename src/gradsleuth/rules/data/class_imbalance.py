import re
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import per_class
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count, listed, percent
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.losses import sample_of
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import judged, judged_with, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Keyword, edit
from gradsleuth.source.names import spell, written
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import Score

# A class is rare at under this share of the commonest one's rows.
RARE = 0.125
# It must have come up this often, late in training, for its absence from the predictions to tell.
MIN_MISSES = 8
# A stray guess or two is still "never".
GUESSED_SHARE = 0.1
# With more classes than this, a long tail is the nature of the task, as in text.
MAX_CLASSES = 20
# A model of tokens with more outputs than this may be predicting the next of a small vocabulary.
MAX_TEXT_CLASSES = 3
_RANKING_METRIC = re.compile(r"roc_auc|average_precision|auroc", re.IGNORECASE)


def _late_labels(training: Training) -> list[Score]:
    every = training.curve.scores if training.curve else ()
    scores = [s for s in every if s.labels and 3 * s.fit_step >= training.steps]
    if not scores or scores[0].weighted or scores[0].classes > MAX_CLASSES:
        return []
    of_tokens = training.inputs is not None and "float" not in training.inputs.summary.dtype
    return [] if of_tokens and scores[0].classes > MAX_TEXT_CLASSES else scores


@rule(
    "mechanism",
    subject=judged_with(_late_labels, "it needs an unweighted loss over a few classes", present),
    needs=("losses",),
    harms=Harm.DRIFT,
    explains=("constant-prediction",),
    mending=Mending(safe=False, changes_loss=True),
    advice=(Advice(TRAINER, at=("train_dataset",)),),
)
def class_imbalance(run: Run, code: Code) -> Iterator[Finding]:
    """A rare class is never predicted.

    Accuracy looks fine, because ignoring the class costs little. It is a note in a script that
    judges the model by a ranking, such as the area under the ROC curve.

    Silent with a weighted loss or a balancing sampler, and on the long tail of a vocabulary.

    ```diff
    - criterion = nn.CrossEntropyLoss()
    + criterion = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 20.0]))
    ```
    """
    for training, curve in judged(run):
        if not (scores := _late_labels(training)):
            continue
        labels = per_class([score.labels for score in scores])
        guesses = per_class([score.predicted for score in scores])
        ignored = [
            index
            for index, (rows, guessed) in enumerate(zip(labels, guesses, strict=True))
            if MIN_MISSES <= rows <= RARE * max(labels) and guessed <= GUESSED_SHARE * rows
        ]
        if not ignored:
            continue
        missed = sum(labels[index] for index in ignored)
        weight = "pos_weight" if curve.kind == "binary" else "weight"
        yield finding(
            "note" if _ranks_only(code) else "warning",
            f"the rare {'class' if len(ignored) == 1 else 'classes'} {listed(map(str, ignored))} "
            f"{'is' if len(ignored) == 1 else 'are'} never predicted",
            code.at(curve.site, "this loss counts every row alike"),
            seen=f"late in training it came up in {count(missed, 'sampled row')}, "
            f"{percent(missed / sum(labels))} of the data, and was predicted for "
            f"{sum(guesses[index] for index in ignored)}",
            help=f"give the loss a `{weight}`, use a `WeightedRandomSampler`, "
            "or move the decision threshold",
            step=training.optimizer.first_step,
            fit=training.id,
            classes=ignored,
        )


@class_imbalance.remedy
def _weigh_the_classes(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    training, sample = training_of(run, found), sample_of(run, found)
    call = project.call(sample.built_site or sample.site)
    if training is None or training.curve is None or call is None:
        return
    rows = per_class([score.labels for score in training.curve.scores])
    weights = [round(max(rows) / max(own, 1), 1) for own in rows]
    tensor, scores = spell(call, "torch.tensor"), tree.argument(call, 0)
    place = f", device={tree.atom(scores)}.device" if scores and not sample.built_site else ""
    if sample.name == "binary_cross_entropy_with_logits" and len(rows) == 2:
        change = Keyword(call, "pos_weight", f"{tensor}({written(weights[1] / weights[0])}{place})")
        yield edit("weigh the positive rows by their rarity", change)
    elif sample.name in ("cross_entropy", "nll_loss"):
        change = Keyword(call, "weight", f"{tensor}({weights}{place})")
        yield edit("weigh each class by its rarity", change)


def _ranks_only(code: Code) -> bool:
    return any(_RANKING_METRIC.search(text) for text in code.texts.values())
