"""Features that are chosen or computed from the labels of all rows, the held-out ones included."""

import ast
import math
from collections.abc import Callable, Iterator

from gradsleuth.rules.experiment.results import proven
from gradsleuth.rules.flow.graph import Flow, Value, ancestors, descendants
from gradsleuth.rules.flow.leads import CERTAIN, Lead, lead
from gradsleuth.rules.flow.rows.columns import added_columns, fed_columns, label_names
from gradsleuth.rules.flow.rows.copies import side_of
from gradsleuth.rules.flow.rows.paths import MIN_ROWS, results, row_index, rows_of, sides
from gradsleuth.rules.flow.rows.spelling import (
    callers_of,
    indexed,
    is_random,
    substituted,
    variable_of,
)
from gradsleuth.rules.flow.rows.splitting import choosers, shared_rows
from gradsleuth.rules.flow.rows.windows import cut_of
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Before, Change, Replace, edit
from gradsleuth.source.names import fresh

# With one of these a row reads earlier rows only, or the held-out labels are masked.
_GUARDS = ("shift", "cumsum", "expanding", "rolling", "where", "mask", "masked_fill")
_SUPERVISED = (
    *("SelectKBest", "SelectPercentile", "RFE", "RFECV", "SelectFromModel", "TargetEncoder"),
    *("LinearDiscriminantAnalysis", "PLSRegression", "NeighborhoodComponentsAnalysis"),
)
_RANKINGS = ("argsort", "topk", "nlargest", "argpartition", "sort_values", "sort")
_SUMMARIES = ("mean", "median", "sum", "transform", "agg")
_CHOSEN = "the features are chosen by the labels of the held-out rows too"
_COMPUTED = "a feature is computed from the labels of the held-out rows too"
Test = Callable[[Value], bool]


def reads_all_labels(flow: Flow) -> Iterator[Lead]:
    (training, held_out), shared = sides(flow), shared_rows(flow)
    parts = results((training.rows | held_out.rows) - shared)
    tables = [v for v in results(shared & training.inputs) if v.is_array and len(v.shape) > 1]
    dealt = {rows_of(v) for v in parts if v.is_array and v in training.inputs}
    rows = max({rows_of(v) for v in tables} - dealt, default=0)
    # Training rows may be split again, to choose an epoch by, while the test lies elsewhere.
    names = (variable_of(v.node) for v in tables if rows_of(v) == rows)
    if rows < MIN_ROWS or any(side_of(name) == "train" for name in names):
        return
    for step, message in (*_fitted(flow, rows), *_ranked(flow, rows), *_summed(flow, rows))[:1]:
        scopes = {tree.scope(value.node) for value in parts}
        call = next((c for c in callers_of(flow, step) if tree.scope(c.node) in scopes), step)
        step = call if sum(rows_of(part) == rows for part in call.operands) > 1 else step
        found = finding(
            "warning",
            message,
            flow.span(step.node, "this reads the labels of all rows"),
            seen=f"it is given the labels of all {rows:,} rows, and some of those are later "
            "scored as held out",
            help="split first, and compute it from the training rows alone",
        )
        changes = _regardless_of_class(flow, step) or _on_training_rows(flow, step, rows)
        restricted = edit("keep the held-out labels out of it", *changes)
        sure = proven(found, "labels that are read before the split", rows)
        yield lead(sure, CERTAIN, [restricted])


def _whole_labels(flow: Flow, rows: int) -> Test:
    labels, names = sides(flow)[0].labels, label_names(flow)
    # Labels that are computed from the inputs have those on their path too.
    last = results(v for v in labels if v.shape in ((rows,), (rows, 1)))[-1:]

    def test(value: Value) -> bool:
        if value.look.kind == "frame" and tree.called(value.node) == "corr":
            return rows_of(value.operands[0]) == rows and not names.isdisjoint(value.look.columns)
        is_named = value.look.type == "Series" and not names.isdisjoint(value.look.columns)
        is_same = any(v.look.digest == value.look.digest != 0 for v in last)
        return rows_of(value) == rows and (is_named or is_same)

    return test


