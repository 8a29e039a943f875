import statistics
from collections.abc import Iterator

from gradsleuth.analysis.depth import first_layers, late_layers, update_sizes
from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import MIN_STEPS_TO_JUDGE, Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure, percent
from gradsleuth.rules.advice import SKORCH, STABLE_BASELINES, TRAINER, Advice
from gradsleuth.rules.evidence import commonest, cycles, outcome
from gradsleuth.rules.experiment import sweeps
from gradsleuth.rules.names import rate_span
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.tuning import clipping_edits, rate_edits
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.signal.flat_units import SATURATED_SKILL
from gradsleuth.rules.subjects import harmed, with_updates
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Cycle
from gradsleuth.trace.plan import Intervention

POOR_SKILL = 0.5
# A hard task ends below that in any case, so a rough start is blamed only for ending below this.
WRECKED_SKILL = 0.1
# Or for killing this share of a layer that began alive.
KILLED_SHARE = 0.8
EARLY_STEPS = 12
# Healthy first steps change the weights by up to a quarter. More wrecks what they held, if the loss
# also rises by the factor below; and a step of twice their size leaves nothing of them.
WRECKING_UPDATE = 0.3
UPSET = 1.2
OBLITERATING_UPDATE = 2.0
# A loss that grows this much within the first steps is diverging.
EARLY_GROWTH = 3.0
# Late steps of this size keep kicking the weights out of any minimum.
RESTLESS_UPDATE = 0.05
# A rate is to blame for a run that had learnt this much more before a warm-up passed it.
SKILL_LOST = 0.3
# Where skill is unknown, harm is a loss that leaps this much and ends about where it began.
LEAP = 10.0
NO_PROGRESS = 0.9
MANY_PASSES = 4


@rule(
    "mechanism",
    subject=with_updates,
    needs=("updates", "series", "losses"),
    harms=Harm.BLOW_UP | Harm.STALL,
    explains=("weight-decay-too-high", "exploding-gradients", "overfitting"),
    mending=Mending(
        safe=False,
        inferred=True,
        interventions=(Intervention("rate", 0.1), Intervention("rate", 0.01)),
    ),
    advice=(
        Advice(TRAINER, "change `learning_rate`: {}", at=("learning_rate",)),
        Advice(SKORCH, "change the net's `lr`: {}", at=("lr",)),
        Advice(STABLE_BASELINES, "change `learning_rate`: {}", at=("learning_rate",)),
    ),
    charts=("sweep", "loss"),
    checklist="a smaller rate",
)
def lr_too_high(run: Run, code: Code) -> Iterator[Finding]:
    """The learning rate is so high that the updates wreck the model, or keep it from settling.

    The evidence is the size of the updates beside the weights, in a run that fails to learn.
    `gradsleuth diagnose` settles it with a sweep.

    Silent on a run that learns all the same, on LBFGS, and on a range test.

    ```diff
    - optimizer = Adam(model.parameters(), lr=0.5)
    + optimizer = Adam(model.parameters(), lr=0.001)
    ```
    """
    wrecked = [training for training in run.trainings if _wrecked_unscored(run, training)]
    failed = {training.id for training in harmed(run, POOR_SKILL, min_steps=1, known=wrecked)}
    hampered = harmed(run, SATURATED_SKILL, min_steps=1, known=wrecked)
    for training in (t for t in hampered if t.id in failed or _saturated_at_once(run, t)):
        symptom = _symptom(run, training) if training.optimizer.kind != "LBFGS" else None
        sweep = sweeps.shows_too_high(run, training)
        if sweep is not None:
            symptom = symptom or (0, sweeps.described(sweep))
        if symptom is None:
            continue
        rate, (step, seen) = training.peak_rate, symptom
        message, remedy = "the steps are too large", "try a tenth of the rate"
        if rate:
            message = f"the learning rate of {figure(rate)} is too high"
            remedy = f"try {figure(rate / 10)} or {figure(rate / 100)}"
        if rate and step:
            remedy = f"keep the rate below {figure(_highest_rate(training, step))}"
        summed = _summed_passes(run, training)
        yield finding(
            "warning",
            message,
            rate_span(run, code, training),
            code.at(summed.backward_site if summed else 0, "this adds to gradients already there"),
            seen=f"{seen}; {outcome(training)}",
            help=(
                f"each step applies the sum of {summed.backwards} backward passes: if the earlier "
                "ones serve something else, such as an attack, clear the gradients after them; or "
                if summed
                else ""
            )
            + (sweeps.advice(sweep) if sweep else remedy),
            step=training.step_of(step),
            fit=training.id,
            lr=rate,
        )


