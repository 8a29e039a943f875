"""Syntax trees whose nodes know their parent and their file, and ways of walking them."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from gradsleuth.findings import Span

SomeNode = TypeVar("SomeNode", bound=ast.AST)
Loop = ast.For | ast.While

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)
_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.List, ast.ListComp, ast.Dict)
_PARENT, _FILE = "gradsleuth_parent", "gradsleuth_file"


@dataclass(frozen=True)
class File:
    path: str
    text: str
    tree: ast.Module


def parse(path: str, source: str) -> File | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            file = File(path, source, ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return None
    for node in ast.walk(file.tree):
        for child in ast.iter_child_nodes(node):
            # Operators and contexts have no fields, and all trees share them.
            if child._fields or isinstance(child, ast.stmt):
                setattr(child, _PARENT, node)
    setattr(file.tree, _FILE, file)
    return file


def at(file: File, span: Span) -> ast.AST | None:
    """The smallest node that holds a span, or the smallest statement that holds a whole line."""
    if span.end_line:
        first, last = (span.line, span.column), (span.end_line, span.end_column)
        found = [n for n in ast.walk(file.tree) if start(n) <= first and last <= end(n)]
        # Before Python 3.12, each part of an f-string claims the place of the whole.
        found = [n for n in found if (start(n), end(n)) == (first, last)] or found
    else:
        found = [n for n in find(file.tree, ast.stmt) if n.lineno <= span.line <= end(n)[0]]
    return found[-1] if found else None


def parent(node: ast.AST | None) -> ast.AST | None:
    return getattr(node, _PARENT, None)


def ancestors(node: ast.AST | None) -> Iterator[ast.AST]:
    """The node itself, and then all that hold it, innermost first."""
    while node is not None:
        yield node
        node = parent(node)


def file_of(node: ast.AST) -> File:
    file: File = getattr(list(ancestors(node))[-1], _FILE)
    return file


def enclosing(node: ast.AST | None, kind: type[SomeNode]) -> SomeNode | None:
    return next((found for found in ancestors(node) if isinstance(found, kind)), None)


def statement(node: ast.AST) -> ast.stmt:
    found = enclosing(node, ast.stmt)
    assert found is not None
    return found


def scope(node: ast.AST) -> ast.AST:
    """The function, class or module in whose body a node stands."""
    return next((n for n in ancestors(parent(node)) if isinstance(n, SCOPES)), node)


def loops(node: ast.AST | None) -> list[Loop]:
    """The loops around a node within its own function, innermost first."""
    found = []
    for outer in ancestors(parent(node)):
        if isinstance(outer, SCOPES):
            break
        if isinstance(outer, Loop):
            found.append(outer)
    return found


def holds(outer: ast.AST, node: ast.AST | None) -> bool:
    return outer in ancestors(node)


def block(node: ast.AST) -> list[ast.stmt]:
    """A node's statement, with its siblings."""
    own = statement(node)
    holder = parent(own)
    assert holder is not None
    return next(v for _, v in ast.iter_fields(holder) if isinstance(v, list) and own in v)


def body(function: ast.FunctionDef) -> list[ast.stmt]:
    """Without the docstring, unless that is all."""
    return function.body[bool(ast.get_docstring(function)) :] or function.body


def start(node: Any) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def end(node: Any) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def find(root: ast.AST | None, kind: type[SomeNode]) -> list[SomeNode]:
    """In the order of the source."""
    found = [node for node in ast.walk(root) if isinstance(node, kind)] if root else []
    return sorted(found, key=start)


def called(node: ast.AST | None) -> str:
    """`step` for `optimizer.step()`, `Adam` for `Adam(...)`, and nothing for what is not a call."""
    return last_name(node.func) if isinstance(node, ast.Call) else ""


def last_name(node: ast.AST | None) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def calls(root: ast.AST | None, *names: str) -> list[ast.Call]:
    return [call for call in find(root, ast.Call) if called(call) in names]


def receiver(node: ast.AST | None) -> ast.expr | None:
    """`optimizer` in `optimizer.step()`."""
    is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return node.func.value if is_method else None  # type: ignore[union-attr]


def argument(call: ast.AST | None, position: int | None, *names: str) -> ast.expr | None:
    if not isinstance(call, ast.Call):
        return None
    for keyword in call.keywords:
        if keyword.arg in names:
            return keyword.value
    if position is None or any(isinstance(a, ast.Starred) for a in call.args[: position + 1]):
        return None
    return call.args[position] if position < len(call.args) else None


def target(node: ast.AST | None) -> ast.expr | None:
    """`model` in `model = Net().to(device)`, given any part of the right side."""
    own = enclosing(node, ast.stmt)
    if isinstance(own, ast.Assign):
        left, right = own.targets[0], own.value
        if isinstance(left, ast.Tuple) and isinstance(right, ast.Tuple):
            pairs = zip(left.elts, right.elts, strict=False)
            return next((name for name, value in pairs if holds(value, node)), None)
        return left
    return own.target if isinstance(own, ast.AnnAssign) else None


def stands_alone(node: ast.AST | None) -> bool:
    """Whether an expression is a whole statement."""
    return isinstance(parent(node), ast.Expr)


def same(one: ast.AST | None, other: ast.AST | None) -> bool:
    return one is not None and other is not None and ast.unparse(one) == ast.unparse(other)


def mentions(root: ast.AST | None, name: ast.AST) -> list[ast.expr]:
    """Where a name or an attribute is read."""
    return [
        node
        for node in find(root, ast.expr)
        if isinstance(node, type(name))
        and isinstance(getattr(node, "ctx", None), ast.Load)
        and same(node, name)
    ]


def text(node: ast.AST) -> str:
    """A node as the user wrote it, without the indentation of its statement."""
    source = file_of(node).text
    first, *rest = (ast.get_source_segment(source, node) or "").split("\n")
    strings = [*find(node, ast.Constant), *find(node, ast.JoinedStr)]
    if not rest or any(start(string)[0] != end(string)[0] for string in strings):
        return "\n".join([first, *rest])
    line = source.split("\n")[statement(node).lineno - 1]
    indent = line[: len(line) - len(line.lstrip())]
    return "\n".join([first, *(part.removeprefix(indent) for part in rest)])


def atom(node: ast.AST) -> str:
    """A node's text, in parentheses if a method call or an operator would bind more tightly."""
    is_plain = isinstance(node, (*_ATOMS, ast.Constant))
    return text(node) if is_plain else f"({text(node)})"


def number(node: ast.AST | None) -> float | None:
    """The value of a literal number, with its sign."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = number(node.operand)
        return None if value is None else -value
    is_number = isinstance(node, ast.Constant) and type(node.value) in (int, float)
    return node.value if is_number else None  # type: ignore[union-attr]
