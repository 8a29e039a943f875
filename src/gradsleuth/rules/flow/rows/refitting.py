"""Statistics, encoders and numberings that the held-out rows are given of their own."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gradsleuth.findings import Finding
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.flow.rows.paths import MIN_ROWS, once_each, rows_of, sides
from gradsleuth.rules.flow.rows.spelling import called_as, callers_of, named, substituted
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Edit, Keyword, Parameter, Replace, edit
from gradsleuth.source.names import fresh
from gradsleuth.source.values import parameters

STATISTICS = frozenset(
    {"mean", "std", "var", "min", "max", "amin", "amax", "median", "quantile", "percentile"}
    | {"nanmean", "nanstd", "nanmedian"}
)
_FITS = ("fit", "fit_transform")
# What runs more often is done to each batch or row, as a normalisation of each image is.
MAX_RUNS = 12
Pair = tuple[Value, Value]


def refitted(flow: Flow) -> Iterator[Lead]:
    by_function: dict[ast.AST, list[Pair]] = defaultdict(list)
    for own, twin in _pairs(flow):
        if _is_fit(own) and _is_fit(twin) and not _is_numbering(own) and not _agree(own, twin):
            by_function[tree.scope(own.node)].append((own, twin))
    for pairs in by_function.values():
        own, twin = pairs[0]
        found = finding(
            "warning",
            "the held-out rows are prepared with statistics of their own",
            flow.span(_outermost(flow, own, twin)[0].node, "this is fitted on the held-out rows"),
            flow.span(twin.node, "and this on the training rows"),
            seen=f"{flow.quote(own.node)} is computed again from {rows_of(_data(own)):,} held-out "
            "rows, so the same row would reach the model as other numbers",
            help="fit once, on the training rows, and apply the result to every split",
        )
        yield lead(found, LIKELY, _fitted_once(flow, pairs))


def renumbered(flow: Flow) -> Iterator[Lead]:
    for own, twin in _pairs(flow):
        if not _is_numbering(own):
            continue
        edits, likelihood = [], POSSIBLE
        if tree.called(own.node) == "enumerate":
            ours, theirs = _data(own).origin, _data(twin).origin
            is_known = ours.look.digest != 0
            if ours is theirs or (is_known and _is_same(ours, theirs)):
                continue
            is_sorted = tree.called(ours.node) == "sorted" and not getattr(ours.node, "keywords", 0)
            if is_sorted and ours.shape == theirs.shape and not is_known:
                continue
            if not is_sorted and ours.shape == theirs.shape:
                edits.append(in_sorted_order(_data(own), _data(twin)))
            own, twin = (ours, theirs) if _stands_beside(ours, own) else (own, twin)
            likelihood = LIKELY
        elif tree.called(own.node) == "factorize":
            calls = {value.node for value in (own, twin) if isinstance(value.node, ast.Call)}
            if any(tree.argument(call, None, "sort") for call in calls):
                continue
            ordered = (Keyword(call, "sort", "True") for call in calls)
            edits.append(edit("number them in sorted order", *ordered))
        found = numbered_anew(flow, _outermost(flow, own, twin)[0], twin)
        yield lead(found, likelihood, [*edits, *_fitted_once(flow, [(own, twin)])])


def numbered_in_pieces(flow: Flow) -> Iterator[Lead]:
    """One column is numbered by first appearance in each of several tables."""
    training, held_out = sides(flow)
    # A table that is changed inside a list is not seen to reach either side.
    compared = held_out.reach - training.reach
    by_column: dict[str, list[Value]] = defaultdict(list)
    for call in flow.calls("factorize"):
        for value in flow.at(call) if not tree.argument(call, None, "sort") else ():
            if value not in compared and (names := _data(value).look.columns):
                by_column[names[0]].append(value)
    for column, pieces in by_column.items():
        if len({(_data(piece).shape, _data(piece).look.digest) for piece in pieces}) > 1:
            calls = list(dict.fromkeys(v.node for v in pieces if isinstance(v.node, ast.Call)))
            found = finding(
                "warning",
                f"`{column}` is numbered anew in each table",
                *(flow.span(call, "this numbers in order of appearance") for call in calls),
                seen="one number can stand for one thing in one table, and for another in the next",
                help="build one mapping from name to index, and use it for every table",
            )
            ordered = (Keyword(call, "sort", "True") for call in calls)
            yield lead(found, LIKELY, [edit("number them in sorted order", *ordered)])


def numbered_anew(flow: Flow, own: Value, twin: Value) -> Finding:
    return finding(
        "warning",
        "the held-out rows get a numbering of their own",
        flow.span(own.node, "this numbers the held-out rows"),
        flow.span(twin.node, "the training rows are numbered here"),
        seen=f"{flow.quote(own.node)} is made for the held-out rows, so one number can stand for "
        "one thing in training and for another in evaluation",
        help="build one mapping from name to index, and use it for every split",
    )


def _stands_beside(source: Value, user: Value) -> bool:
    return tree.scope(source.node) is tree.scope(user.node) and isinstance(source.node, ast.expr)


def _agree(statistic: Value, other: Value) -> bool:
    return statistic.look.low is not None and _is_same(statistic, other)


def _is_same(one: Value, other: Value) -> bool:
    return (one.shape, one.look.digest) == (other.shape, other.look.digest)


def in_sorted_order(*orders: Value) -> Edit:
    nodes = {(v.origin if _stands_beside(v.origin, v) else v).node for v in orders}
    changes = [
        Replace(node.func, "sorted")
        if isinstance(node, ast.Call) and tree.called(node) == "list"
        else Replace(node, f"sorted({tree.text(node)})")
        for node in nodes
    ]
    return edit("number them in sorted order", *changes)


def _pairs(flow: Flow) -> Iterator[Pair]:
    """What only the held-out rows depend on, each with its like among the training's."""
    training, held_out = sides(flow)

    def candidates(values: frozenset[Value]) -> list[Value]:
        return once_each(v for v in values if _name(v) and v.operands and _is_seldom(flow, v))

    twins, taken = candidates(training.reach), set()
    for own in candidates(held_out.reach - training.reach):
        if not any(
            part not in training.reach and part.origin not in training.reach
            for part in own.operands
        ):
            continue
        like = [v for v in twins if _name(v) == _name(own) and v not in held_out.reach]
        like = [v for v in like if v.node is own.node] or [
            v for v in like if v.shape[1:] == own.shape[1:] and v not in taken
        ]
        if like and _data(own).origin not in training.reach:
            taken.add(like[0])
            yield own, like[0]


