"""How the training went, in a few lines, and with `-v` in tables."""

import math
from collections.abc import Iterator, Sequence

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import mean
from gradsleuth.analysis.training import Training, validation_loss
from gradsleuth.phrases import count, figure, percent, shape
from gradsleuth.trace.measures import LossSample, Summary

BLOCKS = "▁▂▃▄▅▆▇█"
ASCII_BLOCKS = "_.-:=+*#"
SPARK_WIDTH = 20

Row = tuple[str, ...]


def sparkline(points: Sequence[tuple[int, float]], blocks: str) -> str:
    """Steps and values, as one mark for each equal stretch of steps. `!` stands for NaN or Inf."""
    width, length = min(SPARK_WIDTH, len(points)), max(step for step, _ in points) + 1
    bins: list[list[float]] = [[] for _ in range(width)]
    for step, value in points:
        bins[step * width // length].append(value)
    means = [mean(values) for values in bins if values]
    finite = [value for value in means if math.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    # Noise around a flat loss must look flat, so the scale never zooms in past a fifth of it.
    extent = max(high - low, abs(high) / 5) or 1.0
    return "".join(
        blocks[round((value - low) / extent * (len(blocks) - 1))] if math.isfinite(value) else "!"
        for value in means
    )


def summary(training: Training, blocks: str) -> Iterator[Row]:
    curve, points = training.curve, [(w.start, w.loss) for w in training.windows]
    if curve is not None:
        points = list(curve.dense) or [(score.fit_step, score.loss) for score in curve.scores]
        first, last = curve.first_loss, curve.final_loss if len(points) > 10 else points[-1][1]
        against = f"; a constant prediction scores {figure(curve.baseline)}"
    elif any(not math.isnan(loss) for _, loss in points):
        first = points[0][1]
        against = f"; not judged, since {training.unsupervised}" if training.unsupervised else ""
        last = mean([loss for _, loss in points[-max(len(points) // 10, 1) :]])
    if curve is not None or any(not math.isnan(loss) for _, loss in points):
        spark = f"{sparkline(points, blocks)}  " if blocks else ""
        yield "loss", f"{spark}{figure(first)} to {figure(last)}{against}"
    if training.validations and (training.curves or training.validations[-1].loss_site):
        yield "validation", _validation(training)
    if training.rates:
        rates = [rate for _, rate in training.rates]
        turns = dict.fromkeys(map(figure, (rates[0], training.peak_rate, rates[-1])))
        yield "learning rate", f"{' to '.join(turns)} ({training.optimizer.kind})"


def _validation(training: Training) -> str:
    last, parts = training.validations[-1], []
    if (loss := validation_loss(last)) is not None:
        series = [validation_loss(e) for e in training.validation_series]
        best = min((value for value in series if value is not None), default=loss)
        shown = last in training.validation_series and figure(best) != figure(loss)
        parts.append(f"loss {figure(loss)}" + (f" (best {figure(best)})" if shown else ""))
    if last.error is not None:
        parts.append(f"{percent(last.error)} wrong")
        trained = training.curve.final_error if training.curve and training.modest else None
        if trained is not None:
            parts.append(f"against {percent(trained)} in training")
    return ", ".join(parts)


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
    models = {param.model for param in training.params} - {0}
    rows: list[Row] = [("parameter", "shape", "gradient norm", "update/weight", "output spread")]
    for param in (p for p in run.params.values() if p.id in held or p.model in models):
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
    models = {param.model for param in training.params} - {0}
    own = [param for param in run.params.values() if param.model in models] or training.params
    total = sum(math.prod(param.shape) for param in own)
    trainable = sum(math.prod(param.shape) for param in own if param.trainable)
    held = sum(math.prod(param.shape) for param in training.params)
    in_model = f"{count(total, 'parameter')} in the model"
    return f"{in_model}, {trainable:,} trainable, {held:,} in the optimizer"
