"""The samples of each loss call, grouped by the line that makes it."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Span
from gradsleuth.phrases import figure
from gradsleuth.rules.rule import NotChecked
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import LossSample, Summary

CROSS_ENTROPY, NLL = "cross_entropy", "nll_loss"
BCE, BCE_WITH_LOGITS = "binary_cross_entropy", "binary_cross_entropy_with_logits"
# A property of the code shows in every batch. This many rule out a coincidence of values.
MIN_SAMPLES = 3


def samples_by_site(run: Run, *names: str) -> list[list[LossSample]]:
    if run.steps and not run.all(LossSample):
        raise NotChecked("no loss was recognised")
    groups = defaultdict(list)
    for sample in run.all(LossSample):
        # A caught exception is the script's own business.
        fatal = run.crash is not None and run.crash.phase == "loss"
        if (not names or sample.name in names) and (fatal or not sample.raised):
            groups[sample.site, sample.name].append(sample)
    return list(groups.values())


def always(run: Run, test: Callable[[LossSample], bool], *names: str) -> Iterator[LossSample]:
    """For each loss whose every finite sample passes a test, the last of them."""
    for samples in samples_by_site(run, *names):
        finite = [sample for sample in samples if not sample.prediction.non_finite]
        if (len(finite) >= MIN_SAMPLES or samples[-1].raised) and finite and all(map(test, finite)):
            yield finite[-1]


def origin_span(code: Code, sample: LossSample, label: str) -> Span | None:
    return code.at(sample.origin.layer_site or sample.origin.site, label)


def extent(summary: Summary) -> str:
    return f"from {figure(summary.low)} to {figure(summary.high)}"


def ended_at(run: Run, sample: LossSample) -> str:
    """Where the loss of a site ended, as a closing clause; empty if that is not known."""
    curves = [curve for t in run.trainings for curve in t.curves if curve.site == sample.site]
    return f"; it ended at {figure(curves[-1].final_loss)}" if curves else ""