def _fitted(flow: Flow, rows: int) -> Iterator[tuple[Value, str]]:
    is_labels, reach = _whole_labels(flow, rows), sides(flow)[0].reach
    for value in (v for call in flow.calls("fit", "fit_transform") for v in flow.at(call)[:1]):
        is_supervised = any(f".{name}." in value.made.callee for name in _SUPERVISED)
        # It encodes each row by the other folds.
        is_crossed = value.made.callee.endswith("TargetEncoder.fit_transform")
        if is_supervised and not is_crossed and value in reach:
            yield from [(value, _CHOSEN)] * any(map(is_labels, value.operands))


def _ranked(flow: Flow, rows: int) -> Iterator[tuple[Value, str]]:
    """Columns are taken by a ranking, or a threshold, of something that all labels went into."""
    inputs, is_labels = sides(flow)[0].inputs, _whole_labels(flow, rows)

    def ends(value: Value) -> bool:
        is_table = value.origin in inputs and len(value.shape) > 1
        return (
            is_labels(value) or is_table or is_random(value) or _is_a_part(value, rows, is_labels)
        )

    for value in results(v for v in inputs if isinstance(v.node, ast.Subscript) and v.operands):
        table = value.operands[0]
        if len(value.shape) != 2 or len(table.shape) != 2 or value.shape[1] >= table.shape[1]:
            continue
        behind = ancestors(value.operands[1:], ends)
        informed = _within(behind, is_labels)
        if any(_ranks(v) and rows_of(v) != rows for v in informed):
            # The first step at which the labels are summed up.
            summaries = (v for v in results(informed) if rows_of(v) != rows and _is_figure(v))
            yield from [(v, _CHOSEN) for v in summaries][:1]


def _within(values: set[Value], starts: Test) -> set[Value]:
    return descendants(filter(starts, values), lambda value: value not in values) & values


def _ranks(value: Value) -> bool:
    return tree.called(value.node) in _RANKINGS or isinstance(value.node, ast.Compare)


def _is_figure(value: Value) -> bool:
    return isinstance(value.node, ast.Call | ast.BinOp) and value.look.kind != "number"


def _is_a_part(value: Value, rows: int, is_labels: Test) -> bool:
    """Some rows, which may be the training's. Those of one class are still taken from all."""
    if "split" in tree.called(value.node):
        return True
    if not isinstance(value.node, ast.Subscript) or not value.operands:
        return False
    index, table = row_index(value), value.operands[0]
    if rows_of(value) == rows or rows not in map(rows_of, [table, *table.operands]):
        return False
    is_mask = index is not None and isinstance(index.origin.node, ast.Compare)
    return not (is_mask and index is not None and any(map(is_labels, index.origin.operands)))


def _summed(flow: Flow, rows: int) -> Iterator[tuple[Value, str]]:
    """The mean label of each row's category, or the mean feature of each row's class."""
    training, shared = sides(flow)[0], shared_rows(flow)
    is_labels, names, fed = _whole_labels(flow, rows), label_names(flow), fed_columns(flow)
    written = [made for name, made in added_columns(training.inputs) if name in fed]
    features = [*written, *(v for v in training.inputs if v.is_array and not v.look.columns)]
    behind = ancestors(features, lambda v: _is_table(v, rows) or is_random(v))
    for value in results(behind):
        name = tree.called(value.node)
        if tree.calls(tree.statement(value.node), *_GUARDS):
            continue
        if name == "bincount":
            weights = value.operand(tree.argument(value.node, 1, "weights"))
            yield from [(value, _COMPUTED)] * (weights is not None and is_labels(weights))
        for group in tree.calls(value.node, "groupby") if name in _SUMMARIES else ():
            table = flow.first(tree.receiver(group))
            keys = {getattr(node, "value", None) for node in tree.find(group, ast.Constant)}
            # The column that is summed up, as in `.groupby(key).label` or `["label"]`.
            picked = tree.parent(group)
            keys |= {
                getattr(picked, "attr", None),
                getattr(getattr(picked, "slice", 0), "value", 0),
            }
            if table is None or table.origin not in shared or rows_of(table) != rows:
                continue
            # A column that is grouped by itself may be a formula of the labels, as a unit price is.
            terms = ancestors([table], lambda v: v.look.type != "Series")
            is_label = table.look.type == "Series" and any(map(is_labels, terms))
            if is_label or not names.isdisjoint({*keys, *value.look.columns}):
                yield value, _COMPUTED


