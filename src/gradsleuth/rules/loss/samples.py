"""The samples of each loss call, grouped by the line that makes it."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Span
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.subjects import observed, present
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import LossSample, Summary

CROSS_ENTROPY, NLL = "cross_entropy", "nll_loss"
CLASSES_BY_HAND, BINARY_BY_HAND = "classes by hand", "binary by hand"
BCE, BCE_WITH_LOGITS = "binary_cross_entropy", "binary_cross_entropy_with_logits"
# A property of the code shows in every batch. This many rule out a coincidence of values.
MIN_SAMPLES = 3


def samples_by_site(run: Run, *names: str) -> list[list[LossSample]]:
    groups = defaultdict(list)
    for sample in run.all(LossSample):
        # A caught exception is the script's own business.
        fatal = run.crash is not None and run.crash.phase == "loss"
        if (not names or sample.name in names) and (fatal or not sample.raised):
            groups[sample.site, sample.name].append(sample)
    return list(groups.values())


def losses(kind: str, *names: str) -> Callable[[Run], list[LossSample]]:
    """The subject of a rule about these losses, or about any if none is named."""

    def samples(run: Run) -> list[LossSample]:
        observed(run.all(LossSample), "no loss was recognised")
        groups = present(samples_by_site(run, *names), f"no {kind} was seen")
        finite = ([s for s in group if not s.prediction.non_finite] for group in groups)
        enough = (sample for group in finite if len(group) >= MIN_SAMPLES for sample in group)
        return observed(enough, f"it needs {MIN_SAMPLES} batches with finite outputs")

    return samples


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
