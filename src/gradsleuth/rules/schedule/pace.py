from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count, figure, percent
from gradsleuth.rules.advice import LIGHTNING, TRAINER, Advice
from gradsleuth.rules.names import scheduler_name
from gradsleuth.rules.repairs.loop import (
    carry_after,
    end_of_step,
    loops_around,
    own_call,
    training_of,
    usual_cycle,
)
from gradsleuth.rules.repairs.schedules import horizon, lightning_interval, scheduler_of
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.schedule.paths import PLATEAU, Schedule, schedulers, schedules, settled_below
from gradsleuth.rules.subjects import observed, present
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project

# A schedule that is spent within this share of the run was written for a slower clock.
EARLY_SHARE = 0.25
SPENT_RATE = 0.02
MIN_EPOCHS = 3
# A per-epoch call stands for at least this many steps.
MIN_STEPS_PER_CALL = 4
# A warm-up that ends the run below this share of its target never got there.
UNFINISHED_WARM_UP = 0.35
_DECAYING = ("CosineAnnealingLR", "MultiStepLR", "PolynomialLR", "LinearLR")


def _in_epochs(run: Run) -> list[Schedule]:
    own = observed((s for s in schedulers()(run) if not s.scheduler.nested), "it is one of several")
    found = (s for s in own if not s.per_step or (s.epochs or MIN_EPOCHS) >= MIN_EPOCHS)
    return observed(found, f"it needs {MIN_EPOCHS} epochs")


def _paced(run: Run) -> list[Schedule]:
    own = (s for s in schedulers()(run) if not s.scheduler.nested and s.scheduler.kind != PLATEAU)
    found = present(own, "no schedule has a length of its own")
    return observed((s for s in found if s.scheduler.calls > 1), "it was stepped only once")


@rule(
    "fact",
    subject=_in_epochs,
    needs=("schedulers", "series"),
    explains=("lr-collapsed", "cosine-rebound"),
    whole_run=True,
    advice=(
        Advice(
            LIGHTNING,
            'end `configure_optimizers` with `return [optimizer], [{"scheduler": scheduler, '
            '"interval": "epoch"}]`',
            at=("interval", "configure_optimizers"),
            always=True,
        ),
    ),
    charts=("rate",),
)
def scheduler_too_fast(run: Run, code: Code) -> Iterator[Finding]:
    """A schedule that is written in epochs is stepped after every batch.

    It runs its whole course at the start, and the rest of the run crawls, or under a cosine swings
    up and down.

    Silent on schedules that are written in steps and last the run.

    ```diff
      for batch in loader:
          train_step(batch)
    -     scheduler.step()
    + scheduler.step()
    ```
    """
    for schedule in schedules(run):
        scheduler, training, epochs = schedule.scheduler, schedule.training, schedule.epochs
        if not schedule.per_step or scheduler.nested or not _spans_epochs(code, schedule):
            continue
        spent = settled_below(training, SPENT_RATE)
        fell = min(rate for _, rate in training.rates) < training.rates[0][1]
        if scheduler.kind in _DECAYING and fell and 0 < scheduler.horizon <= (epochs or 0) + 1:
            spent = scheduler.horizon
        if spent is None or spent > EARLY_SHARE * training.steps or _stops_dead(schedule):
            continue
        yield finding(
            "error",
            f"{scheduler.kind} is stepped after every batch, and is spent at the start of the run",
            code.at(scheduler.step_site, "this runs once per batch"),
            code.at(scheduler.site, "but this schedule is written in epochs"),
            seen=f"it had run its course by step {spent:,} of {training.steps:,}; "
            "the rate went from "
            f"{figure(training.peak_rate)} to {figure(min(rate for _, rate in training.rates))}",
            help=f"call `{scheduler_name(code, scheduler)}.step()` once per epoch",
            step=training.optimizer.first_step,
            fit=training.id,
        )


def _spans_epochs(code: Code, schedule: Schedule) -> bool:
    """Whether there are epochs of several steps for the schedule to have been written in."""
    if (length := schedule.training.steps_per_epoch) is not None and length < MIN_STEPS_PER_CALL:
        return False
    site = schedule.scheduler.step_site
    nested = sum(len(code.loops(span)) for span in code.stack(site)) >= 2
    in_library = schedule.training.loader is not None
    return (nested or in_library) and (schedule.epochs or MIN_EPOCHS) >= MIN_EPOCHS


