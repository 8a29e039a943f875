import math
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.loss.samples import (
    BCE,
    BCE_WITH_LOGITS,
    BINARY_BY_HAND,
    CLASSES_BY_HAND,
    CROSS_ENTROPY,
    always,
    ended_at,
    extent,
    losses,
    origin_span,
)
from gradsleuth.rules.repairs.activations import removal, thresholds_for_logits
from gradsleuth.rules.repairs.losses import sample_of
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import LossSample

# Logits start small and may all be positive for a while. Without seeing the op, wait this long.
MIN_STEPS_BY_VALUE = 100


@rule(
    "fact",
    subject=losses("cross-entropy", CROSS_ENTROPY, CLASSES_BY_HAND),
    needs=("losses",),
    explains=("output-range",),
    live=True,
    mending=Mending(changes_loss=True),
    checklist="loss and target format",
)
def double_softmax(run: Run, code: Code) -> Iterator[Finding]:
    """Cross-entropy is given probabilities, and applies softmax to them again.

    Inputs between 0 and 1 cannot express confidence, so the loss has a floor, 1.46 for ten classes,
    and gradients are weak. The rule tests the values, so it also finds a softmax that is written by
    hand or compiled.

    Silent on `log_softmax` before cross-entropy, which changes nothing, and on softmax in
    attention, routers and distillation targets.

    ```diff
    - loss = F.cross_entropy(logits.softmax(1), y)
    + loss = F.cross_entropy(logits, y)
    ```
    """
    for sample in always(run, _is_softmax, CROSS_ENTROPY, CLASSES_BY_HAND):
        classes = sample.prediction.shape[1]
        floor = math.log(1 + (classes - 1) / math.e)
        yield finding(
            "error",
            "cross-entropy is given probabilities, not logits",
            origin_span(code, sample, "softmax is applied here"),
            code.at(sample.site, "and again inside the loss"),
            seen=f"with {classes} classes this loss cannot fall below {figure(floor)}"
            + ended_at(run, sample),
            help="give the loss the logits, and apply softmax only where you need probabilities",
            floor=floor,
        )


def _is_softmax(sample: LossSample) -> bool:
    if len(sample.prediction.shape) < 2 or sample.prediction.shape[1] < 2:
        return False
    if sample.name != CROSS_ENTROPY:
        return sample.origin.twice
    return 1 in sample.probability_axes or sample.origin.op == "softmax" or sample.origin.twice


@rule(
    "fact",
    subject=losses("binary loss", BCE_WITH_LOGITS, BCE),
    needs=("losses",),
    explains=("output-range", "unstable-sigmoid-bce"),
    live=True,
    mending=Mending(changes_loss=True),
    checklist="loss and target format",
)
def double_sigmoid(run: Run, code: Code) -> Iterator[Finding]:
    """A sigmoid is applied twice on the way to a binary loss.

    `BCEWithLogitsLoss` has a sigmoid inside it. After two, every probability lies between 0.5 and
    0.73, so the model can never say no.

    Silent on gates and other sigmoids inside the model.

    ```diff
    - loss = F.binary_cross_entropy_with_logits(logits.sigmoid(), y)
    + loss = F.binary_cross_entropy_with_logits(logits, y)
    ```
    """
    for sample in always(run, _is_sigmoid, BCE_WITH_LOGITS, BCE, BINARY_BY_HAND):
        if not sample.origin.op.endswith("sigmoid") and sample.step < MIN_STEPS_BY_VALUE:
            continue
        fused = sample.name == BCE_WITH_LOGITS
        yield finding(
            "error",
            "the sigmoid is applied twice before the binary loss",
            origin_span(code, sample, "a sigmoid is applied here"),
            code.at(sample.site, "and again inside the loss" if fused else "before this loss"),
            seen=f"the loss's input ranged {extent(sample.prediction)}, "
            f"so no probability can fall below 0.5{ended_at(run, sample)}",
            help="remove this sigmoid, and apply it only where you need probabilities",
        )


def _is_sigmoid(sample: LossSample) -> bool:
    origin, values = sample.origin, sample.prediction
    if sample.name != BCE_WITH_LOGITS:
        return origin.op.endswith("sigmoid") and origin.twice
    unseen = origin.op in ("", "model output", "div", "rdiv", "rtruediv", "reciprocal", "mul")
    # True logits would go negative within a few steps, where targets are.
    return origin.op == "sigmoid" or (
        unseen and 0 <= values.low <= values.high <= 1 and sample.target.low < 0.5
    )


@double_softmax.remedy
def _give_logits(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    yield edit("give the loss the logits", *removal(project, sample_of(run, found).origin))


@double_sigmoid.remedy
def _one_sigmoid(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    sample = sample_of(run, found)
    if changes := removal(project, sample.origin):
        if sample.name == BCE_WITH_LOGITS:
            changes += thresholds_for_logits(run, project, project.node(sample.origin.site))
        yield edit("remove the extra sigmoid", *changes)
