"""What a stretch of the user's code does, apart from its names and its layout."""

import ast
from collections import Counter
from collections.abc import Iterable

from gradsleuth.rules.flow.graph import Value, in_order
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.scoring.steps import HANDS_ON
from gradsleuth.source import tree

# An operation, the constants that it is given, and the shape of a row of its result.
Step = tuple[str, tuple[object, ...], tuple[int, ...]]
_PASSED_ON = (HANDS_ON - {"Subscript"}) | {"JoinedStr", "FormattedValue", "format", "print"}
_LIBRARIES = ("sklearn.", "torchmetrics.", "scipy.", "torch.nn.")
_VARIABLES = (ast.Name, ast.Attribute, ast.arg)


def steps_of(values: Iterable[Value]) -> dict[Value, Step]:
    """One for each expression that computes something, by the first value that it made."""
    first: dict[ast.AST, Value] = {}
    for value in in_order(values):
        name = operation(value.node)
        # These give back one of the things that they were given.
        if name in ("max", "min") or not (value.is_read or name in _PASSED_ON):
            first.setdefault(value.node, value)
    return {
        value: (_library_call(value) or operation(value.node), _constants(value), value.shape[1:])
        for value in first.values()
    }


def recipe_of(values: Iterable[Value]) -> Counter[Step]:
    return Counter(steps_of(values).values())


def _library_call(value: Value) -> str:
    """By its own name, whatever it was imported as."""
    return value.made.callee if value.made.callee.startswith(_LIBRARIES) else ""


def _constants(value: Value) -> tuple[object, ...]:
    """Its literals, and its variables that hold a setting. Naming a literal changes nothing."""
    found: list[object] = []
    waiting = list(ast.iter_child_nodes(value.node))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.keyword | ast.Slice | ast.Tuple | ast.UnaryOp):
            waiting += ast.iter_child_nodes(node)
            found += [node.arg] if isinstance(node, ast.keyword) else []
            found += [(not node.lower, not node.upper)] if isinstance(node, ast.Slice) else []
        elif (number := tree.number(node)) is not None:
            found.append(float(number))
        elif isinstance(node, ast.Constant):
            found.append(node.value)
        elif (operand := value.operand(node)) is not None and _is_setting(operand.origin):
            found.append(operand.look.digest if operand.look.kind == "text" else operand.look.mean)
    return tuple(found)


def _is_setting(value: Value) -> bool:
    is_given = all(parent.look.kind in ("object", "dict") for parent in value.parents)
    is_named = isinstance(value.node, (*_VARIABLES, ast.Subscript))
    return value.look.kind in ("number", "text") and is_named and is_given
