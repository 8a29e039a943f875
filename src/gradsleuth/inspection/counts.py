"""How often each statement ran."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.rules.flow.graph import Flow, once
from gradsleuth.source import tree
from gradsleuth.trace.values import Values


@dataclass(frozen=True)
class Count:
    runs: int
    # It also ran in a loader's workers, of whose counts only a part is known.
    at_least: bool = False


@once
def counts(flow: Flow) -> dict[ast.stmt, Count]:
    """A function counts its calls. Imports, `try`, `raise` and `assert` are not counted."""
    remote = {made.id for part in flow.run.all(Values) if part.in_worker for made in part.made}
    in_workers = {tree.scope(value.node) for value in flow.values if value.made.id in remote}
    found = {}
    for statement in flow.code.find(ast.stmt):
        is_function = isinstance(statement, ast.FunctionDef)
        own = tree.body(statement) if isinstance(statement, ast.FunctionDef) else [statement]
        if flow.is_counted(own[0]):
            scope = statement if is_function else tree.scope(statement)
            runs = max(map(flow.runs, (own[0], *_outermost(own[0]))))
            found[statement] = Count(runs, scope in in_workers)
    return found | dict.fromkeys(() if flow.run.complete else _unreached(flow, found), Count(0))


def _outermost(statement: ast.AST) -> Iterator[ast.AST]:
    """The expressions that run exactly when the statement does."""
    return (node for node in ast.iter_child_nodes(statement) if isinstance(node, ast.expr))


def _unreached(flow: Flow, found: dict[ast.stmt, Count]) -> Iterator[ast.stmt]:
    """Statements in a row share one count, though the script may have ended among them."""

    def is_once(statement: ast.stmt) -> bool:
        return found.get(statement) == Count(1) and not hasattr(statement, "body")

    for _, row in itertools.groupby(filter(is_once, found), lambda s: _first_in_row(flow, s)):
        statements = list(row)
        traced = [at for at, s in enumerate(statements) if any(map(flow.at, ast.walk(s)))]
        for at in range(max(traced, default=len(statements)), len(statements)):
            call = getattr(statements[at], "value", None)
            if isinstance(call, ast.Call) and not flow.at(call):
                yield from statements[at + 1 :]
                break


def _first_in_row(flow: Flow, statement: ast.stmt) -> ast.stmt:
    block = tree.block(statement)
    before = reversed(block[: block.index(statement) + 1])
    row = itertools.takewhile(lambda s: flow.is_counted(s) and not hasattr(s, "body"), before)
    return list(row)[-1]
