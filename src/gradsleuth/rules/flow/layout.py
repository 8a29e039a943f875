"""Follows each axis through the operations: which holds the rows, and what one is merged from."""

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value, once
from gradsleuth.source import tree
from gradsleuth.trace.contents import Padded

TILINGS = ("repeat", "tile", "repeat_interleave")
JOINS = ("cat", "concat", "concatenate")
_ALIGNED = ("expand", "expand_as", "broadcast_to", "masked_fill", "where", "mul", "add")
# An array may lie so deep in the tuples and lists that pass it on, as an LSTM's state does.
_NESTING = 3


@dataclass(frozen=True)
class Axis:
    size: int
    is_rows: bool = False
    # Those that it is merged from, the outermost first, and the operation that merged them.
    parts: tuple["Axis", ...] = ()
    merged_by: Value | None = None
    # The value whose rows are padded along it.
    padded: Value | None = None
    # The softmax whose result it is an axis of, and which of those axes it is.
    weights: tuple[Value, int] | None = None

    @property
    def leaves(self) -> tuple["Axis", ...]:
        return self.parts or ((self,) if self.size > 1 else ())

    @property
    def known(self) -> tuple[bool, ...]:
        return bool(self.weights), self.is_rows, bool(self.padded), bool(self.parts)


Layout = tuple[Axis, ...]


def layout(flow: Flow, value: Value | None) -> Layout:
    return _layouts(flow).get(value.origin, ()) if value else ()


def rows_axis(flow: Flow, value: Value | None) -> int | None:
    return next((at for at, axis in enumerate(layout(flow, value)) if axis.is_rows), None)


@once
def paddings(flow: Flow) -> dict[Value, Padded]:
    return {v.origin: found for found in flow.run.all(Padded) if (v := flow.value(found.value))}


@once
def _layouts(flow: Flow) -> dict[Value, Layout]:
    found: dict[Value, Layout] = {}
    rows = _batches(flow)
    for value in flow.values:
        if value.is_read or not value.is_array:
            continue
        axes = list(_derived(value, found) or ())
        if tuple(axis.size for axis in axes) != value.shape:
            axes = _matched(value, [found.get(array, ()) for array in _arrays_behind(value)])
        if value in rows and not any(axis.is_rows for axis in axes):
            axes[rows[value]] = replace(axes[rows[value]], is_rows=True)
        if (padding := paddings(flow).get(value)) and value.look.dtype != "bool":
            axes[padding.axis] = replace(axes[padding.axis], padded=value)
        if ops.name_of(value) == "softmax":
            axes = [replace(axis, weights=(value, at)) for at, axis in enumerate(axes)]
        found[value] = tuple(axes)
    return found


def _batches(flow: Flow) -> dict[Value, int]:
    """What the model is given, as it was drawn, with the axis that has as many rows as labels."""
    counts = {v.made.step: v.shape[0] for v in flow.used_as("labels") if len(v.shape) == 1}
    found = {}
    for given in flow.used_as("input"):
        drawn = ops.back_through(given, ops.CASTS | ops.COPIES | ops.PERMUTATIONS)
        if drawn.is_array and drawn.shape and drawn.shape[0] > 1:
            count = counts.get(given.made.step)
            found[drawn] = int(count != drawn.shape[0] and drawn.shape[1:2] == (count,))
    return found


def _arrays_behind(value: Value, depth: int = _NESTING) -> Iterator[Value]:
    for parent in value.parents:
        if parent.is_array:
            yield parent.origin
        elif depth and parent.look.kind == "list":
            yield from _arrays_behind(parent.origin, depth - 1)


def _matched(value: Value, sources: list[Layout]) -> list[Axis]:
    """For an operation that is not known: an axis of the same size, in the same place if it can."""
    shape, axes = value.shape, [Axis(size) for size in value.shape]
    # A layer makes its features anew.
    kept = len(shape) - (ops.is_layer_call(value) and len(shape) > 1)
    for source in reversed(sources):
        in_place = [at for at in range(min(kept, len(source))) if source[at].size == shape[at]]
        left = [axis for at, axis in enumerate(source) if at not in in_place]
        for at in range(kept):
            moved = next((axis for axis in left if axis.size == shape[at]), None)
            if (axis := source[at] if at in in_place else moved) is None:
                continue
            if at not in in_place:
                left.remove(axis)
            axes[at] = max(axis, axes[at], key=lambda one: one.known)
    return axes


def _derived(value: Value, found: dict[Value, Layout]) -> Layout | None:
    name, given = ops.name_of(value), ops.subject(value)
    operands = [found.get(operand.origin, ()) for operand in ops.arrays_in(value)]
    source = found.get(given.origin, ()) if given else ()
    if name in ops.PRODUCTS and len(operands) == 2 and min(map(len, operands)) > 1:
        left, right = operands
        return (*_aligned(value.shape[:-2], [left[:-2], right[:-2]]), left[-2], right[-1])
    if isinstance(value.node, ast.BinOp | ast.Compare) or name in _ALIGNED:
        return _aligned(value.shape, operands) if name not in ops.PRODUCTS else None
    if name == "einsum":
        inputs, output = subscripts(value)
        letters = {k: a for i, o in zip(inputs, operands, strict=False) for k, a in zip(i, o)}  # noqa: B905
        return tuple(letters[letter] for letter in output if letter in letters)
    if name in JOINS and given is not None:
        return _joined(value, [found.get(part.origin, ()) for part in ops.arrays_in(given.origin)])
    if not source:
        return None
    if name in ops.RESHAPES:
        return _regrouped(source, value)
    if name in ops.PERMUTATIONS:
        return tuple(source[at] for at in _order(value, len(source)))
    if name in ops.REDUCTIONS and (gone := ops.along(value)):
        kept = (Axis(1) if at in gone else axis for at, axis in enumerate(source))
        is_kept = len(value.shape) == len(source)
        return tuple(axis for at, axis in enumerate(kept) if is_kept or at not in gone)
    if name in TILINGS:
        return _tiled(source, value)
    return _indexed(source, value) if isinstance(value.node, ast.Subscript) else None


