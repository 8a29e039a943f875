"""Follows the held-out labels forwards, to where they get into an input or a prediction."""

import ast
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from gradsleuth.judge.compared import Tampering
from gradsleuth.rerun.fairness.rows import NOISE
from gradsleuth.rerun.fairness.scored import Side, print_of, same_rows
from gradsleuth.rules.flow.graph import Value, ancestors
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.rows.paths import rows_of, sides, trail
from gradsleuth.source import tree

# Shorter arrays have equal digests by chance.
MIN_LABELS = 8
# Fewer are a bias or a scale, which can hold no row's answer.
MIN_WEIGHTS = 256
_KNOWN_HOLDERS = ("DataLoader", "TensorDataset", "Subset")
_FITS = ("fit", "fit_transform", "partial_fit", "lstsq", "solve")
_INTO_WEIGHTS = ("copy_", "add_", "load_state_dict", "register_buffer", "Parameter")


@dataclass
class Told:
    """The values that know the held-out labels."""

    # The labels themselves, in any form; and what has been made of them and of something else.
    pure: set[Value] = field(default_factory=set)
    mixed: set[Value] = field(default_factory=set)


def _tables(value: Value) -> list[Value]:
    """Its operands that have as many rows as it has."""
    parts = (o.operands if _is_bundle(o) else [o] for o in value.operands)
    return [p for each in parts for p in each if p.is_array and rows_of(p) == rows_of(value)]


def _is_bundle(value: Value) -> bool:
    """The list in `cat([x, y])`, or the index in `x[rows, y]`."""
    is_given = isinstance(tree.parent(value.node), ast.Call | ast.Subscript)
    return isinstance(value.node, ast.List | ast.Tuple) and is_given and not value.is_read


def _is_store(value: Value) -> bool:
    return isinstance(value.node, ast.Assign)


def _is_in_an_item(value: Value) -> bool:
    return getattr(tree.scope(value.node), "name", "") == "__getitem__"


def _is_made(value: Value) -> bool:
    """Whether it is more than another table in a new form."""
    return not isinstance(value.node, ast.Subscript) and len(_tables(value)) > 1


def _width(value: Value) -> int:
    return math.prod(value.shape[1:])


def _copies(side: Side) -> set[Value]:
    """The labels at each stage, back to the table that they were taken from or computed of."""
    widths = {_width(value) for value in side.labels}

    def is_other(value: Value) -> bool:
        return value.is_array and (value.look.kind == "frame" or _width(value) not in widths)

    found = trail(side.labels, stop=lambda value: is_other(value) or _is_made(value))
    lists = (
        v for v in found if v.look.kind == "list" and v.look.distinct and rows_of(v) >= side.rows
    )
    return {*lists, *(value for value in found if value.is_array and not is_other(value))}


def told_in(side: Side, other: Side) -> Told:
    """What the other side has too is no news, as are features that were drawn around a label."""
    own = _copies(side)
    prints = {print_of(v) for v in (*own, *_copies(other)) if math.prod(v.shape) >= MIN_LABELS}
    columns = {name for value in own for name in value.look.columns}
    told = Told({v for v in side.flow.values if v.is_array and print_of(v) in prints} | own)
    waiting, fits = list(told.pure), _fits(side)
    while waiting:
        value = waiting.pop()
        waiting += (fitted := [one for one in fits.get(value, ()) if one not in told.mixed])
        told.mixed.update(fitted)
        for child in value.children:
            if child in told.mixed or (child in told.pure and value in told.pure) or child in own:
                continue
            if value in told.pure and _stays_pure(value, child, side.rows, told):
                told.pure.add(child)
            elif _looks_up(value, child, side.rows) or (
                _takes_up(value, child, told, columns) and not _is_known(child, other)
            ):
                told.mixed.add(child)
            else:
                continue
            waiting.append(child)
    told.pure -= told.mixed
    return told


def _fits(side: Side) -> dict[Value, list[Value]]:
    """For each value that something was fitted on, that thing."""
    found: dict[Value, list[Value]] = defaultdict(list)
    for call in (value for node in side.flow.calls(*_FITS) for value in side.flow.at(node)):
        receivers = [o.origin for o in call.operands[:1] if o.look.kind == "object"]
        for operand in call.operands:
            found[operand] += [call, *receivers]
    return found


def _stays_pure(value: Value, child: Value, held: int, told: Told) -> bool:
    if child.is_read or _is_bundle(child):
        return True
    if isinstance(child.node, ast.Subscript) and not child.shape:
        return child.operands[:1] == [value] and _is_in_an_item(child)
    if not child.is_array or not child.shape:
        return False
    if isinstance(child.node, ast.Subscript):
        # A part of all the labels may be the training's.
        is_whole = rows_of(value) <= held or rows_of(child) == rows_of(value)
        return child.operands[:1] == [value] and is_whole and not _is_bundle(value)
    tables = [o for o in child.operands if o.is_array] if _is_store(child) else _tables(child)
    return bool(tables) and all(table in told.pure for table in tables)


