from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Span
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.experiment.results import at, experiments, failures, proven
from gradsleuth.rules.repairs.activations import along
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import Edit, Keyword, edit
from gradsleuth.source.names import full_name
from gradsleuth.source.project import Project
from gradsleuth.trace.experiments import Dependence

_TIME_MAJOR = (
    *("RNN", "GRU", "LSTM", "MultiheadAttention"),
    *("Transformer", "TransformerEncoderLayer", "TransformerDecoderLayer"),
)


@rule(
    "fact",
    subject=experiments(Dependence, "batch-mixing"),
    needs=("experiments",),
    harms=Harm.TRAINING | Harm.VALIDATION,
    checklist="outputs and shapes",
)
def batch_mixing(run: Run, code: Code) -> Iterator[Finding]:
    """One example's output depends on the other examples in its batch.

    Usually a recurrent or attention layer has its default `batch_first=False` and is given
    (batch, time, features), so it runs along the batch. A softmax over axis 0 does the same, and so
    does `view` in place of `permute`. No shape check fails. `diagnose` changes half of a batch's
    rows and sees whether the other half's outputs move.

    It needs evidence that the rows are separate examples, such as their being drawn in shuffled
    order. It is silent on BatchNorm and other batch statistics, contrastive losses, graphs and
    time-major input.

    To fix it, pass `batch_first=True`, or correct the axis at the line shown.

    ```diff
    - self.lstm = nn.LSTM(8, 64)
    + self.lstm = nn.LSTM(8, 64, batch_first=True)
    ```
    """
    for test in failures(run, Dependence, lambda test: test.test == "batch-mixing"):
        found = finding(
            "warning",
            "each row's output depends on the other rows of its batch",
            *_time_major_layers(code, at(code, test.place, "")),
            at(code, test.place, "rows are first mixed here"),
            at(code, test.call, "the batch goes in here"),
            seen=f"changing half the rows of `{test.input}` moved the other rows' outputs by "
            f"{figure(test.effect)} times their spread; it should not move them at all",
            help="check which axis this works along: recurrent and attention layers need "
            "`batch_first=True` for (batch, time, features), and `view` does not swap axes",
            fit=test.fit,
            input=test.input,
            operation=test.operation,
            effect=test.effect,
        )
        yield proven(found, "movement of other rows' outputs, over their spread", test.effect)


def _time_major_layers(code: Code, place: Span | None) -> list[Span]:
    """If the rows are mixed by a call of a sequence layer, the constructors that lack the flag."""
    call = code.call(place)
    built = code.statement(code.attribute_assignment(place, tree.called(call))) if call else None
    if not tree.calls(built, *_TIME_MAJOR, "TransformerEncoder", "TransformerDecoder"):
        return []
    return [
        span_of(tree.file_of(layer).path, layer, "this takes axis 0 for the sequence")
        for layer in tree.calls(built, *_TIME_MAJOR) or code.calls(*_TIME_MAJOR)
        if not getattr(tree.argument(layer, None, "batch_first"), "value", False)
    ]


@batch_mixing.remedy
def _batch_first(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    call = project.call(found.span)
    for axis in (-1, 1):
        yield edit(f"normalise along `dim={axis}`", *along(call, axis))
    layers = [c for c in project.calls(*_TIME_MAJOR) if full_name(c.func).startswith("torch.nn")]
    changes = (Keyword(layer, "batch_first", "True") for layer in layers)
    yield edit("pass `batch_first=True`", *changes)
