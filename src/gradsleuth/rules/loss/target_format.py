import math
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure, shape
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.loss.samples import (
    BCE,
    BCE_WITH_LOGITS,
    CROSS_ENTROPY,
    MIN_SAMPLES,
    NLL,
    extent,
    losses,
    samples_by_site,
)
from gradsleuth.rules.repairs.losses import TARGET, converted, sample_of, switched
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import LossSample

# Interpolated images overshoot [0, 1] by a little, which does no harm.
RANGE_TOLERANCE = 0.05
SUM_TOLERANCE = 0.05

# What is wrong, what was seen, and the remedy.
Fault = tuple[str, str, str]


@rule(
    "fact",
    subject=losses("loss over classes", BCE, BCE_WITH_LOGITS, CROSS_ENTROPY, NLL),
    needs=("losses", "crashes"),
    explains=("degenerate-softmax", "device-mismatch"),
    live=True,
    mending=Mending(changes_loss=True),
    advice=(Advice(TRAINER, at=("train_dataset",)),),
    checklist="loss and target format",
)
def target_format(run: Run, code: Code) -> Iterator[Finding]:
    """The targets are not in the form that the loss expects.

    Binary targets must lie in [0, 1]: with -1 and +1 the loss runs off to minus infinity. Class
    labels must be int64, from 0 to the number of classes less one. Soft labels must sum to 1.
    Cross-entropy over a single class is always zero.

    Silent on float one-hot labels, on mixup, on grey pixels and on `ignore_index`.

    ```diff
    - loss = F.binary_cross_entropy_with_logits(logits, y)  # y is -1 or +1
    + loss = F.binary_cross_entropy_with_logits(logits, (y > 0).float())
    ```
    """
    for samples in samples_by_site(run, BCE, BCE_WITH_LOGITS, CROSS_ENTROPY, NLL):
        faults = [(s, fault) for s in samples if (fault := _fault(s)) and not s.target.non_finite]
        if not faults or not (faults[-1][0].raised or len(faults) >= MIN_SAMPLES):
            continue
        sample, (message, seen, remedy) = faults[-1]
        yield finding(
            "error",
            message,
            code.at(sample.site, "the targets are used here"),
            seen=seen,
            help=remedy,
            step=faults[0][0].step,
            crashed=sample.raised,
            low=sample.target.low,
            high=sample.target.high,
        )


def _fault(sample: LossSample) -> Fault | None:
    return _binary(sample) if sample.name in (BCE, BCE_WITH_LOGITS) else _classes(sample)


def _binary(sample: LossSample) -> Fault | None:
    target, prediction = sample.target, sample.prediction
    margin = 0.0 if sample.raised and sample.name == BCE else RANGE_TOLERANCE
    if target.low < -margin or target.high > 1 + margin:
        return (
            "the targets of a binary loss lie outside [0, 1]",
            f"they range {extent(target)}",
            "map the labels to 0 and 1, or scale continuous targets into that range",
        )
    if sample.raised and target.shape != prediction.shape:
        return (
            "the targets of a binary loss do not have the shape of its input",
            f"the input is {shape(prediction.shape)} and the targets are {shape(target.shape)}",
            "give both the same shape, with `squeeze` or `unsqueeze`",
        )
    if sample.raised and "float" not in target.dtype:
        return (
            "the targets of a binary loss are not floating point",
            f"they are {target.dtype}",
            "convert them with `.float()`",
        )
    return None


def _classes(sample: LossSample) -> Fault | None:
    target, prediction = sample.target, sample.prediction
    if len(prediction.shape) < 2:
        return None
    classes, soft = prediction.shape[1], target.shape == prediction.shape
    if classes == 1 and sample.name == CROSS_ENTROPY:
        return (
            "cross-entropy is taken over a single class",
            f"its input has shape {shape(prediction.shape)}, "
            "and the softmax of one value is always 1",
            "use `BCEWithLogitsLoss` for one output, or give the model one output per class",
        )
    if sample.raised:
        return _refused(sample, classes, soft)
    low, high = sample.target_sums or (1.0, 1.0)
    # A row of zeros is padding, which the loss rightly ignores.
    if soft and (high > 1 + SUM_TOLERANCE or high < 1 - SUM_TOLERANCE or target.low < 0):
        return (
            "the soft labels of cross-entropy do not sum to 1",
            f"their rows sum to between {figure(low)} and {figure(high)}",
            "divide each row by its sum; for several labels per row, use `BCEWithLogitsLoss`",
        )
    return None


def _refused(sample: LossSample, classes: int, soft: bool) -> Fault | None:
    target, prediction = sample.target, sample.prediction
    indices = (prediction.shape[0], *prediction.shape[2:])
    if soft and "float" not in target.dtype:
        return (
            "one-hot labels are given as integers",
            f"they are {target.dtype} with shape {shape(target.shape)}",
            "convert them with `.float()`, or pass class indices",
        )
    if target.shape != indices and not soft:
        if math.prod(target.shape) != math.prod(indices):
            return None
        return (
            "class labels have an extra axis",
            f"they have shape {shape(target.shape)}, where {shape(indices)} is expected",
            "remove it with `squeeze`",
        )
    if not soft and target.dtype not in ("int64", "uint8"):
        return (
            "class labels are not int64",
            f"they are {target.dtype}",
            "convert them with `.long()`",
        )
    if sample.out_of_range:
        return (
            "class labels are out of range",
            f"they range {extent(target)}, and the model has {classes} outputs",
            f"number the classes from 0, and give the model one output for each; "
            f"only 0 to {classes - 1} and `ignore_index` are valid now",
        )
    return None


@target_format.remedy
def _convert(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    sample = sample_of(run, found)
    if sample.name == CROSS_ENTROPY and sample.prediction.shape[1:2] == (1,):
        yield edit(
            "use the binary loss for one output", *switched(project, sample, BCE_WITH_LOGITS)
        )
    for description, template in _conversions(sample):
        for changes in converted(project, sample, TARGET, template.format):
            yield edit(description, *changes)


def _conversions(sample: LossSample) -> Iterator[tuple[str, str]]:
    """Labels that start at 1 have none: predictions would stay numbered from 0."""
    target, sizes = sample.target, sample.prediction.shape
    is_float = "float" in target.dtype
    if sample.name in (BCE, BCE_WITH_LOGITS):
        if target.low == -1 and target.high == 1:
            yield (
                "map the labels to 0 and 1",
                "({0} > 0).float()" if sample.whole_targets else "({0} + 1) / 2",
            )
        elif target.low >= 0 and 128 < target.high <= 255:
            yield "scale the targets into [0, 1]", "{0} / 255"
        elif 0 <= target.low <= target.high <= 1:
            reshape = ".unsqueeze(-1)" if len(target.shape) < len(sizes) else ".squeeze(-1)"
            template = "{0}" + reshape * (target.shape != sizes) + ".float()" * (not is_float)
            yield "give the targets the input's shape and dtype", template
    elif target.shape == sizes and is_float:
        yield "divide each row of labels by its sum", "{0} / {0}.sum(1, keepdim=True)"
    elif target.shape == sizes:
        yield "convert the one-hot labels to float", "{0}.float()"
    elif not sample.out_of_range:
        axis = 1 if target.shape[1:2] == (1,) else -1
        template = "{0}" + f".squeeze({axis})" * (len(target.shape) >= len(sizes))
        yield "pass the labels as int64 indices", template + ".long()" * (target.dtype != "int64")
