import math
import statistics
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure, percent
from gradsleuth.rules.advice import SKORCH, TRAINER, Advice
from gradsleuth.rules.evidence import outcome
from gradsleuth.rules.names import setting_span
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.tuning import decay_edits
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import harmed, judged_with, present
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.trace.plan import Intervention

STALLED_SKILL = 0.3
# Learning grows the weights. Ending below this share of their first size, they were pulled down.
SHRUNK = 0.7


def _decay(training: Training) -> float:
    return max((group.weight_decay for group in training.optimizer.groups), default=0.0)


@rule(
    "mechanism",
    subject=judged_with(_decay, "there is no weight decay", present),
    needs=("updates", "losses"),
    harms=Harm.DRIFT | Harm.STALL,
    explains=("dead-units", "saturated-units"),
    mending=Mending(safe=False, inferred=True, interventions=(Intervention("decay", 0.01),)),
    advice=(
        Advice(TRAINER, "change `weight_decay`: {}", at=("weight_decay",)),
        Advice(SKORCH, at=("optimizer__weight_decay",)),
    ),
    charts=("updates", "loss"),
)
def weight_decay_too_high(run: Run, code: Code) -> Iterator[Finding]:
    """Weight decay outweighs the gradient: the weights shrink, and the loss stalls.

    `Adam` adds its decay to the gradient, so a value that suits `AdamW` is far too strong for it.

    Silent on any run that learns, such as AdamW at 0.1.

    ```diff
    - optimizer = Adam(model.parameters(), weight_decay=0.1)
    + optimizer = AdamW(model.parameters(), weight_decay=0.1)
    ```
    """
    for training in harmed(run, STALLED_SKILL):
        decay = _decay(training)
        if not decay or len(training.updates) < 2:
            continue
        first, last = training.updates[0], training.updates[-1]
        shares = [
            end / start
            for param, start, end in zip(first.params, first.weight, last.weight, strict=False)
            if start > 0 and math.isfinite(end) and len(run.params[param].shape) > 1
        ]
        if shares and (share := statistics.median(shares)) < SHRUNK:
            yield finding(
                "warning",
                f"the weight decay of {figure(decay)} is too high",
                setting_span(code, training, "this outweighs the gradients", "weight_decay"),
                seen=f"the weights shrank to {percent(share)} of their first size; "
                f"{outcome(training)}",
                help=f"try {figure(decay / 100)} or less",
                step=training.optimizer.first_step,
                fit=training.id,
                weight_decay=decay,
            )


@weight_decay_too_high.remedy
def _decay_less(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if training := training_of(run, found):
        yield from decay_edits(project, training, found.evidence["weight_decay"])
