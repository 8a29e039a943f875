"""What a chart is, as data. charts.js reads these as JSON, in which NaN and Inf are null."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

# On a linear axis, values that span more than this factor would hide all but the largest.
LOG_RATIO = 50

# Chooses a line's colour and stroke. "layer" takes a colour by its place among the lines.
Role = Literal["raw", "training", "validation", "baseline", "before", "after", "layer", "trial"]


class Line(Struct, frozen=True):
    name: str
    role: Role
    x: Sequence[float]
    y: Sequence[float]


class Mark(Struct, frozen=True):
    """A labelled vertical line."""

    x: float
    label: str
    tone: str


class Figure(Struct, frozen=True, kw_only=True, tag=True):
    title: str
    caption: str = ""


class Lines(Figure, frozen=True, kw_only=True):
    lines: Sequence[Line]
    marks: Sequence[Mark] = ()
    x_title: str = "step"
    log_x: bool = False
    log_y: bool = False
    percent: bool = False
    # A shaded stretch of the x axis.
    band: tuple[float, float] | None = None


class Heatmap(Figure, frozen=True, kw_only=True):
    layers: Sequence[str]
    steps: Sequence[int]
    # A row for each layer.
    values: Sequence[Sequence[float | None]]
    percent: bool = False


class Boxes(Figure, frozen=True, kw_only=True):
    layers: Sequence[str]
    # For each moment's name, each layer's five quantiles; none where it was not measured.
    moments: dict[str, Sequence[Sequence[float]]]


def line(name: str, role: Role, points: Iterable[tuple[float, float]]) -> Line:
    pairs = list(points)
    return Line(name, role, [x for x, _ in pairs], [short(y) for _, y in pairs])


def short(value: float) -> float:
    """More digits would only make the file larger."""
    return float(f"{value:.4g}")


def wants_log(lines: Iterable[Line]) -> bool:
    values = [y for one in lines for y in one.y if abs(y) < float("inf")]
    positive = [y for y in values if y > 0]
    return bool(positive) and min(values) >= 0 and max(positive) > LOG_RATIO * min(positive)
