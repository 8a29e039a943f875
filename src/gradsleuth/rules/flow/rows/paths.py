"""The paths by which rows reach the model: inputs and labels, in training and held out."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gradsleuth.rules.flow.graph import Flow, Value, in_order, once
from gradsleuth.source import tree

# A list that is shorter may be a bundle of things, and not of rows.
MIN_ROWS = 8
COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)
_BUNDLES = ("TensorDataset", "zip")
_MAX_PICKS = 4
# The parts of a bundle that a walk is after, outermost last: positions in tuples, and keys.
Picks = tuple[int | str, ...]


@dataclass(frozen=True)
class Side:
    """The values that rows passed through, without the statistics and indices that met them."""

    inputs: frozenset[Value]
    labels: frozenset[Value]
    # All that had a part in either.
    reach: frozenset[Value]

    @property
    def rows(self) -> frozenset[Value]:
        return self.inputs | self.labels


@once
def sides(flow: Flow) -> tuple[Side, Side]:
    """Training, and held out."""
    return _side(flow, held_out=False), _side(flow, held_out=True)


def rows_of(value: Value | None) -> int:
    is_table = value is not None and (value.is_array or value.look.kind == "list")
    return value.shape[0] if value is not None and is_table and value.shape else 0


def results(values: Iterable[Value]) -> list[Value]:
    """In order, without those that were only passed on."""
    return in_order(value for value in values if not value.is_read)


def once_each(values: Iterable[Value]) -> list[Value]:
    """The first that each node made."""
    return in_order({value.node: value for value in reversed(in_order(values))}.values())


def row_index(value: Value) -> Value | None:
    """`order` in `x[order]` and `x[order, :]`."""
    if not isinstance(value.node, ast.Subscript):
        return None
    index = value.node.slice
    if isinstance(index, ast.Tuple) and index.elts:
        whole = value.operand(index)
        return (whole or value).operand(index.elts[0])
    return value.operand(index)


def repeats(index: Value) -> bool:
    """Whether integers look things up, as labels do, rather than pick rows."""
    sampled = min(rows_of(index), 500)
    return "bool" not in index.look.dtype and 0 < index.look.distinct < sampled / 2


def carriers(value: Value) -> list[Value]:
    """The parents that its rows come from."""
    node, parents = value.node, value.parents
    if value.is_read or not parents:
        return parents
    if isinstance(node, ast.Subscript):
        index = row_index(value)
        if index is not None and (parents[0].look.kind == "dict" or repeats(index)):
            return [parents[0], index]
        return [parents[0], *value.sources]
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub | ast.Div):
        left = value.operand(node.left)
        if left is not None and left.shape == value.shape:
            return [left]
    # A number without figures was picked out of the data, where any other is a setting.
    data = [p for p in parents if p.look.kind != "number" or p.look.low is None]
    data = parents if value.look.kind == "number" else data
    if value.look.kind != "list" and (rows := rows_of(value)):
        return [parent for parent in data if rows_of(parent) == rows] or data
    return data


def trail(
    start: Iterable[Value], picks: Picks = (), stop: Callable[[Value], bool] = lambda _: False
) -> frozenset[Value]:
    """The values, and those that their rows came through. Of a bundle, only the part is taken."""
    found = {(value, picks) for value in start}
    waiting = list(found)
    while waiting:
        value, picks = waiting.pop()
        new = set() if stop(value) else set(_steps(value, picks)) - found
        found |= new
        waiting += new
    return frozenset(value for value, _ in found)


def _steps(value: Value, picks: Picks) -> Iterator[tuple[Value, Picks]]:
    node, parents = value.node, carriers(value)
    if not value.is_read:
        if picks and (part := _part(value, picks[-1])):
            parents, picks = part, picks[:-1]
        elif picks and value.look.kind == "list" and _is_split(value):
            picks = picks[:-1]
        elif isinstance(node, COMPREHENSIONS) and value.sources and picks:
            parents = value.sources
        picks = (*picks, *_taken(value))[-_MAX_PICKS:]
    return ((parent, picks) for parent in parents)


def _is_split(value: Value) -> bool:
    return "split" in tree.called(value.node).lower()


def _taken(value: Value) -> Iterator[int | str]:
    node = value.node
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and value.operands:
        whole, key = value.operands[0], node.slice.value
        is_bundle = not whole.is_array and rows_of(whole) < MIN_ROWS
        if is_bundle and isinstance(key, int | str):
            yield key
    while isinstance(holder := tree.parent(node), ast.Tuple) and isinstance(holder.ctx, ast.Store):
        yield next(place for place, part in enumerate(holder.elts) if part is node)
        node = holder


def _part(bundle: Value, pick: int | str) -> list[Value]:
    node, name = bundle.node, tree.called(bundle.node)
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        parts = [part for key, part in pairs if getattr(key, "value", None) == pick]
    elif isinstance(pick, str):
        parts = []
    elif isinstance(node, ast.Tuple):
        parts = node.elts[pick:][:1]
    elif isinstance(node, ast.Call) and name in (*_BUNDLES, "train_test_split", "enumerate"):
        if name == "TensorDataset" and any(isinstance(a, ast.Starred) for a in node.args):
            return []
        parts = node.args[pick if name in _BUNDLES else pick // 2 :][:1]
    else:
        parts = []
    return [value for part in parts if (value := bundle.operand(part))]


def _side(flow: Flow, held_out: bool) -> Side:
    given, labels = flow.used_as("input", held_out), flow.used_as("labels", held_out)
    inputs, met = trail(given), trail(labels)
    # A framework takes the batches from the loader, and no line of the user's sees it do so.
    loaders = [loader for loader in _loaders(flow, held_out) if loader not in inputs]
    if not any(value.look.type.endswith("DataLoader") for value in inputs):
        inputs, met = inputs | trail(loaders, (0,)), met | trail(loaders, (1,))
    return Side(inputs, met, _reach(flow, [*inputs, *met]))


def _loaders(flow: Flow, held_out: bool) -> Iterator[Value]:
    run, code = flow.run, flow.code
    for training in run.trainings:
        ids = {e.loader for e in training.evaluations} if held_out else set()
        ids |= {training.loader.id} if training.loader and not held_out else set()
        for loader in filter(None, map(run.loaders.get, ids)):
            made = (
                [v.origin for v in flow.at(code.node(span)) if v.look.type.endswith("DataLoader")]
                for span in reversed(list(code.stack(loader.site)))
            )
            yield from next(filter(None, made), [])
    for call in flow.calls("Trainer", "Seq2SeqTrainer"):
        data = tree.argument(call, None, "eval_dataset" if held_out else "train_dataset")
        yield from flow.at(data)


def _reach(flow: Flow, start: list[Value]) -> frozenset[Value]:
    """Ancestors, and what an object among them was built from or fitted on."""
    fed = defaultdict(list)
    for call in flow.nodes(ast.Call):
        for value in flow.at(call):
            is_built = isinstance(value.origin.node, ast.arg) or tree.called(call) == "fit"
            if value.is_read and value.look.kind == "object" and is_built:
                fed[value.origin].append(value)
    found, waiting = set(start), list(start)
    while waiting:
        value = waiting.pop()
        calls = fed.get(value, [])
        new = {*value.parents, *calls, *(part for call in calls for part in call.operands)} - found
        found |= new
        waiting += new
    return frozenset(found)
