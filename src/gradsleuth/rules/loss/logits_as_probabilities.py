from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.loss.samples import BCE, extent, samples_by_site
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code


@rule("losses", "crashes")
def logits_as_probabilities(run: Run, code: Code) -> Iterator[Finding]:
    """`BCELoss` is given values outside [0, 1].

    It expects probabilities, and raises on anything else. Raw logits belong in
    `BCEWithLogitsLoss`. The same error comes from a NaN, which `non-finite` reports.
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
