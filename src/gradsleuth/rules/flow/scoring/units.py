"""Predictions and labels that meet in different units."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.messages.phrases import figure as written
from gradsleuth.rules.flow.graph import Flow, Value, ancestors, in_order
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.scoring.figures import Figure
from gradsleuth.rules.flow.scoring.flaws import Flaw
from gradsleuth.source import tree
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.names import visible

# A model with this skill cannot be off by the spread of its labels, or have a fraction of it.
MIN_SKILL = 0.3
# In standard deviations between the means, and as a ratio of the deviations.
SUSPECT_SHIFT, SUSPECT_RATIO = 1.0, 2.5
CERTAIN_SHIFT, CERTAIN_RATIO = 3.0, 6.0
MIN_ROWS = 16
_UNDOING = {"log": "exp", "log1p": "expm1"}
_SCALINGS = ("Div", "Sub", "transform", "fit_transform", *_UNDOING)
_INVERSES = ("Mult", "Add", "inverse_transform", *_UNDOING.values())


@dataclass(frozen=True)
class Scaling:
    """One step that took the labels out of their own units."""

    name: str
    # The number, or the scaler, that it used.
    by: Value | None

    @property
    def inverse(self) -> str:
        return {"Div": "Mult", "Sub": "Add", **_UNDOING}.get(self.name, "inverse_transform")


def mixed_units(figure: Figure) -> Iterator[Flaw]:
    training = figure.flow.run.main_training
    if training is None or (training.skill or 0) < MIN_SKILL or not training.curve:
        return
    if training.curve.kind not in ("squared", "absolute"):
        return
    for value in figure.latest.values():
        is_meeting = operation(value.node) == "Sub" or value.made.callee.endswith(
            ("error", "score", "oss")
        )
        sides = figure.sides(value) if is_meeting else None
        if sides is None or 2 * value.made.step < figure.flow.run.steps:
            continue
        guess, truth = sides
        shift, ratio = _gap(guess, truth)
        if min(guess.shape[0], truth.shape[0]) < MIN_ROWS or (
            shift < SUSPECT_SHIFT and ratio < SUSPECT_RATIO
        ):
            continue
        scalings = _scalings(figure.flow, figure.flow.used_as("labels")[:1])
        undone = [step for step in figure.between(guess) if operation(step.node) in _INVERSES]
        has_truth_s_units = [s.name for s in _scalings(figure.flow, [truth])] == [
            s.name for s in scalings
        ]
        is_truth_undone = bool(_steps([truth], _INVERSES, figure.flow, held_out=True))
        is_scaled = has_truth_s_units and not is_truth_undone
        if (
            not scalings
            or (is_scaled and not undone)
            or (not is_scaled and _undoes(undone, scalings))
        ):
            continue
        is_sure = shift > CERTAIN_SHIFT or ratio > CERTAIN_RATIO
        place = undone[-1] if undone and not is_scaled else value
        yield Flaw(
            place.node,
            "sets predictions against labels in other units",
            f"the predictions are {_spread(guess)}, and the labels {_spread(truth)}",
            "undo exactly what was done to the training's labels, on both sides or on neither",
            CERTAIN if is_sure else LIKELY,
            list(_edits(scalings, undone, truth if is_scaled else guess, is_scaled)),
            misleads_us=True,
        )


def _gap(guess: Value, truth: Value) -> tuple[float, float]:
    low, high = sorted(value.look.std or 0 for value in (guess, truth))
    shift = abs((guess.look.mean or 0) - (truth.look.mean or 0))
    return (shift / high, high / low) if low else (0, 1)


def _spread(value: Value) -> str:
    return f"{written(value.look.mean or 0)} ± {written(value.look.std or 0)}"


def _steps(
    ends: list[Value], names: tuple[str, ...], flow: Flow, held_out: bool = False
) -> list[Value]:
    """The elementwise steps that come last on the way to some labels."""

    def is_source(value: Value) -> bool:
        return (
            isinstance(value.node, ast.BinOp)
            and sum(_is_data(o, value) for o in value.operands) > 1
        )

    found = in_order(ancestors(ends, is_source))
    steps = [v for v in found if operation(v.node) in names and v.shape and not is_source(v)]
    return [step for step in steps if step.made.step or not held_out]


def _is_data(operand: Value, whole: Value) -> bool:
    return operand.shape[:1] == whole.shape[:1]


def _scalings(flow: Flow, labels: list[Value]) -> list[Scaling]:
    found = {}
    for step in _steps(labels, _SCALINGS, flow):
        others = [o for o in step.operands if not _is_data(o, step)]
        found[operation(step.node).removeprefix("fit_")] = next(iter(others), None)
    return [Scaling(name, by) for name, by in found.items() if by or name in _UNDOING]


def _undoes(undone: list[Value], scalings: list[Scaling]) -> bool:
    def is_inverse(step: Value, scaling: Scaling) -> bool:
        if operation(step.node) != scaling.inverse or (by := scaling.by) is None:
            return operation(step.node) == scaling.inverse
        given = ancestors(
            [o for o in step.operands if not _is_data(o, step)],
            lambda v: v.look.kind == "object" and not v.is_read,
        )
        return any(
            v.origin is by.origin or (by.look.digest and v.look.digest == by.look.digest)
            for v in given
        )

    by_hand = {"Mult", "Add"} <= {operation(step.node) for step in undone}
    return all(
        (by_hand and one.name == "transform") or any(is_inverse(step, one) for step in undone)
        for one in scalings
    )


def _edits(
    scalings: list[Scaling], undone: list[Value], side: Value, is_truth: bool
) -> Iterator[Edit]:
    first = (
        side
        if is_truth or not undone
        else next(o for o in undone[0].operands if _is_data(o, undone[0]))
    )
    place = side if is_truth or not undone else undone[-1]
    code = tree.atom(first.node)
    for scaling in reversed(scalings):
        by = tree.atom(scaling.by.node) if scaling.by else ""
        if scaling.by is not None and not visible(place.node, scaling.by.node):
            return
        if scaling.name in _UNDOING:
            library = "torch" if first.look.kind == "tensor" else "np"
            code = f"{library}.{scaling.inverse}({code})"
        elif scaling.name == "transform":
            code = f"{by}.inverse_transform({code}.reshape(len({code}), -1)).reshape({code}.shape)"
        else:
            code = f"{code} * {by}" if scaling.name == "Div" else f"({code} + {by})"
    yield edit("bring both into the labels' own units", Replace(place.node, code))
