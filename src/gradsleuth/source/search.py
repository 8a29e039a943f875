"""Finds a line by what it says, for faults whose cause runs no torch code that we could see."""

import ast
from collections.abc import Callable, Iterable, Iterator

from gradsleuth.findings import Span
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of


def _only(nodes: Iterable[ast.expr | ast.keyword], label: str = "") -> Span | None:
    """Among several, a guess might point at the innocent one."""
    found = list(nodes)
    return span_of(tree.file_of(found[0]).path, found[0], label) if len(found) == 1 else None


def _calls(code: Code, callee: str) -> list[ast.Call]:
    return [call for call in code.find(ast.Call) if name_of(call.func).endswith(callee)]


def name_of(node: ast.AST | None) -> str:
    """`labels`, for each of `labels`, `self.labels`, `batch["labels"]` and `"labels"`."""
    if isinstance(node, ast.Subscript):
        return name_of(node.slice) if isinstance(node.slice, ast.Constant) else ""
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else ""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def call_of(code: Code, callee: str, label: str = "") -> Span | None:
    """The one call of a function or class whose name ends like this."""
    return _only(_calls(code, callee), label)


def argument_of_call(code: Code, callee: str, keyword: str, label: str = "") -> Span | None:
    """The one place where such a call is given this keyword."""
    given = (word for call in _calls(code, callee) for word in call.keywords)
    return _only((word for word in given if word.arg == keyword), label)


def binding(
    code: Code, fits: Callable[[str, ast.expr], bool], label: str = "", assigned: bool = False
) -> Span | None:
    """The one value that fits, of all that are assigned or, unless `assigned`, given by name."""
    nodes = [*code.find(ast.Assign), *([] if assigned else _by_name(code))]
    return _only((v for node in nodes for name, v in _bindings(node) if fits(name, v)), label)


def _by_name(code: Code) -> list[ast.AST]:
    return [*code.find(ast.keyword), *code.find(ast.Dict)]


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
    return _only(value for node in _by_name(code) for key, value in _bindings(node) if key == name)


def definition(code: Code, name: str) -> Span | None:
    """The first line of the one function or method of this name."""
    found = [function for function in code.find(ast.FunctionDef) if function.name == name]
    return Span(tree.file_of(found[0]).path, found[0].lineno) if len(found) == 1 else None