def _stops_dead(schedule: Schedule) -> bool:
    """A rate that drops from its peak straight to zero would do so on any clock."""
    return {rate for _, rate in schedule.training.rates} <= {0.0, schedule.training.peak_rate}


@rule(
    "fact",
    subject=_paced,
    needs=("schedulers", "series"),
    explains=("lr-collapsed",),
    whole_run=True,
    advice=(
        Advice(
            LIGHTNING,
            'end `configure_optimizers` with `return [optimizer], [{"scheduler": scheduler, '
            '"interval": "step"}]`',
            at=("interval", "configure_optimizers"),
            always=True,
        ),
        Advice(
            TRAINER,
            "fit `warmup_steps` and `lr_scheduler_type` to the length of the run",
            at=("warmup_steps", "lr_scheduler_type"),
        ),
    ),
    charts=("rate",),
)
def scheduler_too_slow(run: Run, code: Code) -> Iterator[Finding]:
    """A schedule that is written in steps is stepped only once per epoch.

    A warm-up then never ends, and a decay never starts.

    Silent on a run that stops early, and on a schedule whose length fits the epochs.

    ```diff
      scheduler = OneCycleLR(optimizer, 0.01, total_steps=epochs * len(loader))
      for batch in loader:
          train_step(batch)
    +     scheduler.step()
    - scheduler.step()
    ```
    """
    for schedule in schedules(run):
        scheduler, training = schedule.scheduler, schedule.training
        if scheduler.kind == PLATEAU or scheduler.nested or scheduler.calls < 2:
            continue
        if schedule.steps_per_call < MIN_STEPS_PER_CALL:
            continue
        rates = [rate for _, rate in training.rates]
        if _written_in_steps(code, schedule):
            seen = (
                f"it was called {count(scheduler.calls, 'time')}, "
                f"{percent(scheduler.calls / scheduler.horizon)} of its {scheduler.horizon:,}"
            )
        elif (
            rates == sorted(rates) and rates[0] < rates[-1] < UNFINISHED_WARM_UP * scheduler.base_lr
        ):
            seen = (
                f"it was called {count(scheduler.calls, 'time')}, and the rate warmed up only "
                f"to {figure(rates[-1])} of {figure(scheduler.base_lr)}"
            )
        else:
            continue
        yield finding(
            "error",
            f"{scheduler.kind} is stepped once per epoch, but its schedule is written in steps",
            code.at(scheduler.site, "this schedule counts steps"),
            code.at(scheduler.step_site, "but this runs once per epoch"),
            seen=f"in {training.steps:,} steps {seen}",
            help=f"call `{scheduler_name(code, scheduler)}.step()` after every optimizer step",
            step=training.optimizer.first_step,
            fit=training.id,
        )


def _written_in_steps(code: Code, schedule: Schedule) -> bool:
    """Whether the horizon is far beyond the calls, and is the run's length in steps."""
    horizon, steps = schedule.scheduler.horizon, schedule.training.steps
    if horizon < MIN_STEPS_PER_CALL * schedule.scheduler.calls:
        return False
    stops_early = any(code.can_break(span) for span in code.stack(schedule.scheduler.step_site))
    return abs(horizon - steps) <= (0 if stops_early else 0.1 * steps)


@scheduler_too_fast.remedy
def _once_per_epoch(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    scheduler = scheduler_of(run, found)
    step = own_call(project, scheduler.step_site, "step")
    if step is None:
        yield from lightning_interval(project, scheduler, "epoch")
    for batches in loops_around(project, scheduler.step_site)[:1] if step else ():
        assert step is not None
        yield edit("step the scheduler once per epoch", *carry_after(project, step, batches))
    if (length := horizon(project, scheduler)) is not None:
        yield edit("write the schedule in steps", Replace(length, str(scheduler.calls)))


@scheduler_too_slow.remedy
def _after_every_step(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    scheduler = scheduler_of(run, found)
    step = own_call(project, scheduler.step_site, "step")
    update = own_call(project, usual_cycle(run, training_of(run, found)).site, "step")
    if step is None:
        yield from lightning_interval(project, scheduler, "step")
    elif update is not None:
        moved = carry_after(project, step, end_of_step(update))
        yield edit("step the scheduler after every optimizer step", *moved)
    if (length := horizon(project, scheduler)) is not None:
        yield edit("write the schedule in epochs", Replace(length, str(scheduler.calls)))
