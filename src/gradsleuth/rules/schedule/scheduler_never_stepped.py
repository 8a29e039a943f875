from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.advice import LIGHTNING, Advice
from gradsleuth.rules.names import scheduler_name
from gradsleuth.rules.repairs.loop import (
    end_of_step,
    held_out_loss,
    loops_around,
    name_at,
    own_call,
    training_of,
    usual_cycle,
)
from gradsleuth.rules.repairs.schedules import scheduler_of
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.schedule.paths import PLATEAU, schedulers, schedules
from gradsleuth.rules.subjects import MIN_REPEATS
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Edit, edit
from gradsleuth.source.project import Project


@rule(
    "fact",
    subject=schedulers(),
    needs=("schedulers", "series"),
    explains=("lr-collapsed",),
    whole_run=True,
    advice=(
        Advice(
            LIGHTNING,
            'end `configure_optimizers` with `return [optimizer], [{"scheduler": scheduler}]`; '
            'for ReduceLROnPlateau, add a `"monitor"` that names a logged value',
            at=("configure_optimizers",),
            always=True,
        ),
    ),
    charts=("rate",),
)
def scheduler_never_stepped(run: Run, code: Code) -> Iterator[Finding]:
    """A scheduler is built, but never stepped, so the learning rate stays where it started.

    With a warm-up, that is at a small fraction of the intended rate.

    Silent on the parts of a `SequentialLR`, on a late `SWALR`, and on a run that ends before the
    first change was due.

    ```diff
      for epoch in range(epochs):
          train(model, optimizer)
    +     scheduler.step()
    ```
    """
    every = list(schedules(run))
    for schedule in every:
        scheduler, training = schedule.scheduler, schedule.training
        rates = {rate for _, rate in training.rates}
        if scheduler.calls or scheduler.nested or not scheduler.first_change or len(rates) > 1:
            continue
        if any(other.scheduler.calls for other in every if other.training is training):
            continue
        # It may count steps or epochs, so it was surely due only if it was by the slower clock.
        ticks = schedule.epochs or training.steps
        if ticks <= scheduler.first_change or training.steps < MIN_REPEATS:
            continue
        metric = "metric" if scheduler.kind == PLATEAU else ""
        yield finding(
            "warning",
            f"{scheduler.kind} is never stepped",
            code.at(scheduler.site, "this has no effect"),
            seen=f"the rate stayed at {figure(rates.pop())} for all {training.steps:,} steps",
            help=f"call `{scheduler_name(code, scheduler)}.step({metric})` in the training loop",
            step=training.optimizer.first_step,
            fit=training.id,
        )


@scheduler_never_stepped.remedy
def _step_it(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    scheduler, training = scheduler_of(run, found), training_of(run, found)
    site, name = usual_cycle(run, training).site, tree.target(project.node(scheduler.site))
    loops, update = loops_around(project, site), own_call(project, site, "step")
    if training is None or update is None or not loops:
        return
    if scheduler.kind == PLATEAU:
        metric = held_out_loss(project, training, loops[-1])
        if metric is not None and (own := name_at(project, metric[1], name)):
            code = f"{own}.step({metric[0]})"
            yield edit(f"call `{code}` after validation", After(metric[1], code))
        return
    places = {"once per epoch": loops[0]} if loops[1:] else {}
    places |= {"after every step": end_of_step(update)}  # type: ignore[dict-item]
    in_steps = 2 * scheduler.horizon >= training.steps
    for when, place in list(places.items())[:: -1 if in_steps else 1]:
        if own := name_at(project, place, name):
            yield edit(f"call `{own}.step()` {when}", After(place, f"{own}.step()"))