def subscripts(einsum: Value) -> tuple[list[str], str]:
    equation = getattr(tree.argument(einsum.node, 0), "value", "")
    inputs, _, output = str(equation).replace(" ", "").partition("->")
    return inputs.split(","), output


def _aligned(shape: tuple[int, ...], operands: list[Layout]) -> Layout:
    def best(at: int) -> Axis:
        same = [one[at] for one in operands if len(one) >= -at and one[at].size == shape[at]]
        return max(same, key=lambda axis: axis.known, default=Axis(shape[at]))

    return tuple(best(at) for at in range(-len(shape), 0))


def _merged(parts: list[Axis], by: Value) -> Axis:
    size = math.prod(part.size for part in parts)
    return parts[0] if len(parts) == 1 else Axis(size, parts=tuple(parts), merged_by=by)


def _regrouped(source: Layout, value: Value) -> Layout | None:
    leaves, axes = [leaf for axis in source for leaf in axis.leaves], []
    for size in value.shape:
        parts: list[Axis] = []
        while leaves and (missing := size // math.prod(part.size for part in parts)) > 1:
            if missing % leaves[0].size == 0:
                parts.append(leaves.pop(0))
            elif leaves[0].size % missing == 0:
                parts.append(Axis(missing))
                leaves[0] = Axis(leaves[0].size // missing)
            else:
                return None
        whole = next((axis for axis in source if axis.parts == tuple(parts) and parts), None)
        axes.append(whole or _merged(parts, value))
    return tuple(axes)


def _order(value: Value, count: int) -> list[int]:
    name, order = ops.name_of(value), list(range(count))
    given = [axis % count for axis in ops.integers(value, ops.listed(value)) or ()]
    if name == "mT":
        return [*order[:-2], *order[:-3:-1]]
    if not ops.arguments(value):
        return order[::-1]
    if name == "permute" or (name == "transpose" and value.look.kind != "tensor"):
        return given
    if len(given) != 2:
        return []
    first, second = given
    if name.startswith("move"):
        order.insert(second, order.pop(first))
    else:
        order[first], order[second] = second, first
    return order


def repeats_each(value: Value) -> bool:
    """Whether it gives `a a b b`, and not `a b a b`. NumPy and torch differ on `repeat`."""
    name = ops.name_of(value)
    return name == "repeat_interleave" or (name == "repeat" and value.look.kind != "tensor")


def _tiled(source: Layout, value: Value) -> Layout | None:
    source = (*[Axis(1)] * (len(value.shape) - len(source)), *source)
    if len(source) != len(value.shape) or not all(axis.size for axis in source):
        return None
    axes = []
    for axis, size in zip(source, value.shape, strict=True):
        copies = Axis(size // axis.size).leaves
        parts = [*axis.leaves, *copies] if repeats_each(value) else [*copies, *axis.leaves]
        axes.append(_merged(parts, value) if copies else axis)
    return tuple(axes)


def _joined(value: Value, pieces: list[Layout]) -> Layout | None:
    if len({tuple(axis.size for axis in piece) for piece in pieces}) != 1 or len(pieces) < 2:
        return None
    return tuple(
        axis if axis.size == size else _merged([Axis(len(pieces)), *axis.leaves], value)
        for axis, size in zip(pieces[0], value.shape, strict=False)
    )


def indices(node: ast.Subscript, count: int) -> list[tuple[int | None, ast.expr | None]]:
    """Each axis of what is indexed, with its index if it has one. A new axis is None."""
    items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    literals = [item.value if isinstance(item, ast.Constant) else 0 for item in items]
    unnamed = count - sum(literal not in (None, ...) for literal in literals)
    found: list[tuple[int | None, ast.expr | None]] = []
    axes = iter(range(count))
    for item, literal in zip(items, literals, strict=True):
        if literal is ...:
            found += [(next(axes, None), None) for _ in range(unnamed)]
        else:
            found.append((None if literal is None else next(axes, None), item))
    return [*found, *((axis, None) for axis in axes)]


def _indexed(source: Layout, value: Value) -> Layout | None:
    assert isinstance(value.node, ast.Subscript)
    axes = [
        Axis(1) if at is None else source[at]
        for at, item in indices(value.node, len(source))
        if at is None or item is None or isinstance(item, ast.Slice)
    ]
    if len(axes) != len(value.shape):
        return None
    return tuple(
        axis if axis.size == size else Axis(size, padded=axis.padded)
        for axis, size in zip(axes, value.shape, strict=True)
    )
