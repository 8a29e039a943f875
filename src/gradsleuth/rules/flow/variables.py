"""The user's variables: where each is given a value, and which reads get that value."""

import ast
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gradsleuth.rules.flow.graph import Flow, Value, once
from gradsleuth.rules.flow.operations import CASTS, COPIES
from gradsleuth.source import tree

_SHARING = (ast.Global, ast.Nonlocal)


@dataclass(frozen=True, eq=False)
class Binding:
    """One place at which a variable is assigned, with the values that it got there."""

    name: str
    target: ast.Name | ast.arg
    values: list[Value]

    @property
    def statement(self) -> ast.stmt:
        return tree.statement(self.target)

    @property
    def scope(self) -> ast.AST:
        return tree.scope(self.target)

    @property
    def first(self) -> Value:
        return self.values[0]

    @cached_property
    def origins(self) -> set[Value]:
        return {value.origin for value in self.values}

    def is_visible_at(self, node: ast.AST) -> bool:
        """A comprehension keeps its variables to itself."""
        clause = tree.enclosing(self.target, ast.comprehension)
        return clause is None or tree.holds(tree.parent(clause) or clause, node)


def identifier(node: ast.AST) -> str:
    return node.arg if isinstance(node, ast.arg) else getattr(node, "id", "")


def is_read(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)


@functools.lru_cache(maxsize=4096)
def _mentions(root: ast.AST) -> dict[str, list[ast.Name]]:
    """Without those in a function within it that has a variable of its own by that name."""
    found: dict[str, list[ast.Name]] = defaultdict(list)
    for child in ast.iter_child_nodes(root):
        own: set[str] = set()
        if isinstance(child, ast.FunctionDef | ast.Lambda):
            bound = (node for node in ast.walk(child) if not is_read(node))
            shared = (node.names for node in ast.walk(child) if isinstance(node, _SHARING))
            own = set(map(identifier, bound)).difference(*shared)
        for name, nodes in _mentions(child).items():
            found[name] += [] if name in own else nodes
    if isinstance(root, ast.Name):
        found[root.id].append(root)
    return {name: sorted(nodes, key=tree.start) for name, nodes in found.items()}


def stores(root: ast.AST, name: str) -> list[ast.Name]:
    return [node for node in _mentions(root).get(name, ()) if isinstance(node.ctx, ast.Store)]


def loads(root: ast.AST, name: str) -> list[ast.Name]:
    return [node for node in _mentions(root).get(name, ()) if is_read(node)]


def are_alike(one: Value, other: Value) -> bool:
    """Whether the one could stand in for the other without an error."""
    a, b = one.look, other.look
    is_float = ("float" in a.dtype) == ("float" in b.dtype)
    return a.kind == b.kind and a.shape == b.shape and is_float and a.kind != "number"


class Variables:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.bindings = list(self._bindings())
        self._reads: dict[ast.AST, list[ast.Name]] = defaultdict(list)
        for node in filter(is_read, flow.nodes(ast.Name)):
            self._reads[tree.scope(node)].append(node)

    def _bindings(self) -> Iterator[Binding]:
        for node in self.flow.nodes(ast.AST):
            holder, values = tree.parent(node), self.flow.at(node)
            if isinstance(node, ast.arg | ast.Name) and not is_read(node):
                if not isinstance(holder, ast.AugAssign):
                    yield Binding(identifier(node), node, values)
            elif isinstance(holder, ast.Assign | ast.AnnAssign) and holder.value is node:
                targets = holder.targets if isinstance(holder, ast.Assign) else [holder.target]
                yield from (Binding(t.id, t, values) for t in targets if isinstance(t, ast.Name))

    def reads_in(self, scope: ast.AST) -> list[ast.Name]:
        """Those that were traced, in the order in which they first ran."""
        return self._reads.get(scope, [])

    def readers(self, binding: Binding) -> list[Value]:
        """The reads that got one of its values, and did more with it than ask for its shape."""
        return [
            value
            for node in loads(binding.scope, binding.name)
            for value in self.flow.at(node)
            if value.order > binding.first.order and _is_of(value, binding) and _is_used(value)
        ]

    def is_unread(self, binding: Binding) -> bool:
        nodes = loads(binding.scope, binding.name)
        unseen = (node for node in nodes if not self.flow.at(node) and self.flow.runs(node))
        updates = (tree.parent(node) for node in stores(binding.scope, binding.name))
        is_updated = any(isinstance(statement, ast.AugAssign) for statement in updates)
        return not (is_updated or any(unseen) or self.readers(binding))

    def binding_of(self, read: Value) -> Binding | None:
        """The assignment in its own function, or at the top level, that a read comes from."""
        scopes = (tree.scope(read.node), tree.file_of(read.node).tree)
        found = [
            (max(value.order for value in earlier), binding)
            for binding in self.bindings
            if binding.name == identifier(read.node) and binding.scope in scopes
            if (earlier := [value for value in binding.values if value.order < read.order])
        ]
        return (
            max(found, key=lambda pair: (pair[1].scope is scopes[0], pair[0]))[1] if found else None
        )

    def live_at(self, read: Value) -> dict[str, Value]:
        """What the variables of its function held when it was made, the latest last."""
        scope = tree.scope(read.node)
        earlier = [
            (value.order, binding.name, value)
            for binding in self.bindings
            if binding.scope is scope and binding.is_visible_at(read.node)
            for value in binding.values
            if value.order < read.order
        ]
        live: dict[str, Value] = {}
        for _, name, value in sorted(earlier, key=lambda entry: entry[0]):
            live.pop(name, None)
            live[name] = value
        return live


def _is_of(read: Value, binding: Binding) -> bool:
    """A value that was since changed in place, or made in an untraced pass, still counts."""
    value = read.origin
    while value not in binding.origins and value.sources and _is_later_state(value):
        value = value.sources[0].origin
    return value in binding.origins


def _is_later_state(value: Value) -> bool:
    return isinstance(value.node, ast.Name | ast.stmt) or tree.stands_alone(value.node)


def _is_used(read: Value) -> bool:
    holder = tree.parent(read.node)
    is_operand = isinstance(holder, ast.Attribute) or tree.called(holder) == "len"
    # These may give back the very same tensor, which is then no child of this read.
    is_handed_on = isinstance(holder, ast.Attribute) and holder.attr in CASTS | COPIES
    is_acted_on = is_handed_on or tree.stands_alone(tree.parent(holder))
    return bool(read.children) or not is_operand or is_acted_on


@once
def variables_of(flow: Flow) -> Variables:
    return Variables(flow)
