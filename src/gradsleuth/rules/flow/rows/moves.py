"""An input is flipped, turned or shifted, and its label does not follow."""

import ast
import re
from collections.abc import Iterator
from itertools import product

from gradsleuth.findings import Finding
from gradsleuth.rules.flow.graph import Flow, Value, in_order
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, UNLIKELY, Lead, lead
from gradsleuth.rules.flow.rows.paths import (
    carriers,
    once_each,
    results,
    sides,
    trail,
)
from gradsleuth.rules.flow.rows.spelling import (
    callers_of,
    holder_before,
    is_random,
    named,
    substituted,
)
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Before, Change, Replace, edit
from gradsleuth.source.names import fresh

_MOVES = ("flip", "fliplr", "flipud", "hflip", "vflip", "rot90", "roll", "rotate")
# What runs more often is done to each batch or row, and not once to the data.
MIN_RUNS = 8
# With a mirrored coordinate wrong in half of the rows, no model reaches this skill.
WELL_LEARNT = 0.85
_RESEEDS = re.compile(r"seed\(|set_?(rng_)?state\(|\.state = ")
_AUGMENTER = re.compile(r"(?i)transform|aug|flip|crop|rotat|affine|^tfm?s?$")


def one_sided_moves(flow: Flow) -> Iterator[Lead]:
    side = sides(flow)[0]
    inputs, labels = results(side.inputs - side.labels), results(side.labels - side.inputs)
    given, met = flow.used_as("input"), flow.used_as("labels")
    # With no steps of its own the label is the unmoved input, and to move it back is the task.
    if not given or not met or not labels:
        return
    inputs, labels = _with_their_moves(flow, inputs, labels)
    moves, followed = ([v for v in once_each(s) if _moves(flow, v)] for s in (inputs, labels))
    mirrored = [value for value in once_each(labels) if _mirrored_columns(value.node)]
    is_map = len(met[0].shape) > 2 and met[0].shape[-2:] == given[0].shape[-2:]
    if is_map and (apart := list(_drawn_apart(flow, inputs, labels))):
        yield from apart
    elif moves and mirrored:
        yield from _wrong_coordinate(flow, moves[0], mirrored[0])
    elif moves and followed:
        yield from _moved_otherwise(flow, moves, followed)
    elif moves:
        likelihood = LIKELY if is_map else POSSIBLE if "float" in met[0].look.dtype else UNLIKELY
        yield _left_behind(flow, moves, labels if is_map else [], likelihood)


def _with_their_moves(flow: Flow, *paths: list[Value]) -> list[list[Value]]:
    """A move that is made by chance is seldom made to a row that was traced all the way."""
    given = {value.origin for value in flow.used_as("input")}
    nodes = [{value.node for value in path} for path in paths]
    found = [list(path) for path in paths]
    for node in (*flow.nodes(ast.Call), *flow.nodes(ast.Subscript)):
        for move in (v for v in flow.at(node)[:MIN_RUNS] if _moves(flow, v) and not v.made.no_grad):
            behind = results(trail(carriers(move)[:1]))
            owners = (n for v in reversed(behind) for n, own in enumerate(nodes) if v.node in own)
            if given.isdisjoint(behind) and (side := next(owners, None)) is not None:
                found[side].append(move)
    return [in_order(set(path)) for path in found]


def _moves(flow: Flow, value: Value) -> bool:
    slices = tree.find(getattr(value.node, "slice", None), ast.Slice)
    is_move = tree.called(value.node) in _MOVES or any(tree.number(s.step) == -1 for s in slices)
    if not is_move or not value.is_array or not carriers(value):
        return False
    is_helper = isinstance(getattr(value.node, "func", None), ast.Name) and flow.calls_user(
        value.node
    )
    return flow.runs(value.node) >= MIN_RUNS and not is_helper


