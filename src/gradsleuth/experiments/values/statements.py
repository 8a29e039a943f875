"""Rewrites a module: each block of statements stands twice, traced and as it was, behind a gate."""

import ast
import itertools
from typing import Any

from gradsleuth.experiments.values.expressions import (
    Expressions,
    changed,
    loaded,
    names_in,
    parameters,
    placed,
)
from gradsleuth.experiments.values.gates import Block, Module, Spot, runtime

_SIMPLE = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr),
    *(ast.Return, ast.Break, ast.Continue),
)
# Such a decorator compiles the function's bytecode.
_COMPILERS = ("jit", "njit", "vectorize", "guvectorize", "cfunc", "stencil")


def rewritten(tree: ast.Module, path: str) -> ast.Module:
    module = Module(path)
    new = changed(tree, body=_Statements(module, tree).body(tree.body))
    runtime.modules[path] = module
    return new


def _is_simple(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr | ast.AnnAssign):
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        return statement.value is not None and not is_text
    return isinstance(statement, _SIMPLE)


def _is_compiled(function: ast.FunctionDef) -> bool:
    names = (ast.unparse(getattr(d, "func", d)).split(".")[-1] for d in function.decorator_list)
    return any(name in _COMPILERS for name in names)


class _Statements(Expressions):
    def body(
        self,
        statements: list[ast.stmt],
        names: list[Any] | None = None,
        source: list[Spot] | None = None,
        first: Block | None = None,
    ) -> list[ast.stmt]:
        """`names` have just been bound. `first` is to count the body's executions."""
        new: list[ast.stmt] = []
        groups = [(simple, list(run)) for simple, run in itertools.groupby(statements, _is_simple)]
        if (names or first) and not groups[0][0]:
            groups.insert(0, (True, []))
        for simple, run in groups:
            if not simple:
                new += map(self._compound, run)
                continue
            block, first = first or self.block(), None
            notes = self._standing(self.bound(names or [], block, source or []))
            traced = [*notes, *(part for one in run for part in self._simple(one, block))]
            gate = ast.If(self.is_due(block), traced or [ast.Pass()], run)
            # An error in our own call, as at the limit of recursion, belongs to the first line.
            new.append(placed(gate, (run or statements)[0]))
            self.module.statements += ((statement, block) for statement in run)
            names = None
        return new

    def _standing(self, notes: list[ast.expr]) -> list[ast.stmt]:
        return [placed(ast.Expr(note), note) for note in notes]

    def _compound(self, node: ast.stmt) -> ast.stmt:
        if isinstance(node, ast.FunctionDef):
            return node if _is_compiled(node) else self._function(node)
        if isinstance(node, ast.ClassDef):
            kinds = ast.FunctionDef | ast.ClassDef
            body = [self._compound(one) if isinstance(one, kinds) else one for one in node.body]
            return changed(node, body=body)
        if isinstance(node, ast.Try):
            handlers = [changed(one, body=self.body(one.body)) for one in node.handlers]
            parts = {name: self.body(getattr(node, name)) for name in ("body", "orelse")}
            return changed(node, handlers=handlers, finalbody=self.body(node.finalbody), **parts)
        if isinstance(node, ast.Match):
            return changed(node, cases=[changed(c, body=self.body(c.body)) for c in node.cases])
        if not isinstance(node, ast.If | ast.While | ast.For | ast.With):
            return node
        head, source = self.block(), list[Spot]()
        self.module.statements.append((node, head))
        if isinstance(node, ast.With):
            items = [
                changed(item, context_expr=self.gated(item.context_expr, head, source))
                if index == 0
                else item
                for index, item in enumerate(node.items)
            ]
            target = node.items[0].optional_vars
            names = names_in(target) if target else []
            return changed(node, items=items, body=self.body(node.body, names, source))
        if isinstance(node, ast.For):
            head.body, rows = self.block(), self.gated(node.iter, head, source)
            body = self.body(node.body, names_in(node.target), source, head.body)
            return changed(node, iter=rows, body=body, orelse=self.body(node.orelse))
        test = self.gated(node.test, head, source)
        return changed(node, test=test, body=self.body(node.body), orelse=self.body(node.orelse))

    def _function(self, node: ast.FunctionDef) -> ast.FunctionDef:
        start = int(ast.get_docstring(node) is not None)
        if not node.body[start:]:
            return node
        self.scopes.insert(0, node)
        body = self.body(node.body[start:], parameters(node.args))
        self.scopes.pop(0)
        return changed(node, body=[*node.body[:start], *body])

    def _simple(self, node: ast.stmt, block: Block) -> list[ast.stmt]:
        spots: list[Spot] = []
        if isinstance(node, ast.Return) and node.value is not None:
            return [changed(node, value=self.returned(node.value, block))]
        if isinstance(node, ast.Expr):
            new = changed(node, value=self.traced(node.value, block, spots))
            for spot in spots:
                spot.stands_alone = True
            return [new]
        if isinstance(node, ast.AugAssign):
            return self._augmented(node, block)
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            return self._assignment(node, self.traced(node.value, block, spots), spots, block)
        return [node]

    def _assignment(
        self, node: ast.Assign | ast.AnnAssign, value: ast.expr, spots: list[Spot], block: Block
    ) -> list[ast.stmt]:
        targets = list[ast.expr](node.targets if isinstance(node, ast.Assign) else [node.target])
        after: list[ast.expr] = []
        for index, target in enumerate(targets):
            if isinstance(target, ast.Subscript):
                targets[index], note = self._stored(node, target, spots, block)
                after.append(note)
            elif spots and isinstance(target, ast.Name | ast.Attribute):
                spots[0].writes += self.variables(target)[:1]
            else:
                after += self.bound(names_in(target), block, spots)
        fields = {"targets": targets} if isinstance(node, ast.Assign) else {"target": targets[0]}
        return [changed(node, value=value, **fields), *self._standing(after)]

    def _augmented(self, node: ast.AugAssign, block: Block) -> list[ast.stmt]:
        spots: list[Spot] = []
        new = changed(node, value=self.traced(node.value, block, spots))
        if isinstance(node.target, ast.Subscript):
            target, note = self._stored(node, node.target, spots, block)
            return [changed(new, target=target), *self._standing([note])]
        for read in loaded(node.target):
            variables = self.variables(read)
            old = self.spot(node.target, block, reads=variables)
            spot = self.spot(node, block, [old, *spots], writes=variables[:1])
            before, after = self._standing([self.noting(old, read), self.noting(spot, read)])
            return [before, new, after]
        return [new]

    def _stored(
        self, node: ast.stmt, target: ast.Subscript, value: list[Spot], block: Block
    ) -> tuple[ast.expr, ast.expr]:
        """The traced target, and a note whose first operand is the thing that is written into."""
        parts: list[Spot] = []
        new = self.with_parts(target, block, parts)
        return new, self.noting(self.spot(node, block, [*parts, *value], stands_alone=True))
