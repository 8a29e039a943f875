"""Charts of the loss, the learning rate and the rate sweep."""

import math
import statistics
from collections.abc import Sequence

from gradsleuth.analysis.skill import mean
from gradsleuth.analysis.training import Training, validation_loss
from gradsleuth.findings import Curves, Finding
from gradsleuth.messages.phrases import figure
from gradsleuth.report.html.figures import Line, Lines, Mark, line, wants_log
from gradsleuth.trace.experiments import RateSweep

# A script's loss within this factor of our own measure is on the scale of the baseline.
SAME_SCALE = 1.25
# The smoothed line averages this share of the points on either side.
SMOOTHING = 0.015
MIN_POINTS_TO_SMOOTH = 60
# One rate that diverged would otherwise flatten the rest of the sweep.
LOWEST_SKILL_SHOWN = -0.25

Points = list[tuple[float, float]]


def loss_chart(training: Training, findings: Sequence[Finding]) -> Lines | None:
    points, own = _losses(training)
    if all(math.isnan(loss) for _, loss in points):
        return None
    lines = [line("training", "training", smoothed(points, own))]
    if len(points) >= MIN_POINTS_TO_SMOOTH:
        lines.insert(0, line("unsmoothed", "raw", points))
    validations = [
        (e.step, loss)
        for e in training.validation_series
        if (loss := e.loss if own else validation_loss(e)) is not None
    ]
    if validations:
        lines.append(line("validation", "validation", validations))
    caption = ""
    if (curve := training.curve) is not None:
        ends = [(points[0][0], curve.baseline), (points[-1][0], curve.baseline)]
        lines.append(line("constant prediction", "baseline", ends))
        caption = f"A model that ignores its input can score {figure(curve.baseline)}."
    if own:
        caption += " The script scales its loss, so this is the plain mean on sampled batches."
    marks = _marks(findings)
    if training.lost:
        step, loss = next(point for point in points + _script_losses(training) if _lost(point))
        marks.append(Mark(step, f"loss is {figure(loss)}", "muted"))
    return Lines(title="Loss", caption=caption, lines=lines, marks=marks, log_y=wants_log(lines))


def _lost(point: tuple[float, float]) -> bool:
    return not math.isfinite(point[1])


def _script_losses(training: Training) -> Points:
    return [(window.step + window.steps, window.loss) for window in training.windows]


def _losses(training: Training) -> tuple[Points, bool]:
    """The loss by step, and whether it had to be our own measure to compare with the baseline."""
    if (curve := training.curve) is None:
        return _script_losses(training), False
    scripts = {window.start: window.loss for window in training.windows if window.steps == 1}
    ratios = [
        scripts[s.fit_step] / s.loss for s in curve.scores if s.fit_step in scripts and s.loss
    ]
    ratios = list(filter(math.isfinite, ratios))
    if ratios and 1 / SAME_SCALE < statistics.median(ratios) < SAME_SCALE:
        return _script_losses(training), False
    return [(training.step_of(score.fit_step) + 1, score.loss) for score in curve.scores], True


def smoothed(points: Points, sparse: bool = False) -> Points:
    """A `sparse` series has single batches, far apart, and needs more smoothing."""
    if len(points) < MIN_POINTS_TO_SMOOTH:
        return points
    values, reach = (
        [value for _, value in points],
        math.ceil(SMOOTHING * len(points)) * (1 + sparse),
    )

    def around(index: int) -> float:
        # A window cut short on one side only would lift the steep start of the curve.
        side = min(reach, index)
        near = values[index - side : index + side + 1]
        return mean(list(filter(math.isfinite, near))) if math.isfinite(values[index]) else math.nan

    return [(step, around(index)) for index, (step, _) in enumerate(points)]


def _marks(findings: Sequence[Finding]) -> list[Mark]:
    return [Mark(finding.step + 1, finding.rule, finding.severity) for finding in findings]


def rate_chart(training: Training, findings: Sequence[Finding]) -> Lines | None:
    windows = [window for window, _ in training.rates]
    groups = max((len(window.lr) for window in windows), default=0)
    distinct: dict[tuple[float, ...], Line] = {}
    for group in range(groups):
        points = [(w.step + w.steps, w.lr[group]) for w in windows if group < len(w.lr)]
        one = line(f"group {group}", "layer", points)
        distinct.setdefault(tuple(one.y), one)
    lines = list(distinct.values())
    if len(lines) == 1:
        lines = [Line("learning rate", "training", lines[0].x, lines[0].y)]
    if not any(rate > 0 for one in lines for rate in one.y):
        return None
    return Lines(
        title="Learning rate",
        caption=f"As {training.optimizer.kind} used it.",
        lines=lines,
        marks=_marks(findings),
        log_y=len(lines) > 1 and wants_log(lines),
    )


def proof_chart(curves: Curves, names: tuple[str, str] = ("as it is", "with the change")) -> Lines:
    by_error = curves.measure == "error rate"
    lines = [
        line(names[0], "before", smoothed(list(curves.before), by_error)),
        line(names[1], "after", smoothed(list(curves.after), by_error)),
    ]
    return Lines(
        title=f"{curves.measure.capitalize()} before and after",
        caption="On training batches, before the model had learnt from them.",
        lines=lines,
        percent=by_error,
        log_y=not by_error and wants_log(lines),
    )


def sweep_chart(sweep: RateSweep) -> Lines | None:
    trials = sorted(sweep.trials, key=lambda trial: trial.rate)
    if not trials:
        return None
    skills = [
        (trial.rate, trial.skill if trial.skill > LOWEST_SKILL_SHOWN else LOWEST_SKILL_SHOWN)
        for trial in trials
    ]
    band = (sweep.low, sweep.high) if sweep.low and sweep.high else None
    caption = f"How much of the loss {sweep.steps:,} steps remove, from the same weights."
    caption += " The shaded rates work." * bool(band)
    if any(skill == LOWEST_SKILL_SHOWN for _, skill in skills):
        caption += " Rates that diverged lie at the bottom."
    return Lines(
        title="Rate sweep",
        caption=caption,
        lines=[line("loss removed", "trial", skills)],
        marks=[Mark(sweep.current, f"yours: {figure(sweep.current)}", "text")]
        if sweep.current
        else [],
        x_title="learning rate",
        log_x=True,
        percent=True,
        band=band,
    )
