import ast
import statistics
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import percent
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.evidence import outcome
from gradsleuth.rules.names import setting_span
from gradsleuth.rules.repairs.activations import renamed
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, judged, judged_with, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Change, Edit, Replace, edit
from gradsleuth.source.names import full_name, spell
from gradsleuth.source.project import Project
from gradsleuth.trace.models import Param

LOST_SHARE = 0.75
POOR_SKILL = 0.5
# A fine-tuning run starts out skilful, so it has stalled if this share of its loss remains.
STALLED = 0.9


def _narrow(training: Training) -> list[Param]:
    return [param for param in training.params if param.dtype in ("float16", "bfloat16")]


@rule(
    "fact",
    subject=judged_with(_narrow, "no weight has 16 bits", present),
    needs=("updates", "losses"),
    harms=Harm.STALL,
    mending=Mending(safe=False),
    advice=(
        Advice(
            TRAINER,
            "load the model in float32, and for speed set `bf16=True` on a GPU that has it",
            always=True,
        ),
    ),
    charts=("updates", "loss"),
)
def update_lost_to_rounding(run: Run, code: Code) -> Iterator[Finding]:
    """Most updates are too small to change a 16-bit weight at all.

    bfloat16 keeps about three digits, so a step under 0.4% of a weight rounds back to where it was.

    Silent on autocast with float32 weights, and on a run that learns all the same.

    ```diff
    - model = Net().bfloat16()
    + model = Net()
    ```
    """
    for training, curve in judged(run):
        if not training.poor(POOR_SKILL) and curve.final_loss < STALLED * curve.first_loss:
            continue
        # Late updates are small in any run, so it is the earlier ones that must get through.
        shares = [u.rounded_away for u in training.updates if 2 * u.fit_step < training.steps]
        if len(shares) < MIN_REPEATS or (share := statistics.median(shares)) < LOST_SHARE:
            continue
        narrow = _narrow(training)[0]
        yield finding(
            "warning",
            f"most updates are lost to rounding in {narrow.dtype} weights",
            setting_span(code, training, "these steps are too fine for the weights"),
            code.at(
                run.models[narrow.model].site if narrow.model in run.models else 0, "of this model"
            ),
            seen=f"{percent(share)} of the weights that had a gradient were unchanged by a step; "
            f"{outcome(training)}",
            help="keep the weights in float32, and use `torch.autocast` for speed",
            step=training.optimizer.first_step,
            fit=training.id,
            share=share,
        )


@update_lost_to_rounding.remedy
def _full_precision(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    narrow = [
        n
        for n in project.find(ast.Attribute)
        if full_name(n) in ("torch.bfloat16", "torch.float16")
    ]
    changes: list[Change] = [Replace(node, spell(node, "torch.float32")) for node in narrow]
    casts = [call for call in project.calls("half", "bfloat16") if tree.receiver(call)]
    changes += [renamed(call, "float") for call in casts]
    yield edit("keep the weights in float32", *changes)
