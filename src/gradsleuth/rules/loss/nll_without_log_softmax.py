import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.advice import SKORCH, Advice
from gradsleuth.rules.loss.samples import MIN_SAMPLES, NLL, always, extent, losses, origin_span
from gradsleuth.rules.repairs.activations import removal, renamed
from gradsleuth.rules.repairs.losses import PREDICTION, converted, sample_of, switched
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import RawDivergence
from gradsleuth.trace.measures import LossSample

_NOT_NORMALISING = ("linear", "log_sigmoid", "log of sigmoid")


@rule(
    "fact",
    subject=losses("NLLLoss", NLL),
    needs=("losses",),
    explains=("output-range",),
    live=True,
    mending=Mending(changes_loss=True),
    advice=(
        Advice(
            SKORCH,
            "give the net `criterion=nn.CrossEntropyLoss`, or end the module in a softmax",
            at=("criterion",),
            always=True,
        ),
    ),
    checklist="loss and target format",
)
def nll_without_log_softmax(run: Run, code: Code) -> Iterator[Finding]:
    """`NLLLoss` or `KLDivLoss` is given something other than log-probabilities.

    `NLLLoss` only picks out the label's entry and negates it. On logits the loss falls without
    bound as the scores inflate, and on probabilities its gradient is weak. `KLDivLoss` takes its
    input as log-probabilities too, though its target as probabilities.

    Silent on `log(softmax(x))`, and on log-probabilities that are weighted, as in a focal loss.

    ```diff
    - loss = F.nll_loss(logits, y)
    + loss = F.cross_entropy(logits, y)
    ```
    """
    if divergences := list(_divergences(run, code)):
        yield from divergences
        return
    for sample in always(run, _is_not_normalised, NLL):
        given = "probabilities" if 1 in sample.probability_axes else "raw scores"
        remedy = "use `log_softmax` in place of `softmax`"
        yield finding(
            "error",
            f"NLLLoss is given {given}, not log-probabilities",
            code.at(sample.site, "this expects the output of log_softmax"),
            origin_span(code, sample, f"but is given these {given}"),
            code.at(sample.built_site, "the loss is chosen here"),
            seen=f"its input ranged {extent(sample.prediction)}, "
            "and its rows do not have a logsumexp of 0",
            help=remedy
            if given == "probabilities"
            else "use cross-entropy, which applies log_softmax itself",
            given=given,
        )


def _divergences(run: Run, code: Code) -> Iterator[Finding]:
    for seen in run.events(RawDivergence):
        given = "probabilities" if seen.event.probabilities else "raw scores"
        if seen.count >= MIN_SAMPLES:
            yield finding(
                "error",
                f"KLDivLoss is given {given}, not log-probabilities",
                code.at(seen.event.site, "this expects the output of log_softmax"),
                code.at(seen.event.origin_site, f"but is given these {given}"),
                seen="its input has positive values, which no log-probability has",
                help="apply `log_softmax` to the input, and `softmax` only to the target",
                given=given,
                divergence=True,
            )


def _is_not_normalised(sample: LossSample) -> bool:
    # Anything that is never positive may be log-probabilities that the script has reweighted.
    return (
        not sample.raised
        and 1 not in sample.log_probability_axes
        and (sample.prediction.high > 0.01 or sample.origin.op in _NOT_NORMALISING)
    )


@nll_without_log_softmax.remedy
def _log_probabilities(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if found.evidence.get("divergence"):
        yield from _for_divergence(run, project)
        return
    sample = sample_of(run, found)
    origin = sample.origin
    made = project.call(origin.layer_site or origin.site)
    if made is not None and tree.called(made) in ("softmax", "Softmax"):
        name = "LogSoftmax" if origin.layer_site else "functional.log_softmax"
        yield edit("use `log_softmax` in place of `softmax`", renamed(made, f"torch.nn.{name}"))
    if changes := switched(project, sample, "cross_entropy"):
        squashed = removal(project, origin) if origin.op not in ("linear", "") else []
        yield edit("use cross-entropy, which takes raw scores", *changes, *squashed)
    for changes in converted(project, sample, PREDICTION, lambda x: f"{x}.log_softmax(1)"):
        yield edit("apply `log_softmax` before the loss", *changes)


def _for_divergence(run: Run, project: Project) -> Iterator[Edit]:
    for event in (seen.event for seen in run.events(RawDivergence)):
        given = tree.argument(project.call(event.site), 0, "input")
        if isinstance(given, ast.Call) and tree.called(given) == "softmax":
            change = renamed(given, "torch.nn.functional.log_softmax")
            yield edit("use `log_softmax` in place of `softmax`", change)
        elif given is not None:
            method = "log()" if event.probabilities else "log_softmax(-1)"
            yield edit("give the loss logarithms", Replace(given, f"{tree.atom(given)}.{method}"))
