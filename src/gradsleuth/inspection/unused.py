"""What a line made and nothing used. Where a use could have gone unseen, nothing is claimed."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow, once
from gradsleuth.rules.flow.variables import Binding, loads, variables_of
from gradsleuth.source import tree

# Through these, a variable or a layer can be reached without its name.
_INDIRECT = ("locals", "globals", "eval", "exec")
_LISTINGS = ("children", "modules", "named_children", "named_modules", "getattr")


@once
def unused(flow: Flow) -> set[ast.AST]:
    """Targets of assignments, parameters, and expressions whose result is dropped."""
    if any(isinstance(call.func, ast.Name) for call in flow.calls(*_INDIRECT)):
        return {*_dropped(flow)}
    bindings = (b for b in variables_of(flow).bindings if b.first.is_array and b.name[0] != "_")
    names = (binding.target for binding in bindings if _is_unread(flow, binding))
    return {*names, *_dropped(flow), *_layers(flow)}


def _is_unread(flow: Flow, binding: Binding) -> bool:
    if binding.name in _shared(flow, isinstance(binding.scope, ast.Module)):
        return False
    if not (reads := loads(binding.scope, binding.name)):
        return variables_of(flow).is_unread(binding)
    # A read may be yet to come, or may stand in a statement that is not traced, as an `assert`.
    if not flow.run.complete or not all(flow.at(node) for node in reads):
        return False
    # Each read was seen to get another assignment's value.
    others = (b for b in variables_of(flow).bindings if b.name == binding.name and b is not binding)
    elsewhere = set().union(*(other.origins for other in others)) - binding.origins
    is_replaced = all(value.origin in elsewhere for node in reads for value in flow.at(node))
    is_always_traced = all(len(flow.at(node)) == flow.runs(node) for node in reads)
    return is_replaced and (is_always_traced or _is_replaced_at_once(binding))


def _is_replaced_at_once(binding: Binding) -> bool:
    """Whether a later statement of its own block assigns to the name, so no pass can differ."""
    block = tree.block(binding.statement)
    for statement in block[block.index(binding.statement) + 1 :]:
        if not isinstance(statement, ast.Assign | ast.Expr):
            return False
        if any(tree.same(target, binding.target) for target in getattr(statement, "targets", ())):
            return True
    return False


def _shared(flow: Flow, is_top_level: bool) -> set[str]:
    """Names that another scope or another file may read."""
    code = flow.code
    declared = {name for node in code.find(ast.Global) for name in node.names}
    declared |= {name for node in code.find(ast.Nonlocal) for name in node.names}
    if not is_top_level or len(code.files) == 1:
        return declared
    imported = {alias.name for alias in code.find(ast.alias)}
    everything = {node.id for node in code.find(ast.Name)} if "*" in imported else set()
    return declared | imported | everything | {node.attr for node in code.find(ast.Attribute)}


def _dropped(flow: Flow) -> Iterator[ast.AST]:
    for node in flow.nodes(ast.expr):
        first = flow.at(node)[0]
        # A method that works in place returns the array that it changed.
        is_new = first.is_array and not first.is_read and not first.sources
        is_own = flow.calls_user(node) or tree.called(node).endswith("_")
        if tree.stands_alone(node) and is_new and not is_own:
            yield node


def _layers(flow: Flow) -> Iterator[ast.AST]:
    """Those of a plain module that are built, and whose name is read nowhere."""
    read = {node.attr for node in flow.code.find(ast.Attribute) if isinstance(node.ctx, ast.Load)}
    for owner in flow.code.find(ast.ClassDef):
        if [*map(tree.last_name, owner.bases)] != ["Module"] or flow.calls(*_LISTINGS):
            continue
        for statement in tree.find(owner, ast.Assign):
            target, built = statement.targets[0], flow.first(statement.value)
            if isinstance(target, ast.Attribute) and tree.last_name(target.value) == "self":
                is_layer = built is not None and built.look.kind == "module" and not built.is_read
                yield from [target] * (is_layer and target.attr not in read)
