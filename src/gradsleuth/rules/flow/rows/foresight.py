"""A feature that is computed from the target, or that reads the times that are to be forecast."""

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import LIKELY, Lead, lead
from gradsleuth.rules.flow.rows.columns import (
    added_columns,
    label_names,
    last_frame,
    naming,
    without,
)
from gradsleuth.rules.flow.rows.paths import carriers, results, sides
from gradsleuth.rules.flow.rows.spelling import has_noise, substituted
from gradsleuth.rules.flow.rows.windows import cut_of, forecasts
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Remove, Replace, edit

# What pandas calls an index that was written to a file or reset, and a plain key.
_ROW_NUMBER = re.compile(r"(?i)Unnamed: 0|index|level_0|(row_?)?id")
_FILLS = ("bfill", "backfill", "interpolate")
_TWO_SIDED = ("gaussian_filter1d", "uniform_filter1d", "savgol_filter", "filtfilt", "medfilt")
_OVER_TIME = ("rolling", "ewm", "expanding", "diff", "pct_change", "cumsum")


@dataclass(frozen=True)
class _Reading:
    """How far ahead of its own row a series reads a column, and the step that takes it there."""

    ahead: float
    step: Value


def _readings(value: Value, made: dict[str, Value]) -> dict[str, _Reading]:
    """By the name of each raw column that it is computed from."""
    value, node = value.origin, value.origin.node
    if value.look.type == "Series" and isinstance(node, ast.Subscript | ast.Attribute):
        table = value.operands[0] if value.operands else value
        if table.look.kind == "frame" and value.look.columns:
            name = value.look.columns[0]
            is_derived = name in made and made[name].order < value.order
            return _readings(made[name], made) if is_derived else {name: _Reading(0, value)}
    if value.look.type == "SeriesGroupBy" and isinstance(node, ast.Subscript):
        return {str(getattr(node.slice, "value", "")): _Reading(0, value)}
    found: dict[str, _Reading] = {}
    by = _moves_ahead(value)
    for part in value.operands if value.look.kind not in ("frame", "number") else ():
        for name, reading in _readings(part, made).items():
            moved = _Reading(reading.ahead + by, value if by > 0 else reading.step)
            found[name] = max(found.get(name, moved), moved, key=lambda one: one.ahead)
    return found


def _moves_ahead(value: Value) -> float:
    first = tree.argument(value.node, 0, "periods", "window")
    given = value.operand(first)
    return _call_moves_ahead(value.node, given.look.low if given else None)


def _call_moves_ahead(node: ast.AST, traced: float | None = None) -> float:
    name, first = tree.called(node), tree.argument(node, 0, "periods", "window")
    amount = tree.number(first) or traced
    if isinstance(first, ast.Lambda) and tree.calls(first, *_OVER_TIME, "shift"):
        # An index into the series may look backwards too.
        sliced = -math.inf if tree.find(first, ast.Subscript) else 0
        return sum(map(_call_moves_ahead, tree.find(first, ast.Call)), sliced)
    # A function or a setting that cannot be read may look backwards.
    if name == "shift":
        return -1 if first is None else -amount if amount is not None else -math.inf
    if name in ("transform", "apply") and not isinstance(first, ast.Constant):
        return -math.inf
    if name == "rolling" and getattr(tree.argument(node, None, "center"), "value", None):
        return (amount or 3) // 2
    if name == "rolling" and getattr(tree.argument(node, None, "closed"), "value", 0) == "left":
        return -1
    return max(-(amount or 1), 0) if name in ("diff", "pct_change") else float(name in _FILLS)


def features_that_see_ahead(flow: Flow) -> Iterator[Lead]:
    training = sides(flow)[0]
    frame, names = last_frame(training.inputs), label_names(flow)
    if frame is None or len(names) > 1 or not (names or forecasts(flow)):
        return
    made, label = dict(added_columns(training.rows)), next(iter(names), "")
    later = _readings(made[label], made) if label in made else {}
    # How far ahead a feature must read each column to know what the label knows.
    wanted = {name: 1 for name, reading in later.items() if reading.ahead > 0}
    wanted[label] = int(_is_offset(flow))
    # The label may rightly be computed from a feature.
    others = {name: value for name, value in made.items() if name != label}
    for column in (c for c in frame.look.columns if c in others and not has_noise([others[c]])):
        for name, reading in _readings(made[column], others).items():
            is_centred = tree.called(reading.step.node) == "rolling" and reading.ahead > 0
            is_known = reading.ahead >= wanted.get(name, math.inf) or (is_centred and not label)
            if is_known and (reading.ahead > 0 or not _is_of_a_group(made[column].node)):
                yield _foresees(flow, frame, column, made[column], reading)
                return


