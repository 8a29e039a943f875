"""Conversions of the data that keep its shape and lose what it says."""

import ast
import math
from collections.abc import Iterator

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Change, Keyword, Remove, Replace, edit

# A conversion leaves few values if there are at most so many, out of several times as many.
FEW, SEVERAL = 6, 4
# A clamp that only trims outliers keeps more of the spread.
CLAMPED_SPREAD = 0.6
# Data that is scaled already lies within this of zero, and scaling it again shrinks it so much.
UNIT_RANGE, SHRINKAGE = 8.0, 12.0
# The bits in a float's fraction. From that power of two on, it skips whole numbers.
_FRACTIONS = {"float32": 24, "float16": 11, "bfloat16": 8}
_MARKERS = (-99, -999, -9999, -99999, -999.25, -32768, 9999, 99999)
_RANGES = {"uint8": (0, 255), "int8": (-128, 127), "int16": (-32768, 32767)}


def conversions(flow: Flow) -> Iterator[Lead]:
    data = [
        (value, source)
        for value in ops.computed(flow)
        if value.is_array and value.node in flow.nodes_behind_loss and value.look.std is not None
        if (source := ops.subject(value)) and source.is_array and source.look.std is not None
        if not ops.is_simulated(value.node)
    ]
    for value, source in data:
        yield from _narrowed(flow, value, source)
        yield from _coarsened(flow, value, source)
        yield from _stored(flow, value, source)
        yield from _blended(flow, value, source)
    yield from _scaled_twice(flow, data)
    yield from _markers(flow)


def _range(value: Value) -> str:
    return f"{value.look.low:.3g} to {value.look.high:.3g}"


def _is_whole(value: Value) -> bool:
    return "int" in value.look.dtype


def _as_floats(value: Value) -> str:
    return ".float()" if value.look.kind == "tensor" else '.astype("float32")'


def _lead(flow: Flow, at: Value, says: tuple[str, str, str], odds: float, *changes: Change) -> Lead:
    message, seen, help = says
    found = finding("error", message, flow.span(at.node), seen=seen, help=help)
    return lead(found, odds, [edit(help, *changes)])


def _narrowed(flow: Flow, value: Value, source: Value) -> Iterator[Lead]:
    name, old, new = ops.name_of(value), source.look, value.look
    seen = f"{_range(source)} becomes {_range(value)}, with {new.distinct} distinct values"
    is_few = new.distinct <= FEW and old.distinct >= SEVERAL * new.distinct
    is_flat = (new.std or 0) < CLAMPED_SPREAD * (old.std or 0) and old.distinct > FEW
    # Labels that are all alike are a finding on sight, of `constant-labels`.
    if new.grad or {labels.look.distinct for labels in flow.used_as("labels")} == {1}:
        return
    array, (low, high) = tree.atom(source.node), _RANGES.get(new.dtype, (None, None))
    if name in ops.CASTS and _is_whole(value) and is_few and not _is_whole(source):
        says = ("this cast drops the fractions", seen, "keep the data as floats")
        yield _lead(flow, value, says, POSSIBLE, Replace(value.node, array + _as_floats(value)))
    elif name in ops.CASTS and low is not None and high is not None:
        if (old.low or 0) <= low - 1 or (old.high or 0) >= high + 1:
            says = (f"this cast to {new.dtype} wraps around", seen, "use a wider type")
            wider = ".long()" if new.kind == "tensor" else '.astype("int64")'
            yield _lead(flow, value, says, LIKELY, Replace(value.node, array + wider))
    elif name == "FloorDiv" and is_few and new.distinct <= 2 and isinstance(value.node, ast.BinOp):
        change = Replace(value.node, f"{array} / {tree.atom(value.node.right)}")
        yield _lead(flow, value, ("this division rounds down", seen, "use `/`"), POSSIBLE, change)
    elif name in ("clip", "clamp") and is_flat and len(ops.arguments(value)) == 2:
        says = ("this clamp flattens much of the data", seen, "drop the clamp")
        yield _lead(flow, value, says, POSSIBLE, Replace(value.node, array))


def _coarsened(flow: Flow, value: Value, source: Value) -> Iterator[Lead]:
    """Timestamps and identifiers are too large for a short float to tell them apart."""
    old, new = source.look, value.look
    peak, bits = max(abs(old.low or 0), abs(old.high or 0)), _FRACTIONS.get(new.dtype)
    is_cast = ops.name_of(value) in ops.CASTS | ops.COPIES and old.dtype.endswith("64")
    if bits and is_cast and peak >= 2**bits and not new.grad:
        seen = f"near {peak:.3g}, {new.dtype} has steps of {2 ** (math.frexp(peak)[1] - bits):,}"
        says = (f"this cast to {new.dtype} rounds large values", seen, "keep them in float64")
        wide = ".double()" if old.kind == "tensor" else '.astype("float64")'
        code = tree.atom(source.node) + wide
        code = f"torch.as_tensor({code})" if new.kind == "tensor" != old.kind else code
        yield _lead(flow, value, says, POSSIBLE, Replace(value.node, code))


