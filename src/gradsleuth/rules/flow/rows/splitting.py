"""The line that deals rows out to training and to evaluation, and other ways for it to do so."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.rows.paths import MIN_ROWS, results, row_index, rows_of, sides
from gradsleuth.rules.flow.rows.spelling import indexed, is_literally_true, is_random
from gradsleuth.source import tree
from gradsleuth.source.edits import Before, Change, Keyword, Remove, Replace
from gradsleuth.source.names import fresh, spell

_SPLITTERS = {
    "ShuffleSplit": "GroupShuffleSplit",
    "StratifiedShuffleSplit": "GroupShuffleSplit",
    "KFold": "GroupKFold",
    "StratifiedKFold": "StratifiedGroupKFold",
}
_ORDERS = ("permutation", "randperm")
_CHANCES = ("rand", "random", "uniform")
_BY_GROUP = ("isin", "unique", "groupby", "factorize")
# What scikit-learn holds out unless it is told otherwise.
TEST_SHARE = 0.25


@dataclass(frozen=True)
class Split:
    # The call that draws the rows at random, and how many there are to deal; 0 if unknown.
    draw: Value
    rows: int

    @property
    def call(self) -> ast.Call:
        assert isinstance(self.draw.node, ast.Call)
        return self.draw.node


def shared_rows(flow: Flow) -> frozenset[Value]:
    """The values that hold the rows of both sides."""
    training, held_out = sides(flow)
    return training.rows & held_out.rows


def choosers(values: frozenset[Value], shared: frozenset[Value]) -> Iterator[tuple[Value, Value]]:
    """Where one side takes its part of what both share, with the index that it does so by."""
    for value in results(values - shared):
        if value.operands and value.operands[0].origin in shared and (index := row_index(value)):
            yield value, index


def random_split(flow: Flow) -> Split | None:
    """None unless each single row goes to its side by chance."""
    shared, (training, held_out) = shared_rows(flow), sides(flow)
    indices = [index for _, index in choosers(held_out.rows, shared)]
    indices += [v for v in held_out.rows - training.rows if tree.called(v.node) == "Subset"]
    behind = ancestors(indices, lambda value: value.origin in shared and value.is_array)
    names = {tree.called(value.node) for value in behind - shared}
    if any("Group" in name or name in _BY_GROUP for name in names):
        return None
    tables = [value for value in results(shared) if rows_of(value) >= MIN_ROWS]
    for value in reversed(results(behind | shared)):
        name, rows = tree.called(value.node), max(map(rows_of, [value, *value.operands]))
        shuffle = tree.argument(value.node, None, "shuffle")
        is_splitter = name in _SPLITTERS and ("Shuffle" in name or is_literally_true(shuffle))
        if name == "random_split" or is_splitter:
            is_built = not any(v.is_array for v in tables) or any(map(is_window, training.inputs))
            return Split(value, 0 if is_built else rows_of([v for v in tables if v.is_array][-1]))
        if rows not in map(rows_of, tables):
            continue
        if name == "train_test_split":
            return Split(value, rows) if shuffle is None or is_literally_true(shuffle) else None
        # A draw that the rows are made from deals nothing out.
        is_index = value not in shared and name in (*_ORDERS, *_CHANCES) and len(value.shape) == 1
        if is_index or name == "shuffle" or (name == "sample" and value.look.kind == "frame"):
            return Split(value, rows)
    return None


def is_window(value: Value) -> bool:
    """`series[i : i + width]`, where a dataset is asked for item `i`."""
    part, function = getattr(value.node, "slice", None), tree.scope(value.node)
    if not isinstance(part, ast.Slice) or getattr(function, "name", "") != "__getitem__":
        return False
    start = value.operand(part.lower)
    return (
        start is not None
        and isinstance(start.node, ast.Name)
        and "float" in value.look.dtype
        and (start.node.id in [arg.arg for arg in tree.find(function, ast.arg)])
    )


def in_blocks(split: Split) -> list[Change]:
    """Changes that cut the rows where they lie, so that neighbours stay on one side."""
    call, name = split.call, tree.called(split.call)
    if name == "random_split":
        return _subsets(split, f"torch.arange(len({_given(call)}))")
    if name == "train_test_split" or name.endswith("KFold"):
        unwanted = ("stratify", "random_state")
        gone = [Remove(keyword.value) for keyword in call.keywords if keyword.arg in unwanted]
        return [*gone, Keyword(call, "shuffle", "False")]
    if tree.stands_alone(call):
        return [Remove(call)]
    if name == "sample" and (frame := tree.receiver(call)) is not None:
        whole = tree.atom(frame)
        share = tree.argument(call, None, "frac")
        part = f"{whole}.iloc[: round({tree.text(share)} * len({whole}))]" if share else whole
        return [Replace(call, whole if tree.number(share) == 1 else part)]
    if name in _ORDERS and call.args:
        counting = "torch.arange" if name == "randperm" else spell(call, "numpy.arange")
        return [Replace(call, f"{counting}({_given(call)})")]
    return []


def _given(call: ast.Call) -> str:
    return tree.text(tree.argument(call, 0, "dataset") or call)


def _subsets(split: Split, order: str) -> list[Change]:
    """Parts of the sizes that `random_split` is asked for, with the rows in this order."""
    call = split.call
    sizes = split.draw.operand(tree.argument(call, 1, "lengths"))
    if sizes is None or not sizes.shape:
        return []
    written = [tree.atom(size) for size in getattr(sizes.node, "elts", ())]
    each = written or [f"{tree.atom(sizes.node)}[{place}]" for place in range(sizes.shape[0])]
    cuts = [" + ".join(each[:count]) for count in range(1, len(each))]
    if (sizes.look.high or 0) <= 1:
        cuts = [f"round(len({_given(call)}) * {f'({cut})' if '+' in cut else cut})" for cut in cuts]
    subset, rows = (
        spell(call, "torch.utils.data.Subset"),
        f"{order}.tensor_split([{', '.join(cuts)}])",
    )
    return [Replace(call, f"[{subset}({_given(call)}, rows.tolist()) for rows in {rows}]")]


def by_groups(flow: Flow, split: Split, groups: str) -> list[Change]:
    """Changes that deal whole groups out. `groups` is the code of each row's group."""
    call, name = split.call, tree.called(split.call)
    if name in _SPLITTERS:
        uses = [c for c in flow.calls("split") if split.draw in ancestors(flow.at(c))]
        kind, imports = _splitter(call, _SPLITTERS[name])
        return [
            *imports,
            Replace(call.func, kind),
            *(Keyword(c, "groups", groups) for c in uses[:1]),
        ]
    if name == "train_test_split":
        return _in_place_of_a_plain_split(split, groups)
    numbers = f"{spell(call, 'numpy.unique')}({groups}, return_inverse=True)[1]"
    if name == "random_split":
        return _subsets(split, f"torch.randperm(len({_given(call)}))[{numbers}].argsort()")
    if name in (*_ORDERS, *_CHANCES) and is_random(split.draw):
        # All rows of a group get the same draw.
        drawn = f"{tree.text(call)}[{numbers}]"
        return [Replace(call, f"{drawn}.argsort()" if name in _ORDERS else drawn)]
    order = f"torch.randperm(len({groups})).numpy()[{numbers}].argsort()"
    if name == "shuffle" and tree.stands_alone(call) and call.args:
        table = tree.atom(call.args[0])
        return [Replace(tree.statement(call), f"{table}[:] = {indexed(table, split.draw, order)}")]
    if name == "sample" and (frame := tree.receiver(call)) is not None:
        count = "" if rows_of(split.draw) == split.rows else f"[:len({tree.text(call)})]"
        return [Replace(call, f"{tree.atom(frame)}.iloc[{order}{count}]")]
    return []