def _unfollowed(flow: Flow, at: ast.AST, move: ast.AST, seen: str) -> Finding:
    return finding(
        "warning",
        "an augmentation moves the inputs, and their labels do not follow",
        flow.span(at, "the inputs and the labels part here"),
        flow.span(move, "the inputs are moved here"),
        seen=seen,
        help="give each label the same flips and shifts as its input, or leave out those that "
        "change what the label should be",
    )


def _left_behind(flow: Flow, moves: list[Value], masks: list[Value], likelihood: float) -> Lead:
    edits, at = [], moves[0]
    for step in callers_of(flow, moves[0]):
        image = next((part for part in step.operands if part.is_array), None)
        if image is None or not (held := holder_before(masks, step)):
            continue
        at, target = step, tree.target(step.node)
        if step is moves[0]:
            same = After(step.node, f"{held[0]} = {substituted(step.node, {image.node: held[0]})}")
            edits.append(edit(f"move `{held[0]}` too", same))
        elif target is not None and held[1].shape == image.shape and image.look.kind == "tensor":
            both = f"torch.stack([{tree.text(image.node)}, {held[0]}])"
            code = f"{tree.text(target)}, {held[0]} = {substituted(step.node, {image.node: both})}"
            edits.append(edit("move both together", Replace(tree.statement(step.node), code)))
        break
    inner = {move.node: carriers(move)[0].node for move in moves}
    outer = [node for node in inner if node not in inner.values()]
    edits.append(edit("leave it out", *(Replace(n, tree.text(_within(n, inner))) for n in outer)))
    seen = f"{flow.quote(moves[0].node)} moves the inputs, and nothing moves the labels"
    return lead(_unfollowed(flow, at.node, moves[0].node, seen), likelihood, edits)


def _within(node: ast.AST, inner: dict[ast.AST, ast.AST]) -> ast.AST:
    return _within(inner[node], inner) if node in inner else node


def _moved_otherwise(flow: Flow, moves: list[Value], followed: list[Value]) -> Iterator[Lead]:
    def form(value: Value, data: str = "_") -> str:
        return substituted(value.node, {carriers(value)[0].node: data})

    def axes(value: Value) -> list[object]:
        numbers = map(tree.number, [*tree.find(value.node, ast.UnaryOp), *_bare(value.node)])
        return [n if n is None or n < 0 else n - len(value.shape) for n in numbers]

    for move, other in zip(moves, followed, strict=False):
        is_alike = form(move) == form(other) or (axes(move) and axes(move) == axes(other))
        if not is_alike and move.shape[-2:] == other.shape[-2:]:
            seen = (
                f"the inputs get {flow.quote(move.node)}, and the labels {flow.quote(other.node)}"
            )
            same = Replace(other.node, form(move, tree.text(carriers(other)[0].node)))
            found = _unfollowed(flow, other.node, move.node, seen)
            yield lead(found, POSSIBLE, [edit("move both alike", same)])


def _bare(node: ast.AST) -> list[ast.Constant]:
    constants = tree.find(node, ast.Constant)
    return [one for one in constants if not isinstance(tree.parent(one), ast.UnaryOp)]


def _mirrored_columns(node: ast.AST) -> list[ast.Constant]:
    """Both `1`s in `points[rows, 1] = size - points[rows, 1]`."""
    if not isinstance(node, ast.Assign) or not isinstance(node.value, ast.BinOp | ast.UnaryOp):
        return []
    picks = [s.slice for s in tree.find(node, ast.Subscript)]
    last = [pick.elts[-1] if isinstance(pick, ast.Tuple) else pick for pick in picks]
    columns = [one for one in last if isinstance(one, ast.Constant) and one.value in (0, 1)]
    is_mirror = isinstance(node.value.op, ast.Sub | ast.USub)
    return columns if is_mirror and len(columns) == 2 else []


