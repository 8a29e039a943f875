"""Inputs and labels that are cut from one series or table, and a label that is cut into both."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.experiment.results import proven
from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.leads import CERTAIN, Lead, lead
from gradsleuth.rules.flow.rows.columns import label_names, last_frame, naming, without
from gradsleuth.rules.flow.rows.paths import once_each, results, sides
from gradsleuth.rules.flow.rows.spelling import substituted
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Replace, edit
from gradsleuth.trace.tables import LabelAmongInputs


def cut_of(value: Value) -> ast.expr | None:
    """What picks along the first axis: `a:b` in `x[a:b]` and in `x[a:b, 0]`."""
    if not isinstance(value.node, ast.Subscript):
        return None
    index = value.node.slice
    return index.elts[0] if isinstance(index, ast.Tuple) and index.elts else index


def _cuts(flow: Flow) -> Iterator[tuple[Value, Value]]:
    """Each slice that only the inputs take, with each subscript that only the labels do."""
    training = sides(flow)[0]
    inputs, labels = (
        [v for v in once_each(results(own)) if isinstance(v.node, ast.Subscript) and v.operands]
        for own in (training.inputs - training.labels, training.labels - training.inputs)
    )
    slices = [value for value in inputs if tree.find(value.node, ast.Slice)]
    return ((given, label) for label in labels for given in slices)


def forecasts(flow: Flow) -> bool:
    """Whether each label is taken at or after the end of its window."""
    for given, label in _cuts(flow):
        end, start = getattr(cut_of(given), "upper", None), cut_of(label)
        start = start.lower if isinstance(start, ast.Slice) else start
        is_moving = getattr(cut_of(given), "lower", None) is not None
        if is_moving and end and start and ast.unparse(start).startswith(ast.unparse(end)):
            return True
    return False


def label_among_inputs(flow: Flow) -> Iterator[Lead]:
    for copy in flow.run.all(LabelAmongInputs)[:1]:
        frame = last_frame(sides(flow)[0].inputs)
        column = frame.look.columns[copy.place :][:1] if frame is not None else ()
        is_flat = all(len(given.shape) == 2 for given in flow.used_as("input"))
        if frame is not None and is_flat and label_names(flow) & set(column):
            at, changes = naming(frame), without(frame, column[0])
        # To recall an earlier element is a task, and to repeat the last is not.
        elif copy.is_last and (overlap := _overlap(flow)) is not None:
            at, changes = overlap
        else:
            continue
        found = finding(
            "warning",
            "the label is among the model's inputs",
            flow.span(at, "the inputs and the label overlap here"),
            seen=f"in each of {copy.rows} rows, element {copy.place} of the input is the label",
            help="take the label out of the features, or end each window before its target",
        )
        sure = proven(found, "rows that hold their own label", copy.rows)
        yield lead(sure, CERTAIN, [edit("keep the label out of the inputs", *changes)])


def _overlap(flow: Flow) -> tuple[ast.AST, list[Change]] | None:
    def behind(cut: Value) -> set[Value]:
        return ancestors(cut.operands[:1], lambda value: value.look.kind == "frame")

    for given, label in _cuts(flow):
        is_split = tree.same(cut_of(given), cut_of(label)) and not tree.find(given.node, ast.Tuple)
        if not is_split and any(v.is_array for v in behind(given) & behind(label)):
            mended = _offset(label.node, ast.Sub) or _offset(given.node, ast.Add)
            return mended or _shortened(given) or (label.node, [])
    return None


def _offset(node: ast.AST, sign: type[ast.operator]) -> tuple[ast.AST, list[Change]] | None:
    """A `- 1` or a `+ 1` in an index, and the change that drops it."""
    terms = tree.find(getattr(node, "slice", None), ast.BinOp)
    ones = [term for term in terms if isinstance(term.op, sign) and tree.number(term.right) == 1]
    outer = [term for term in ones if not any(tree.holds(o, tree.parent(term)) for o in ones)]
    return (node, [Replace(term, tree.text(term.left)) for term in outer]) if outer else None


def _shortened(given: Value) -> tuple[ast.AST, list[Change]] | None:
    """`table[:, 1:]` takes in the last column."""
    parts = getattr(getattr(given.node, "slice", None), "elts", [])
    if len(parts) != 2 or not isinstance(parts[1], ast.Slice) or parts[1].upper is not None:
        return None
    shorter = substituted(given.node, {parts[1]: f"{ast.unparse(parts[1])}-1"})
    return given.node, [Replace(given.node, shorter)]