def _is_seldom(flow: Flow, value: Value) -> bool:
    return flow.runs(value.node) <= MAX_RUNS


def _name(value: Value) -> str:
    name = tree.called(value.node) or getattr(value.node, "attr", "")
    return name if name in (*STATISTICS, *_FITS, "enumerate", "factorize", "codes") else ""


def _data(value: Value) -> Value:
    return max(value.operands, key=rows_of)


def _is_fit(value: Value) -> bool:
    rows = rows_of(_data(value))
    if _name(value) in _FITS or rows < MIN_ROWS:
        return rows >= MIN_ROWS
    return _name(value) in STATISTICS and rows_of(value) != rows


def _is_numbering(value: Value) -> bool:
    if _name(value) != "enumerate":
        return _name(value) in ("factorize", "codes") or "LabelEncoder" in value.made.callee
    user = tree.parent(value.node)
    if isinstance(user, ast.For):
        is_short = len(user.body) <= 2 and all(isinstance(line, ast.Assign) for line in user.body)
        return is_short and any(child.look.kind == "text" for child in value.children)
    is_of_names = any(child.look.kind == "text" for child in value.children)
    return isinstance(tree.parent(user), ast.DictComp) or is_of_names


def _outermost(flow: Flow, own: Value, twin: Value) -> Pair:
    """The calls of a helper that gives back nothing but what it fitted, as a vocabulary."""
    calls = zip(callers_of(flow, own), callers_of(flow, twin), strict=False)
    for call, other in list(calls)[1:2]:
        is_table = call.look.kind == "dict" and call.shape[0] >= MIN_ROWS / 2
        is_object = call.look.kind == "object" and call.look.type.endswith(("Vocab", "Scaler"))
        if call.node is not other.node and (is_table or is_object):
            return call, other
    return own, twin


