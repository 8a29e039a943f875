"""Names for axes. One that is named anywhere keeps the name wherever it can be followed."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value, once
from gradsleuth.rules.flow.layout import Axis, layout
from gradsleuth.source import tree

ROWS, POSITIONS = "rows", "positions"
_SPATIAL = {
    "1d": ("channels", "length"),
    "2d": ("channels", "height", "width"),
    "3d": ("channels", "depth", "height", "width"),
}
_COLOURS = (1, 3)
_CLASS_LOSSES = ("cross_entropy", "nll_loss", "CrossEntropyLoss", "NLLLoss")
# Where an axis has several names, the first of these counts.
_IS_ROWS, _OWN, _OF_LAYER = range(3)

# A value, one of its axes, the name of that, and the name's rank.
Naming = tuple[Value, int, str, int]


def axis_names(flow: Flow, value: Value) -> tuple[str, ...]:
    """Empty text stands for an axis of which nothing is known."""
    followed, direct = _names(flow)

    def name(axis: Axis) -> str:
        known = ROWS if axis.is_rows else followed.get(id(axis))
        parts = [name(part) for part in axis.parts]
        merged = "*".join(n or str(p.size) for n, p in zip(parts, axis.parts, strict=True))
        return known or (merged if any(parts) else POSITIONS if axis.padded else "")

    axes = layout(flow, value)
    if len(axes) != len(value.shape):
        return ("",) * len(value.shape)
    return tuple(name(axis) or direct.get((value.origin, at), "") for at, axis in enumerate(axes))


@once
def _names(flow: Flow) -> tuple[dict[int, str], dict[tuple[Value, int], str]]:
    """By the identity of an axis, and by the value and the place at which one was named."""
    ranked: dict[int, set[tuple[int, str]]] = defaultdict(set)
    direct = {}
    for value, at, name, rank in (*_of_layers(flow), *_own(flow), *_rows(flow)):
        if -len(axes := layout(flow, value)) <= at < len(axes):
            ranked[id(axes[at])].add((rank, name))
            direct[value.origin, at % len(axes)] = name
    best = {key: {n for r, n in names if r == min(names)[0]} for key, names in ranked.items()}
    # Two names mean that an axis was taken for another of the same size.
    return {key: min(names) for key, names in best.items() if len(names) == 1}, direct


def _rows(flow: Flow) -> Iterator[Naming]:
    """The rules follow only the rows of the training's inputs."""
    trained = [(value, layout(flow, value)) for value in flow.used_as("input")]
    places = {len(axes): at for _, axes in trained for at, a in enumerate(axes) if a.is_rows}
    for held_out in (False, True):
        sizes = set()
        for value in flow.used_as("input", held_out):
            if (at := places.get(len(value.shape))) is not None:
                sizes.add(value.shape[at])
                yield from [(value, at, ROWS, _IS_ROWS)] * held_out
        for value in flow.used_as("labels", held_out):
            if value.shape and value.shape[0] in sizes and set(places.values()) == {0}:
                yield value, 0, ROWS, _IS_ROWS


def _own(flow: Flow) -> Iterator[Naming]:
    """As in `B, T, C = x.shape`."""
    for statement in flow.code.find(ast.Assign):
        names, shape = statement.targets[0], statement.value
        is_size = tree.called(shape) == "size" and not getattr(shape, "args", None)
        if not isinstance(names, ast.Tuple) or not (is_size or tree.last_name(shape) == "shape"):
            continue
        for array in flow.at(tree.receiver(shape) or getattr(shape, "value", None)):
            for at, name in enumerate(map(tree.last_name, names.elts)):
                if name.strip("_") and len(names.elts) == len(array.shape):
                    yield array, at, name, _OWN


def _of_layers(flow: Flow) -> Iterator[Naming]:
    for batch in (*flow.used_as("input"), *flow.used_as("input", True)):
        if len(batch.shape) == 4 and batch.shape[1] in _COLOURS and batch.shape[3] not in _COLOURS:
            yield from ((batch, at, name, _OF_LAYER) for at, name in enumerate(_SPATIAL["2d"], 1))
    for value in flow.values:
        if value.is_read or not value.is_array:
            continue
        name, given = ops.name_of(value), ops.subject(value)
        spatial = _SPATIAL.get(name[-2:], ()) if value.look.kind == "tensor" else ()
        if value.look.kind == "frame":
            yield value, 1, "columns", _OF_LAYER
        elif spatial and len(value.shape) == len(spatial) + 1:
            for array in filter(None, (value, given)):
                yield from ((array, at, n, _OF_LAYER) for at, n in enumerate(spatial, 1))
        elif name == "Embedding" and given is not None and len(given.shape) == 2:
            yield value, -1, "features", _OF_LAYER
        elif name in _CLASS_LOSSES and given is not None and len(given.shape) > 1:
            yield given, 1, "classes", _OWN
