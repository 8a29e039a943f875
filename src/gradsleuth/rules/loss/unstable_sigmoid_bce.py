from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import mean
from gradsleuth.findings import Finding
from gradsleuth.phrases import percent
from gradsleuth.rules.loss.samples import BCE, MIN_SAMPLES, origin_span, samples_by_site
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code

# A stray mislabelled row may be lost for good in a healthy run, but not this share of all rows.
STUCK_SHARE = 0.02


@rule("losses", live=True)
def unstable_sigmoid_bce(run: Run, code: Code) -> Iterator[Finding]:
    """A sigmoid before `BCELoss` saturates on the wrong side, and those rows give no gradient.

    In float32 the sigmoid of 17 is exactly 1. If the label is 0 the loss is clamped at 100 and its
    gradient is zero, so the worst mistakes are never corrected. `BCEWithLogitsLoss` is exact there.

    Silent on outputs that saturate on the right side: the pair is valid until then.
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
            help="drop the sigmoid, and use `nn.BCEWithLogitsLoss` or `F.binary_cross_entropy_with_logits`",
            step=first.step,
            saturated_wrong=share,
        )
