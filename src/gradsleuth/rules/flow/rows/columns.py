"""Which columns of the user's frames become inputs and labels, and the lines that choose them."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.rows.paths import carriers, results, sides
from gradsleuth.rules.flow.rows.spelling import is_pandas
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Remove, Replace


def _leaving_pandas(values: frozenset[Value]) -> list[Value]:
    return [
        value.origin
        for value in values
        if is_pandas(value)
        if any(c in values and c.is_array and not is_pandas(c) for c in value.children)
    ]


def last_frame(values: frozenset[Value]) -> Value | None:
    """The one frame from which the rows leave pandas."""
    last = [value for value in _leaving_pandas(values) if value.look.kind == "frame"]
    return max(last, key=lambda v: v.order) if len({v.look.columns for v in last}) == 1 else None


def fed_columns(flow: Flow) -> set[str]:
    return {name for v in _leaving_pandas(sides(flow)[0].inputs) for name in v.look.columns}


def label_names(flow: Flow) -> set[str]:
    training = sides(flow)[0]
    own = (v.look.columns for v in training.labels - training.inputs if len(v.look.columns) == 1)
    return {columns[0] for columns in own}


def chooser(frame: Value) -> Value:
    """The step that gave a frame its columns."""
    while same := [v for v in carriers(frame) if v.look.columns == frame.look.columns]:
        if isinstance(frame.node, ast.Subscript) and isinstance(frame.node.slice, ast.List):
            break
        frame = same[0]
    return frame


def added_columns(values: frozenset[Value]) -> Iterator[tuple[str, Value]]:
    """Each column that a line writes to a frame, with what is put there."""
    for value in results(v for v in values if v.look.kind == "frame"):
        node = value.node
        if isinstance(node, ast.Assign) and (given := value.operand(node.value)):
            key = getattr(getattr(node.targets[0], "slice", None), "value", None)
            yield key if isinstance(key, str) else value.look.columns[-1], given
        elif isinstance(node, ast.Call) and tree.called(node) == "assign":
            parts = ((k.arg, value.operand(k.value)) for k in node.keywords)
            yield from ((name, part) for name, part in parts if name and part)


def naming(frame: Value) -> ast.AST:
    """Where the columns are named: in a list of their own, or where they are taken."""
    chosen = chooser(frame)
    given = getattr(chosen.node, "slice", None) or tree.argument(chosen.node, 0, "columns")
    names = chosen.operand(given)
    return names.origin.node if names is not None and names.look.kind == "list" else chosen.node


def without(frame: Value, column: str) -> list[Change]:
    names, chosen = naming(frame), chooser(frame).node
    if names is chosen:
        is_written = isinstance(chosen, ast.expr)
        return [Replace(chosen, f"{tree.atom(chosen)}.drop(columns={column!r})")] * is_written
    if tree.called(chosen) == "drop":
        parts = (
            map(tree.text, names.elts) if isinstance(names, ast.List) else [f"*{tree.atom(names)}"]
        )
        return [Replace(names, f"[{', '.join([*parts, repr(column)])}]")]
    for name in getattr(names, "elts", ()):
        if getattr(name, "value", None) == column:
            return [Remove(name)]
    return [Replace(names, f"[name for name in {tree.text(names)} if name != {column!r}]")]
