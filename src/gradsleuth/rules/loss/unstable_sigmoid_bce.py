import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import mean
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import percent
from gradsleuth.rules.loss.samples import BCE, MIN_SAMPLES, losses, origin_span, samples_by_site
from gradsleuth.rules.repairs.activations import bypass, operand, removal, thresholds_for_logits
from gradsleuth.rules.repairs.losses import PREDICTION, given, sample_of, switched, uses
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, edit
from gradsleuth.source.project import Project
from gradsleuth.source.values import origins

# A stray mislabelled row may be lost for good in a healthy run, but not this share of all rows.
STUCK_SHARE = 0.02


@rule(
    "fact",
    subject=losses("BCELoss", BCE),
    needs=("losses",),
    harms=Harm.TRAINING,
    live=True,
    mending=Mending(changes_loss=True),
    checklist="loss and target format",
)
def unstable_sigmoid_bce(run: Run, code: Code) -> Iterator[Finding]:
    """A sigmoid before `BCELoss` saturates on the wrong side, and those rows give no gradient.

    In float32 the sigmoid of 17 is exactly 1. If the label is 0 the loss is clamped at 100 and its
    gradient is zero, so the worst mistakes are never corrected. `BCEWithLogitsLoss` is exact there.

    Silent on outputs that saturate on the right side: the pair is valid until then.

    ```diff
    - loss = F.binary_cross_entropy(logits.sigmoid(), y)
    + loss = F.binary_cross_entropy_with_logits(logits, y)
    ```
    """
    for samples in samples_by_site(run, BCE):
        latest = samples[-MIN_SAMPLES:]
        share = mean([sample.saturated_wrong for sample in latest])
        if (
            len(latest) < MIN_SAMPLES
            or not all(s.saturated_wrong for s in latest)
            or share < STUCK_SHARE
        ):
            continue
        first = next(sample for sample in samples if sample.saturated_wrong)
        yield finding(
            "warning",
            "sigmoid followed by BCELoss gives no gradient for confident mistakes",
            code.at(first.site, "the gradient is lost here"),
            origin_span(code, first, "after this sigmoid rounds to 0 or 1"),
            seen=f"{percent(share)} of the outputs are saturated on the wrong side",
            help="drop the sigmoid, and use "
            "`nn.BCEWithLogitsLoss` or `F.binary_cross_entropy_with_logits`",
            step=first.step,
            saturated_wrong=share,
        )


@unstable_sigmoid_bce.remedy
def _fuse(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    sample = sample_of(run, found)
    fused = switched(project, sample, "binary_cross_entropy_with_logits")
    dropped = removal(project, sample.origin)
    if not fused or not dropped:
        return
    # Validation may apply a sigmoid of its own before the same loss.
    for call in uses(project, sample)[1:]:
        for source in origins(project, given(call, PREDICTION)):
            own = tree.scope(source) is tree.scope(call) and source is not project.node(
                sample.origin.site
            )
            if isinstance(source, ast.Call) and tree.called(source) == "sigmoid" and own:
                dropped += [bypass(source, value) for value in filter(None, [operand(source)])]
                break
    thresholds = thresholds_for_logits(run, project, project.node(sample.origin.site))
    yield edit(
        "drop the sigmoid, and use the loss that takes logits", *fused, *dropped, *thresholds
    )
