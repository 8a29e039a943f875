import ast
import math
import re
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import Curve, mean
from gradsleuth.analysis.training import OWN_LOSS, Training, is_training_set, validation_skill
from gradsleuth.findings import Finding, Span
from gradsleuth.messages.phrases import figure, percent
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.data.presented import as_held_out, held_out_twins, mistaken_data
from gradsleuth.rules.experiment.results import proven
from gradsleuth.rules.repairs.activations import renamed
from gradsleuth.rules.repairs.data import holders
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.pipelines import missing_scaling
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import judged, observed, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.source.values import origins
from gradsleuth.trace.measures import Evaluation, Inputs, Summary
from gradsleuth.trace.values import TracedFile

# Real data sets have a few duplicates, and so a few shared rows after an honest split.
MIN_OVERLAP = 0.05
# Where a row holds few bits, as a small image in black and white does, they may have this many.
NATURAL_OVERLAP = 0.1
MIN_SHARED_ROWS = 8
# Rows coincide by chance unless they hold this much more information than it takes to number them.
# The margin is wide, because related columns make the estimate too high.
SPARE_BITS = 16
# Padded token sequences mix short ones, which often coincide, with long ones, which never do.
SPARE_BITS_OF_TOKENS = 48
# An epoch's last batch may be short, so it takes this many to show that nearly all rows differ.
MIN_DISTINCT_BATCHES = 25
# Inputs differ if their mean is this many deviations away, or their deviation this many times.
SHIFT = 0.5
STRETCH = 1.6
# Fewer inputs, such as the boundary points of a differential equation, have no scale to speak of.
MIN_NUMBERS = 8
# Validation is bad if it has this much less skill, or this much more error, than training.
SKILL_LOST = 0.2
ERROR_GAINED = 0.1
MIN_LABELS = 40
# On the training rows and labels, the count of labels and the loss are within this factor of those
# in training, give or take this share of a constant's loss.
ALIKE, NOISE = 1.5, 0.02
# The predictions of a model with less skill follow no numbering at all.
LEARNT_SKILL = 0.3
_VOCABULARY = re.compile(r"(?i)vocab|word|token|char")


def _validations(run: Run) -> list[tuple[Training, Curve, Evaluation]]:
    found = [
        (training, curve, last)
        for training, curve in judged(run)
        for last in {(e.site, e.loader): e for e in training.validations}.values()
        if 2 * last.fit_step >= training.steps
    ]
    observed(found, "no validation was seen")
    # The same rows, evaluated from two lines, are one data set.
    return list({(entry[0].id, entry[2].first_input): entry for entry in found[::-1]}.values())


def _source(run: Run, code: Code, seen: Evaluation, label: str) -> tuple[Span | None, ...]:
    loader = run.loaders.get(seen.loader)
    return code.at(loader.site if loader else 0, label), code.at(seen.site, "it is evaluated here")


def _can_tell_rows(training: Training, seen: Evaluation) -> bool:
    """Whether rows that are identical cannot be so by chance."""
    inputs = training.inputs
    if inputs is None or not seen.rows:
        return False
    # Where no two rows of an epoch are alike, no held-out row is like one by chance.
    batches = training.loader.length if training.loader else 0
    if batches >= MIN_DISTINCT_BATCHES and inputs.distinct_rows > (batches - 1) * inputs.batch_rows:
        return True
    spare = SPARE_BITS if "float" in inputs.summary.dtype else SPARE_BITS_OF_TOKENS
    return inputs.bits >= math.log2(max(inputs.distinct_rows, 1)) + spare


def _has_two_values(inputs: Summary) -> bool:
    """Only then is the variance the largest that the range and the mean allow."""
    widest = (inputs.high - inputs.mean) * (inputs.mean - inputs.low)
    return math.isclose(inputs.std**2, widest, rel_tol=0.02)


