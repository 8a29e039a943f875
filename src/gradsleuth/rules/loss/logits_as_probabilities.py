from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.loss.samples import BCE, extent, losses, samples_by_site
from gradsleuth.rules.repairs.activations import LAYERS, removal, thresholds_for_logits
from gradsleuth.rules.repairs.losses import PREDICTION, converted, sample_of, switched
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, edit
from gradsleuth.source.project import Project


@rule(
    "fact",
    subject=losses("BCELoss", BCE),
    needs=("losses", "crashes"),
    explains=("output-range",),
    mending=Mending(changes_loss=True),
    checklist="loss and target format",
)
def logits_as_probabilities(run: Run, code: Code) -> Iterator[Finding]:
    """`BCELoss` is given values outside [0, 1].

    It expects probabilities, and raises on anything else. Raw logits belong in
    `BCEWithLogitsLoss`. The same error comes from a NaN, which `non-finite` reports.

    ```diff
    - criterion = nn.BCELoss()
    + criterion = nn.BCEWithLogitsLoss()
    ```
    """
    for samples in samples_by_site(run, BCE):
        sample, values = samples[-1], samples[-1].prediction
        if sample.raised and not values.non_finite and (values.low < 0 or values.high > 1):
            squashed = sample.origin.op in ("tanh", "relu")
            yield finding(
                "error",
                "BCELoss is given logits, not probabilities",
                code.at(sample.site, "this needs values from 0 to 1"),
                code.at(sample.built_site, "the loss is chosen here"),
                seen=f"its input ranged {extent(values)}",
                help="use `nn.BCEWithLogitsLoss` or `F.binary_cross_entropy_with_logits`"
                + (f", without the final {sample.origin.op}" if squashed else ""),
                step=sample.step,
                crashed=True,
            )


@logits_as_probabilities.remedy
def _loss_for_logits(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    sample = sample_of(run, found)
    changes = switched(project, sample, "binary_cross_entropy_with_logits")
    if changes:
        squashed = removal(project, sample.origin) if sample.origin.op in LAYERS else []
        thresholds = thresholds_for_logits(run, project)
        yield edit("use the binary loss that takes logits", *changes, *squashed, *thresholds)
    for changes in converted(project, sample, PREDICTION, lambda logits: f"{logits}.sigmoid()"):
        yield edit("apply a sigmoid before the loss", *changes)
