"""Rewrites an expression so that each of its parts reports its value, at the same position."""

import ast
import copy
import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from gradsleuth.experiments.values.gates import (
    GATES,
    RUNTIME,
    Block,
    Module,
    Spot,
    Variable,
    runtime,
)

SomeNode = TypeVar("SomeNode", bound=ast.AST)
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
# These stand for the frame or the tensor that they are taken from.
_INDEXERS = ("loc", "iloc", "at", "iat")


def changed(node: SomeNode, **fields: Any) -> SomeNode:
    """A copy. The original serves as the untraced code."""
    new = copy.copy(node)
    vars(new).update(fields)
    return new


def placed(new: SomeNode, old: ast.AST) -> SomeNode:
    return ast.fix_missing_locations(ast.copy_location(new, old))


def names_in(target: ast.AST) -> list[ast.Name]:
    found = (node for node in ast.walk(target) if isinstance(node, ast.Name))
    return [name for name in found if isinstance(name.ctx, ast.Store)]


def parameters(arguments: ast.arguments) -> list[ast.arg]:
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]


def _call(method: str, *arguments: ast.expr) -> ast.Call:
    function = ast.Attribute(ast.Name(RUNTIME, ast.Load()), method, ast.Load())
    return ast.Call(function, list(arguments), [])


class Expressions:
    def __init__(self, module: Module, tree: ast.Module) -> None:
        self.module = module
        # The functions around the code in hand, innermost first, and then the module.
        self.scopes: list[ast.AST] = [tree]
        # The same in every process, since a loader's workers may import the file for themselves.
        self._keys = itertools.count(zlib.crc32(ast.dump(tree).encode() + _bytes(module)) << 20)

    def block(self) -> Block:
        return runtime.new_block(next(self._keys))

    def is_due(self, block: Block) -> ast.expr:
        gate = ast.Subscript(ast.Name(GATES, ast.Load()), ast.Constant(block.key), ast.Load())
        begins = _call("begin", ast.Constant(block.key))
        return ast.BoolOp(ast.And(), [ast.Call(gate, [], []), begins])

    def variables(self, target: ast.AST) -> tuple[Variable, ...]:
        """Those that a name or an attribute may stand for, the nearest first."""
        if isinstance(target, ast.Attribute):
            return ((None, target.attr),)
        name = target.arg if isinstance(target, ast.arg) else getattr(target, "id", "")
        return tuple((scope, name) for scope in self.scopes if name)

    def spot(self, node: ast.AST, block: Block, parts: Iterable[Spot] = (), **fields: Any) -> Spot:
        spot = Spot(next(self._keys), node, block, tuple(p.key for p in parts), **fields)
        for key in spot.operands:
            runtime.spots[key].is_part = True
        runtime.spots[spot.key] = spot
        self.module.spots.append(spot)
        return spot

    def noting(self, spot: Spot, *value: ast.expr) -> ast.expr:
        return placed(_call("note", ast.Constant(spot.key), *value), spot.node)

    def bound(
        self, names: Iterable[ast.Name | ast.arg], block: Block, source: list[Spot]
    ) -> list[ast.expr]:
        """Report names that have just been given values, out of `source` or by a caller."""
        notes, key = [], source[0].key if source else 0
        for name in names:
            own = self.variables(name)[0]
            spot = self.spot(name, block, writes=(own,), taken_from=key)
            notes.append(self.noting(spot, ast.Name(own[1], ast.Load())))
        return notes

    def gated(self, node: ast.expr, block: Block, spots: list[Spot]) -> ast.expr:
        return placed(ast.IfExp(self.is_due(block), self.traced(node, block, spots), node), node)

    def traced(self, node: ast.expr, block: Block, spots: list[Spot]) -> ast.expr:
        """Adds to `spots` the node's own, or those of its parts if it has no value to report."""
        if isinstance(node, ast.Constant):
            return node
        if isinstance(node, ast.Lambda):
            self.scopes.insert(0, node)
            body = self._result(node.body, parameters(node.args), [], "<lambda>")
            self.scopes.pop(0)
            return changed(node, body=body)
        if isinstance(node, ast.Yield | ast.YieldFrom) and node.value is not None:
            return changed(node, value=self.returned(node.value, block))
        if _has_no_value(node):
            return self.with_parts(node, block, spots)
        parts: list[Spot] = []
        new = self.with_parts(node, block, parts)
        writes = self.variables(node.target)[:1] if isinstance(node, ast.NamedExpr) else ()
        spots.append(self.spot(node, block, parts, reads=self.variables(node), writes=writes))
        return self.noting(spots[-1], new)

    def returned(self, node: ast.expr, block: Block, function: str | None = None) -> ast.expr:
        spots: list[Spot] = []
        new = self.traced(node, block, spots)
        for spot in spots:
            spot.result_of = getattr(self.scopes[0], "name", "") if function is None else function
        return new

    def with_parts(self, node: ast.expr, block: Block, parts: list[Spot]) -> ast.expr:
        def part(child: Any) -> Any:
            if isinstance(child, ast.keyword):
                return changed(child, value=part(child.value))
            return self.traced(child, block, parts) if isinstance(child, ast.expr) else child

        if isinstance(node, Comprehension):
            return self._comprehension(node, block, parts)
        if isinstance(node, ast.NamedExpr | ast.FormattedValue):
            return changed(node, value=part(node.value))
        fields = dict(ast.iter_fields(node))
        for name, field in fields.items():
            if name == "func" and isinstance(field, ast.Attribute):
                # Python gives the call of a method another position than that of a value.
                fields[name] = changed(field, value=part(field.value))
            else:
                fields[name] = list(map(part, field)) if isinstance(field, list) else part(field)
        return changed(node, **fields)

    def _comprehension(self, node: Comprehension, block: Block, parts: list[Spot]) -> ast.expr:
        """Its element has a gate of its own, since it may run a million times."""
        first, *rest = node.generators
        source: list[Spot] = []
        generators = [changed(first, iter=self.traced(first.iter, block, source)), *rest]
        parts += source
        names = [name for generator in node.generators for name in names_in(generator.target)]
        self.scopes.insert(0, node)
        field = "value" if isinstance(node, ast.DictComp) else "elt"
        element = getattr(node, field)
        if not isinstance(element, ast.Starred):
            element = self._result(element, names, source, "")
        self.scopes.pop(0)
        return changed(node, generators=generators, **{field: element})

    def _result(
        self, node: ast.expr, names: Iterable[ast.Name | ast.arg], source: list[Spot], function: str
    ) -> ast.expr:
        block = self.block()
        steps = [*self.bound(names, block, source), self.returned(node, block, function)]
        last = ast.Subscript(ast.Tuple(steps, ast.Load()), ast.Constant(-1), ast.Load())
        return placed(ast.IfExp(self.is_due(block), last, node), node)


def _bytes(module: Module) -> bytes:
    return module.path.encode(errors="surrogateescape")


def _has_no_value(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple):
        return any(isinstance(item, ast.Slice) for item in node.elts)
    if isinstance(node, ast.Attribute):
        return node.attr in _INDEXERS
    is_piece = type(node).__name__ in ("FormattedValue", "Interpolation")
    return is_piece or isinstance(node, ast.Slice | ast.Starred | ast.Yield)


def loaded(target: ast.expr) -> Iterator[ast.expr]:
    """A target as an expression, if reading it again is sure to do nothing else."""
    if isinstance(target, ast.Name) or (
        isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name)
    ):
        yield changed(target, ctx=ast.Load())
