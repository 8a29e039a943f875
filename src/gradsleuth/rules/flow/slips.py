"""Slips of one token: for an expression that ran, the others that it might have been."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.rules.flow.graph import Flow, Value, descendants, once
from gradsleuth.rules.flow.operations import CASTS, RESHAPES, back_through
from gradsleuth.rules.flow.rows.paths import sides
from gradsleuth.rules.flow.variables import are_alike, identifier, is_read, loads, variables_of
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Edit, Keyword, Replace, edit, exchange

_SIBLINGS = {
    "mean": "sum",
    "max": "min",
    "amax": "amin",
    "argmax": "argmin",
    "maximum": "minimum",
    "softmax": "log_softmax",
    "sin": "cos",
    "triu": "tril",
    "sigmoid": "logsigmoid",
    "zeros_like": "ones_like",
    "zeros": "ones",
    "rand": "randn",
    "rand_like": "randn_like",
    "cumsum": "cumprod",
    "std": "var",
}
_SIBLINGS |= {other: name for name, other in _SIBLINGS.items()}
_OPPOSITES: dict[type, type] = {ast.Add: ast.Sub, ast.Mult: ast.Div, ast.Eq: ast.NotEq}
_OPPOSITES |= {ast.Lt: ast.Gt, ast.LtE: ast.GtE}
_OPPOSITES |= {other: operator for operator, other in _OPPOSITES.items()}
# These keep the shape, and one too many is a common slip.
_SQUASHES = (
    "relu",
    "sigmoid",
    "tanh",
    "softmax",
    "log_softmax",
    "abs",
    "exp",
    "log",
    "sqrt",
    "detach",
)
_ALONG_AN_AXIS = (
    *("softmax", "log_softmax", "logsumexp", "cumsum", "flip", "gather"),
    *("mean", "sum", "max", "amax", "norm", "std", "var"),
)
_MEANINGFUL = ("keepdim", "keepdims", "batch_first", "log_target", "log_input", "align_corners")
_AXIS = ("dim", "axis", "dims")
_SYMMETRIC = ("mse_loss", "mseloss", "l1_loss", "l1loss", "maximum", "minimum", "cosine_similarity")


@dataclass(frozen=True)
class Slip:
    node: ast.AST
    # How common such a slip is, from 0 to 1.
    weight: float
    edit: Edit


def _slip(node: ast.AST, weight: float, new: str, *also: Change) -> Slip:
    old = tree.text(node)
    words = f"write `{new}` for `{old}`" if "\n" not in old + new else "change this expression"
    return Slip(node, weight, edit(words, Replace(node, new), *also))


def slips_of(flow: Flow, value: Value, near_loss: bool) -> Iterator[Slip]:
    node = value.node
    if isinstance(node, ast.BinOp | ast.Compare | ast.UnaryOp) and value.is_array:
        yield from _operators(value, near_loss)
    elif isinstance(node, ast.Call) and value.look.kind in ("tensor", "array", "list"):
        yield from _axes(value, node)
        yield from _functions(value, node, near_loss)
        yield from _arguments(value, node)
        yield from _switches(node)
    elif isinstance(node, ast.Subscript) and value.is_array:
        yield from _indices(node)
    elif isinstance(node, ast.Assign | ast.AugAssign):
        yield from _stores(node)
    elif isinstance(node, ast.Attribute) and node.attr in ("T", "mT"):
        yield from [_slip(node, 0.5, tree.text(node.value))] * (len(set(value.shape[-2:])) == 1)
    elif is_read(node) and value.is_array and not isinstance(tree.parent(node), ast.Assign):
        yield from _variables(flow, value)
    if isinstance(tree.parent(node), ast.Assign):
        yield from _unpacking(flow, node)
        yield from _skip_connections(flow, value)


def _operators(value: Value, near_loss: bool) -> Iterator[Slip]:
    node = value.node
    if isinstance(node, ast.UnaryOp):
        yield _slip(node, 0.8, tree.text(node.operand))
    elif isinstance(node, ast.Compare) and (other := _OPPOSITES.get(type(node.ops[0]))):
        yield _slip(node, 0.8, ast.unparse(ast.Compare(node.left, [other()], node.comparators)))
    elif isinstance(node, ast.BinOp):
        yield from _arithmetic(value, node, near_loss)


def _arithmetic(value: Value, node: ast.BinOp, near_loss: bool) -> Iterator[Slip]:
    left, operator, right = node.left, node.op, node.right
    is_number = [not (operand := value.operand(s)) or not operand.shape for s in (left, right)]
    is_squared = isinstance(getattr(tree.parent(node), "op", None), ast.Pow)
    if isinstance(operator, ast.Sub) and tree.number(left) == 1:
        yield _slip(node, 0.6, tree.text(right))
        return
    if isinstance(operator, ast.Sub | ast.Div) and len(set(is_number)) == 1 and not is_squared:
        yield _slip(node, 0.85 if near_loss else 0.3, ast.unparse(ast.BinOp(right, operator, left)))
    if isinstance(operator, ast.Add | ast.Sub):
        new = ast.BinOp(left, _OPPOSITES[type(operator)](), right)
        yield _slip(node, 0.8 if near_loss else 0.3, ast.unparse(new))
    elif isinstance(operator, ast.Mult | ast.Div) and any(is_number):
        scaled, factor = (
            (right, left) if isinstance(operator, ast.Mult) and not is_number[1] else (left, right)
        )
        new = ast.BinOp(scaled, _OPPOSITES[type(operator)](), factor)
        # A literal factor is a matter of tuning.
        yield from [_slip(node, 0.6, ast.unparse(new))] * (tree.number(factor) is None)


def _axes(value: Value, call: ast.Call) -> Iterator[Slip]:
    data = next((operand for operand in value.operands if operand.is_array), None)
    is_method = data is not None and data.node is tree.receiver(call)
    position = (0 if is_method else 1) if tree.called(call) in _ALONG_AN_AXIS else None
    given = tree.argument(call, position, *_AXIS)
    given = (
        given.elts[0] if isinstance(given, ast.List | ast.Tuple) and len(given.elts) == 1 else given
    )
    if data is None or given is None or (axis := tree.number(given)) is None or not data.shape:
        return
    sizes, axis = data.shape, int(axis) % len(data.shape)
    for other in range(len(sizes))[::-1]:
        if (
            other != axis
            and sizes[other] > 1
            and (value.shape == sizes or sizes[other] == sizes[axis])
        ):
            words = f"work along axis {other}, and not {axis}"
            yield Slip(call, 0.9 if other else 0.3, edit(words, Replace(given, str(other))))


def _functions(value: Value, call: ast.Call, near_loss: bool) -> Iterator[Slip]:
    name, data = tree.called(call), next((o for o in value.operands if o.is_array), None)
    if name in _SIBLINGS and isinstance(call.func, ast.Attribute):
        # The scale of the whole loss is a matter of the learning rate.
        weight = 0.2 if name in ("mean", "sum") and not value.shape else 0.55
        yield _slip(call.func, weight, f"{tree.atom(call.func.value)}.{_SIBLINGS[name]}")
    layer = value.made.callee.rpartition(".")[2].lower().replace("logs", "log_s")
    if data is not None and data.shape == value.shape and {name, layer} & set(_SQUASHES):
        is_hidden = name in ("relu", "tanh") and not near_loss
        yield _slip(call, 0.1 if is_hidden else 0.65, tree.text(data.node))
    if name in ("topk", "sort", "argsort"):
        option = "largest" if name == "topk" else "descending"
        given = tree.argument(call, None, option)
        now = getattr(given, "value", name == "topk")
        yield Slip(
            call, 0.6, edit(f"pass `{option}={not now}`", Keyword(call, option, str(not now)))
        )


def _arguments(value: Value, call: ast.Call) -> Iterator[Slip]:
    given = [operand for node in call.args if (operand := value.operand(node)) and operand.is_array]
    for one, other in itertools.combinations(given, 2):
        if are_alike(one, other) and not value.made.callee.lower().endswith(_SYMMETRIC):
            a, b = tree.text(one.node), tree.text(other.node)
            changes = exchange(one.node, other.node)
            yield Slip(call, 0.85, edit(f"swap the arguments `{a}` and `{b}`", *changes))


def _switches(call: ast.Call) -> Iterator[Slip]:
    for keyword in call.keywords:
        now = getattr(keyword.value, "value", None)
        if isinstance(now, bool) and keyword.arg in _MEANINGFUL:
            words = f"pass `{keyword.arg}={not now}`"
            yield Slip(call, 0.5, edit(words, Replace(keyword.value, str(not now))))


def _unpacking(flow: Flow, node: ast.AST) -> Iterator[Slip]:
    """Two results of the model's that have one shape may have been taken in the other order."""
    parts = filter(None, map(flow.first, getattr(tree.target(node), "elts", ())))
    for one, other in itertools.combinations(parts, 2):
        if one.look.grad and other.look.grad and are_alike(one, other):
            a, b = tree.text(one.node), tree.text(other.node)
            changes = exchange(one.node, other.node)
            yield Slip(node, 0.6, edit(f"exchange `{a}` and `{b}`", *changes))


