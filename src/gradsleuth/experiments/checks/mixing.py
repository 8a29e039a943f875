"""Does one example's prediction depend on the other examples in its batch?

Many sound models mix along their first axis: it may be time, or the nodes of a graph. So mixing is
a fault only with evidence that the axis holds independent examples.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from gradsleuth.experiments.checks.dependence import MIN_EFFECT, Model, changed_at, only_comparison
from gradsleuth.experiments.checks.leak import find_shift
from gradsleuth.experiments.tape.ops import Inconclusive, Input, Op, Tape, View
from gradsleuth.probe.data.scoring import CLASSES, hard_labels
from gradsleuth.trace.experiments import Dependence

MIN_ROWS = 4
# Statistics of the batch, as in a hand-written BatchNorm, and passing messages along edges.
_ON_PURPOSE = (
    *("mean", "sum", "var", "std", "max", "min", "amax", "amin", "aminmax", "norm", "linalg"),
    *("median", "obs", "quantile", "cdist", "cumsum", "topk", "sort"),
    *("scatter", "index", "gather", "sparse"),
)


def check_batch_mixing(tape: Tape, weights: Sequence[Tensor]) -> Dependence:
    try:
        return _check(Model(tape, weights, only_comparison(tape)))
    except Inconclusive as why:
        return why.as_result(Dependence, test="batch-mixing")


def _check(model: Model) -> Dependence:
    comparison = model.comparison
    labels = hard_labels(comparison.task.kind, comparison.target)
    shape, known = _layout(model, labels)
    rows = shape[0]
    candidates = [g for g in model.inputs if _axes(g, rows) and not _is_lookup(model, g)]
    if rows < MIN_ROWS or not candidates:
        raise Inconclusive("no input has one row for each of several targets")
    # Sizes coincide, so one way in which the rows are kept apart is enough.
    effects = {
        g: effect for g in candidates if (effect := _least_effect(model, g, shape)) is not None
    }
    if not effects:
        raise Inconclusive("no input has any effect on the prediction")
    given = min(effects, key=effects.__getitem__)
    if effects[given] < MIN_EFFECT:
        summary = f"no row's output depends on other rows of `{given.name}`"
        return Dependence(test="batch-mixing", status="passed", summary=summary, input=given.name)
    given = max(effects, key=lambda g: (g.view.shape[0] == rows, model.value(g).numel()))
    value, effect = model.value(given), effects[given]
    if len(value) != rows:
        raise Inconclusive("it is not known which part of the input belongs to which target")

    culprit = model.where_it_spreads(given, changed_at(value, 0, slice(0, 1)), 1 / rows)
    place = (culprit and culprit.place) or given.call
    if not (known or _ignores_its_sequence(model, given, rows)):
        raise Inconclusive("rows affect each other, but they may be the steps of a sequence", place)
    if _is_on_purpose(model, labels, rows, culprit):
        raise Inconclusive("rows affect each other, in a way that is often intended", place)
    return Dependence(
        test="batch-mixing",
        status="failed",
        summary=f"changing half the rows of `{given.name}` moves the other rows' outputs "
        f"by {effect:.2g} of their spread",
        place=place,
        input=given.name,
        effect=effect,
        operation=culprit.name if culprit else "",
        call=given.call,
    )


def _axes(given: Input, rows: int) -> list[int]:
    """Those that may be the batch. The first may also be the batch merged with another axis."""
    sizes = enumerate(given.view.shape)
    return [axis for axis, size in sizes if size == rows or (axis == 0 and size % rows == 0)]


def _least_effect(model: Model, given: Input, shape: tuple[int, ...]) -> float | None:
    """How far each half of the rows moves the other half's outputs. None if nothing moves."""
    value, rows = model.value(given), shape[0]
    effects, moves = [], False
    for axis in _axes(given, rows):
        split = rows // 2 * (value.shape[axis] // rows)
        first, second = (
            model.effect(given, changed_at(value, axis, half)).reshape(shape)
            for half in (slice(split), slice(split, None))
        )
        moves = moves or bool(first.any() or second.any())
        for out in (out for out, size in enumerate(shape) if size == rows):
            kept = first.movedim(out, 0)[rows // 2 :], second.movedim(out, 0)[: rows // 2]
            effects.append(max(float(part.max()) for part in kept))
    return min(effects) if moves else None


def _layout(model: Model, labels: Tensor) -> tuple[tuple[int, ...], bool]:
    """The targets' shape before any flattening, and whether its first axis is surely the batch."""
    rows = model.comparison.rows
    if rows is not None and torch.Size(rows.shape).numel() == labels.numel():
        return rows.shape, rows.shuffled
    shift = find_shift(model)
    if shift is not None and len(shift.shape) > 1:
        return shift.shape, shift.axis == 1
    return tuple(labels.shape), False


def _is_lookup(model: Model, given: Input) -> bool:
    """Positions and masks are the same in every row, or say little about it."""
    value = model.value(given)
    return value.dtype == torch.bool or (value.ndim > 1 and bool((value == value[:1]).all()))


def _ignores_its_sequence(model: Model, given: Input, rows: int) -> bool:
    """With the two axes swapped, taking the last step throws away all the others."""
    value = model.value(given)
    if value.ndim < 2 or value.shape[0] != rows or value.shape[1] < 3:
        return False
    middle = changed_at(value, 1, slice(1, -1))
    return not middle.equal(value) and float(model.effect(given, middle).max()) == 0


def _is_on_purpose(model: Model, labels: Tensor, rows: int, culprit: Op | None) -> bool:
    comparison = model.comparison
    # Contrastive losses score rows against rows, and point each at its partner.
    if comparison.task.kind == CLASSES and labels.ndim == 1 and len(labels.unique()) == rows:
        return True
    if (labels == labels.flatten()[0]).all():
        return True
    if culprit is not None and any(part in _ON_PURPOSE for part in culprit.name.split("_")):
        return True
    if culprit is None or culprit.name not in ("mm", "addmm"):
        return False
    # A fixed table with an entry for each example, such as its class, pools them on purpose.
    if any(isinstance(arg, Tensor) and rows in arg.shape for arg in culprit.args[-2:]):
        return True
    # An adjacency or a table of similarities, with a row and a column for each example.
    shapes = [tuple(arg.shape) for arg in culprit.args if isinstance(arg, Tensor | View)]
    return (rows, rows) in [*shapes, *(view.shape for view in culprit.outputs if view)]
