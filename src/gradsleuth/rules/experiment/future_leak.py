from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import figure
from gradsleuth.rules.experiment.results import at, failures, proven
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.experiments import Dependence


@rule("experiments")
def future_leak(run: Run, code: Code) -> Iterator[Finding]:
    """The model is trained to predict the next element, and can see it.

    Training and validation losses look excellent, and generation is nonsense. The usual causes are
    a missing or shifted causal mask, a softmax over the queries, centred padding in a convolution
    and a bidirectional layer. `diagnose` notices that the targets are an input shifted by one,
    changes later positions, and sees whether earlier outputs move.

    Silent on bidirectional encoders, whose targets are not shifted inputs, and on a prompt that has
    no targets of its own.

    To fix it, make the operation at the line shown look only backwards.
    """
    for test in failures(run, Dependence, lambda test: test.test == "future-leak"):
        found = finding(
            "warning",
            "the model can see the later positions that it is trained to predict",
            at(code, test.place, "later positions first reach earlier ones here"),
            at(code, test.call, "the targets are this input, shifted by one"),
            seen=f"changing later positions of `{test.input}` moved earlier outputs by "
            f"{figure(test.effect)} times their spread, so the loss is better than the model",
            help="let each position read only earlier ones: mask attention causally, normalise "
            "over the keys (`dim=-1`), and pad convolutions on the left",
            fit=test.fit,
            input=test.input,
            operation=test.operation,
            effect=test.effect,
        )
        yield proven(found, "movement of earlier outputs, over their spread", test.effect)
