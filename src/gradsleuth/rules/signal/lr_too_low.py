import statistics
from collections.abc import Iterator

from gradsleuth.analysis.depth import gradient_norm, relative
from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import CHANCE_SKILL, Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure, percent
from gradsleuth.rules.advice import SKORCH, STABLE_BASELINES, TRAINER, Advice
from gradsleuth.rules.evidence import outcome
from gradsleuth.rules.experiment import sweeps
from gradsleuth.rules.names import rate_span
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.tuning import clipping_edits, rate_edits
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import harmed, judged_with, lost_search
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Clip
from gradsleuth.trace.models import Update
from gradsleuth.trace.plan import Intervention

POOR_SKILL = 0.15
# Learning from scratch moves the weights by a good part of their size. This is a small part.
BARELY_MOVED = 0.05
# And it takes under this share per step, where healthy runs take a thousandth or more.
SLOW_STEP = 2e-4
# Weights that end the run at the speed at which they began it are nowhere near a minimum, so the
# run may have learnt more, and gone this many times further and faster, and still be too slow.
UNFINISHED_SKILL = 0.5
STEADY_LEEWAY = 2
# Of the earlier speed. Over three times the steps, a random walk keeps 0.58 of it.
STEADY = 0.85
# Adam's first few steps all have one size, whatever the gradients.
SETTLED_STEP = 8
# Adam steps by about its rate. If that is this share of the weights, the gradients are to blame.
AMPLE_RATE = 2e-3
# A shorter run that has learnt anything at all may be healthy, and merely short.
LONG_RUN = 150
# With so few steps, a large batch is as much to blame.
FEW_STEPS = 100
# At this share per step, even the quickest weights would need 100,000 steps to get anywhere.
FROZEN_STEP = 5e-6
MIN_FROZEN_STEPS = 20
# Norms within this factor were all set by a limit, and the usual limits lie above the second.
SAME_NORM, TINY_NORM = 1.1, 0.05
# People start from rates like these. If one learns at all, doing better with another is tuning.
USUAL_RATE, USUAL_ADAPTIVE_RATE = 5e-3, 3e-4


def _starts_afresh(training: Training) -> bool:
    return bool(training.updates) and training.is_fresh


@rule(
    "mechanism",
    subject=judged_with(_starts_afresh, "weights that were trained before need not move far"),
    needs=("updates", "series", "losses"),
    harms=Harm.STALL,
    whole_run=True,
    mending=Mending(
        safe=False,
        inferred=True,
        interventions=(Intervention("rate", 10.0), Intervention("rate", 100.0)),
    ),
    advice=(
        Advice(TRAINER, "change `learning_rate`: {}", at=("learning_rate",)),
        Advice(SKORCH, "change the net's `lr`: {}", at=("lr",)),
        Advice(STABLE_BASELINES, "change `learning_rate`: {}", at=("learning_rate",)),
    ),
    charts=("sweep", "loss"),
    checklist="a larger rate",
)
def lr_too_low(run: Run, code: Code) -> Iterator[Finding]:
    """The learning rate is so low that the weights barely move in the whole run.

    Too few updates, from a very large batch, have the same effect. `gradsleuth diagnose` settles it
    with a sweep.

    Silent on a warm-up, on fine-tuning, and on a run too short to judge, unless the weights stand
    all but still: that is a fault under any loss. A usual rate that learns slowly is only a note.

    ```diff
    - optimizer = SGD(model.parameters(), lr=1e-6)
    + optimizer = SGD(model.parameters(), lr=0.1)
    ```
    """
    swept = {t.id: sweep for t in run.trainings if (sweep := sweeps.shows_too_low(run, t))}
    for training in (t for t in run.trainings if t.id in swept):
        yield finding(
            "note" if _has_a_usual_rate(training) and not training.at_chance else "warning",
            f"the learning rate of {figure(training.peak_rate)} is too low",
            rate_span(run, code, training),
            seen=f"{sweeps.described(swept[training.id])}; {outcome(training)}",
            help=sweeps.advice(swept[training.id]),
            step=training.optimizer.last_step,
            fit=training.id,
            lr=training.peak_rate,
        )
    frozen = [training for training in run.trainings if _is_frozen(run, training)]
    for training in (t for t in harmed(run, UNFINISHED_SKILL, known=frozen) if t.id not in swept):
        if not any(training is other for other in frozen) and not _crawls(run, training):
            continue
        last = training.updates[-1]
        share = _moved(run, last)
        rate, warming = training.peak_rate, [r for _, r in training.rates[-2:]]
        if warming != sorted(warming, reverse=True):
            continue
        if training.optimizer.adaptive and rate > AMPLE_RATE * max(last.weight):
            continue
        if clip := _throttled_by(run, training):
            yield _throttled(run, code, training, clip)
            continue
        remedy = (
            f"try {figure(10 * rate)} or {figure(100 * rate)}"
            if rate
            else "try a hundred times the rate"
        )
        yield finding(
            "note" if _has_a_usual_rate(training) and share >= BARELY_MOVED else "warning",
            f"the learning rate of {figure(rate)} is too low"
            if rate
            else "the steps are too small",
            rate_span(run, code, training),
            seen=f"in {last.fit_step + 1:,} steps the weights moved by "
            f"{percent(share)} of their size; {outcome(training)}",
            help=remedy
            + (", or take more steps with a smaller batch" if training.steps < FEW_STEPS else ""),
            step=training.optimizer.last_step,
            fit=training.id,
            lr=rate,
            moved=share,
        )