def _summed_passes(run: Run, training: Training) -> Cycle | None:
    """The usual step, if many backward passes from more than one line go into it."""
    usual = commonest(steps) if (steps := cycles(run, training)) else None
    return usual if usual and usual.backwards >= MANY_PASSES and not usual.one_site else None


def _obliterated(run: Run, training: Training) -> bool:
    early = [size for step, size in update_sizes(run, training) if step < EARLY_STEPS]
    return max(early, default=0) > OBLITERATING_UPDATE


def _wrecked_unscored(run: Run, training: Training) -> bool:
    """For a loss that we cannot score: first steps that undo the weights, and no recovery."""
    if training.curve or training.steps < MIN_STEPS_TO_JUDGE or training.is_range_test:
        return False
    leap, windows = training.blow_up(LEAP), training.windows
    if leap is None or leap.start >= EARLY_STEPS or not _obliterated(run, training):
        return False
    late = [window.loss for window in windows if 2 * window.start >= training.steps]
    return bool(late) and statistics.median(late) > NO_PROGRESS * windows[0].loss


def _symptom(run: Run, training: Training) -> tuple[int, str] | None:
    blow_up, sizes = training.blow_up(EARLY_GROWTH), update_sizes(run, training)
    end = min(EARLY_STEPS, blow_up.start if blow_up else EARLY_STEPS)
    early = max((size for step, size in sizes if step < end), default=0.0)
    # A NaN out of a loss that was merely noisy has another cause.
    upset = training.blow_up(EARLY_GROWTH if training.lost else UPSET)
    ruined = training.ruined or training.poor(WRECKED_SKILL) or _units_died(training)
    if early > OBLITERATING_UPDATE or (early > WRECKING_UPDATE and upset is not None and ruined):
        return 0, f"one of the first steps changed the weights by {percent(early)} of their size"
    if blow_up is not None and blow_up.start < EARLY_STEPS and ruined:
        first, peak = training.windows[0].loss, max(w.high for w in training.windows[:EARLY_STEPS])
        return 0, f"the loss rose from {figure(first)} to {figure(peak)} in the first steps"
    if training.lost:
        return None
    # After a blow-up any rate gives large steps, so then the steps before it must be large too.
    late = [size for step, size in sizes if 4 * step >= training.steps]
    before = [size for step, size in sizes if step < blow_up.start] if blow_up else late
    size = statistics.median(late) if len(late) >= 3 and before else 0.0
    if size > RESTLESS_UPDATE and statistics.median(before) > (1 + bool(blow_up)) * RESTLESS_UPDATE:
        return 0, f"late steps still change the weights by {percent(size)} each"
    return _lost_on_the_way_up(training)


def _saturated_at_once(run: Run, training: Training) -> bool:
    """The last layer can still fit a good part from units that the first steps have saturated."""
    began = {layer.param for layer in first_layers(training) if layer.saturated < KILLED_SHARE / 2}
    ended = [layer for layers in late_layers(training)[-1:] for layer in layers]
    return _obliterated(run, training) and any(
        layer.param in began and layer.saturated > KILLED_SHARE for layer in ended
    )


def _units_died(training: Training) -> bool:
    first, late = first_layers(training), late_layers(training)
    alive = {layer.param for layer in first if layer.dead < KILLED_SHARE / 2}
    return any(x.param in alive and x.dead > KILLED_SHARE for x in (late[-1] if late else ()))


def _lost_on_the_way_up(training: Training) -> tuple[int, str] | None:
    """A warm-up shows both sides: what a lower rate learnt, and what the full one undid."""
    curve = training.curve
    if curve is None or not training.rates or not curve.best - curve.final > SKILL_LOST:
        return None
    step = next(step for step, skill in curve.smoothed if skill == curve.best)
    rate = _highest_rate(training, step)
    if rate > training.peak_rate / 1.5:
        return None
    return step, f"the model learnt while the rate was below {figure(rate)}, and lost it above"


def _highest_rate(training: Training, step: int) -> float:
    return max(rate for window, rate in training.rates if window.start <= step)


@lr_too_high.remedy
def _lower(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if training := training_of(run, found):
        yield from rate_edits(run, project, training, (0.1, 0.01, 0.001))
        yield from clipping_edits(run, project, training)
