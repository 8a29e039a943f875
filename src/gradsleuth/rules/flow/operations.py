"""A value as an operation: what was done, to which array, along which axes, by which layer.

`x.sum(1)`, `torch.sum(x, dim=1)` and `np.sum(x, axis=1)` all read alike here.
"""

import ast
import math
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow, Value, once
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Keyword, Replace

CASTS = frozenset(
    {"float", "double", "half", "long", "int", "short", "byte", "bool", "to", "type", "astype"}
)
# These give the same numbers, in the same shape.
COPIES = frozenset(
    {"clone", "copy", "contiguous", "detach", "cpu", "cuda", "numpy", "to_numpy", "values"}
    | {"tensor", "as_tensor", "from_numpy", "array", "asarray", "ascontiguousarray"}
)
RESHAPES = frozenset(
    {"reshape", "view", "reshape_as", "view_as", "flatten", "unflatten", "ravel"}
    | {"squeeze", "unsqueeze", "expand_dims", "Flatten", "Unflatten"}
)
PERMUTATIONS = frozenset(
    {"T", "mT", "t", "transpose", "swapaxes", "permute", "movedim", "moveaxis"}
)
REDUCTIONS = frozenset(
    {"sum", "mean", "std", "var", "max", "min", "amax", "amin", "norm", "logsumexp", "prod"}
)
PRODUCTS = frozenset({"MatMult", "matmul", "bmm", "mm"})
# In these the axis is not the first argument after the array.
_AXIS_POSITION = {"norm": 1, "normalize": 1, "roll": 1, "repeat": 1, "repeat_interleave": 1}
_AXIS_POSITION |= {"cosine_similarity": 1}
_AXIS_KEYWORDS = ("dim", "axis", "dims")
_DRAWS = ("rand", "randn", "randint", "random", "normal", "standard_normal", "uniform", "poisson")
_LAYERS = "torch.nn.modules."


def operation(node: ast.AST) -> str:
    """`sum` for a call of that name, `Div` for a division, `Eq` for `==`, or the kind of node."""
    if isinstance(node, ast.BinOp | ast.AugAssign | ast.UnaryOp):
        return type(node.op).__name__
    if isinstance(node, ast.Compare):
        return type(node.ops[0]).__name__
    return tree.called(node) or type(node).__name__


def name_of(value: Value) -> str:
    """`sum` for a call, `T` for an attribute, `Add` for an operator, `LSTM` for a layer's call."""
    node = value.node
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.AugAssign):
        return operation(node)
    if is_layer_call(value):
        return value.made.callee.rpartition(".")[2]
    return node.attr if isinstance(node, ast.Attribute) else tree.called(node)


def is_layer_call(value: Value) -> bool:
    callee = value.made.callee
    return callee.startswith(_LAYERS) and callee.rpartition(".")[2][:1].isupper()


@once
def computed(flow: Flow) -> list[Value]:
    """One result of each expression that computed something: in training, if it took part."""
    chosen: dict[ast.AST, Value] = {}
    for value in flow.values:
        if not value.is_read:
            known = chosen.setdefault(value.node, value)
            if known not in flow.behind_loss and value in flow.behind_loss:
                chosen[value.node] = value
    return list(chosen.values())


def named(flow: Flow, *names: str) -> list[Value]:
    return [value for value in computed(flow) if name_of(value) in names]


def is_method(value: Value) -> bool:
    """Whether it is a call of an array's own method."""
    receiver = value.operand(tree.receiver(value.node))
    return receiver is not None and receiver.is_array


def subject(value: Value) -> Value | None:
    """What it worked on."""
    node = value.node
    if isinstance(node, ast.Attribute | ast.Subscript):
        return value.operand(node.value)
    if isinstance(node, ast.Call):
        first = tree.argument(node, 0, "input", "src", "query")
        return value.operand(tree.receiver(node) if is_method(value) else first)
    return value.operands[0] if value.operands else None


def arguments(value: Value) -> list[ast.expr]:
    """The positional ones, after the subject."""
    return value.node.args[not is_method(value) :] if isinstance(value.node, ast.Call) else []


