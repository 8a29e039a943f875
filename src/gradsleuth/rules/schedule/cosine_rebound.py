from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.advice import LIGHTNING, Advice
from gradsleuth.rules.names import scheduler_name
from gradsleuth.rules.repairs.loop import loops_after, passes
from gradsleuth.rules.repairs.schedules import horizon, scheduler_of
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.schedule.paths import schedulers, schedules
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project

# A call or two past the end lifts the rate by far less than this share of its range.
MIN_REBOUND = 0.05


@rule(
    "fact",
    subject=schedulers("CosineAnnealingLR"),
    needs=("schedulers", "series"),
    explains=("loss-spike",),
    live=True,
    advice=(
        Advice(
            LIGHTNING,
            "set `T_max` to `self.trainer.max_epochs`, or to "
            '`self.trainer.estimated_stepping_batches` with `"interval": "step"`',
            at=("configure_optimizers",),
            always=True,
        ),
    ),
    charts=("rate",),
)
def cosine_rebound(run: Run, code: Code) -> Iterator[Finding]:
    """`CosineAnnealingLR` passes `T_max`, and the rate climbs back.

    It neither stops nor restarts there. It follows the cosine on, back to its peak at twice
    `T_max`, and undoes the annealing.

    Silent on `CosineAnnealingWarmRestarts`, and on cyclic and one-cycle schedules.

    ```diff
    - scheduler = CosineAnnealingLR(optimizer, T_max=10)
    + scheduler = CosineAnnealingLR(optimizer, T_max=epochs)
    ```
    """
    for schedule in schedules(run, "CosineAnnealingLR"):
        scheduler, training = schedule.scheduler, schedule.training
        if scheduler.position <= scheduler.horizon or not scheduler.horizon:
            continue
        rates = [(w, rate) for w, rate in training.rates if w.step >= scheduler.built_step]
        top = max(range(len(rates)), key=lambda i: rates[i][1] * (i < len(rates) / 2), default=0)
        falling = next((i for i in range(top + 1, len(rates)) if rates[i][1] > rates[i - 1][1]), 0)
        if not falling:
            continue
        (window, low), high = rates[falling - 1], max(rate for _, rate in rates[falling:])
        if high - low < MIN_REBOUND * (rates[top][1] - low):
            continue
        yield finding(
            "warning",
            "the cosine schedule ends before the run does, and the learning rate climbs back",
            code.at(scheduler.site, f"`T_max` is {scheduler.horizon}"),
            code.at(scheduler.step_site, f"but this is called {scheduler.calls:,} times"),
            seen=f"the rate fell to {figure(low)} at step {window.step + 1:,}, "
            f"then rose to {figure(high)}",
            help="set `T_max` to the number of "
            f"calls of `{scheduler_name(code, scheduler)}.step()`",
            step=window.step,
            fit=training.id,
            calls=scheduler.calls,
        )


@cosine_rebound.remedy
def _span_the_run(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    scheduler = scheduler_of(run, found)
    if (length := horizon(project, scheduler)) is None:
        return
    loops = loops_after(project, scheduler.step_site, scheduler.site)
    counts = [passes(loop) for loop in reversed(loops)]
    spelt = " * ".join(filter(None, counts)) if all(counts) and not scheduler.nested else ""
    # Where `T_max` is the loop's length already, the loop is run more than once.
    options = [spelt] if spelt and spelt.removeprefix("self.") != tree.text(length) else []
    if getattr(tree.scope(length), "name", "") == "configure_optimizers":
        options.append("self.trainer.max_epochs")
    options += [str(round(scheduler.position))] * run.complete
    for option in options:
        yield edit(f"set `T_max` to `{option}`", Replace(length, option))