def _stored(flow: Flow, value: Value, array: Value) -> Iterator[Lead]:
    if not isinstance(value.node, ast.Assign) or not _is_whole(array):
        return
    given = value.operand(value.node.value)
    if given is None or not any((bound or 0) % 1 for bound in (given.look.low, given.look.high)):
        return
    first = flow.at(array.node)[0].origin
    if isinstance(first.node, ast.Call):
        seen = f"line {value.node.lineno} stores fractions into it, and they are dropped"
        says = (f"this array holds {array.look.dtype}", seen, "make it an array of floats")
        change = Replace(first.node, tree.text(first.node) + _as_floats(first))
        yield _lead(flow, first, says, LIKELY, change)


def _blended(flow: Flow, value: Value, source: Value) -> Iterator[Lead]:
    name, old, node = ops.name_of(value), source.look, value.node
    is_classes = 2 < old.distinct <= SEVERAL * FEW and not (old.high or 0) % 1 and not old.grad
    if not is_classes or not isinstance(node, ast.Call):
        return
    says = ("this blends class labels", "between two classes it gives a third", "take the nearest")
    order = tree.number(tree.argument(node, None, "order"))
    if name == "interpolate" and value.look.distinct > old.distinct:
        corners = [Remove(k) for k in node.keywords if k.arg in ("align_corners", "antialias")]
        yield _lead(flow, value, says, POSSIBLE, Keyword(node, "mode", '"nearest"'), *corners)
    elif name in ("zoom", "rotate", "shift") and "ndimage" in value.made.callee and order != 0:
        yield _lead(flow, value, says, POSSIBLE, Keyword(node, "order", "0"))


def _scaled_twice(flow: Flow, data: list[tuple[Value, Value]]) -> Iterator[Lead]:
    def divisor(value: Value) -> str:
        is_division = isinstance(value.node, ast.BinOp) and ops.name_of(value) == "Div"
        return tree.text(value.node.right) if is_division else ""  # type: ignore[attr-defined]

    def unscaled(value: Value) -> Value | None:
        top = ops.subject(value)
        is_centred = top and isinstance(top.node, ast.BinOp) and ops.name_of(top) == "Sub"
        return ops.subject(top) if top and is_centred else top

    for value, _ in data:
        source = unscaled(value) if divisor(value) and not value.look.grad else None
        if source is None or not source.is_array or source.look.distinct <= FEW:
            continue
        old, new = source.look, value.look
        is_unit = max(abs(old.low or 0), abs(old.high or 0)) <= UNIT_RANGE
        if not is_unit or (new.std or 0) * SHRINKAGE > (old.std or 0) or len(value.shape) < 2:
            continue
        if any(divisor(earlier) and earlier.is_array for earlier in ancestors([source])):
            seen = f"{_range(source)} becomes {_range(value)}"
            says = ("this scales data that is scaled already", seen, "scale it once")
            # The held-out rows may be scaled again on a line of their own.
            alike = [
                Replace(other.node, tree.atom(its.node))
                for other in ops.computed(flow)
                if divisor(other) == divisor(value) and (its := unscaled(other)) and its.is_array
                if abs(its.look.high or 0) <= UNIT_RANGE
            ]
            yield _lead(flow, value, says, LIKELY, *alike)


def _markers(flow: Flow) -> Iterator[Lead]:
    tests = [*flow.nodes(ast.Compare), *flow.calls("replace", "isin", "masked_values")]
    handled = {tree.number(part) for test in tests for part in ast.walk(test)}
    handled |= {o.look.low for t in tests for o in flow.at(t)[0].operands if not o.shape}
    for value in ops.named(flow, "read_csv", "loadtxt", "genfromtxt", "load"):
        marker = next((m for m in (value.look.low, value.look.high) if m in _MARKERS), None)
        target = tree.target(value.node)
        if marker is None or marker in handled or not isinstance(target, ast.Name):
            continue
        name, seen = target.id, f"it holds {marker:g}, and nothing tests for that"
        if value.look.kind == "frame":
            code = f"{name} = {name}.mask({name} == {marker:g})\n"
            code += f"{name} = {name}.fillna({name}.median(numeric_only=True))"
        else:
            code = f"{name}[{name} == {marker:g}] = {name}[{name} != {marker:g}].mean()"
        says = ("a marker for missing values is taken for a number", seen, "fill the gaps")
        yield _lead(flow, value, says, LIKELY, After(value.node, code))
