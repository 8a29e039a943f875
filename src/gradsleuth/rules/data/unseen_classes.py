import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import per_class
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import listed, percent
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.repairs.splits import cut_behind, shufflings
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import observed, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import FEW_CLASSES, Evaluation

# A rare class or two may well be missing from an honest split.
MIN_SHARE = 0.15
# Training labels are read on some steps only. A class counts as absent where this many were due.
MIN_DUE = 12
MIN_LABELS = 20
# A method that is meant for new classes names them for more than this share of their rows.
NAMED_SHARE = 0.1


def _scored(run: Run) -> list[tuple[Training, Evaluation]]:
    classifiers = present(
        (t for t in run.trainings if t.gauge and any(score.labels for score in t.scores)),
        f"no classifier of up to {FEW_CLASSES} classes was seen",
    )
    found = (
        (training, last)
        for training in classifiers
        if (last := training.last_validation) and sum(last.labels) >= MIN_LABELS
    )
    return observed(found, f"it needs {MIN_LABELS} held-out labels")


@rule(
    "fact",
    subject=_scored,
    needs=("evaluations", "losses"),
    harms=Harm.VALIDATION,
    explains=("label-mapping-mismatch", "train-val-mismatch"),
    whole_run=True,
    mending=Mending(safe=False, changes_data=True),
    advice=(Advice(TRAINER, at=("eval_dataset",)),),
    checklist="training against validation",
)
def unseen_classes(run: Run, code: Code) -> Iterator[Finding]:
    """A classifier is scored on classes that it was never trained on.

    It happens when data that is stored class by class is cut in two without shuffling.

    Silent on retrieval and zero-shot methods, which do name the new classes, on a script that also
    scores the known classes by themselves, and on a rare class that one side happens to lack.

    ```diff
    - indices = list(range(len(dataset)))
    + indices = torch.randperm(len(dataset)).tolist()
      train, val = indices[:cut], indices[cut:]
    ```
    """
    for training, last in _scored(run):
        # Each stage of the same model has taught it something.
        stages = [stage for stage in run.trainings if stage.models & training.models]
        taught = per_class([score.labels for t in stages or [training] for score in t.scores])
        beside = [e for e in training.validations if e.step == last.step and e.labels]
        if not all(_unseen(taught, evaluation) for evaluation in beside):
            continue
        classes, loader = _unseen(taught, last), run.loaders.get(last.loader)
        share = sum(last.labels[index] for index in classes) / sum(last.labels)
        cut = cut_behind(code, loader.site if loader else last.site)
        yield finding(
            "warning",
            "the model is scored on classes that it was never trained on",
            span_of(tree.file_of(cut).path, cut, "this split keeps the data's order")
            if cut
            else None,
            code.at(loader.site if loader else 0, "this data holds other classes"),
            code.at(last.site, "they are scored here"),
            seen=f"{percent(share)} of the held-out rows are of class {listed(map(str, classes))}, "
            f"against none of the {sum(taught):,} training rows whose labels were read",
            help="shuffle before splitting, or split each class by itself, as `stratify=` does",
            step=training.optimizer.first_step,
            fit=training.id,
            classes=classes,
        )


def _unseen(taught: list[int], seen: Evaluation) -> list[int]:
    """The classes that only an evaluation has, if they matter and the model never names them."""
    if len(taught) != len(seen.labels):
        return []
    classes = [index for index, rows in enumerate(seen.labels) if rows and not taught[index]]
    rows, named = (sum(side[index] for index in classes) for side in (seen.labels, seen.predicted))
    share = rows / sum(seen.labels)
    absent = share >= MIN_SHARE and share * sum(taught) >= MIN_DUE * len(classes)
    return classes if absent and named <= NAMED_SHARE * rows else []


@unseen_classes.remedy
def _shuffle_first(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if isinstance(cut := project.node(found.span), ast.expr):
        yield from shufflings(cut)
