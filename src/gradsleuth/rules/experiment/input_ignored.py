from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.experiment.results import at, experiments, failures, proven
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.experiments import Dependence


@rule(
    "fact",
    subject=experiments(Dependence, "input-ignored"),
    needs=("experiments",),
    harms=Harm.STALL,
    checklist="outputs and shapes",
)
def input_ignored(run: Run, code: Code) -> Iterator[Finding]:
    """A floating-point input or a mask has no effect on the loss.

    The model is given it and never uses it, or throws the result away, as with `masked_fill` where
    `masked_fill_` was meant. `diagnose` shuffles the input's values in several recorded steps, and
    finds the loss the same to the last bit.

    Silent on masks of all ones and other constants, on causal masks, on inputs behind a gate that
    starts at zero, and on the extra entries of a batch's dictionary.

    To fix it, use the input in `forward`, or stop passing it.

    ```diff
    - scores.masked_fill(mask, -torch.inf)
    + scores = scores.masked_fill(mask, -torch.inf)
    ```
    """
    for test in failures(run, Dependence, lambda test: test.test == "input-ignored"):
        found = finding(
            "warning",
            f"the model's input `{test.input}` has no effect on the loss",
            at(code, test.place, f"`{test.input}` is passed here"),
            seen=test.summary,
            help=f"follow `{test.input}` through `forward`: it is never read, "
            "or what is computed from it is not kept",
            fit=test.fit,
            input=test.input,
        )
        yield proven(found, "change in the loss when the input is shuffled", 0.0)
