import ast
import math
import re
import statistics
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import MIN_BASELINE, Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count, figure
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.loss.samples import BCE, BCE_WITH_LOGITS, CROSS_ENTROPY, NLL, losses
from gradsleuth.rules.names import data_span
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import LossSample

_LOSSES = (CROSS_ENTROPY, NLL, BCE, BCE_WITH_LOGITS)
# Fewer batches may be the first class of data that is sorted.
MIN_STEPS = 20
# A test of the code may fit a row or two.
MIN_ROWS = 16
# Late in such a run, one row of another class lifts its batch's loss by this factor, and its sum
# over the batch to this much.
SPIKE, SURPRISE = 5.0, 2.0
_LABELS = re.compile(r"(?i)label|mask|target|class|(^|\W|_)(y|gt)s?($|\W|_)")
_WHOLE = re.compile(r"(^|\W)(u?int\d*|long)$")


@rule(
    "fact",
    subject=losses("loss over classes", *_LOSSES),
    needs=("losses", "dataflow", "series"),
    harms=Harm.TRAINING | Harm.VALIDATION,
    explains=("unseen-classes",),
    whole_run=True,
    mending=Mending(changes_loss=True, changes_data=True, flatters=True),
    advice=(Advice(TRAINER, at=("train_dataset",)),),
    checklist="loss and target format",
)
def constant_labels(run: Run, code: Code) -> Iterator[Finding]:
    """Every training label is the same, so there is nothing to tell apart.

    The loss falls to zero and the accuracy is perfect. A cast that truncates, a threshold that no
    value passes or a comparison with the wrong name leaves one class.

    Silent on a GAN's constant labels, on a choice among candidates with the right one first, as in
    a sampled softmax, and on a class that is merely rare.

    ```diff
    - mask = (mask / 255).long()  # the foreground is 254
    + mask = (mask > 127).long()
    ```
    """
    for training in run.trainings:
        samples = _only_loss(run, training)
        labels = {value for sample in samples for value in (sample.target.low, sample.target.high)}
        if len(labels) != 1 or not all(map(_is_classifier, samples)) or _saw_another(training):
            continue
        cast, label = _truncation(code), labels.pop()
        yield finding(
            "error",
            f"every training label is {figure(label)}",
            span_of(tree.file_of(cast).path, cast, "this drops the fraction") if cast else None,
            code.at(samples[0].site, "this is given one class only"),
            data_span(code, training, "the labels come with these batches"),
            seen=f"{count(sum(score.count for score in training.scores), 'label')} were read, "
            f"from {count(len(training.scores), 'batch', 'batches')} all along the run",
            help="print the labels' distinct values after each step that prepares them",
            step=training.optimizer.first_step,
            fit=training.id,
            label=label,
        )


def _only_loss(run: Run, training: Training) -> list[LossSample]:
    """The samples of its one loss, if it has no other aim and no other model judges it."""
    sites = {score.site for score in training.scores}
    alone = not any(other.overlaps(training) for other in run.trainings if other is not training)
    if training.steps < MIN_STEPS or training.unsupervised or len(sites) != 1 or not alone:
        return []
    if training.inputs is None or training.inputs.distinct_rows < MIN_ROWS:
        return []
    # One client or stage of many may well have a single class, so all that share the line count.
    places = set(map(run.place, sites))
    samples = [sample for sample in run.all(LossSample) if run.place(sample.site) in places]
    # A last layer that does not learn is a critic's, or that of a model under attack.
    learning = {param.site for param in training.params if param.trainable and param.model}
    layers = {(sample.origin.scores or sample.origin).layer_site for sample in samples}
    return samples if layers <= learning else []


def _is_classifier(sample: LossSample) -> bool:
    """Whether a layer has an output for each class, and the labels are data."""
    layer, sizes = sample.origin.scores or sample.origin, sample.prediction.shape
    if sample.name not in _LOSSES or sample.filled or not layer.op.startswith(("linear", "conv")):
        return False
    # Scores of candidates come from one output, that is applied to each in turn.
    width = layer.shape[-1 if layer.op == "linear" else 1]
    has_classes = sample.name in (BCE, BCE_WITH_LOGITS) or (width,) == sizes[1:2]
    return has_classes and math.prod(layer.shape) >= math.prod(sizes)


def _saw_another(training: Training) -> bool:
    """Labels are read on some steps only, but another class would show in the loss of any."""
    scores = training.scores
    if any(score.baseline > MIN_BASELINE.get(score.kind, 0.0) for score in scores):
        return True
    if any(sum(map(bool, score.labels)) > 1 for score in scores):
        return True
    late = [window for window in training.windows if 2 * window.start >= training.steps]
    usual = statistics.median(window.loss for window in late) if late else 0.0
    return any(window.high > max(SPIKE * usual, SURPRISE / scores[0].count) for window in late)


def _truncation(code: Code) -> ast.expr | None:
    """The one quotient of labels that the script cuts down to whole numbers."""
    found = [
        part
        for part in code.find(ast.BinOp)
        if isinstance(part.op, ast.FloorDiv | ast.Div) and tree.number(part.right)
        if _LABELS.search(tree.text(part.left)) and not tree.calls(part.left, "len", "size")
        if "shape" not in tree.text(part.left)
        if isinstance(part.op, ast.FloorDiv) or _is_cast(part)
    ]
    return found[0] if len(found) == 1 else None


def _is_cast(value: ast.expr) -> bool:
    for call in (node for node in tree.ancestors(value) if isinstance(node, ast.Call)):
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        names = [tree.called(call), *(tree.text(part).strip("'\"") for part in given)]
        if tree.called(call) == "round":
            return False
        if "LongTensor" in names or any(map(_WHOLE.search, names)):
            return True
    return False


@constant_labels.remedy
def _round_first(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if isinstance(cast := project.node(found.span), ast.BinOp):
        code = f"({tree.atom(cast.left)} / {tree.text(cast.right)}).round()"
        if isinstance(cast.op, ast.FloorDiv):
            code = f"({tree.atom(cast.left)} > {tree.text(cast.right)} / 2) * 1"
        yield edit("round to the nearest class, and do not truncate", Replace(cast, code))