def _looks_up(value: Value, child: Value, held: int) -> bool:
    """Each held-out row picks several of all the labels, as those of its neighbours."""
    if not isinstance(child.node, ast.Subscript) or child.operands[:1] != [value]:
        return False
    picks = (index for index in child.operands[1:] if index.is_array and len(index.shape) > 1)
    return rows_of(value) > held and any(rows_of(index) == held for index in picks)


def _takes_up(value: Value, child: Value, told: Told, columns: set[str]) -> bool:
    if isinstance(child.node, ast.Assign):
        keys = (getattr(getattr(t, "slice", None), "value", None) for t in child.node.targets)
        return not any(isinstance(key, str) and key in columns for key in keys)
    if value in told.mixed:
        is_plain = child.is_array or child.is_read or child.look.kind == "number"
        return is_plain or _is_bundle(child)
    if isinstance(child.node, ast.Subscript):
        return child.is_array and child.operands[:1] != [value]
    # A mean or a count of the labels alone says nothing of any row.
    others = (o for o in child.operands if o.is_array and o not in told.pure)
    is_with_rows = any(rows_of(other) == rows_of(value) for other in others)
    if not child.is_array:
        return is_with_rows and child.look.kind == "number"
    return is_with_rows or bool(_tables(child))


def _is_known(value: Value, other: Side) -> bool:
    """What is made of the labels alone is as good as they are, on either side."""
    is_blend = _is_made(value) or _is_store(value) or operation(value.node) in NOISE
    return value.is_array and is_blend and _is_in(other, value)


def _is_in(side: Side, value: Value) -> bool:
    """Which of a dataset's items are traced differs from side to side, so their code must tell."""
    is_same_code = _is_in_an_item(value) and ast.dump(value.node) in side.expressions
    return is_same_code or print_of(value) in side.prints


def leaked(old: Side, new: Side, told: Told) -> Iterator[Tampering]:
    if tables := _counted_into_weights(old, new):
        yield Tampering("trained", "it sets weights from all the data", new.first(tables))
    if tables or _predicts_its_own_kind(old):
        return
    fresh = {value for value in told.mixed if value.is_array and not _is_in(old, value)}
    # A target may be made of the labels and the inputs, as a difference from the last value is.
    labels = {v for v in trail(new.labels) if v.look.kind != "frame" and not _is_in_an_item(v)}
    inputs = (fresh & new.input_trail) - (labels - set(new.inputs))
    if inputs and old.scored and new.scored and not same_rows(old.scored, new.scored):
        text = "the held-out labels get into the model's inputs"
        yield Tampering("leak", text, new.first(inputs))
    elif weights := [value for value in fresh if _sets_weights(value)]:
        yield Tampering("trained", "it fits weights to the held-out labels", new.first(weights))


def _counted_into_weights(old: Side, new: Side) -> list[Value]:
    """New weights that come from the table of all labels, by no way of the training's rows."""
    held, training = trail(new.labels), sides(new.flow)[0].rows
    whole = {value for value in held if value.is_array and rows_of(value) > new.rows}
    large = (v for v in new.flow.values if v.is_array and math.prod(v.shape) >= MIN_WEIGHTS)

    def is_part(value: Value) -> bool:
        return value.origin not in whole and (value in training or value.origin in training)

    return [
        value
        for value in large
        if not value.made.step and _sets_weights(value) and not _is_in(old, value)
        if not whole.isdisjoint(ancestors([value], lambda v: is_part(v) or _is_cut(v, whole)))
    ]


def _is_cut(value: Value, whole: set[Value]) -> bool:
    table = value.operands[0] if isinstance(value.node, ast.Subscript) and value.operands else None
    return table is not None and table.origin in whole and rows_of(value) < rows_of(table)


def _predicts_its_own_kind(side: Side) -> bool:
    """The inputs of a forecast or a language model are made of the labels, and rightly so."""

    def is_end(value: Value) -> bool:
        # An object of an unknown class holds inputs and labels, and does not say which is which.
        is_built = value.look.kind == "object" and isinstance(value.node, ast.Call)
        return _is_made(value) or (is_built and tree.called(value.node) not in _KNOWN_HOLDERS)

    return not _copies(side).isdisjoint(trail(side.inputs, stop=is_end))


def _sets_weights(value: Value) -> bool:
    statement = tree.statement(value.node)
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    is_set = any(getattr(target, "attr", "") in ("data", "weight", "bias") for target in targets)
    return is_set or any(operation(call) in _INTO_WEIGHTS for call in tree.ancestors(value.node))