def _other_indices(node: ast.Subscript) -> Iterator[tuple[ast.expr, int]]:
    for index in node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]:
        if (number := tree.number(index)) is not None:
            others = {0: (-1, 1), -1: (0,), 1: (0, 2)}.get(int(number), (int(number) - 1,))
            yield from ((index, other) for other in others)


def _indices(node: ast.Subscript) -> Iterator[Slip]:
    for index, other in _other_indices(node):
        words = f"take item {other}, and not {tree.text(index)}"
        yield Slip(node, 0.7, edit(words, Replace(index, str(other))))


def _stores(node: ast.Assign | ast.AugAssign) -> Iterator[Slip]:
    target = node.targets[0] if isinstance(node, ast.Assign) else node.target
    if isinstance(node, ast.AugAssign) and (other := _OPPOSITES.get(type(node.op))):
        yield _slip(node, 0.6, ast.unparse(ast.AugAssign(node.target, other(), node.value)))
    if isinstance(target, ast.Subscript):
        twins = [part for part in tree.find(node, ast.Subscript) if tree.same(part, target)]
        for choices in zip(*map(_other_indices, twins), strict=True):
            changes = (Replace(index, str(other)) for index, other in choices)
            yield Slip(node, 0.8, edit(f"change item {choices[0][1]}", *changes))


