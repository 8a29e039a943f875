import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count
from gradsleuth.rules.repairs.loop import loops_after
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.rules.subjects import long_enough, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Before, Edit, Move, Remove, Replace, edit
from gradsleuth.source.names import bound_names, fresh, written
from gradsleuth.source.project import Project

# Two or three optimizers from one line may be the phases of a run.
MIN_REBUILDS = 3
# An optimizer that lives longer than an epoch, with this margin, belongs to a phase of its own.
EPOCH_MARGIN = 1.1


def _stateful(run: Run) -> list[Training]:
    found = (training for training in long_enough(run) if training.optimizer.stateful)
    return present(found, "the optimizer has no state to lose")


@rule(
    "fact",
    subject=_stateful,
    needs=("provenance", "inputs"),
    harms=Harm.BLOW_UP | Harm.STALL,
    explains=("scheduler-never-stepped", "scheduler-too-slow"),
    live=True,
    checklist="optimizer's parameters",
)
def optimizer_recreated(run: Run, code: Code) -> Iterator[Finding]:
    """One line keeps building a new optimizer for the same weights, and its state is lost.

    Momentum and Adam's moments start from nothing every time, and so does any schedule.

    Silent on optimizers without state, on folds, phases and resumes, and where the weights are
    loaded in between, as federated clients do.

    ```diff
    + optimizer = Adam(model.parameters())
      for epoch in range(epochs):
    -     optimizer = Adam(model.parameters())
          train(model, optimizer)
    ```
    """
    for training in run.trainings:
        optimizer = training.optimizer
        if optimizer.rebuilt < MIN_REBUILDS or not optimizer.stateful:
            continue
        lifetime = training.steps / optimizer.rebuilt
        if lifetime > max(EPOCH_MARGIN * (training.steps_per_epoch or 0), 2):
            continue
        yield finding(
            "warning",
            f"{optimizer.kind} is built anew again and again, and loses its state each time",
            code.at(optimizer.site, "this runs inside the loop"),
            seen=f"it was built {optimizer.rebuilt + 1:,} times for the same weights, "
            f"and lasted {count(round(lifetime), 'step')} each time",
            help="build the optimizer once, before the loop",
            rebuilt=optimizer.rebuilt,
        )


@optimizer_recreated.remedy
def _build_once(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    built, description = project.call(found.span), "build the optimizer once, before the loop"
    training = max(run.trainings, key=lambda training: training.optimizer.rebuilt)
    optimizer, name = training.optimizer, tree.target(built)
    loops = loops_after(project, optimizer.site, training.params[0].site)
    if built is None or name is None or not loops:
        return
    line, outer, rate = tree.statement(built), loops[-1], tree.argument(built, 1, "lr")
    if not tree.holds(outer, built):
        if isinstance(name, ast.Attribute) or isinstance(tree.scope(outer), ast.Module):
            yield edit(description, Remove(line), Before(outer, tree.text(line)))
    elif rate and bound_names(outer) & {part.id for part in tree.find(rate, ast.Name)}:
        first = tree.text(line).replace(tree.text(rate), written(training.peak_rate))
        group = fresh(built, "group", "param_group")
        header = f"for {group} in {tree.text(name)}.param_groups:"
        setter = Replace(line, f'{header}\n    {group}["lr"] = {tree.text(rate)}')
        yield edit(f"{description}, and set its rate", Before(outer, first), setter)
    else:
        yield edit(description, Move(line, outer, after=False))
