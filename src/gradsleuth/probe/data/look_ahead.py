"""Finds the labels for an output that leaves torch, in the lines that are about to run.

No hook sees `(predicted == y[test]).mean()` in NumPy. So the next statements are read, and as far
as they only index and rescale arrays, they are worked out here. None of the script's code is run.
"""

import ast
import functools
import itertools
import linecache
import operator
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from gradsleuth.probe.sites import variables_of

MAX_STATEMENTS = 12
MAX_CALLERS = 3
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_CONVERSIONS = {"numpy", "cpu", "detach", "to_numpy", "values", "astype", "float", "long", "int"}
_METHODS = {"argmax", "flatten", "ravel", "reshape", "round", "squeeze"}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True, slots=True)
class Found:
    """The two sides of a comparison, or None where they could not be worked out."""

    guess: torch.Tensor | None = None
    truth: torch.Tensor | None = None


class _Unknown(Exception):
    pass


@dataclass(slots=True)
class _Scope:
    variables: dict[str, Any]
    # The call that is running, and what it will return.
    call: ast.AST
    result: Any
    derived: set[str] = field(default_factory=set)

    def is_derived(self, node: ast.AST) -> bool:
        parts = ast.walk(node)
        return any(n is self.call or getattr(n, "id", None) in self.derived for n in parts)

    def attempt(self, node: ast.expr) -> Any:
        try:
            with sys.modules["numpy"].errstate(all="ignore"):
                return self._value(node)
        except Exception:
            return None

    def _value(self, node: ast.expr | None) -> Any:
        value = self._value
        match node:
            case None:
                return None
            case _ if node is self.call:
                return _inert(self.result)
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return _inert(self.variables[name])
            case ast.Tuple(items):
                return tuple(map(value, items))
            case ast.Slice(lower, upper, step):
                return slice(value(lower), value(upper), value(step))
            case ast.Subscript(whole, index):
                return _inert(value(whole)[value(index)])
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](_array(value(operand)))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _OPERATORS[type(op)](_array(value(left)), _array(value(right)))
            case ast.Call(ast.Attribute(whole, name)) | ast.Attribute(whole, name) if (
                name in _CONVERSIONS
            ):
                return _array(value(whole))
            case ast.Call(ast.Attribute(whole, name), args, keywords) if name in _METHODS:
                given = [*args, *(keyword.value for keyword in keywords)]
                # `np.argmax(scores, 1)` is `scores.argmax(1)`.
                if self.variables.get(getattr(whole, "id", "")) is sys.modules["numpy"]:
                    whole = given.pop(0)
                return getattr(_array(value(whole)), name)(*map(value, given))
        raise _Unknown


def comparison_after(frames: Iterator[FrameType], leaving: torch.Tensor) -> Found | None:
    """What the script will set a tensor against. `frames` are its own, innermost first."""
    result: Any = leaving
    for frame in itertools.islice(frames, MAX_CALLERS):
        call, statements = _statements_from(frame)
        if call is None:
            return None
        scope = _Scope(variables_of(frame), call, result)
        for statement in statements:
            if not scope.is_derived(statement):
                _assign(scope, statement, derived=False)
            elif (found := _comparison_in(scope, statement)) is not None:
                return found
            elif isinstance(statement, ast.Return) and statement.value is not None:
                result = scope.attempt(statement.value)
                break
            else:
                _assign(scope, statement, derived=True)
        else:
            return None
    return None


def as_tensor(values: object) -> torch.Tensor | None:
    """A copy of an array, a column or a list of numbers."""
    try:
        if isinstance(values, torch.Tensor):
            return values.detach()
        array = _array(_inert(values))
        kind = {"f": "float32", "i": "int64", "u": "int64", "b": "bool"}[array.dtype.kind]
        return torch.from_numpy(array.astype(kind)) if array.ndim else None
    except (_Unknown, KeyError, ValueError):
        return None


def _comparison_in(scope: _Scope, statement: ast.stmt) -> Found | None:
    looping = any(isinstance(node, ast.comprehension) for node in ast.walk(statement))
    for node in ast.walk(statement):
        match node:
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]) | ast.BinOp(
                left, ast.Sub(), right
            ):
                ours, theirs = (left, right) if scope.is_derived(left) else (right, left)
                if isinstance(left, ast.Constant) or isinstance(right, ast.Constant):
                    continue
                if looping and isinstance(node, ast.Compare):
                    return Found()
                if scope.is_derived(ours) and not scope.is_derived(theirs):
                    guess, truth = (as_tensor(scope.attempt(side)) for side in (ours, theirs))
                    if guess is not None and truth is not None and guess.numel() == truth.numel():
                        return Found(guess, truth)
                    if isinstance(node, ast.Compare) and truth is not None:
                        return Found()
    return None


def _assign(scope: _Scope, statement: ast.stmt, derived: bool) -> None:
    names = [
        n.id
        for n in ast.walk(statement)
        if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    ]
    value = None
    match statement:
        case ast.Assign([ast.Name()], expression):
            value = scope.attempt(expression)
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "extend"))):
            names = [name]
            derived = derived or name in scope.derived
    scope.variables |= dict.fromkeys(names, value)
    scope.derived = scope.derived | {*names} if derived else scope.derived - {*names}


def _inert(value: Any) -> Any:
    """A value whose indexing and arithmetic run no code of the script's."""
    if type(value) is torch.Tensor:
        return value.detach().cpu().numpy()
    if type(value) in (int, float, str, list, dict, slice):
        return value
    if type(value).__module__.partition(".")[0] in ("numpy", "pandas"):
        return value
    raise _Unknown


def _array(value: Any) -> Any:
    if type(value) is list and not all(map(_is_number, value)):
        raise _Unknown
    return sys.modules["numpy"].asarray(value)


def _is_number(value: object) -> bool:
    return type(value) in (int, float, bool) or type(value).__module__ == "numpy"


def _statements_from(frame: FrameType) -> tuple[ast.AST | None, list[ast.stmt]]:
    """The call that a frame is in, and the simple statements of its function from there on."""
    span = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    for statements in _functions("".join(linecache.getlines(frame.f_code.co_filename))):
        for index, statement in enumerate(statements):
            if statement.lineno <= (span[1] or 0) <= (statement.end_lineno or 0):
                for node in ast.walk(statement):
                    if (
                        isinstance(node, ast.Call)
                        and (node.end_lineno, node.end_col_offset) == span[1::2]
                    ):
                        return node, statements[index : index + MAX_STATEMENTS]
    return None, []


@functools.lru_cache(maxsize=4)
def _functions(source: str) -> list[list[ast.stmt]]:
    # An invalid escape has been warned of once already. Strings keep their length.
    quiet = re.sub(r"\\(.)", lambda m: m[0] if m[1] in "\\'\"" else f"_{m[1]}", source)
    try:
        module = ast.parse(quiet)
    except (SyntaxError, ValueError):
        return []
    scopes = [module, *(node for node in ast.walk(module) if isinstance(node, _SCOPES))]
    return [list(_simple_statements(scope)) for scope in scopes]


def _simple_statements(block: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.iter_child_nodes(block):
        if hasattr(node, "body") and not isinstance(node, (*_SCOPES, ast.expr)):
            yield from _simple_statements(node)
        elif isinstance(node, ast.stmt) and not isinstance(node, _SCOPES):
            yield node