def _fitted_once(flow: Flow, pairs: Sequence[Pair]) -> Iterator[Edit]:
    description = "use what was fitted on the training rows"
    pairs = list(dict.fromkeys(_outermost(flow, *pair) for pair in pairs))
    if all(own.node is twin.node for own, twin in pairs):
        yield edit(description, *_through_a_parameter(flow, pairs))
        return
    changes: list[Change] = []
    for own, twin in pairs:
        node, receiver = own.node, tree.receiver(twin.node)
        if tree.scope(node) is not tree.scope(twin.node) and not isinstance(
            tree.scope(twin.node), ast.Module
        ):
            return
        if _name(own) in _FITS and isinstance(node, ast.Call) and receiver is not None:
            name, naming = _known_as(receiver, "fitted")
            applied = f"{name}.transform({', '.join(map(tree.text, node.args[:1]))})"
            changes += [*naming, Replace(node, applied if _name(own) != "fit" else name)]
        elif _name(own) not in ("factorize", "codes"):
            name, naming = _known_as(twin.node, f"training_{_name(twin) or 'names'}")
            changes += [*naming, Replace(node, name)]
    yield edit(description, *changes)


def _known_as(node: ast.AST, wish: str) -> tuple[str, list[Change]]:
    """By the name that it has, unless that is given to something else later."""
    target = tree.target(node) if isinstance(tree.parent(node), ast.Assign) else None
    if isinstance(target, ast.Name):
        stores = [n for n in tree.find(tree.scope(node), ast.Name) if isinstance(n.ctx, ast.Store)]
        if sum(store.id == target.id for store in stores) == 1:
            return target.id, []
    return named(node, wish)


def _through_a_parameter(flow: Flow, pairs: Sequence[Pair]) -> list[Change]:
    """A helper that prepares each split is also handed the training rows, to fit on."""
    own, twin = pairs[0]
    function = tree.enclosing(own.node, ast.FunctionDef)
    trained = next(iter(list(callers_of(flow, twin))[1:]), None)
    if function is None or trained is None:
        return []
    given = [name for name in parameters(function) if name not in ("self", "cls")]
    used = [n for n in given if any(_reads(value, n) for value, _ in pairs)]
    source = tree.argument(trained.node, given.index(used[0]), used[0]) if len(used) == 1 else None
    # A call might give other rows when it is made again.
    if source is None or tree.find(source, ast.Call):
        return []
    name = fresh(function, "fitted_on")
    changes: list[Change] = []
    for value, _ in pairs:
        code = _inlined(value, used[0], name)
        if _name(value) == "fit_transform" and isinstance(value.node, ast.Call):
            fitted = code.replace(".fit_transform(", ".fit(", 1)
            code = f"{fitted}.transform({tree.text(value.node.args[0])})"
        elif _name(value) in ("codes", "factorize"):
            return []
        changes.append(Replace(value.node, code))
    for call in flow.code.calls(called_as(function)):
        changes.append(Keyword(call, name, tree.text(source)))
    return [*changes, Parameter(function, name)]


def _local(value: Value) -> Value | None:
    """Where a variable's value was computed, if that was in the same function."""
    origin = value.origin
    is_own = tree.scope(origin.node) is tree.scope(value.node) and origin is not value
    is_plain = isinstance(origin.node, ast.expr) and not isinstance(origin.node, ast.Name)
    return (
        origin if is_own and is_plain and isinstance(value.node, ast.Name | ast.Attribute) else None
    )


def _reads(value: Value, parameter: str) -> bool:
    if (origin := _local(value)) is not None:
        return _reads(origin, parameter)
    is_it = any(name.id == parameter for name in tree.find(value.node, ast.Name))
    return is_it or any(_reads(part, parameter) for part in value.operands)


def _inlined(value: Value, old: str, new: str) -> str:
    """An expression in terms of its function's parameters, with one of them renamed."""
    if (origin := _local(value)) is not None and _reads(origin, old):
        return _inlined(origin, old, new)
    texts: dict[ast.AST, str] = {n: new for n in tree.find(value.node, ast.Name) if n.id == old}
    parts = (part for part in value.operands if tree.holds(value.node, part.node))
    return substituted(value.node, texts | {part.node: _inlined(part, old, new) for part in parts})