def _is_table(value: Value, rows: int) -> bool:
    """A frame of rows, and not one of figures for each group."""
    is_summary = tree.called(value.origin.node) in _SUMMARIES and rows_of(value) < rows
    return value.look.kind == "frame" and not is_summary


def _regardless_of_class(flow: Flow, step: Value) -> list[Change]:
    """A held-out row's class is unknown, so nothing can be looked up by it."""
    for group in tree.calls(step.node, "groupby")[:1]:
        frame, column = tree.receiver(group), getattr(tree.parent(group), "slice", None)
        how = getattr(tree.argument(step.node, 0), "value", None)
        is_by_class = getattr(tree.argument(group, 0, "by"), "value", None) in label_names(flow)
        if is_by_class and frame and column and how in _SUMMARIES:
            return [Replace(step.node, f"{tree.atom(frame)}[{tree.text(column)}].{how}()")]
    return []


def _training_rows(flow: Flow, step: Value, table: str) -> tuple[str, list[Change]]:
    """Code for the positions of the training rows, as they can be known at a step."""
    scope = tree.scope(step.node)
    for _, index in choosers(sides(flow)[0].rows, shared_rows(flow)):
        if index.origin.order < step.order and tree.scope(index.node) is scope and rows_of(index):
            return tree.text(index.node), []
    for part in results(sides(flow)[0].inputs - shared_rows(flow))[:1]:
        cut, whole = cut_of(part), max(map(rows_of, part.operands[:1]), default=0)
        if isinstance(cut, ast.Slice) and cut.lower is None and whole:
            share = math.floor(100 * rows_of(part) / whole) / 100
            return f": int({share} * len({table}))", []
    for split in flow.calls("train_test_split")[:1]:
        if tree.scope(split) is scope and tree.argument(split, None, "random_state"):
            settings = ", ".join(f"{k.arg}={tree.text(k.value)}" for k in split.keywords)
            name, rows = fresh(step.node, "train_rows"), f"list(range(len({table})))"
            return name, [
                Before(step.node, f"{name} = {tree.text(split.func)}({rows}, {settings})[0]")
            ]
    return "", []


def _on_training_rows(flow: Flow, step: Value, rows: int) -> list[Change]:
    node, groups = step.node, tree.calls(step.node, "groupby")
    is_applied = tree.called(node) == "fit_transform"
    named = map(flow.first, tree.find(tree.statement(node), ast.Name))
    whole = [v for v in (step.operands if is_applied else named) if v and rows_of(v) == rows]
    known, changes = _training_rows(flow, step, tree.text(whole[0].node)) if whole else ("", [])
    if not known:
        return []
    if groups and (frame := tree.receiver(groups[0])):
        return [*changes, *_grouped_anew(flow, node, groups[0], frame, known)]
    parts = [indexed(tree.atom(part.node), part, known) for part in whole]
    if is_applied and (fitter := tree.receiver(node)) is not None:
        fitted = f"{tree.atom(fitter)}.fit({', '.join(parts)})"
        return [*changes, Replace(node, f"{fitted}.transform({tree.text(whole[0].node)})")]
    return [*changes, *(Replace(p.node, code) for p, code in zip(whole, parts, strict=True))]


def _grouped_anew(
    flow: Flow, node: ast.AST, group: ast.Call, frame: ast.AST, known: str
) -> list[Change]:
    part, how = f"{tree.atom(frame)}.iloc[{known}]", tree.argument(node, 0)
    if not group.args:
        return []
    key = tree.atom(group.args[0])
    if not any(given.is_array for given in flow.at(group.args[0])):
        key = f"{tree.atom(frame)}[{tree.text(group.args[0])}]"
    if tree.called(node) != "transform" or how is None:
        # A category that only the held-out rows have gets the mean of the others.
        every, means = f"{key}.unique()", substituted(node, {frame: part})
        return [Replace(node, f"{means}.pipe(lambda s: s.reindex({every}, fill_value=s.mean()))")]
    means = f"{substituted(tree.receiver(node) or group, {frame: part})}.agg({tree.text(how)})"
    return [Replace(node, f"{key}.map({means}).fillna({means}.mean())")]
