"""Which object a value is, whatever it is called and whatever has been done to it."""

import ast

from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.source import tree

_CONTENTS = ("parameters", "named_parameters", "state_dict")


def identity(value: Value) -> Value:
    """Where the object was first seen. A shallow copy of a model is that model."""
    while True:
        if value.sources and value.sources[0].look.type == value.look.type:
            if not value.is_read and not tree.stands_alone(value.node):
                return value
            value = value.sources[0]
        elif value.made.callee == "copy.copy" and value.operands:
            value = value.operands[0]
        else:
            return value


def receiver_of(call: Value) -> Value | None:
    return call.operand(tree.receiver(call.node))


def calls_of(flow: Flow, *names: str) -> list[Value]:
    """Each traced execution of a call."""
    return [value for call in flow.calls(*names) for value in flow.at(call) if value.operands]


def owners(flow: Flow, node: ast.AST | None) -> list[Value]:
    """The models whose parameters or state an expression takes, in the order of the source."""
    calls = (value for call in tree.calls(node, *_CONTENTS) for value in flow.at(call)[:1])
    return [owner for call in calls if (owner := receiver_of(call)) is not None]


def optimizers(flow: Flow) -> list[Value]:
    """The calls that built them."""
    built = (v for v in flow.values if v.made.callee.startswith("torch.optim.") and v.look.type)
    return [v for v in built if v.made.callee.endswith(f".{v.look.type}") and not is_schedule(v)]


def is_schedule(value: Value) -> bool:
    return value.look.type.endswith(("LR", "Restarts", "Scheduler", "Schedule"))


def trained_models(flow: Flow) -> set[Value]:
    found = ancestors(optimizers(flow), lambda value: value.look.kind == "module")
    return {identity(value) for value in found if value.look.kind == "module"}


def building(flow: Flow, model: Value) -> ast.Assign | None:
    """The assignment that first gave a name to an object, outside any `__init__`."""
    for value in flow.values[model.order :]:
        own = tree.parent(value.node)
        is_it = value.look.type == model.look.type and identity(value) is model
        if is_it and isinstance(own, ast.Assign) and own.value is value.node:
            is_returned = any(
                tree.same(one.value, own.targets[0])
                for one in tree.find(tree.scope(own), ast.Return)
            )
            if not is_returned:
                return own
    return None


def step_call(flow: Flow) -> ast.Call | None:
    """That of an optimizer, in the user's code."""
    built = {identity(value) for value in optimizers(flow)}
    steps = (v for v in calls_of(flow, "step") if identity(v.operands[0]) in built)
    return next((value.node for value in steps if isinstance(value.node, ast.Call)), None)


def call_chain(flow: Flow, node: ast.AST) -> list[ast.AST]:
    """A node, and then the user's calls that led to it, innermost first."""
    chain = [node]
    while isinstance(function := tree.scope(chain[-1]), ast.FunctionDef):
        holder = tree.parent(function)
        owner = holder.name if isinstance(holder, ast.ClassDef) else ""
        is_special = function.name in ("__init__", "__call__")
        name = owner if is_special else f"{owner}.{function.name}".lstrip(".")
        calls = (
            value.node
            for value in flow.values
            if value.made.callee.endswith(f".{name}") and value.node not in chain
            if not is_special or (value.look.type == owner) == (function.name == "__init__")
        )
        if (call := next(calls, None)) is None:
            break
        chain.append(call)
    return chain


def loops_to(flow: Flow, node: ast.AST) -> list[tree.Loop]:
    """Those around a node and around the calls that led to it, innermost first."""
    return [loop for link in call_chain(flow, node) for loop in tree.loops(link)]


def stores_of(flow: Flow, name: ast.expr) -> list[ast.expr]:
    """All assignments to a variable or an attribute of that name, in any function."""
    alike = (n for n in flow.code.find(type(name)) if tree.last_name(n) == tree.last_name(name))
    return [node for node in alike if isinstance(getattr(node, "ctx", None), ast.Store)]
