import ast
import math
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import MIN_STEPS_TO_JUDGE, Training
from gradsleuth.findings import Finding, Span
from gradsleuth.messages.phrases import figure, percent
from gradsleuth.rules.advice import LIGHTNING, TRAINER, Advice
from gradsleuth.rules.names import rate_stores
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.schedules import horizon
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.schedule.paths import PLATEAU, settled_below
from gradsleuth.rules.subjects import observed, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import Edit, Keyword, Replace, edit
from gradsleuth.source.names import written
from gradsleuth.source.project import Project
from gradsleuth.source.values import key_of, origins
from gradsleuth.trace.loop import Scheduler

# Two tenfold cuts are an ordinary schedule, so "near zero" starts below them.
NEAR_ZERO = 3e-3
# Of the run's steps. A cosine or linear decay to zero spends under a twentieth that low.
MIN_SHARE = 0.4
# A model this skilful has converged, whatever became of the rate.
CONVERGED_SKILL = 0.97
# So has one whose loss was falling by less than this share while the rate was still high.
STILL_FALLING = 0.03
# A gentle schedule ends the run at this share of its first rate.
FINAL_SHARE = 0.1


def _changing_rates(run: Run) -> list[Training]:
    rated = observed((t for t in run.trainings if t.rates), "no learning rate is known")
    changing = present(
        (t for t in rated if len({r for _, r in t.rates}) > 1), "the rate is constant"
    )
    lasting = (training for training in changing if training.steps >= MIN_STEPS_TO_JUDGE)
    return observed(lasting, f"it needs {MIN_STEPS_TO_JUDGE} steps")


@rule(
    "fact",
    subject=_changing_rates,
    needs=("series",),
    harms=Harm.STALL,
    whole_run=True,
    mending=Mending(safe=False),
    advice=(
        Advice(LIGHTNING, at=("configure_optimizers",)),
        Advice(
            TRAINER,
            "fit `warmup_steps` and `lr_scheduler_type` to the length of the run",
            at=("warmup_steps", "lr_scheduler_type"),
        ),
    ),
    charts=("rate",),
)
def lr_collapsed(run: Run, code: Code) -> Iterator[Finding]:
    """The learning rate is near zero for much of the run, before the loss has converged.

    The schedule decays too hard, or reaches zero long before the end.

    Silent on a warm-up from zero, on a decay to zero at the end, and on cuts that follow a plateau.

    ```diff
    - scheduler = ExponentialLR(optimizer, gamma=0.1)
    + scheduler = ExponentialLR(optimizer, gamma=0.95)
    ```
    """
    for training in run.trainings:
        step = settled_below(training, NEAR_ZERO)
        if step is None or training.steps < MIN_STEPS_TO_JUDGE:
            continue
        share = 1 - step / training.steps
        schedulers = [s for s in run.all(Scheduler) if s.fit == training.id and s.calls]
        if share < MIN_SHARE or (training.skill or 0) > CONVERGED_SKILL:
            continue
        if not _was_learning(training, any(s.kind == PLATEAU for s in schedulers)):
            continue
        yield finding(
            "warning",
            "the learning rate falls to almost nothing long before the run ends",
            _schedule_span(code, training, schedulers),
            seen=f"it fell from {figure(training.peak_rate)} to {figure(training.rates[-1][1])}, "
            "and was "
            f"under {percent(NEAR_ZERO)} of its peak for the "
            f"last {percent(share)} of {training.steps:,} steps",
            help="decay more gently, so that the schedule spans the whole run",
            step=training.step_of(step),
            fit=training.id,
            share=share,
        )


def _schedule_span(code: Code, training: Training, schedulers: list[Scheduler]) -> Span | None:
    label = "this schedule ends the learning"
    if schedulers:
        return code.at(schedulers[-1].site, label)
    # Of a warm-up and a decay, the decay is written last.
    for file, line in list(rate_stores(code, training.optimizer))[-1:]:
        return span_of(file, line, label)
    return code.at(training.optimizer.site, "this rate is overwritten")


def _was_learning(training: Training, on_plateau: bool) -> bool:
    """Whether the loss was still falling when the rate was taken away."""
    end = settled_below(training, 0.05) or 0
    # So few steps cannot show a trend, and cannot have been enough.
    if end < MIN_STEPS_TO_JUDGE and training.poor(0.8):
        return True
    return not on_plateau and training.was_falling(end, STILL_FALLING)


@lr_collapsed.remedy
def _decay_gently(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    for scheduler in (s for s in run.all(Scheduler) if s.fit == found.fit and s.calls):
        built = project.call(scheduler.site)
        position = {"ExponentialLR": 1, "StepLR": 2, "MultiStepLR": 2}.get(scheduler.kind)
        sources = origins(project, tree.argument(built, position, "gamma"))
        cuts = max(scheduler.calls // max(scheduler.first_change, 1), 1)
        gentle = FINAL_SHARE ** (1 / cuts)
        factor = round(gentle, 1 + math.ceil(-math.log10(1 - gentle)))
        for zero in (source for source in sources if tree.number(source) == 0):
            yield edit("use a factor of 1 for no decay, not 0", Replace(zero, "1"))
        for literal in (source for source in sources if tree.number(source)):
            yield edit(f"decay by a factor of {factor}", Replace(literal, str(factor)))
        if built is not None and position and not sources:
            yield edit(f"decay by a factor of {factor}", Keyword(built, "gamma", str(factor)))
        if (length := horizon(project, scheduler)) is not None:
            yield edit("span the whole run", Replace(length, str(scheduler.calls)))
        if scheduler.kind == "LambdaLR":
            yield from _factor_not_rate(project, built, scheduler.base_lr)
    if training := training_of(run, found):
        yield from _not_compounding(project, training)


def _not_compounding(project: Project, training: Training) -> Iterator[Edit]:
    description, first = "decay from the first rate, not from the last", written(training.peak_rate)
    for _, line in rate_stores(project, training.optimizer):
        if isinstance(line, ast.Assign):
            last = [read for read in tree.find(line.value, ast.Subscript) if key_of(read) == "lr"]
            yield edit(description, *(Replace(read, first) for read in last))
        elif isinstance(line.op, ast.Mult) and tree.number(line.value) is None:
            code = f"{tree.text(line.target)} = {first} * {tree.atom(line.value)}"
            yield edit(description, Replace(line, code))


def _factor_not_rate(project: Project, built: ast.Call | None, rate: float) -> Iterator[Edit]:
    """LambdaLR multiplies by the base rate itself."""
    given = tree.argument(built, 1, "lr_lambda")
    named = [f for f in project.find(ast.FunctionDef) if f.name == tree.last_name(given)]
    changes = [
        Replace(product, tree.text(other))
        for function in named or origins(project, given)
        for product in tree.find(function, ast.BinOp)
        for part, other in ((product.left, product.right), (product.right, product.left))
        if isinstance(product.op, ast.Mult) and rate in map(tree.number, origins(project, part))
    ]
    yield edit("return a factor, and not the rate itself", *changes)