def _wrong_coordinate(flow: Flow, move: Value, mirror: Value) -> Iterator[Lead]:
    """Which column is which cannot be told, so only a model that struggles raises the question."""
    training = flow.run.main_training
    if training is None or (training.skill or 0) >= WELL_LEARNT:
        return
    columns = _mirrored_columns(mirror.node)
    other = [Replace(column, "1" if column.value == 0 else "0") for column in columns]
    seen = f"{flow.quote(move.node)} flips one axis, and column {columns[0].value!r} is mirrored"
    found = _unfollowed(flow, mirror.node, move.node, seen)
    yield lead(found, POSSIBLE, [edit("mirror the other coordinate", *other)])


def _drawn_apart(flow: Flow, inputs: list[Value], labels: list[Value]) -> Iterator[Lead]:
    """Both get the same augmentation, each with a draw of its own."""
    ours, theirs = (
        [step for v in once_each(side) for step in _augmentations(flow, v)]
        for side in (inputs, labels)
    )
    for (first, draw), (second, other) in product(ours, theirs):
        is_near = first is not second and tree.scope(first) is tree.scope(second)
        if not is_near or _action(first) != _action(second) or (draw is other is not None):
            continue
        if _RESEEDS.search(ast.unparse(tree.scope(first))):
            continue
        first, second = sorted((first, second), key=tree.start)
        seen = "the input and its label are augmented one after the other, each by its own draw"
        found = _unfollowed(flow, second, first, seen)
        yield lead(
            found, LIKELY, [edit("give both the same draw", *_one_draw(first, second, draw))]
        )
        return


def _augmentations(flow: Flow, value: Value) -> Iterator[tuple[ast.AST, Value | None]]:
    """The code that moves a value by chance, with the draw unless a library makes that."""
    if not _moves(flow, value):
        is_called = _AUGMENTER.search(tree.called(value.node)) and len(value.shape) > 1
        yield from [(value.node, None)] * bool(is_called and flow.runs(value.node) >= MIN_RUNS)
        return
    calls, choice = list(callers_of(flow, value)), tree.enclosing(value.node, ast.If)
    own = tree.statement(value.node) if choice is None else choice
    draws = (v for call in tree.find(own, ast.Call) for v in flow.at(call)[:1] if is_random(v))
    if draw := next(draws, None):
        yield own, draw
    for call in calls[1:2]:
        parts = tree.find(tree.scope(value.node), ast.Call)
        inner = (
            v for part in parts for v in flow.at(part) if is_random(v) and v.order < call.order
        )
        if draw := max(inner, key=lambda v: v.order, default=None):
            yield call.node, draw


def _action(node: ast.AST) -> list[str]:
    return [
        tree.called(call)
        for call in ([node] if isinstance(node, ast.Call) else tree.find(node, ast.Call))
    ]


def _one_draw(first: ast.AST, second: ast.AST, draw: Value | None) -> list[Change]:
    if isinstance(first, ast.If) and isinstance(second, ast.If):
        name, naming = named(first.test, "moved")
        return [*naming, Replace(second.test, name)]
    state, source = fresh(first, "state"), draw.made.callee if draw else "torch"
    owner = tree.text(tree.receiver(draw.node) or draw.node) if draw else ""
    if "Generator" in source and source.startswith("numpy"):
        kept, restored = f"{owner}.bit_generator.state", f"{owner}.bit_generator.state = {state}"
    elif source.startswith("torch"):
        kept, restored = "torch.get_rng_state()", f"torch.set_rng_state({state})"
    else:
        word = "_state" if source.startswith("numpy") else "state"
        kept, restored = f"{owner}.get{word}()", f"{owner}.set{word}({state})"
    if tree.statement(first) is not tree.statement(second):
        return [Before(first, f"{state} = {kept}"), Before(second, restored)]
    name = fresh(first, "augmented")
    code = f"{state} = {kept}\n{name} = {tree.text(first)}\n{restored}"
    return [Before(first, code), Replace(first, name)]
