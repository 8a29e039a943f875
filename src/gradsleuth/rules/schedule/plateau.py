import ast
import statistics
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import mean
from gradsleuth.analysis.training import Training, validation_loss
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count, figure
from gradsleuth.rules.advice import LIGHTNING, Advice
from gradsleuth.rules.names import scheduler_name
from gradsleuth.rules.repairs.loop import held_out_loss, training_of
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.schedule.paths import PLATEAU, Schedule, schedulers, schedules
from gradsleuth.rules.subjects import observed
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Edit, Remove, Replace, edit, set_argument
from gradsleuth.source.project import Project
from gradsleuth.source.values import entries
from gradsleuth.trace.loop import PlateauStep

MIN_CALLS = 3
# A metric counts as tracking a loss when they correlate this strongly, one way or the other.
MIN_CORRELATION = 0.6
# And the model counts as improving when that loss has fallen by this share before the cut.
MIN_IMPROVEMENT = 0.01


def _calls(run: Run, schedule: Schedule) -> list[PlateauStep]:
    return [call for call in run.all(PlateauStep) if call.scheduler == schedule.scheduler.id]


def _out_of_patience(run: Run) -> list[Schedule]:
    found = schedulers(PLATEAU)(run)
    due = (s for s in found if len(_calls(run, s)) >= max(MIN_CALLS, s.scheduler.first_change))
    return observed(due, "the scheduler was not called often enough to make a cut")


def _beside_validation(run: Run) -> list[Schedule]:
    found = (
        schedule
        for schedule in schedulers(PLATEAU)(run)
        if min(len(_calls(run, schedule)), len(schedule.training.validation_series)) >= MIN_CALLS
    )
    return observed(found, f"it needs {MIN_CALLS} calls of the scheduler, and as many validations")


@rule(
    "fact",
    subject=_beside_validation,
    needs=("schedulers", "evaluations"),
    explains=("overfitting",),
    advice=(
        Advice(
            LIGHTNING,
            'set the scheduler\'s `"monitor"` to a loss that `validation_step` logs',
            at=("monitor", "configure_optimizers"),
            always=True,
        ),
    ),
    charts=("rate",),
)
def plateau_on_train_loss(run: Run, code: Code) -> Iterator[Finding]:
    """`ReduceLROnPlateau` watches the training loss, although a validation loss is computed.

    That is allowed, but the training loss keeps falling long after validation has stalled, so the
    rate is cut late or never. It is a warning once that has happened, and otherwise a note.

    Silent where there is no held-out loss, and on a value that matches no average of the training
    losses.

    ```diff
    - scheduler.step(train_loss)
    + scheduler.step(val_loss)
    ```
    """
    for schedule in schedules(run, PLATEAU):
        calls, scheduler = _calls(run, schedule), schedule.scheduler
        series = schedule.training.validation_series
        losses = [loss for e in series if (loss := validation_loss(e)) is not None]
        if min(len(calls), len(losses)) < MIN_CALLS or not all(c.is_train_loss for c in calls):
            continue
        best = losses.index(min(losses))
        cuts = sum(call.cut for call in calls if call.step > series[best].step)
        waited = sum(call.step > series[best].step for call in calls)
        stalled = waited >= 2 * scheduler.first_change and losses[-1] > 1.05 * losses[best]
        span = code.at(scheduler.step_site, "this is the training loss")
        yield finding(
            "warning" if stalled else "note",
            "ReduceLROnPlateau watches the training loss, not the validation loss",
            span,
            code.at(series[-1].loss_site or series[-1].site, "validation is computed here"),
            seen=f"the validation loss was best ({figure(losses[best])}) "
            f"at step {series[best].step:,}; "
            f"the {count(waited, 'call')} since then made {count(cuts, 'cut')}",
            help=f"pass the validation loss to `{scheduler_name(code, scheduler)}.step`",
            fit=schedule.training.id,
        )