def argument(value: Value, position: int | None, *names: str) -> ast.expr | None:
    """Counted after the subject."""
    return tree.argument(
        value.node, None if position is None else position + (not is_method(value)), *names
    )


def listed(value: Value) -> list[ast.expr]:
    """The sizes or axes of `f(a, b)` and of `f((a, b))`."""
    given = arguments(value)
    return given[0].elts if given and isinstance(given[0], ast.Tuple | ast.List) else given


def number(value: Value, node: ast.AST | None) -> float | None:
    """What a part of its expression was, if that was one number."""
    if (literal := tree.number(node)) is not None:
        return literal
    holder = value.operand(tree.parent(node)) or value
    part = holder.operand(node)
    return part.look.low if part is not None and math.prod(part.shape) == 1 else None


def integers(value: Value, nodes: list[ast.expr]) -> list[int] | None:
    found = [number(value, node) for node in nodes]
    return None if None in found else [int(one or 0) for one in found]


def axis_argument(value: Value) -> ast.expr | None:
    return argument(value, _AXIS_POSITION.get(name_of(value), 0), *_AXIS_KEYWORDS)


def along(value: Value) -> list[int]:
    """The axes of its subject that a call names, from 0. Empty if it names none."""
    node, source = axis_argument(value), subject(value)
    if node is None or source is None or not source.shape:
        return []
    found = integers(value, node.elts if isinstance(node, ast.Tuple | ast.List) else [node])
    return [axis % len(source.shape) for axis in found or ()]


def with_axis(value: Value, axis: int) -> Change:
    assert isinstance(value.node, ast.Call)
    node = axis_argument(value)
    if node is None:
        return Keyword(value.node, "dim" if value.look.kind == "tensor" else "axis", str(axis))
    return Replace(node, f"[{axis}]" if isinstance(node, ast.Tuple | ast.List) else str(axis))


def arrays_in(value: Value) -> list[Value]:
    return [operand for operand in value.operands if operand.is_array]


def back_through(value: Value, names: frozenset[str]) -> Value:
    """Where it was computed, before any operations of these names."""
    value = value.origin
    while name_of(value) in names and (source := subject(value)) and source.is_array:
        value = source.origin
    return value


def nearby(value: Value, depth: int) -> Iterator[Value]:
    """The value, and the arrays that it came from by so many operations at most, nearest first."""
    level, seen = [value.origin], set()
    for _ in range(depth + 1):
        level = [one for one in dict.fromkeys(level) if one not in seen]
        seen.update(level)
        yield from level
        level = [parent.origin for one in level for parent in one.parents if parent.is_array]


def users(value: Value) -> list[Value]:
    """The operations that were given it, under any name."""
    found, waiting = [], list(value.children)
    while waiting:
        child = waiting.pop()
        if child.is_read:
            waiting += child.children
        else:
            found.append(child)
    return found


def constructor(flow: Flow, call: Value) -> Value | None:
    """Where the layer or the criterion that was called had been built."""
    assert isinstance(call.node, ast.Call)
    if (called := call.operand(call.node.func)) is not None:
        return called.origin if isinstance(called.origin.node, ast.Call) else None
    owner = tree.enclosing(call.node, ast.ClassDef)
    for assignment in tree.find(owner, ast.Assign):
        if tree.same(assignment.targets[0], call.node.func):
            built = flow.first(assignment.value)
            return built.origin if built and isinstance(built.origin.node, ast.Call) else None
    return None


def settings(flow: Flow, call: Value) -> Value | None:
    """The call that holds an operation's options: a layer's constructor, or else itself."""
    return constructor(flow, call) if is_layer_call(call) else call


def is_true(value: Value, node: ast.AST | None) -> bool:
    return bool(node.value if isinstance(node, ast.Constant) else number(value, node))


def is_simulated(node: ast.AST) -> bool:
    """Whether it belongs to code that draws the data. An edit there would change the task."""
    scope = tree.scope(node)
    if getattr(scope, "name", "") in ("__getitem__", "__call__", "forward"):
        return False
    around = scope if isinstance(scope, ast.FunctionDef) else tree.statement(node)
    is_training = bool(tree.calls(around, "backward"))
    return bool(tree.calls(tree.statement(node) if is_training else around, *_DRAWS))
