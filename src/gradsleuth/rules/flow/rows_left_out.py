import ast
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, flow_rule, lead
from gradsleuth.rules.flow.rows.paths import once_each, results, row_index, rows_of, sides
from gradsleuth.rules.flow.rows.spelling import holder_before
from gradsleuth.rules.flow.rows.windows import cut_of
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit

_COUNTERS = ("randperm", "permutation", "randint", "integers", "choice", "range", "arange")
# A smaller table may hold classes or settings, and not rows.
MIN_TABLE = 64
# A last batch that is dropped, or the length of a window, leaves out less than this.
MAX_SHARE = 0.5


@flow_rule(subject=lambda flow: sides(flow)[0].inputs, absent="no inputs were seen")
def rows_left_out(flow: Flow) -> Iterator[Lead]:
    """The training can reach only the first few of its rows.

    A dataset's `__len__` counts something else than its rows, batches are drawn below a wrong
    bound, or a `WeightedRandomSampler` has a weight for each class where it needs one for each row.

    It is reported only if reaching all rows gives a clearly better result.

    ```diff
    - sampler = WeightedRandomSampler(class_weights, len(labels))
    + sampler = WeightedRandomSampler(class_weights[labels], len(labels))
    ```
    """
    training, held_out = sides(flow)
    yield from _short_weights(flow)
    yield from _keys_counted(flow)
    # A table that also holds the other side's rows is rightly read in part.
    steps = (
        v for v in results(training.inputs) if isinstance(v.node, ast.Subscript) and v.operands
    )
    own = (v for v in steps if v.operands[0].origin not in held_out.rows)
    for step in once_each(v for v in own if rows_of(v.operands[0]) >= MIN_TABLE):
        yield from _short_bounds(flow, step, step.operands[0])


def _left_out(
    flow: Flow, at: ast.AST, reached: float, rows: int, likelihood: float, code: str
) -> Lead:
    found = finding(
        "warning",
        "the training reaches only the first few of its rows",
        flow.span(at, f"this allows for {reached:,.0f} rows"),
        seen=f"there are {rows:,} training rows, and only the first {reached:,.0f} can be drawn",
        help="count the rows of the training data here",
    )
    return lead(found, likelihood, [edit("reach every row", Replace(at, code))] if code else [])


def _short_weights(flow: Flow) -> Iterator[Lead]:
    labels = [v for v in sides(flow)[0].labels if len(v.shape) == 1 and rows_of(v) >= MIN_TABLE]
    for call in flow.calls("WeightedRandomSampler"):
        sampler = flow.at(call)[0]
        weights = sampler.operand(tree.argument(call, 0, "weights"))
        if weights is None or not labels:
            continue
        rows = rows_of(
            max(
                (v for v in labels if v.order < sampler.order),
                key=lambda v: v.order,
                default=labels[0],
            )
        )
        if 0 < rows_of(weights) < MAX_SHARE * min(map(rows_of, labels)):
            held = holder_before((v for v in labels if rows_of(v) == rows), sampler)
            code = f"[{tree.atom(weights.node)}[int(label)] for label in {held[0]}]" if held else ""
            yield _left_out(flow, weights.node, rows_of(weights), rows, LIKELY, code)


def _keys_counted(flow: Flow) -> Iterator[Lead]:
    """A dataset's length is that of a dict of columns, each of which is indexed by the row."""
    for call in flow.calls("len"):
        method, table = tree.scope(call), next(iter(flow.at(call)[0].operands), None)
        if getattr(method, "name", "") != "__len__" or table is None or table.look.kind != "dict":
            continue
        columns = (
            value.operands[0]
            for getter in tree.find(tree.parent(method), ast.FunctionDef)
            if getter.name == "__getitem__" and tree.mentions(getter, table.node)
            for node in tree.find(getter, ast.Subscript)
            if tree.last_name(node.slice) == getter.args.args[-1].arg
            for value in flow.at(node)[:1]
            if value.operands
        )
        rows = max(map(rows_of, columns), default=0)
        if rows >= MIN_TABLE and table.shape[0] < MAX_SHARE * rows:
            code = f"len(next(iter({tree.atom(table.node)}.values())))"
            yield _left_out(flow, call, table.shape[0], rows, LIKELY, code)


def _short_bounds(flow: Flow, step: Value, table: Value) -> Iterator[Lead]:
    rows, function = rows_of(table), tree.scope(step.node)
    index = row_index(step)
    if getattr(function, "name", "") == "__getitem__":
        is_direct = index is not None and tree.last_name(index.node) in [
            a.arg for a in tree.find(function, ast.arg)
        ]
        methods = tree.find(tree.parent(function), ast.FunctionDef) if is_direct else []
        uses = [r.value for m in methods if m.name == "__len__" for r in tree.find(m, ast.Return)]
        # One class serves several datasets, so each length must fall short.
        bounds = [max(made, key=lambda v: v.look.low or 0) for r in uses if (made := flow.at(r))]
    else:
        parts = [part for part in step.operands if tree.holds(cut_of(step) or function, part.node)]
        behind = ancestors(parts, lambda v: tree.called(v.node) in _COUNTERS)
        counters = [v for v in behind if tree.called(v.node) in _COUNTERS]
        is_batch = len(counters) == 1 and flow.runs(step.node) > 4
        bounds = [v for v in [_bound(counters[0])] if v] if is_batch else []
    for bound in bounds:
        is_visible = tree.scope(bound.node) is function or not isinstance(table.node, ast.Name)
        if is_visible and 1 <= (bound.look.low or 0) < MAX_SHARE * rows and _is_plain(step, bound):
            code = f"len({tree.text(table.node)})"
            yield _left_out(flow, bound.node, bound.look.low or 0, rows, POSSIBLE, code)


def _bound(counter: Value) -> Value | None:
    numbers = [a for a in getattr(counter.node, "args", []) if not isinstance(a, ast.Tuple)]
    starts_at_zero = len(numbers) > 1 and tree.number(numbers[0]) == 0
    return counter.operand(numbers[starts_at_zero]) if numbers else None


def _is_plain(step: Value, bound: Value) -> bool:
    """A count of batches is multiplied by their size on its way to the rows."""
    way = ancestors(step.operands[1:], lambda value: value.order <= bound.order)
    return not any(isinstance(getattr(value.node, "op", None), ast.Mult) for value in way)
