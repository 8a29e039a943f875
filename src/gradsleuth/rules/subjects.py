"""What a rule must have seen in a run before it may pass. Each gives those things, or raises."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from gradsleuth.analysis.progress import fall, gives_one_output
from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import Curve
from gradsleuth.analysis.training import MIN_STEPS_TO_JUDGE, OWN_LOSS, Training
from gradsleuth.rules.rule import NotApplicable, NotChecked
from gradsleuth.trace.loop import Cycle
from gradsleuth.trace.measures import Evaluation
from gradsleuth.trace.models import Model, Param

Some = TypeVar("Some")

# A pattern that is seen less often may be a warm-up, a dry run or a resume.
MIN_REPEATS = 4
# A trial that ends with this much less skill than another is one that the search will discard.
BEATEN = 0.1
# A head that starts at zero has begun to follow its input well before this step.
MIN_STEPS_TO_IGNORE = 25


def present(things: Iterable[Some], absence: str) -> list[Some]:
    """For things without which the fault has no place in the run."""
    if not (found := list(things)):
        raise NotApplicable(absence)
    return found


def observed(things: Iterable[Some], lack: str) -> list[Some]:
    """For things without which the fault may be there, and cannot be told."""
    if not (found := list(things)):
        raise NotChecked(lack)
    return found


def long_enough(run: Run) -> list[Training]:
    """The trainings that took enough steps to show a pattern."""
    found = (training for training in run.trainings if training.steps > MIN_REPEATS)
    return observed(found, f"it needs more than {MIN_REPEATS} steps")


def stepped_gradients(run: Run) -> list[Training]:
    """Those of which it is known what led up to each step."""
    followed = {seen.event.fit for seen in run.events(Cycle)}
    return observed((t for t in long_enough(run) if t.id in followed), "no gradient was followed")


def accumulating(run: Run) -> list[Training]:
    summing = {
        seen.event.fit
        for seen in run.events(Cycle)
        if seen.event.backwards > 1 and seen.event.one_site
    }
    found = (training for training in stepped_gradients(run) if training.id in summing)
    return present(found, "no step accumulates several batches")


def survived(run: Run) -> list[Training]:
    """For a fault that kills the script."""
    if run.crash is not None:
        raise NotChecked("the script died of something else")
    return run.trainings


def losses_read(run: Run) -> list[Training]:
    return observed((t for t in run.trainings if t.windows), "no loss was read")


def weights(run: Run) -> list[Param]:
    watched = (p for p in run.params.values() if p.trainable and p.looks >= MIN_REPEATS)
    return observed(watched, f"fewer than {MIN_REPEATS} backward passes were watched closely")


def models_with_modes(run: Run) -> list[Model]:
    models = observed(run.models.values(), "no model was seen")
    return present((m for m in models if m.modal), "no Dropout or BatchNorm was seen")


def evaluations(run: Run) -> list[Evaluation]:
    """Passes after some training, whose output the script then used."""
    used = (e for e in run.evaluations if e.step and (e.count or e.use in ("scored", "read")))
    return observed(used, "no evaluation was seen")


def judged_trainings(run: Run) -> list[Training]:
    """The training runs of which it can be told how well they learnt."""
    known = [training for training in run.trainings if training.can_be_judged]
    lasting = [training for training in known if training.steps >= MIN_STEPS_TO_JUDGE]
    if run.trainings and not known:
        reason = run.trainings[-1].unsupervised or "no supervised loss was recognised"
        raise NotChecked(f"learning cannot be measured: {reason}")
    if known and not lasting:
        raise NotChecked(f"a run of under {MIN_STEPS_TO_JUDGE} steps is too short to judge")
    return [training for training in lasting if not lost_search(run, training)]


def judged(run: Run) -> list[tuple[Training, Curve]]:
    """Those that were scored against a constant prediction, each with its scores."""
    trainings = judged_trainings(run)
    found = [(training, training.gauge) for training in trainings if training.gauge]
    if trainings and not found:
        raise NotChecked(f"learning cannot be measured: {OWN_LOSS}")
    return found


def judged_with(
    has: Callable[[Training], object],
    otherwise: str,
    required: Callable[[Iterable[Training], str], list[Training]] = observed,
) -> Callable[[Run], list[Training]]:
    """The judged training runs that have something."""
    return lambda run: required(filter(has, judged_trainings(run)), otherwise)


with_updates = judged_with(lambda training: training.updates, "no update was measured")


def harmed(
    run: Run, skill: float, min_steps: int = MIN_STEPS_TO_JUDGE, known: Iterable[Training] = ()
) -> list[Training]:
    """The training runs that ended below a skill. A shorter one counts if blown up or flat.

    `known` are runs whose harm a rule has seen in a way of its own.
    """
    short = [t for t in run.trainings if t.ruined] if min_steps < MIN_STEPS_TO_JUDGE else []
    short += [training for training in run.trainings if run.complete and _flatlined(training)]
    ruined = [*known, *(training for training in short if not lost_search(run, training))]
    try:
        poor = [training for training in judged_trainings(run) if training.poor(skill)]
    except NotChecked:
        if not ruined:
            raise
        poor = []
    return list({training.id: training for training in (*poor, *ruined)}.values())


def _flatlined(training: Training) -> bool:
    """A run that is too short for its loss to tell has still failed if it ignores its input."""
    short = MIN_STEPS_TO_IGNORE <= training.steps < MIN_STEPS_TO_JUDGE
    return short and training.can_be_judged and gives_one_output(training.activations)


def needs_ops(run: Run) -> None:
    """For rules that look inside the model, which compiled and scripted code does not allow."""
    if run.trainings and not any(training.activations for training in run.trainings):
        raise NotChecked("the model's layers could not be seen, as in compiled or scripted code")


def lost_search(run: Run, training: Training) -> bool:
    """Whether it is a trial that another, from the same line with other settings, has beaten."""
    place = run.place(training.optimizer.site)
    trials = [t for t in run.trainings if run.place(t.optimizer.site) == place]
    trials = [t for t in trials if not t.optimizer.continues]
    trials = [t for t in trials if _is_loaded(t) == _is_loaded(training)]
    rivals = [t for t in trials if t.settings != training.settings and t.can_be_judged]
    # A trial that has learnt nothing beats no other. This order makes `max` pass over a NaN.
    bar = max(0.0, _merit(training)) + BEATEN
    return not training.optimizer.continues and any(_merit(rival) > bar for rival in rivals)


def _merit(training: Training) -> float:
    if training.curve is not None:
        return training.curve.final
    return fall(training.windows) if training.can_be_judged else 0.0


def _is_loaded(training: Training) -> bool:
    return any(param.pretrained for param in training.params)