def _splitter(near: ast.Call, kind: str) -> tuple[str, list[Change]]:
    name = spell(near, f"sklearn.model_selection.{kind}")
    if not name.startswith("sklearn."):
        return name, []
    imports = [n for n in tree.file_of(near).tree.body if isinstance(n, ast.ImportFrom)]
    place = next((n for n in imports if n.module == "sklearn.model_selection"), near)
    return kind, [Before(place, f"from sklearn.model_selection import {kind}")]


def _in_place_of_a_plain_split(split: Split, groups: str) -> list[Change]:
    call = split.call
    size = tree.argument(call, None, "test_size")
    given = split.draw.operand(size)
    share = tree.number(size) or (given and given.look.low) or TEST_SHARE
    share = share if share < 1 else round(share / split.rows, 2)
    kind, imports = _splitter(call, "GroupShuffleSplit")
    rows, each = (fresh(call, "train_rows"), fresh(call, "held_out_rows")), fresh(call, "groups")
    code = (
        f"{each} = {groups}\n{', '.join(rows)} = "
        f"next({kind}(1, test_size={share}, random_state=0).split({each}, groups={each}))"
    )
    tables = filter(None, map(split.draw.operand, call.args))
    parts = [indexed(tree.atom(table.node), table, side) for table in tables for side in rows]
    return [*imports, Before(call, code), Replace(call, f"({', '.join(parts)})")]