def _latest_scorings(run: Run) -> list[tuple[Training, Evaluation]]:
    """The last of each data set that was scored late in a supervised training."""
    found = [
        (training, last)
        for training in run.trainings
        if training.curves and training.unsupervised in ("", OWN_LOSS)
        for last in {(e.site, e.loader, is_training_set(e)): e for e in training.scorings}.values()
        if 2 * last.fit_step >= training.steps
    ]
    # The same held-out rows, evaluated from two lines, are one data set.
    keyed = {(t.id, e.first_input, is_training_set(e) and e.site): (t, e) for t, e in found[::-1]}
    return list(keyed.values())


def _has_trained_labels(training: Training, inputs: Inputs, seen: Evaluation) -> bool:
    """Known inputs may be scored on held-out labels, as a graph's nodes or edges are."""
    for curve in training.curves:
        per_row = mean([score.count for score in curve.late]) / max(inputs.batch_rows, 1)
        as_many = seen.count >= seen.rows and 1 / ALIKE < seen.count / seen.rows / per_row < ALIKE
        ours, theirs = curve.final_loss, seen.loss
        if theirs is None:
            ours, theirs = curve.final_error or 0.0, seen.error
        no_worse = theirs is not None and theirs <= ALIKE * ours + NOISE * curve.baseline
        if as_many and (no_worse or not is_training_set(seen)):
            return True
    return False


def _passed_off(run: Run, code: Code, training: Training, seen: Evaluation) -> bool:
    # A line that scores several sets in turn has one name for them all.
    if any(other.site == seen.site and not other.trained_rows for other in training.validations):
        return False
    if training.inputs is None or not _has_trained_labels(training, training.inputs, seen):
        return False
    loader = run.loaders.get(seen.loader)
    return as_held_out(code, seen.site, training.inputs.site, loader.site if loader else 0)


def _compared_rows(run: Run) -> list[Evaluation]:
    held_out = ((t, seen) for t, seen in _latest_scorings(run) if not is_training_set(seen))
    found = (
        seen
        for training, seen in observed(held_out, "no validation was seen")
        if _can_tell_rows(training, seen) or seen.trained_rows < MIN_OVERLAP * seen.rows
    )
    return observed(found, "the held-out rows could not be told from the training rows")


def _compared_scales(run: Run) -> list[Evaluation]:
    known = (seen for *_, seen in _validations(run) if seen.inputs and seen.training_inputs)
    found = observed(known, "the validation inputs were not measured")
    scaled = (seen for seen in found if seen.inputs and "float" in seen.inputs.dtype)
    return present(scaled, "the inputs are ids, which have no scale")


def _compared_classes(run: Run) -> list[Evaluation]:
    found = present(
        (v for v in _validations(run) if v[2].error is not None), "there are no classes"
    )
    return observed(
        (
            seen
            for _, curve, seen in found
            if seen.renamed_error is not None
            and seen.count >= MIN_LABELS
            and curve.final >= LEARNT_SKILL
        ),
        f"it needs a model that has learnt, and {MIN_LABELS} held-out labels of few classes",
    )


@rule(
    "fact",
    subject=_compared_rows,
    needs=("evaluations", "inputs"),
    mending=Mending(safe=False, flatters=True, changes_data=True),
    advice=(Advice(TRAINER, at=("eval_dataset",)),),
    checklist="training against validation",
)
def train_val_overlap(run: Run, code: Code) -> Iterator[Finding]:
    """Some of the held-out rows were trained on, so the validation score is too good.

    Rows are compared by hash. Oversampling or augmenting before the split is a common cause.

    Scoring the training set, or all the data, counts only where the script presents the figure as
    held out: where the name that it is kept under, the text that it is printed with or the name of
    its data says validation or test.

    Silent on folds, on held-out nodes and edges of a graph, and on small discrete inputs that
    coincide by chance. Under a tenth of rows of zeros and ones is a note.

    ```diff
    - train, val = split(oversample(rows))
    + train, val = split(rows)
    + train = oversample(train)
    ```
    """
    for training, seen in _latest_scorings(run):
        inputs = training.inputs
        if inputs is None or seen.inputs is None or seen.trained_rows < MIN_SHARED_ROWS:
            continue
        share = seen.trained_rows / seen.rows
        if share < MIN_OVERLAP or not _can_tell_rows(training, seen):
            continue
        # Scoring the training set, or all the data, leaks nothing unless it is called held out.
        everything = share * seen.batches * seen.inputs.shape[0] >= 0.9 * inputs.distinct_rows
        if (everything or is_training_set(seen)) and not _passed_off(run, code, training, seen):
            continue
        mistaken = mistaken_data(code, seen.site, inputs.site) if is_training_set(seen) else []
        found = finding(
            "note" if _has_two_values(seen.inputs) and share < NATURAL_OVERLAP else "warning",
            "a figure that is presented as held out comes from the training rows"
            if is_training_set(seen)
            else "the validation set overlaps the training set",
            *(span_of(tree.file_of(n).path, n, "this is the training data") for n in mistaken[:1]),
            *_source(run, code, seen, "this data holds training rows"),
            seen=f"{seen.trained_rows:,} of {seen.rows:,} held-out rows ({percent(share)}) "
            "are identical to rows that were trained on",
            help="split once, before any oversampling, and take both sets from that split",
            step=seen.step,
            fit=training.id,
            share=share,
        )
        # No re-run could add to this, so `diagnose` takes the hashes for the proof.
        measure = "share of the held-out rows that were trained on"
        yield proven(found, measure, share) if run.all(TracedFile) else found


