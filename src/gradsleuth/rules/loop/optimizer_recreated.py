from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import figure
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code

# Two or three optimizers from one line may be the phases of a run.
MIN_REBUILDS = 3
# An optimizer that lives longer than an epoch, with this margin, belongs to a phase of its own.
EPOCH_MARGIN = 1.1


@rule("provenance", "inputs", live=True)
def optimizer_recreated(run: Run, code: Code) -> Iterator[Finding]:
    """One line keeps building a new optimizer for the same weights, and its state is lost.

    Momentum and Adam's moments start from nothing every time, and so does any schedule.

    Silent on optimizers without state, on folds, phases and resumes, and where the weights are
    loaded in between, as federated clients do.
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
            f"once every {figure(lifetime)} steps",
            help="build the optimizer once, before the loop",
            rebuilt=optimizer.rebuilt,
        )
