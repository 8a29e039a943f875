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
# A trial that ends with this much less skill than another is one that the search will discard.
BEATEN = 0.1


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
    return [pair for pair in long_enough if not _lost_search(run, pair[0])]


def _lost_search(run: Run, training: Training) -> bool:
    """Whether it is a trial that another, from the same line with other settings, has beaten."""
    place = run.place(training.optimizer.site)
    trials = [t for t in run.trainings if run.place(t.optimizer.site) == place]
    trials = [t for t in trials if not t.optimizer.continues]
    trials = [t for t in trials if _is_loaded(t) == _is_loaded(training)]
    rivals = [t for t in trials if t.settings != training.settings and t.skill is not None]
    # A trial that has learnt nothing beats no other. This order makes `max` pass over a NaN.
    bar = max(0.0, training.skill or 0.0) + BEATEN
    return not training.optimizer.continues and any((t.skill or 0.0) > bar for t in rivals)


def _is_loaded(training: Training) -> bool:
    return any(param.pretrained for param in training.params)


def harmed(
    run: Run, skill: float, min_steps: int = MIN_STEPS_TO_JUDGE, known: Sequence[Training] = ()
) -> list[Training]:
    """The training runs that ended below a skill. A shorter one counts if it has blown up.

    `known` are runs whose harm a rule has seen in a way of its own.
    """
    short = [t for t in run.trainings if t.ruined] if min_steps < MIN_STEPS_TO_JUDGE else []
    ruined = [*known, *(training for training in short if not _lost_search(run, training))]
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
    if run.trainings and not any(training.activations for training in run.trainings):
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
