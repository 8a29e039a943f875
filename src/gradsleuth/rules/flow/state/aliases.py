"""A copy of a model or of its weights that is the live one under another name."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, Lead, lead
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.scoring.steps import words
from gradsleuth.rules.flow.state.objects import identity, owners, trained_models
from gradsleuth.rules.flow.state.syncs import syncs_of
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.names import spell
from gradsleuth.trace.models import Load

_KEPT = frozenset({"best", "snapshot", "snapshots", "checkpoints", "backup", "initial", "init"})
_FOLLOWS = frozenset({"target", "ema", "shadow", "teacher", "avg", "average", "old", "anchor"})
# None of these copies a tensor, on a CPU.
_VIEWS = {"detach", "cpu", "to", "items", "values", "list", "dict", "OrderedDict", "numpy", "copy"}
_VIEWS |= {"state_dict", "parameters", "named_parameters", "eval"}


def aliases(flow: Flow) -> Iterator[Lead]:
    trained = trained_models(flow)
    own_syncs = [s for s in syncs_of(flow) if identity(s.follower) is identity(s.leader)]
    synced = {tree.last_name(sync.follower.node) for sync in own_syncs}
    # A `state_dict()` that is kept as it is, and loaded, has a rule of its own.
    known = [flow.code.node(load.alias_site) for load in flow.run.all(Load) if load.alias_site]
    for node, name in _keepings(flow):
        made = flow.at(node)
        models = [v for v in made if v.look.kind == "module"] or _viewed(flow, node)
        if not models or any(tree.holds(node, other) for other in known):
            continue
        is_model, steps = made[0].look.kind == "module", {value.made.step for value in made}
        if identity(models[0]) not in trained or min(steps) == flow.run.steps:
            continue
        is_one_model = len({identity(model) for model in models}) == 1
        # A constructor stores what it is given.
        if tree.last_name(node) == tree.last_name(name) or _role(node) & _role(name):
            continue
        is_synced = tree.last_name(name) in synced or (own_syncs and words(name) & _FOLLOWS)
        is_listed = tree.called(tree.parent(node)) == "append"
        if is_model and is_synced:
            yield _alias(flow, node, name, CERTAIN)
        elif words(name) & _KEPT and is_one_model and _is_read(flow, name):
            yield _alias(flow, node, name, CERTAIN if len(steps) > 1 else LIKELY)
        elif is_listed and is_one_model and len(steps) > 1 and _is_read(flow, name):
            yield _alias(flow, node, name, CERTAIN)
        elif words(name) & _FOLLOWS:
            yield _alias(flow, node, name, LIKELY)


def _role(node: ast.expr) -> frozenset[str]:
    return words(node) & (_KEPT | _FOLLOWS)


def _keepings(flow: Flow) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Expressions that make nothing new and are kept, each with the name that keeps it."""
    for node in flow.nodes(ast.expr):
        above = tree.parent(node)
        is_paired = isinstance(above, ast.Tuple) and isinstance(tree.parent(above), ast.Assign)
        name = None
        if isinstance(above, ast.Assign) or is_paired:
            name = tree.target(node)
        elif tree.called(above) == "append" and node is not tree.receiver(above):
            name = tree.receiver(above)
        if not isinstance(name, ast.Name | ast.Attribute) or tree.same(name, node):
            continue
        computes = (
            tree.find(node, ast.BinOp) or {*map(operation, tree.find(node, ast.Call))} - _VIEWS
        )
        is_copied = any(
            value.made.callee.startswith("numpy")
            for c in tree.calls(node, "copy")
            for value in flow.at(c)
        )
        if not computes and not is_copied:
            yield node, name


def _viewed(flow: Flow, node: ast.expr) -> list[Value]:
    """The models whose tensors an expression holds. `.cpu()` copies those of any other device."""
    calls = tree.calls(node, "state_dict", "parameters", "named_parameters")
    found = [v.operands[0] for call in calls for v in flow.at(call) if v.operands]
    moves = [value for call in tree.calls(node, "cpu", "to") for value in flow.at(call)]
    is_moved = any(not value.is_read for value in moves)
    return found if owners(flow, node) and not is_moved else []


def _is_read(flow: Flow, name: ast.expr) -> bool:
    reads = (
        node for node in flow.nodes(type(name)) if tree.last_name(node) == tree.last_name(name)
    )
    return any(
        operation(tree.statement(node)) != "Expr" or not tree.calls(tree.statement(node), "save")
        for node in reads
    )


def _alias(flow: Flow, node: ast.expr, name: ast.expr, likelihood: float) -> Lead:
    found = finding(
        "error",
        f"`{tree.text(name)}` is not a copy, so it changes with every update",
        flow.span(node, "this shares the live model's tensors"),
        seen=f"it was first taken after step {flow.at(node)[0].made.step:,} of {flow.run.steps:,}",
        help="keep a `copy.deepcopy` of it",
    )
    return lead(found, likelihood, [_copied(node)])


def _copied(node: ast.expr) -> Edit:
    deep = spell(node, "copy.deepcopy")
    if isinstance(node, ast.Call) and tree.text(node.func) in ("copy", "copy.copy"):
        change = Replace(node, f"{deep}({tree.text(node.args[0])})")
    elif tree.called(node) == "eval" and (model := tree.receiver(node)) is not None:
        change = Replace(model, f"{deep}({tree.text(model)})")
    else:
        change = Replace(node, f"{deep}({tree.text(node)})")
    return edit("keep a deep copy", change)