@rule(
    "fact",
    subject=_out_of_patience,
    needs=("schedulers", "evaluations", "series"),
    explains=("lr-collapsed",),
    live=True,
    advice=(Advice(LIGHTNING, at=("configure_optimizers",)),),
    charts=("rate",),
)
def plateau_wrong_mode(run: Run, code: Code) -> Iterator[Finding]:
    """`ReduceLROnPlateau` cuts the rate while its metric is improving.

    Its `mode` is "min" by default, so a rising accuracy looks to it like a stall. The reverse is a
    loss under `mode="max"`.

    Silent on a negated score in "min" mode, and on gains too small for the scheduler's threshold.

    ```diff
    - scheduler = ReduceLROnPlateau(optimizer)
    + scheduler = ReduceLROnPlateau(optimizer, mode="max")
      scheduler.step(val_accuracy)
    ```
    """
    for schedule in schedules(run, PLATEAU):
        calls, scheduler = _calls(run, schedule), schedule.scheduler
        cut = next((index for index, call in enumerate(calls) if call.cut), 0)
        if not cut or len(calls) < MIN_CALLS:
            continue
        sign = 1 if scheduler.mode == "min" else -1
        metrics = [sign * call.metric for call in calls]
        # By the scheduler's lights the run has only got worse, right from its first call.
        if (
            min(metrics[1 : cut + 1]) < metrics[0] - abs(metrics[0]) * 0.1
            or metrics[cut] <= metrics[0]
        ):
            continue
        span = code.at(scheduler.step_site, "this metric is improving")
        if not _improving(code, schedule, calls, metrics, cut):
            continue
        wanted = "max" if scheduler.mode == "min" else "min"
        yield finding(
            "error",
            f'ReduceLROnPlateau is in "{scheduler.mode}" mode, '
            "and cuts the rate while the metric improves",
            code.at(scheduler.site, f'`mode` is "{scheduler.mode}"'),
            span,
            seen=f"the metric went from {figure(calls[0].metric)} to {figure(calls[cut].metric)}, "
            f"and the rate was cut at step {calls[cut].step:,}; "
            f"{count(sum(call.cut for call in calls), 'cut')} in all",
            help=f'pass `mode="{wanted}"`',
            step=calls[0].step,
            fit=schedule.training.id,
            mode=wanted,
        )


def _improving(
    code: Code, schedule: Schedule, calls: list[PlateauStep], worse: list[float], cut: int
) -> bool:
    """Whether what the scheduler takes for getting worse goes along with a falling loss."""
    if all(call.is_train_loss for call in calls):
        return schedule.scheduler.mode == "max"
    losses = _held_out_losses(schedule.training, calls)
    if losses is None:
        # A rising validation loss that we cannot see would look the same, so the name must agree.
        metric = code.argument(code.at(schedule.scheduler.step_site), 0, "metrics")
        named_loss = metric is None or any(
            w in ast.unparse(metric).lower() for w in ("loss", "err")
        )
        if named_loss == (schedule.scheduler.mode == "min"):
            return False
        losses = _training_losses(schedule.training, calls)
    if losses[cut] > (1 - MIN_IMPROVEMENT) * losses[0]:
        return False
    try:
        return statistics.correlation(worse[: cut + 2], losses[: cut + 2]) < -MIN_CORRELATION
    except statistics.StatisticsError:
        return False


def _held_out_losses(training: Training, calls: list[PlateauStep]) -> list[float] | None:
    known = {}
    for evaluation in training.validation_series:
        loss = validation_loss(evaluation)
        known[evaluation.step] = evaluation.error if loss is None else loss
    losses = [
        known[max((s for s in known if s <= c.step), default=min(known))] for c in calls if known
    ]
    return [loss for loss in losses if loss is not None] if losses and None not in losses else None


def _training_losses(training: Training, calls: list[PlateauStep]) -> list[float]:
    bounds = zip([0, *(call.step for call in calls)], (call.step for call in calls), strict=False)
    return [mean([w.loss for w in training.windows if a <= w.step < b]) for a, b in bounds]


@plateau_on_train_loss.minor_remedy
def _watch_validation(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    step, training = project.call(found.span), training_of(run, found)
    given, description = tree.argument(step, 0, "metrics"), "give the scheduler the validation loss"
    if tree.called(step) != "step":
        yield from _monitor_validation(project)
    if step is None or given is None or training is None or not tree.loops(step):
        return
    metric = held_out_loss(project, training, tree.loops(step)[0])
    if metric is not None and tree.start(metric[1]) < tree.start(step):
        yield edit(description, Replace(given, metric[0]))
    elif metric is not None:
        code = f"{tree.text(step.func)}({metric[0]})"
        yield edit(description, Remove(tree.statement(step)), After(metric[1], code))


def _monitor_validation(project: Project) -> Iterator[Edit]:
    """In Lightning, `monitor` names something that the module logs."""
    logs = [
        c for c in project.calls("log") if getattr(tree.scope(c), "name", "") == "validation_step"
    ]
    for name in (call.args[0] for call in logs if call.args and "loss" in tree.text(call.args[0])):
        changes = (Replace(value, tree.text(name)) for value in entries(project, "monitor"))
        yield edit(f"monitor {tree.text(name)}", *changes)


@plateau_wrong_mode.remedy
def _other_mode(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    built, mode = project.call(found.span), f'"{found.evidence["mode"]}"'
    if built is not None:
        given = tree.argument(built, 1, "mode")
        change = set_argument(built, given, "mode", mode)
        yield edit(f"pass `mode={mode}`", change)
