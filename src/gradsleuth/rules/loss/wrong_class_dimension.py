from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import shape
from gradsleuth.rules.loss.samples import (
    CLASSES_BY_HAND,
    CROSS_ENTROPY,
    NLL,
    always,
    losses,
    origin_span,
)
from gradsleuth.rules.repairs.activations import along
from gradsleuth.rules.repairs.losses import PREDICTION, TARGET, converted, sample_of
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import LossSample

_LOSSES = (CROSS_ENTROPY, NLL, CLASSES_BY_HAND)
_MOVE = "bring the classes to axis 1 with `transpose` or `permute`, or flatten to (rows, classes)"


@rule(
    "fact",
    subject=losses("loss over several classes", *_LOSSES),
    needs=("losses", "crashes"),
    explains=("nll-without-log-softmax", "target-format", "batch-mixing"),
    live=True,
    mending=Mending(changes_loss=True),
    checklist="outputs and shapes",
)
def wrong_class_dimension(run: Run, code: Code) -> Iterator[Finding]:
    """The loss or its softmax runs along an axis that is not the classes.

    Cross-entropy takes the classes on axis 1, also for sequences and images. A softmax over the
    batch axis, logits of shape (batch, time, classes), and a `view` in place of a `transpose` all
    mix up classes with something else.

    Silent on (batch, classes, time) logits, on square contrastive logits, and where all axes have
    one size, so that they cannot be told apart.

    ```diff
    - loss = F.nll_loss(logits.log_softmax(dim=0), y)
    + loss = F.nll_loss(logits.log_softmax(dim=1), y)
    ```
    """
    for sample in always(run, _normalised_elsewhere, *_LOSSES):
        axis = (sample.log_probability_axes or sample.probability_axes)[0]
        yield finding(
            "error",
            f"the softmax runs along axis {axis}, and the classes are on axis 1",
            origin_span(code, sample, "this normalises the wrong axis"),
            code.at(sample.site, "for this loss"),
            seen=f"the loss's input has shape {shape(sample.prediction.shape)}, "
            f"and its probabilities sum to 1 along axis {axis} only",
            help="normalise along the class axis, with `dim=1` for shape (rows, classes)",
            axis=axis,
        )
    for sample in always(run, _normalised_before_reshape, *_LOSSES):
        origin = sample.origin
        yield finding(
            "error",
            f"the softmax runs along axis {origin.dim}, which is not the classes",
            origin_span(code, sample, "this normalises the wrong axis"),
            code.at(sample.site, "for this loss"),
            seen=f"its input has shape {shape(origin.shape)}, "
            f"and the loss then takes {sample.prediction.shape[1]} classes",
            help="normalise along the class axis, with `dim=-1`",
            axis=origin.dim,
        )
    for sample in always(run, lambda s: bool(s.origin.scrambled_site), *_LOSSES):
        yield finding(
            "error",
            "a reshape stands in for a transpose, and scrambles the classes",
            code.at(sample.origin.scrambled_site, "this relabels the axes and moves no value"),
            seen=f"scores of shape {shape(sample.origin.shape)} are "
            f"read as {shape(sample.prediction.shape)}",
            help="move the class axis with `transpose` or `permute` first",
        )
    for sample in always(run, _classes_last, *_LOSSES):
        yield finding(
            "error",
            "the loss takes axis 1 for the classes, but they are on the last axis",
            code.at(sample.site, "axis 1 is not the classes here"),
            seen=f"its input has shape {shape(sample.prediction.shape)}, "
            f"and the targets have shape {shape(sample.target.shape)}",
            help=_MOVE,
            step=sample.step if sample.raised else 0,
            crashed=sample.raised,
        )


def _normalised_elsewhere(sample: LossSample) -> bool:
    axes, sizes = sample.log_probability_axes or sample.probability_axes, sample.prediction.shape
    return bool(axes) and 1 not in axes and len(sizes) > 1 and len(set(sizes)) > 1


def _normalised_before_reshape(sample: LossSample) -> bool:
    """Flattening the other axes leaves none that sums to 1, so the op itself must tell."""
    origin, sizes = sample.origin, sample.prediction.shape
    if sample.log_probability_axes or sample.probability_axes or origin.dim is None:
        return False
    return len(sizes) == 2 and origin.dim < len(origin.shape) - 1 and origin.shape[-1] == sizes[1]


def _classes_last(sample: LossSample) -> bool:
    sizes, target, origin = sample.prediction.shape, sample.target.shape, sample.origin
    if len(sizes) < 3:
        return False
    if target == sizes:
        return len(sizes) - 1 in sample.target_axes and 1 not in sample.target_axes
    if target != sizes[:-1]:
        return False
    if sample.raised:
        return sizes[1] != sizes[-1]
    return origin.op == "linear" and origin.direct and len(set(sizes)) > 1


@wrong_class_dimension.remedy
def _class_axis(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    sample, node = sample_of(run, found), project.call(found.span)
    if "axis" in found.evidence:
        for axis in (1, -1):
            yield edit(f"normalise along `dim={axis}`", *along(node, axis))
    elif sample.origin.scrambled_site and node is not None and (scores := tree.receiver(node)):
        last = len(sample.origin.shape) > len(sample.prediction.shape)
        if last:
            change = Replace(scores, f"{tree.atom(scores)}.movedim(1, -1).contiguous()")
        else:
            change = Replace(node, f"{tree.atom(scores)}.movedim(-1, 1)")
        yield edit("move the class axis, and do not just relabel it", change)
    else:
        sides = (PREDICTION, TARGET)[: 1 + (sample.target.shape == sample.prediction.shape)]
        ways = (converted(project, sample, side, "{0}.movedim(-1, 1)".format) for side in sides)
        for parts in zip(*ways, strict=False):
            yield edit("bring the classes to axis 1", *(c for part in parts for c in part))
