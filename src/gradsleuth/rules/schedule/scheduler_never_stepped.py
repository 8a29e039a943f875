import ast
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
from gradsleuth.rules.schedule.paths import PLATEAU, Schedule, schedulers, schedules
from gradsleuth.rules.subjects import MIN_REPEATS
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Edit, Move, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Scheduler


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

    With a warm-up, that is at a small fraction of the intended rate. A scheduler that belongs to
    another optimizer, or that is built anew before its first change, has no effect either.

    Silent on the parts of a `SequentialLR`, on a late `SWALR`, and on a run that ends before the
    first change was due.

    ```diff
      for epoch in range(epochs):
          train(model, optimizer)
    +     scheduler.step()
    ```
    """
    every = list(schedules(run))
    yield from _without_effect(run, code, every)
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


def _without_effect(run: Run, code: Code, every: list[Schedule]) -> Iterator[Finding]:
    """Schedulers that are stepped, beside a rate that never changes."""
    for scheduler in run.all(Scheduler):
        owner = run.optimizers.get(scheduler.fit)
        held = {param for group in owner.groups for param in group.params} if owner else set()
        for training in (t for t in run.trainings if any(p.id in held for p in t.params)):
            rates = {rate for _, rate in training.rates}
            if owner is None or len(rates) != 1 or scheduler.nested or scheduler.kind == PLATEAU:
                continue
            rebuilt = [
                s for s in every if s.training is training and s.scheduler.site == scheduler.site
            ]
            if not owner.steps and scheduler.calls > max(scheduler.first_change, 1):
                fault, remedy = (
                    "belongs to an optimizer that never steps",
                    "from the one that trains",
                )
            elif len(rebuilt) >= MIN_REPEATS and all(s.scheduler.calls == 1 for s in rebuilt[:-1]):
                fault, remedy = "is built anew before each of its steps", "once, before the loop"
            else:
                continue
            if scheduler.first_change:
                yield finding(
                    "warning",
                    f"{scheduler.kind} {fault}",
                    code.at(scheduler.site, "this has no effect"),
                    code.at(training.optimizer.site, "on this optimizer"),
                    seen=f"the rate stayed at {figure(rates.pop())} for {training.steps:,} steps",
                    help=f"build the scheduler {remedy}",
                    step=training.optimizer.first_step,
                    fit=training.id,
                    stepped=True,
                )


@scheduler_never_stepped.remedy
def _step_it(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if found.evidence.get("stepped"):
        yield from _build_in_place(project.call(found.span), project.call(found.related[0]))
        return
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


def _build_in_place(scheduler: ast.Call | None, optimizer: ast.Call | None) -> Iterator[Edit]:
    given, name = tree.argument(scheduler, 0, "optimizer"), tree.target(optimizer)
    if scheduler is None or optimizer is None or given is None or name is None:
        return
    if tree.same(given, name) and tree.scope(scheduler) is tree.scope(optimizer):
        yield edit("build the scheduler just after its optimizer", Move(scheduler, optimizer))
    else:
        yield edit(f"schedule `{tree.text(name)}`", Replace(given, tree.text(name)))