@rule(
    "fact",
    subject=_compared_scales,
    needs=("evaluations", "inputs", "losses"),
    harms=Harm.VALIDATION,
    mending=Mending(safe=False),
    advice=(Advice(TRAINER, at=("eval_dataset",)),),
    checklist="training against validation",
)
def train_val_mismatch(run: Run, code: Code) -> Iterator[Finding]:
    """Validation inputs are scaled or shifted unlike training inputs, and validation is bad.

    One of the two pipelines is missing a step, such as the normalisation.

    Silent on augmentation and mixup, and wherever validation is about as good as training.

    ```diff
      x_train = (x_train - mean) / std
    + x_val = (x_val - mean) / std
    ```
    """
    for training, curve, seen in _validations(run):
        ours, theirs = seen.training_inputs, seen.inputs
        if ours is None or theirs is None or not ours.std or "float" not in ours.dtype:
            continue
        if math.prod(ours.shape) < MIN_NUMBERS:
            continue
        alike = (
            abs(theirs.mean - ours.mean) < SHIFT * ours.std
            and 1 / STRETCH < theirs.std / ours.std < STRETCH
        )
        if alike or not (harm := _harm(curve, seen)):
            continue
        # A script that also validates well elsewhere is testing its robustness on purpose.
        if any(not _harm(curve, e) for e in training.validations if e.step == seen.step):
            continue
        yield finding(
            "warning",
            "validation inputs are not on the scale of the training inputs",
            *_source(run, code, seen, "this data is prepared differently"),
            seen=f"they have mean {figure(theirs.mean)} and deviation {figure(theirs.std)}, "
            f"against {figure(ours.mean)} and {figure(ours.std)} in training; {harm}",
            help="apply the training set's preprocessing, with its statistics, "
            "to the validation set",
            fit=training.id,
        )


def _harm(curve: Curve, seen: Evaluation) -> str:
    error, skill = curve.final_error, validation_skill(seen)
    if seen.error is not None and error is not None and seen.error > error + ERROR_GAINED:
        return f"validation is {percent(seen.error)} wrong, and training {percent(error)}"
    if skill is not None and seen.loss is not None and curve.final - skill > SKILL_LOST:
        return (
            f"the loss is {figure(seen.loss)} in validation, "
            f"and {figure(curve.final_loss)} in training"
        )
    return ""


