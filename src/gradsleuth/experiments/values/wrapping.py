"""Does narrow integer arithmetic again in a wide type, to see whether it wrapped around."""

import ast
from typing import Any

import numpy as np
import torch

from gradsleuth.experiments.values.inspector import Inspector
from gradsleuth.experiments.values.lineage import Operation
from gradsleuth.experiments.values.looks import NUMBERS, Numbers, numbers_of
from gradsleuth.trace.contents import Wrapped

_NARROW = ("int8", "uint8", "int16", "uint16", "int32", "uint32")
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Pow: np.power,
}
_FUNCTIONS: dict[str, Any] = {"square": np.square, "pow": np.power, "power": np.power}
_FUNCTIONS |= {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}
# So many of the first rows of a large array are enough, with at most so many elements.
ROWS, MAX_ELEMENTS = 16, 1 << 18


class Wrapping(Inspector):
    name = "wrapping"

    def on_operation(self, operation: Operation) -> None:
        look = operation.made.look
        if look is None or look.dtype not in _NARROW or not look.shape:
            return
        if (exact := _exact(operation, look.shape)) is not None:
            limits = np.iinfo(look.dtype)
            if share := float(np.mean((exact < limits.min) | (exact > limits.max))):
                self.write(Wrapped(operation.result.id, share))


def _exact(operation: Operation, shape: tuple[int, ...]) -> Numbers | None:
    node = operation.result.node

    def wide(part: ast.expr) -> Any:
        seen = operation.of(part)
        return _widened(seen.value if seen else getattr(part, "value", None), shape)

    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add | ast.Sub):
        after, change = wide(node.target), wide(node.value)
        is_written = operation.operands[0].value is operation.result.value
        # The old contents are gone, but undoing the change wraps exactly where making it did.
        undo = np.subtract if isinstance(node.op, ast.Add) else np.add
        return _applied(undo, [after, change]) if is_written else None
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return _applied(_OPERATORS[type(node.op)], [wide(node.left), wide(node.right)])
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return None
    name, is_method = node.func.attr, operation.operands[0].look is not None
    given = [node.func.value, *node.args] if is_method else node.args
    if name == "diff" and given:
        axis = next((k.value for k in node.keywords if k.arg in ("axis", "dim")), None)
        at, seen = getattr(axis, "value", -1), operation.of(given[0])
        whole = _widened(seen.value, seen.look.shape) if seen and seen.look else None
        return np.diff(whole, axis=at) if whole is not None and type(at) is int else None
    return _applied(_FUNCTIONS[name], list(map(wide, given))) if name in _FUNCTIONS else None


def _applied(function: np.ufunc, operands: list[Any]) -> Numbers | None:
    if len(operands) != function.nin or any(operand is None for operand in operands):
        return None
    return np.asarray(function(*operands))


def _widened(value: Any, shape: tuple[int, ...]) -> Numbers | None:
    if issubclass(type(value), NUMBERS):
        return np.asarray(value, np.float64)
    if not issubclass(type(value), np.ndarray | torch.Tensor):
        return None
    is_long = len(value.shape) == len(shape)
    part = value[: ROWS if len(shape) > 1 else MAX_ELEMENTS] if is_long else value
    size = int(np.prod(part.shape))
    numbers = numbers_of(part, MAX_ELEMENTS) if size <= MAX_ELEMENTS else None
    return None if numbers is None else numbers.reshape(tuple(part.shape))