def _variables(flow: Flow, read: Value) -> Iterator[Slip]:
    """Another variable of the same shape. No label may become an input, nor an input a label."""
    live, old = variables_of(flow).live_at(read), identifier(read.node)
    scope, answers = tree.scope(read.node), _answers(flow)
    inputs = _inputs(flow)
    others = [
        (name, value)
        for name, value in reversed(live.items())
        if name not in (old, "_") and are_alike(value, read) and value.origin is not read.origin
        if value.origin not in (inputs if read.origin in answers else answers)
        if value.made.step == read.made.step or value.origin in flow.behind_loss
    ]
    twice = len(loads(tree.statement(read.node), old)) > 1
    for name, value in others[:2]:
        # One of two variables that should each be read once is then read twice.
        is_neglected = len(loads(scope, name)) < len(loads(scope, old))
        is_newer = value.origin.order > read.origin.order
        weight = 0.3 + 0.25 * is_neglected + 0.25 * is_newer + 0.15 * twice
        yield _slip(read.node, weight, name)


@once
def _inputs(flow: Flow) -> set[Value]:
    """The training's inputs, at every stage."""
    return {value.origin for value in (*flow.used_as("input"), *sides(flow)[0].inputs)}


@once
def _answers(flow: Flow) -> set[Value]:
    """The labels at every stage, what is made from them, and all that is held out."""
    held_out = [*flow.used_as("input", True), *flow.used_as("labels", True)]
    labels = [value.origin for value in (*flow.used_as("labels"), *held_out)]
    # A model that computes its own loss is given the labels as one more input.
    labels += (back_through(value, RESHAPES | CASTS) for value in flow.used_as("labels"))
    training = sides(flow)[0]
    earlier = {value.origin for value in training.labels} - {v.origin for v in training.inputs}
    return descendants(labels) | earlier


def _skip_connections(flow: Flow, value: Value) -> Iterator[Slip]:
    """`x = f(x)`, beside a statement of the form `x = x + g(x)`."""
    own = tree.statement(value.node)
    name = identifier(own.targets[0]) if isinstance(own, ast.Assign) else ""
    reads = [read for node in loads(value.node, name) for read in flow.at(node)[:1]]

    def skips(statement: ast.stmt) -> bool:
        sums = (node for node in tree.find(statement, ast.BinOp) if isinstance(node.op, ast.Add))
        return any(name in (identifier(node.left), identifier(node.right)) for node in sums)

    if not (reads and are_alike(reads[0], value) and value.look.grad) or skips(own):
        return
    if any(map(skips, tree.block(own))):
        # The sum of a block that ends in a norm goes inside the norm.
        is_norm = value.made.callee.endswith("Norm") and isinstance(value.node, ast.Call)
        inner = value.node.args[0] if is_norm else value.node  # type: ignore[attr-defined]
        yield from [_slip(inner, 0.95, f"{name} + {tree.text(inner)}")] * (
            identifier(inner) != name
        )
