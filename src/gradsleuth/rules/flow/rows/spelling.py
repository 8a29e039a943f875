"""From a traced value back to the user's words for it."""

import ast
import copy
import re
from collections.abc import Iterable, Iterator, Mapping

from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.source import tree
from gradsleuth.source.edits import Before, Change, Replace
from gradsleuth.source.names import fresh

_RANDOM = re.compile(r"(?i)\brand|\.rand|Generator\.|RandomState\.|bernoulli|multinomial|\.sample$")


def is_random(value: Value) -> bool:
    """Whether it is itself a draw."""
    return _RANDOM.search(value.made.callee) is not None


def has_noise(values: Iterable[Value]) -> bool:
    """Whether a draw is among these, or just behind them."""
    start = list(values)
    scopes = {tree.scope(value.node) for value in start}
    near = ancestors(start, lambda v: v.look.kind == "frame" or tree.scope(v.node) not in scopes)
    return any(map(is_random, near))


def callers_of(flow: Flow, value: Value) -> Iterator[Value]:
    """The value, and then each call of a function of the user's that it was made inside."""
    inner: Value | None = value
    while inner is not None:
        yield inner
        name = called_as(tree.enclosing(inner.node, ast.FunctionDef))
        calls = (v for call in flow.calls(name) for v in flow.at(call)) if name else ()
        later = [call for call in calls if call.order > inner.order]
        inner = min(later, key=lambda call: call.order, default=None)


def called_as(function: ast.FunctionDef | None) -> str:
    if function is not None and function.name == "__init__":
        return getattr(tree.parent(function), "name", "")
    return function.name if function else ""


def substituted(node: ast.AST, texts: Mapping[ast.AST, str]) -> str:
    """An expression's code, with other code for some of its parts."""

    def rebuilt(part: object) -> object:
        if isinstance(part, list):
            return list(map(rebuilt, part))
        if not isinstance(part, ast.AST):
            return part
        if part in texts:
            return ast.parse(f"_[{texts[part]}]", mode="eval").body.slice  # type: ignore[attr-defined]
        new = copy.copy(part)
        vars(new).update({name: rebuilt(field) for name, field in ast.iter_fields(part)})
        return new

    return ast.unparse(rebuilt(node))  # type: ignore[arg-type]


def variable_of(node: ast.AST) -> str:
    """The name or attribute that is given exactly this expression; empty if there is none."""
    if isinstance(node, ast.arg):
        return node.arg
    if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
        return ast.unparse(node)
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
        return getattr(node.targets[0].value, "id", "")
    holder = tree.parent(node)
    holder = tree.parent(holder) if isinstance(holder, ast.Tuple) else holder
    target = tree.target(node) if isinstance(holder, ast.Assign) else None
    return ast.unparse(target) if isinstance(target, ast.Name | ast.Attribute) else ""


def named(node: ast.AST, wish: str) -> tuple[str, list[Change]]:
    """A name for an expression's value, and the changes that give it one."""
    if isinstance(node, ast.Name):
        return node.id, []
    name = fresh(node, wish)
    return name, [Before(node, f"{name} = {tree.text(node)}"), Replace(node, name)]


def holder_before(values: Iterable[Value], step: Value) -> tuple[str, Value] | None:
    """The variable, in a step's own function, that last took one of these values before it."""
    scope = tree.scope(step.node)
    held = [
        (name, holder)
        for value in values
        for holder in (value, *value.children)
        if holder.origin is value.origin and holder.order < step.order
        if tree.scope(holder.node) is scope and (name := variable_of(holder.node))
    ]
    return max(held, key=lambda pair: pair[1].order, default=None)


def indexed(name: str, value: Value, index: str) -> str:
    """Code that takes some rows of a variable, by position."""
    if value.look.kind == "list":
        return f"[{name}[row] for row in {index}]"
    return f"{name}.iloc[{index}]" if is_pandas(value) else f"{name}[{index}]"


def is_pandas(value: Value) -> bool:
    return value.look.type in ("DataFrame", "Series")


def is_literally_true(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is True
