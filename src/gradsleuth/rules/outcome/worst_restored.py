import math
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.rules.subjects import present
from gradsleuth.source.code import Code
from gradsleuth.trace.models import Load

# With fewer, the worst may simply be the other one of a comparison.
MIN_VALIDATIONS = 4
# An epoch that was chosen by another figure may have the highest loss, but hardly by this factor.
FAR_WORSE = 2.0
SAME = 1e-4


@rule(
    "symptom",
    subject=lambda run: present(run.all(Load), "nothing was loaded"),
    needs=("evaluations", "provenance"),
    harms=Harm.VALIDATION,
    explains=("validation-at-chance",),
    whole_run=True,
)
def worst_restored(run: Run, code: Code) -> Iterator[Finding]:
    """The weights that are loaded after the training are those of its worst validation.

    The held-out rows score exactly as they did then. `diagnose` looks for the comparison that chose
    them, and reports it as `worst-kept`.

    Silent where that epoch had the fewest wrong answers, and on the weights from before training.

    ```diff
    - if val_loss > best_loss:
    + if val_loss < best_loss:
          best_loss, best = val_loss, copy.deepcopy(model.state_dict())
    ```
    """
    training = run.final_training
    if training is None or (last := training.last_validation) is None or last.loss is None:
        return
    loads = [load for load in run.all(Load) if load.step == last.step and load.matched]
    earlier = [
        seen
        for seen in training.validations
        if seen is not last and seen.first_input == last.first_input and seen.fit_step and seen.loss
    ]
    if len(loads) != 1 or len(earlier) < MIN_VALIDATIONS or last.fit_step < training.steps:
        return
    best, *_, worst = sorted(earlier, key=lambda seen: seen.loss or 0.0)
    is_worst = worst.step < last.step and math.isclose(last.loss, worst.loss or 0, rel_tol=SAME)
    answers_worse = last.error is None or last.error > (best.error or 0)
    if is_worst and answers_worse and last.loss > FAR_WORSE * (best.loss or 0):
        yield finding(
            "warning",
            "the weights that are restored are those of the worst validation",
            code.at(loads[0].site, "they are loaded here"),
            code.at(last.site, "and scored here"),
            seen=f"the held-out loss is {figure(last.loss)}, as after step {worst.step:,}, "
            f"where it was {figure(best.loss or 0)} after step {best.step:,}",
            help="check the comparison that decides which weights are kept",
            fit=training.id,
        )
