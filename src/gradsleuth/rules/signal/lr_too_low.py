import statistics
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import figure, percent
from gradsleuth.rules.evidence import harmed, outcome
from gradsleuth.rules.experiment import sweeps
from gradsleuth.rules.names import setting_span
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.repairs.tuning import rate_edits
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.signal.depth import relative
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit
from gradsleuth.source.project import Project

POOR_SKILL = 0.15
# Learning from scratch moves the weights by a good part of their size. This is a small part.
BARELY_MOVED = 0.05
# And it takes under this share per step, where healthy runs take a thousandth or more.
SLOW_STEP = 2e-4
# With so few steps, a large batch is as much to blame.
FEW_STEPS = 100


@rule("updates", "series", "losses", whole_run=True)
def lr_too_low(run: Run, code: Code) -> Iterator[Finding]:
    """The learning rate is so low that the weights barely move in the whole run.

    Too few updates, from a very large batch, have the same effect. `gradsleuth diagnose` settles it
    with a sweep.

    Silent on a warm-up, on fine-tuning, and on a run too short to judge.
    """
    swept = {t.id: sweep for t in run.trainings if (sweep := sweeps.shows_too_low(run, t))}
    for training in (t for t in run.trainings if t.id in swept):
        yield finding(
            "warning",
            f"the learning rate of {figure(training.peak_rate)} is too low",
            setting_span(code, training, "this rate", "lr"),
            seen=f"{sweeps.described(swept[training.id])}; {outcome(training)}",
            help=sweeps.advice(swept[training.id]),
            step=training.optimizer.last_step,
            fit=training.id,
            lr=training.peak_rate,
        )
    for training in (t for t in harmed(run, POOR_SKILL) if t.id not in swept):
        last = training.updates[-1] if training.updates else None
        if (
            last is None
            or training.optimizer.continues
            or any(p.pretrained for p in training.params)
        ):
            continue
        moved = relative(last, last.moved, run) or [
            m / w for m, w in zip(last.moved, last.weight, strict=True) if w
        ]
        if not moved or not 0 < (share := statistics.median(moved)) < BARELY_MOVED:
            continue
        rate, warming = training.peak_rate, [r for _, r in training.rates[-2:]]
        if share / (last.fit_step + 1) > SLOW_STEP or warming != sorted(warming, reverse=True):
            continue
        remedy = (
            f"try {figure(10 * rate)} or {figure(100 * rate)}"
            if rate
            else "try a hundred times the rate"
        )
        yield finding(
            "warning",
            f"the learning rate of {figure(rate)} is too low"
            if rate
            else "the steps are too small",
            setting_span(code, training, "this rate", "lr"),
            seen=f"in {last.fit_step + 1:,} steps the weights moved by "
            f"{percent(share)} of their size; {outcome(training)}",
            help=remedy
            + (", or take more steps with a smaller batch" if training.steps < FEW_STEPS else ""),
            step=training.optimizer.last_step,
            fit=training.id,
            lr=rate,
            moved=share,
        )


@lr_too_low.remedy
def _raise(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if training := training_of(run, found):
        yield from rate_edits(run, project, training, (100, 10, 1000))
