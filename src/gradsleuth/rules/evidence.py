"""What rules ask of a run before they judge it, and the sentences that several share."""

from collections.abc import Sequence

from gradsleuth.analysis.run import Run, Seen
from gradsleuth.analysis.skill import Curve
from gradsleuth.analysis.training import MIN_STEPS_TO_JUDGE, Training
from gradsleuth.phrases import figure
from gradsleuth.rules.rule import NotChecked
from gradsleuth.trace.loop import Cycle

# A pattern that is seen less often may be a warm-up, a dry run or a resume.
MIN_REPEATS = 4


def cycles(run: Run, training: Training) -> list[Seen[Cycle]]:
    return [seen for seen in run.events(Cycle) if seen.event.fit == training.id]


def total(seen: Sequence[Seen[Cycle]]) -> int:
    return sum(entry.count for entry in seen)


def commonest(seen: Sequence[Seen[Cycle]]) -> Cycle:
    return max(seen, key=lambda entry: entry.count).event


def judged(run: Run) -> list[tuple[Training, Curve]]:
    """The training runs whose skill means something, each with its loss."""
    supervised = [(t, t.curve) for t in run.trainings if t.curve and not t.is_range_test]
    long_enough = [pair for pair in supervised if pair[0].steps >= MIN_STEPS_TO_JUDGE]
    if run.trainings and not supervised:
        reason = run.trainings[-1].unsupervised or "no supervised loss was recognised"
        raise NotChecked(f"learning cannot be measured: {reason}")
    if supervised and not long_enough:
        raise NotChecked(f"a run of under {MIN_STEPS_TO_JUDGE} steps is too short to judge")
    return long_enough


def harmed(
    run: Run, skill: float, min_steps: int = MIN_STEPS_TO_JUDGE, known: Sequence[Training] = ()
) -> list[Training]:
    """The training runs that ended below a skill. A shorter one counts if it has blown up.

    `known` are runs whose harm a rule has seen in a way of its own.
    """
    ruined = [*known, *(t for t in run.trainings if t.ruined and min_steps < MIN_STEPS_TO_JUDGE)]
    try:
        poor = [training for training, _ in judged(run) if training.poor(skill)]
    except NotChecked:
        if not ruined:
            raise
        poor = []
    return list({training.id: training for training in (*poor, *ruined)}.values())


def moment(step: int, batch: int) -> str:
    return f"step {step + 1:,}" + (f", batch {batch + 1:,} of its epoch" if batch >= 0 else "")


def needs_ops(run: Run) -> None:
    """For rules that look inside the model, which compiled and scripted code does not allow."""
    if run.trainings and not any(a.layers for t in run.trainings for a in t.activations):
        raise NotChecked("the model's layers could not be seen, as in compiled or scripted code")


def outcome(training: Training) -> str:
    """How the loss ended, as a clause."""
    curve = training.curve
    if training.lost or curve is None:
        return "the loss ended as NaN" if training.lost else "the loss did not improve"
    return (
        f"the loss ended at {figure(curve.final_loss)}, "
        f"where a constant prediction scores {figure(curve.baseline)}"
    )