def _has_a_usual_rate(training: Training) -> bool:
    usual = USUAL_ADAPTIVE_RATE if training.optimizer.adaptive else USUAL_RATE
    return training.peak_rate >= usual


def _throttled_by(run: Run, training: Training) -> int:
    """The site of a clipping that has cut every measured gradient down to one tiny norm."""
    norms = [gradient_norm(run, update) for update in training.updates]
    pinned = max(norms) < min(SAME_NORM * min(norms), TINY_NORM)
    clips = (seen.event.site for seen in run.events(Clip) if seen.event.timing == "on time")
    return next(clips, 0) if pinned and not training.optimizer.adaptive else 0


def _throttled(run: Run, code: Code, training: Training, clip: int) -> Finding:
    norm = gradient_norm(run, training.updates[-1])
    return finding(
        "warning",
        "the gradients are clipped so hard that the steps are too small",
        code.at(clip, "this limit sets the size of every step"),
        rate_span(run, code, training),
        seen=f"every gradient had a norm of {figure(norm)}; {outcome(training)}",
        help="clip to a norm of about 1",
        step=training.optimizer.last_step,
        fit=training.id,
        lr=training.peak_rate,
        clipped=True,
    )


def _crawls(run: Run, training: Training) -> bool:
    if not _starts_afresh(training) or (
        training.steps < LONG_RUN and not training.poor(CHANCE_SKILL)
    ):
        return False
    last, steady = training.updates[-1], _keeps_its_speed(run, training)
    leeway = STEADY_LEEWAY if steady else 1
    limit = leeway * min(BARELY_MOVED, SLOW_STEP * (last.fit_step + 1))
    return 0 < _moved(run, last) < limit and (steady or training.poor(POOR_SKILL))


def _is_frozen(run: Run, training: Training) -> bool:
    """Whether weights that had all to learn took steps too small for any loss, or any length."""
    if not training.updates or training.steps < MIN_FROZEN_STEPS or training.is_range_test:
        return False
    if not (training.is_fresh or training.at_chance) or len({r for _, r in training.rates}) > 1:
        return False
    last = training.updates[-1]
    # A matrix that no gradient reaches stands still at any rate.
    fastest = max(relative(last, last.moved, run), default=0.0)
    return 0 < fastest < FROZEN_STEP * (last.fit_step + 1) and not lost_search(run, training)


def _moved(run: Run, update: Update) -> float:
    """How far the weights have come, as a share of their size."""
    moved = relative(update, update.moved, run) or [
        m / w for m, w in zip(update.moved, update.weight, strict=True) if w
    ]
    return statistics.median(moved) if moved else 0.0


def _keeps_its_speed(run: Run, training: Training) -> bool:
    """Whether the weights' distance from their start has grown in step with time."""
    last = training.updates[-1]
    earlier = [u for u in training.updates if SETTLED_STEP <= u.fit_step <= last.fit_step / 3]
    if not earlier:
        return False
    then, now = (_moved(run, update) / (update.fit_step + 1) for update in (earlier[-1], last))
    return now > STEADY * then


@lr_too_low.remedy
def _raise(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if training := training_of(run, found):
        if found.evidence.get("clipped"):
            yield from clipping_edits(run, project, training)
        yield from rate_edits(run, project, training, (100, 10, 1000))
