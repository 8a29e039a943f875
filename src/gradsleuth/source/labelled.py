"""The expressions that a statement prints or logs, each with the words that go before it."""

import ast
import re
from collections.abc import Iterator

from gradsleuth.messages.metric_names import formula_of, higher_is_better
from gradsleuth.source import tree

WRITERS = ("print", "info", "debug", "warning", "write", "log", "add_scalar", "log_metric")
_FIELD = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[-+ #0-9.]*[sdfeg]")


def labelled_in(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Each expression that a node puts into text or under a key, with the words before it."""
    match node:
        case ast.JoinedStr(parts):
            for before, part in zip([None, *parts], parts, strict=False):
                if isinstance(part, ast.FormattedValue):
                    yield _text(before), part.value
        case ast.BinOp(ast.Constant(str(template)), ast.Mod(), given):
            yield from _filled(template, given.elts if isinstance(given, ast.Tuple) else [given])
        case ast.Call(ast.Attribute(ast.Constant(str(template)), "format"), arguments):
            yield from _filled(template, arguments)
        case ast.Call(_, arguments) if tree.called(node) in WRITERS:
            if arguments and _FIELD.search(_text(arguments[0])):
                yield from _filled(_text(arguments[0]), arguments[1:])
            else:
                yield from zip(map(_text, [None, *arguments]), arguments, strict=False)
        case ast.Dict(keys, values):
            pairs = zip(map(_text, keys), values, strict=True)
            yield from (pair for pair in pairs if higher_is_better(pair[0]) is not None)
        case ast.Assign([ast.Subscript(_, key)], given) if formula_of(_text(key)):
            yield _text(key), given


def _filled(template: str, arguments: list[ast.expr]) -> Iterator[tuple[str, ast.expr]]:
    return zip(_FIELD.split(template), arguments, strict=False)


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
