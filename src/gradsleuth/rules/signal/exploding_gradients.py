import ast
import math
import re
import statistics
from collections.abc import Iterator

from gradsleuth.analysis.depth import gradient_norm
from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.advice import LIGHTNING, SKORCH, STABLE_BASELINES, TRAINER, Advice
from gradsleuth.rules.evidence import commonest, cycles, outcome
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.tuning import clipping_edits, rate_edits
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import harmed, with_updates
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.plan import Intervention

GRADIENT_GROWTH = 100.0
LOSS_GROWTH = 10.0
# The run counts as harmed only if it ends no better than a constant.
RUINED_SKILL = 0.0


@rule(
    "mechanism",
    subject=with_updates,
    needs=("updates", "series"),
    harms=Harm.BLOW_UP | Harm.STALL,
    explains=("non-finite", "loss-spike"),
    mending=Mending(safe=False, interventions=(Intervention("clip"), Intervention("rate", 0.1))),
    advice=(
        Advice(
            LIGHTNING,
            "pass `gradient_clip_val=1.0` to the Trainer, or lower the learning rate; under "
            '"16-mixed", clipping needs an optimizer without `fused=True`',
            at=("gradient_clip_val", "training_step"),
            always=True,
        ),
        Advice(
            TRAINER,
            "set `max_grad_norm=1.0`, or lower `learning_rate`",
            at=("max_grad_norm", "learning_rate"),
        ),
        Advice(SKORCH, "add the callback `GradientNormClipping(1.0)`, or lower `lr`", at=("lr",)),
        Advice(
            STABLE_BASELINES,
            "lower `learning_rate`; A2C, DQN and PPO also take a lower `max_grad_norm`",
            at=("max_grad_norm", "learning_rate"),
        ),
    ),
    charts=("gradients", "loss"),
    checklist="gradient sizes",
)
def exploding_gradients(run: Run, code: Code) -> Iterator[Finding]:
    """The gradient norm grows by orders of magnitude, and the loss with it.

    Each oversized step lands where the gradient is larger still. RNNs are prone to it.

    Silent on LBFGS's line search, on GradScaler's scale, on clipping that copes, and on a spike
    that the run recovers from.

    ```diff
      loss.backward()
    + clip_grad_norm_(model.parameters(), 1.0)
      optimizer.step()
    ```
    """
    for training in harmed(run, RUINED_SKILL, min_steps=1):
        start = training.blow_up(LOSS_GROWTH)
        norms = [(u.fit_step, gradient_norm(run, u)) for u in training.updates]
        calm = [
            norm for step, norm in norms if start and step < start.start and math.isfinite(norm)
        ]
        if start is None or not calm or training.optimizer.kind == "LBFGS":
            continue
        level = statistics.median(calm)
        wild = [norm for step, norm in norms if step >= start.start and not math.isnan(norm)]
        # A run can go from calm to NaN between two looks at its gradients. Its loss then tells.
        if wild and max(wild) < GRADIENT_GROWTH * level and not training.lost:
            continue
        growth = (
            f"from {figure(level)} to {figure(max(wild))}"
            if wild
            else f"past all bounds from {figure(level)}"
        )
        steps = cycles(run, training)
        yield finding(
            "warning",
            "the gradients explode",
            code.at(training.optimizer.step_site, "this applies them at full size"),
            code.at(commonest(steps).backward_site if steps else 0, "they are computed here"),
            seen=f"from step {start.step + 1:,} the gradient norm grew {growth}; "
            f"{outcome(training)}",
            help="clip them before the step, with `nn.utils.clip_grad_norm_(parameters, 1.0)`, "
            "or lower the learning rate",
            step=start.step,
            fit=training.id,
        )


@exploding_gradients.remedy
def _clip(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    uphill = [
        Replace(line, f"{tree.text(line.target)} -= {tree.text(line.value)}")
        for line in project.find(ast.AugAssign)
        if isinstance(line.op, ast.Add)
        and re.fullmatch(r"[^-]+ \* [\w.]+\.grad", tree.text(line.value))
    ]
    yield edit("step against the gradient, not along it", *uphill)
    if training := training_of(run, found):
        yield from clipping_edits(run, project, training)
        yield from rate_edits(run, project, training, (0.1, 0.01))
