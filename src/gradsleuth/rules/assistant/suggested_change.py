from collections.abc import Iterable
from dataclasses import replace

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Hypothesis
from gradsleuth.rules.rule import Mending, NotApplicable, finding, rule
from gradsleuth.source.code import Code


@rule("fact", subject=lambda run: (), mending=Mending(safe=False))
def suggested_change(run: Run, code: Code) -> Iterable[Finding]:
    """An edit that the command of `--ask` proposed has held up in a trial.

    It made the model clearly better on the same held-out rows and on fresh seeds. Or it is an edit
    to the evaluation or against a leak, and a fact that was broken now holds. The trial proves the
    edit. The reason beside it is the command's own, and nothing has checked it.

    A gain that may be mere tuning of a healthy run is a note. An edit that raises the score by
    changing what is measured is never reported.

    ```diff
    - summary = outputs[:, -1]
    + summary = outputs[torch.arange(len(lengths)), lengths - 1]
    ```
    """
    raise NotApplicable("it needs an edit from `--ask` that a trial confirms")


def finding_of(confirmed: Hypothesis) -> Finding:
    found = finding(
        "note" if confirmed.tuning else "error",
        confirmed.why,
        *confirmed.spans,
        seen=f"the reason that was given: {confirmed.reason or 'none'}",
        help="read the edit, and apply it if it is what you meant"
        + ("" if confirmed.tuning else "; `gradsleuth fix --ask` gives it as a patch"),
    )
    return replace(
        found,
        rule=suggested_change.name,
        verdict="confirmed",
        proof=confirmed.proof,
        explains=confirmed.clears,
    )
