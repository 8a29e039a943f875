from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.loss.samples import NLL, always, extent, origin_span
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import LossSample


@rule("losses", live=True)
def nll_without_log_softmax(run: Run, code: Code) -> Iterator[Finding]:
    """`NLLLoss` is given something other than log-probabilities.

    It only picks out the label's entry and negates it. On logits the loss falls without bound as
    the scores inflate, and on probabilities its gradient is weak.

    Silent on `log(softmax(x))`, and on log-probabilities that are weighted, as in a focal loss.
    """
    for sample in always(run, _is_not_normalised, NLL):
        given = "probabilities" if 1 in sample.probability_axes else "raw scores"
        remedy = "use `log_softmax` in place of `softmax`"
        yield finding(
            "error",
            f"NLLLoss is given {given}, not log-probabilities",
            code.at(sample.site, "this expects the output of log_softmax"),
            origin_span(code, sample, f"but is given these {given}"),
            code.at(sample.built_site, "the loss is chosen here"),
            seen=f"its input ranged {extent(sample.prediction)}, and its rows do not have a logsumexp of 0",
            help=remedy
            if given == "probabilities"
            else "use cross-entropy, which applies log_softmax itself",
            given=given,
        )


def _is_not_normalised(sample: LossSample) -> bool:
    # Anything that is never positive may be log-probabilities that the script has reweighted.
    return (
        not sample.raised
        and 1 not in sample.log_probability_axes
        and (sample.prediction.high > 0.01 or sample.origin.op == "linear")
    )
