"""The sums, lists and meters in which an evaluation's batches are gathered."""

import ast
from dataclasses import dataclass
from functools import cached_property

from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.scoring.figures import Figure
from gradsleuth.rules.flow.scoring.steps import repeats_within_a_step, trains
from gradsleuth.source import tree

_RESETS = ("reset", "clear", "zero_", "fill_", "fill", "__init__", "reset_state", "reset_states")


@dataclass(frozen=True, eq=False)
class Meter:
    flow: Flow
    # The name or attribute that holds it, in the statement that adds to it.
    holder: ast.expr
    feed: Value

    @cached_property
    def loop(self) -> ast.For | None:
        """That over the batches, if it is in the same function."""
        loop = next(iter(tree.loops(self.feed.node)), None)
        return loop if isinstance(loop, ast.For) and not trains(loop) and self.is_by_batch else None

    @cached_property
    def is_by_batch(self) -> bool:
        return repeats_within_a_step(self.flow, self.feed.node)

    @cached_property
    def names(self) -> list[ast.expr]:
        """The holder, and what callers pass for it if it is a parameter."""
        function = tree.scope(self.holder)
        if not isinstance(function, ast.FunctionDef) or not isinstance(self.holder, ast.Name):
            return [self.holder]
        known = [arg.arg for arg in function.args.args if arg.arg != "self"]
        if self.holder.id not in known:
            return [self.holder]
        position, calls = known.index(self.holder.id), self.flow.calls(function.name)
        passed = (tree.argument(call, position, self.holder.id) for call in calls)
        return [self.holder, *filter(None, passed)]

    @cached_property
    def default(self) -> ast.expr | None:
        """A parameter's default, which is made once for all calls."""
        function = tree.scope(self.holder)
        if not isinstance(function, ast.FunctionDef) or len(self.names) > 1:
            return None
        pairs = zip(function.args.args[::-1], function.args.defaults[::-1], strict=False)
        return next((value for arg, value in pairs if arg.arg == tree.text(self.holder)), None)

    @cached_property
    def mentions(self) -> list[ast.expr]:
        found = (n for name in self.names for n in tree.find(_home(name), type(name)))
        return [node for node in found if any(_is_same(node, name) for name in self.names)]

    @cached_property
    def resets(self) -> list[ast.stmt]:
        """The statements that make it anew or empty it, the first of them included."""
        found = [node for node in self.mentions if self._is_reset(node)]
        if isinstance(self.holder, ast.Attribute):
            stores = tree.find(_home(self.holder), ast.Name)
            found += (n for n in stores if n.id == self.holder.attr and _is_class_level(n))
        return list(dict.fromkeys(map(tree.statement, found)))

    @property
    def times_reset(self) -> int:
        return sum(map(self.flow.runs, self.resets))

    @property
    def is_object(self) -> bool:
        return self.feed.operands[0].look.kind in ("object", "module")

    def with_neighbours(self) -> list["Meter"]:
        """All that are fed in the same block."""
        nodes = (s.value if isinstance(s, ast.Expr) else s for s in tree.block(self.feed.node))
        feeds = (value for node in nodes for value in self.flow.at(node)[:1] if value.operands)
        return [Meter(self.flow, holder, v) for v in feeds if (holder := holder_of(v.node))] or [
            self
        ]

    def _is_reset(self, node: ast.expr) -> bool:
        above, own = tree.parent(node), tree.statement(node)
        if not isinstance(getattr(node, "ctx", None), ast.Load):
            return not isinstance(own, ast.AugAssign) and not tree.mentions(own, node)
        if isinstance(above, ast.Subscript):
            return isinstance(own, ast.Delete | ast.Assign) and not isinstance(above.ctx, ast.Load)
        if not isinstance(above, ast.Attribute):
            return False
        methods = [f for f in self.flow.code.find(ast.FunctionDef) if f.name == above.attr]
        is_stored = isinstance(own, ast.Assign) and isinstance(above.ctx, ast.Store)
        is_other = not tree.holds(self.feed.node, node)
        return is_stored or above.attr in _RESETS or (is_other and any(map(_empties, methods)))


def _empties(method: ast.FunctionDef) -> bool:
    stores = (n for s in tree.find(method, ast.Assign) for t in s.targets for n in ast.walk(t))
    return bool(tree.calls(method, *_RESETS)) or any(isinstance(n, ast.Attribute) for n in stores)


def _is_class_level(name: ast.Name) -> bool:
    return isinstance(name.ctx, ast.Store) and isinstance(tree.scope(name), ast.ClassDef)


def _home(name: ast.expr) -> ast.AST:
    """The function, class or module to which a variable belongs."""
    root = next(iter(tree.find(name, ast.Name)), None)
    if root is not None and root.id == "self":
        return tree.enclosing(name, ast.ClassDef) or tree.file_of(name).tree
    for outer in tree.ancestors(name) if root is not None else ():
        if isinstance(outer, ast.FunctionDef) and root is not None and _binds(outer, root.id):
            return outer
    return tree.file_of(name).tree


def _binds(function: ast.FunctionDef, name: str) -> bool:
    declared: list[ast.Global | ast.Nonlocal]
    declared = [*tree.find(function, ast.Global), *tree.find(function, ast.Nonlocal)]
    if any(name in statement.names for statement in declared):
        return False
    stores = (n for n in tree.find(function, ast.Name) if isinstance(n.ctx, ast.Store))
    own = {n.id for n in stores if tree.scope(n) is function}
    return name in own or name in (arg.arg for arg in tree.find(function.args, ast.arg))


def _is_same(node: ast.expr, name: ast.expr) -> bool:
    return tree.same(node, name) and _home(node) is _home(name)


def holder_of(node: ast.AST) -> ast.expr | None:
    """What a statement adds to."""
    holder: ast.expr | None = None
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
        holder = node.target
    elif isinstance(node, ast.Call) and tree.stands_alone(node) and node.args:
        is_layer = tree.last_name(tree.receiver(node)) == "self"
        holder = node.func if is_layer else tree.receiver(node) or node.func
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        holder = node.left if tree.same(tree.target(node), node.left) else None
    while isinstance(holder, ast.Subscript):
        holder = holder.value
    return holder if isinstance(holder, ast.Name | ast.Attribute) else None


def meters_of(figure: Figure) -> list[Meter]:
    """One that is an object is known by the call that feeds it, and not by its own fields."""
    flow, found = figure.flow, {}
    for value in figure.latest.values():
        holder = holder_of(value.node)
        if holder is None or not any(o in figure.derived for o in value.operands[1:]):
            continue
        method = getattr(tree.scope(holder), "name", "")
        is_field = tree.text(holder).startswith("self.")
        made = (v for call in flow.calls(method) for v in flow.at(call))
        calls = [v for v in made if v in figure.derived and v.operands]
        for feed in (calls if is_field else []) or [value]:
            if (own := holder_of(feed.node)) is not None:
                found[feed.node] = Meter(flow, own, feed)
    return list(found.values())