def row_numbers(flow: Flow) -> Iterator[Lead]:
    """A row's place in the file is a feature, and tells its label wherever the file is sorted."""
    frame = last_frame(sides(flow)[0].inputs)
    for column in filter(_ROW_NUMBER.fullmatch, frame.look.columns if frame else ()):
        assert frame is not None
        found = finding(
            "warning",
            f"the rows' numbers are among the features, as `{column}`",
            flow.span(naming(frame), "the features are chosen here"),
            seen=f"`{column}` says where a row stands in the file, which new rows will not",
            help=f"leave `{column}` out",
        )
        yield lead(found, LIKELY, [edit(f"leave `{column}` out", *without(frame, column))])


def _is_of_a_group(node: ast.AST) -> bool:
    """A category's mean label is sound if it comes from the training rows."""
    return bool(tree.calls(node, "groupby", "map")) and not tree.calls(node, *_OVER_TIME)


def _is_offset(flow: Flow) -> bool:
    """Whether a row's label may come from another row of the frame than its features."""
    training = sides(flow)[0]
    inputs, labels = training.inputs - training.labels, training.labels - training.inputs
    if any(tree.called(value.node) in ("shift", "roll") for value in labels):
        return True
    ours, theirs = (
        {ast.unparse(part) for v in side if isinstance(part := cut_of(v), ast.Slice | ast.BinOp)}
        for side in (inputs, labels)
    )
    return ours - {":"} != theirs - {":"}


def _foresees(flow: Flow, frame: Value, column: str, made: Value, reading: _Reading) -> Lead:
    step, is_ahead = reading.step.node, reading.ahead > 0
    edits = [edit("read earlier rows only", *_backwards(step))] if is_ahead else []
    if is_ahead or tree.calls(made.node, *_OVER_TIME):
        # Within a function that is applied to each group, the shift stays inside the group.
        series = next((f.body for f in tree.find(made.node, ast.Lambda)), made.node)
        lagged = f"{tree.atom(series)}.shift({int(reading.ahead) + 1})"
        edits.append(edit("read earlier rows only", Replace(series, lagged)))
    edits.append(edit(f"leave `{column}` out", *without(frame, column)))
    source = "later rows" if is_ahead else "the target"
    found = finding(
        "warning",
        f"the feature `{column}` is computed from what the model is to predict",
        flow.span(step if is_ahead else made.node, f"this reads {source}"),
        flow.span(naming(frame), "the features are chosen here"),
        seen=f"`{column}` reads {source}, which will not be known when a prediction is made",
        help="compute features from earlier rows only, as with `shift(1)`, or leave this one out",
    )
    return lead(found, LIKELY, edits)


def _backwards(step: ast.AST) -> list[Change]:
    if centred := tree.argument(step, None, "center"):
        return [Remove(centred)]
    if tree.called(step) in _FILLS and (filled := tree.receiver(step)):
        return [Replace(step, f"{tree.atom(filled)}.ffill()")]
    if isinstance(periods := tree.argument(step, 0, "periods"), ast.UnaryOp):
        return [Replace(periods, tree.text(periods.operand))]
    return []


def smoothed_from_both_sides(flow: Flow) -> Iterator[Lead]:
    """The windows of a forecast are cut from a smoothed copy of the series that they forecast."""
    training = sides(flow)[0]
    for value in results(training.inputs - training.labels) if forecasts(flow) else ():
        node, name = value.node, tree.called(value.node)
        series = next((part for part in carriers(value) if part.origin in training.labels), None)
        mode = tree.argument(node, 2, "mode")
        is_centred = name == "convolve" and getattr(mode, "value", None) == "same"
        if series is None or not (is_centred or name in _TWO_SIDED):
            continue
        found = finding(
            "warning",
            "the inputs are smoothed with the values that the model is to predict",
            flow.span(node, "this reads later rows"),
            seen=f"{flow.quote(node)} averages over both sides of each time, so the end of a "
            "window holds some of what follows it",
            help="smooth with earlier values only",
        )
        edits = [edit("leave the series as it is", Replace(node, tree.text(series.node)))]
        if is_centred and mode is not None:
            trailing = f"{substituted(node, {mode: repr('full')})}[: len({tree.text(series.node)})]"
            edits.insert(0, edit("read earlier values only", Replace(node, trailing)))
        yield lead(found, LIKELY, edits)