@rule(
    "fact",
    subject=_compared_classes,
    needs=("evaluations", "losses"),
    harms=Harm.VALIDATION,
    mending=Mending(safe=False, changes_data=True),
    checklist="training against validation",
)
def label_mapping_mismatch(run: Run, code: Code) -> Iterator[Finding]:
    """Validation numbers the classes differently from training.

    The predictions are a consistent permutation of the labels. It happens when each split builds
    its own index from the order in which it meets the classes.

    ```diff
    - index = {name: i for i, name in enumerate(os.listdir(folder))}
    + index = {name: i for i, name in enumerate(sorted(os.listdir(folder)))}
    ```
    """
    for training, curve, seen in _validations(run):
        error, renamed = seen.error, seen.renamed_error
        if error is None or renamed is None or seen.count < MIN_LABELS:
            continue
        if curve.final < LEARNT_SKILL:
            continue
        if error - renamed > ERROR_GAINED and renamed < error / 2 and renamed < 0.3:
            label = "this numbers the classes in the order in which they come"
            unsorted = filter(_may_run_per_split, _unsorted_classes(Project(code, only_saved=True)))
            order = [span_of(tree.file_of(node).path, node, label) for node in unsorted]
            yield finding(
                "warning",
                "the validation labels number the classes differently from the training labels",
                *(order if len(order) == 1 else ()),
                *_source(run, code, seen, "these labels use another numbering"),
                seen=f"validation is {percent(error)} wrong, but only {percent(renamed)} "
                "once its classes are renumbered",
                help="build one mapping from class to index, in sorted order, "
                "and use it for every split",
                fit=training.id,
            )


@train_val_overlap.remedy
def _score_held_out_rows(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    for twins in held_out_twins(project.node(found.span)):
        yield edit("score the held-out data", *(Replace(*pair) for pair in twins.items()))


@train_val_mismatch.remedy
def _prepare_alike(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    description = "prepare the validation inputs as the training inputs are"
    for call in project.calls("fit_transform")[1:]:
        yield edit(
            "transform with the scaler that was fitted in training", renamed(call, "transform")
        )
    yield from missing_scaling(project)
    training = training_of(run, found)
    if training is None or training.inputs is None:
        return
    trained, validated = (
        _scaling(project, tree.argument(project.call(site), 0))
        for site in (training.inputs.site, training.validations[-1].site)
    )
    given = tree.argument(project.call(training.validations[-1].site), 0)
    if validated and not trained:
        yield edit(description, Replace(validated[0], tree.text(validated[1])))
    elif trained and not validated and given is not None:
        code = tree.text(trained[0]).replace(tree.text(trained[1]), tree.atom(given), 1)
        yield edit(description, Replace(given, code))


def _scaling(project: Project, inputs: ast.expr | None) -> tuple[ast.expr, ast.expr] | None:
    """The last `(x - mean) / std` or `x / 255` on the way to the model, and its `x`."""
    for node in filter(None, [inputs, *map(tree.statement, holders(project, inputs))]):
        for ratio in tree.find(getattr(node, "iter", node), ast.BinOp):
            if isinstance(ratio.op, ast.Div):
                return ratio, getattr(ratio.left, "left", ratio.left)
    return None


def _may_run_per_split(order: ast.expr) -> bool:
    """It stands in a function, and numbers no vocabulary."""
    is_vocabulary = _VOCABULARY.search(tree.text(tree.statement(order)))
    return isinstance(tree.scope(order), ast.FunctionDef) and not is_vocabulary


def _unsorted_classes(project: Project) -> list[ast.expr]:
    """Classes that are numbered as they come get other numbers in another split."""
    orders = (
        source
        for call in project.calls("enumerate")
        if _builds_a_table(call)
        for source in origins(project, tree.argument(call, 0))
        if tree.called(source) in ("list", "set", "listdir", "fromkeys", "unique", "keys")
    )
    return list(dict.fromkeys(orders))


@label_mapping_mismatch.remedy
def _number_in_sorted_order(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    changes = [
        Replace(order.func, "sorted")
        if isinstance(order, ast.Call) and tree.called(order) == "list"
        else Replace(order, f"sorted({tree.text(order)})")
        for order in _unsorted_classes(project)
    ]
    yield edit("number the classes in sorted order", *changes)


def _builds_a_table(numbering: ast.Call) -> bool:
    """`{name: i for i, name in enumerate(names)}`, or a loop that does no more than that."""
    user = tree.parent(numbering)
    if isinstance(user, ast.For):
        return len(user.body) <= 2 and all(isinstance(line, ast.Assign) for line in user.body)
    return isinstance(user, ast.comprehension | ast.Call)
