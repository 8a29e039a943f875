"""Finds a line by what it says, for faults whose cause runs no torch code that we could see."""

import ast
from collections.abc import Callable, Iterator

from gradsleuth.findings import Span
from gradsleuth.source.code import Code, span_of


def _nodes(code: Code) -> Iterator[tuple[str, ast.AST]]:
    for file in code.texts:
        if (tree := code.module(file)) is not None:
            yield from ((file, node) for node in ast.walk(tree))


def _only(spans: list[Span]) -> Span | None:
    """Among several, a guess might point at the innocent one."""
    return spans[0] if len(spans) == 1 else None


def name_of(node: ast.AST | None) -> str:
    """`labels`, for each of `labels`, `self.labels`, `batch["labels"]` and `"labels"`."""
    if isinstance(node, ast.Subscript):
        return name_of(node.slice) if isinstance(node.slice, ast.Constant) else ""
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else ""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def call_of(code: Code, callee: str, label: str = "") -> Span | None:
    """The one call of a function or class whose name ends like this."""
    return _only(
        [
            span_of(file, node, label)
            for file, node in _nodes(code)
            if isinstance(node, ast.Call) and name_of(node.func).endswith(callee)
        ]
    )


def argument_of_call(code: Code, callee: str, keyword: str, label: str = "") -> Span | None:
    """The one place where such a call is given this keyword."""
    return _only(
        [
            span_of(file, given, label)
            for file, node in _nodes(code)
            if isinstance(node, ast.Call) and name_of(node.func).endswith(callee)
            for given in node.keywords
            if given.arg == keyword
        ]
    )


def binding(
    code: Code, fits: Callable[[str, ast.expr], bool], label: str = "", assigned: bool = False
) -> Span | None:
    """The one value that fits, of all that are assigned or, unless `assigned`, given by name."""
    return _only(
        [
            span_of(file, value, label)
            for file, node in _nodes(code)
            if not assigned or isinstance(node, ast.Assign)
            for name, value in _bindings(node)
            if fits(name, value)
        ]
    )


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(node, ast.keyword):
        yield node.arg or "", node.value
    elif isinstance(node, ast.Dict):
        yield from zip(map(name_of, node.keys), node.values, strict=True)
    elif isinstance(node, ast.Assign):
        for target in node.targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(map(name_of, target.elts), node.value.elts, strict=False)
            else:
                yield name_of(target), node.value


def setting(code: Code, name: str) -> Span | None:
    """The one keyword argument, or key of a dict, of this name."""
    return _only(
        [
            span_of(file, value)
            for file, node in _nodes(code)
            if not isinstance(node, ast.Assign)
            for key, value in _bindings(node)
            if key == name
        ]
    )


def definition(code: Code, name: str) -> Span | None:
    """The first line of the one function or method of this name."""
    return _only(
        [
            Span(file, node.lineno)
            for file, node in _nodes(code)
            if isinstance(node, ast.FunctionDef) and node.name == name
        ]
    )
