"""How the training went, in a few lines, and with `-v` in tables."""

import math
from collections.abc import Iterator, Sequence

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import mean
from gradsleuth.analysis.training import Training
from gradsleuth.judge.health import Validation, health_of, loss_points
from gradsleuth.messages.phrases import count, figure, percent, shape
from gradsleuth.trace.measures import LossSample, Summary

BLOCKS = "▁▂▃▄▅▆▇█"
ASCII_BLOCKS = "_.-:=+*#"
SPARK_WIDTH = 20

Row = tuple[str, ...]


def sparkline(points: Sequence[tuple[int, float]], blocks: str) -> str:
    """Steps and values, as one mark for each equal stretch of steps. `!` stands for NaN or Inf."""
    return sparklines([points], blocks)[0]


def sparklines(series: Sequence[Sequence[tuple[int, float]]], blocks: str) -> list[str]:
    """All on one scale."""
    means = [_binned(points) for points in series]
    finite = [value for line in means for value in line if math.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    # Noise around a flat loss must look flat, so the scale never zooms in past a fifth of it.
    extent = max(high - low, abs(high) / 5) or 1.0

    def mark(value: float) -> str:
        is_finite = math.isfinite(value)
        return blocks[round((value - low) / extent * (len(blocks) - 1))] if is_finite else "!"

    return ["".join(map(mark, line)) for line in means]


def _binned(points: Sequence[tuple[int, float]]) -> list[float]:
    width, length = min(SPARK_WIDTH, len(points)), max(step for step, _ in points) + 1
    bins: list[list[float]] = [[] for _ in range(width)]
    for step, value in points:
        bins[step * width // length].append(value)
    return [mean(values) for values in bins if values]


def summary(run: Run, training: Training, blocks: str = "") -> Iterator[Row]:
    health = health_of(run, training)
    if (loss := health.loss) is not None:
        spark = f"{sparkline(loss_points(training), blocks)}  " if blocks else ""
        against = f"; not judged, since {loss.not_judged}" if loss.not_judged else ""
        if loss.baseline is not None:
            against = f"; a constant prediction scores {figure(loss.baseline)}"
        yield "loss", f"{spark}{figure(loss.first)} to {figure(loss.last)}{against}"
    if health.validation is not None:
        trained = loss.error if loss and training.modest else None
        yield "validation", ", ".join(_validation(health.validation, trained))
    if health.reference is not None:
        yield "reference", str(health.reference)
    if (rate := health.learning_rate) is not None:
        turns = dict.fromkeys(map(figure, (rate.first, rate.peak, rate.last)))
        yield "learning rate", f"{' to '.join(turns)} ({rate.optimizer})"


def _validation(scored: Validation, training_error: float | None) -> Iterator[str]:
    if scored.loss is not None:
        loss, best = figure(scored.loss), figure(scored.best_loss or scored.loss)
        name = "loss" if scored.training_loss is None else "the supervised term's mean is"
        yield f"{name} {loss}" + (f" (best {best})" if best != loss else "")
    if scored.training_loss is not None:
        yield f"against {figure(scored.training_loss)} in training"
    if scored.error is not None:
        yield f"{percent(scored.error)} wrong"
        if training_error is not None and scored.held_out:
            yield f"against {percent(training_error)} in training"
    if scored.loss is None and scored.error is None:
        yield "seen, but scored by a measure of the script's own"
    if not scored.held_out:
        yield "on inputs that were trained on"


def data_table(run: Run, training: Training) -> list[Row]:
    rows: list[Row] = [("data", "shape", "dtype", "range", "NaN", "class counts")]
    if training.inputs is not None:
        rows.append(_data_row("inputs", training.inputs.summary, ()))
    for curve in training.curves:
        samples = [sample for sample in run.all(LossSample) if sample.site == curve.site]
        labels = [sum(n) for n in zip(*(s.labels for s in curve.scores if s.labels), strict=False)]
        guesses = [
            sum(n) for n in zip(*(s.predicted for s in curve.late if s.labels), strict=False)
        ]
        if samples:
            rows.append(_data_row("outputs", samples[-1].prediction, guesses))
            rows.append(_data_row("targets", samples[-1].target, labels))
    return rows


def _data_row(name: str, data: Summary, classes: Sequence[int]) -> Row:
    extent = f"{figure(data.low)} to {figure(data.high)}"
    counts = " ".join(map(str, classes))
    return name, shape(data.shape), data.dtype, extent, str(data.non_finite), counts


def layer_table(run: Run, training: Training) -> list[Row]:
    """Each parameter at the last deep step."""
    update = training.updates[-1] if training.updates else None
    index = {param: i for i, param in enumerate(update.params)} if update else {}
    layers = training.activations[-1].layers if training.activations else ()
    spreads = {layer.param: layer.spread for layer in layers}
    held = {param.id for param in training.params}
    rows: list[Row] = [("parameter", "shape", "gradient norm", "update/weight", "output spread")]
    for param in (p for p in run.params.values() if p.id in held or p.model in training.models):
        gradient, ratio = "frozen" if not param.trainable else "not in the optimizer", ""
        if update is not None and (i := index.get(param.id)) is not None:
            size = update.gradient[i]
            gradient = "None" if size is None else figure(size * math.sqrt(math.prod(param.shape)))
            ratio = figure(update.update[i] / update.weight[i]) if update.weight[i] else ""
        spread = figure(spreads[param.id]) if param.id in spreads else ""
        rows.append(
            (param.name or f"tensor {param.id}", shape(param.shape), gradient, ratio, spread)
        )
    return rows


def parameter_totals(run: Run, training: Training) -> str:
    own = [p for p in run.params.values() if p.model in training.models] or training.params
    total = sum(math.prod(param.shape) for param in own)
    trainable = sum(math.prod(param.shape) for param in own if param.trainable)
    held = sum(math.prod(param.shape) for param in training.params)
    in_model = f"{count(total, 'parameter')} in the model"
    return f"{in_model}, {trainable:,} trainable, {held:,} in the optimizer"
