"""The report under a notebook's cell.

It holds no script: hosts differ in which they run, and Chart.js would add a megabyte to the
notebook for each cell. So the loss is a plain SVG.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gradsleuth.judge.result import Result
from gradsleuth.report import health
from gradsleuth.report.html.figures import Lines
from gradsleuth.report.html.overview import overview
from gradsleuth.report.html.run_charts import loss_chart
from gradsleuth.report.html.templating import render

WIDTH, HEIGHT = 520, 120


@dataclass(frozen=True)
class Sketch:
    # Each line's name, role and points, in pixels.
    lines: list[tuple[str, str, list[tuple[float, float]]]]
    marks: list[tuple[float, str, str]]
    low: float
    high: float
    last_step: float


def render_inline(result: Result, suggestions: Sequence[str], verbose: bool = False) -> str:
    training = result.main_run.final_training if result.main_run else None
    chart = loss_chart(training, result.findings) if training else None
    return render(
        "inline.html",
        result=result,
        suggestions=suggestions,
        overview=overview(result),
        facts=list(health.summary(*result.final)) if result.final else [],
        sketch=chart and _sketch(chart),
        width=WIDTH,
        height=HEIGHT,
        verbose=verbose,
    )


def _sketch(chart: Lines) -> Sketch | None:
    scale = math.log if chart.log_y else float
    floor = 0 if chart.log_y else -math.inf
    lines = [
        (line, [(x, y) for x, y in zip(line.x, line.y, strict=True) if floor < y < math.inf])
        for line in chart.lines
        if line.role != "raw"
    ]
    values = [y for _, points in lines for _, y in points]
    if not values:
        return None
    low, high, last = min(values), max(values), max(x for line in chart.lines for x in line.x)
    # Noise around a flat loss must look flat.
    low = min(low, high - abs(high) / 5)

    def pixel(x: float, y: float) -> tuple[float, float]:
        share = (scale(y) - scale(low)) / (scale(high) - scale(low) or 1.0)
        return round(WIDTH * x / last, 1), round(HEIGHT * (1 - share), 1)

    return Sketch(
        [(line.name, line.role, [pixel(*point) for point in points]) for line, points in lines],
        [(pixel(min(mark.x, last), low)[0], mark.label, mark.tone) for mark in chart.marks],
        low,
        high,
        last,
    )
