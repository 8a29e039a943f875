"""Takes an activation out, or swaps it for another, however the script spells it."""

import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.rules.repairs.loop import model_called
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Remove, Replace, set_argument
from gradsleuth.source.names import full_name, spell
from gradsleuth.source.project import Project
from gradsleuth.source.values import ingredients, origins
from gradsleuth.trace.loop import Pass
from gradsleuth.trace.measures import Evaluation, Inputs, Origin

LAYERS = {
    "sigmoid": "Sigmoid",
    "hardsigmoid": "Hardsigmoid",
    "logsigmoid": "LogSigmoid",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "softplus": "Softplus",
    "tanh": "Tanh",
    "relu": "ReLU",
    "relu6": "ReLU6",
    "leaky_relu": "LeakyReLU",
    "gelu": "GELU",
    "silu": "SiLU",
    "elu": "ELU",
}


def operand(call: ast.Call) -> ast.expr | None:
    """`x` in `torch.relu(x)` and in `x.relu()`."""
    is_method = tree.receiver(call) is not None and not full_name(call.func)
    return tree.receiver(call) if is_method else tree.argument(call, 0, "input")


def bypass(node: ast.AST, value: ast.expr) -> Change:
    """Put a part in the place of the whole, without leaving `x = x` behind."""
    own = tree.statement(node)
    if isinstance(own, ast.Assign) and own.value is node and tree.same(own.targets[0], value):
        return Remove(own)
    return Replace(node, tree.text(value))


def removal(project: Project, origin: Origin) -> list[Change]:
    """Changes that take out the op which made a loss's input."""
    node, layer = project.node(origin.site), project.call(origin.layer_site)
    if layer is not None and tree.called(layer) in LAYERS.values():
        kept = isinstance(tree.parent(layer), ast.Assign)
        if isinstance(node, ast.Call) and node.args:
            by_name = kept and tree.called(node) == tree.last_name(tree.target(layer))
            if by_name or node.func is layer:
                return [bypass(node, node.args[0])]
        holder = tree.parent(layer)
        if tree.called(holder) in ("append", "add_module") and tree.stands_alone(holder):
            return [Remove(tree.statement(layer))]
        if tree.called(holder) == "Sequential" or isinstance(holder, ast.List):
            return [Remove(layer)]
        return [Replace(layer, f"{spell(layer, 'torch.nn.Identity')}()")]
    if isinstance(node, ast.Call) and tree.called(node).rstrip("_") in LAYERS:
        value = operand(node)
        return [bypass(node, value)] if value is not None else []
    return _by_hand(project, node) if isinstance(node, ast.BinOp) else []


def _by_hand(project: Project, ratio: ast.BinOp) -> list[Change]:
    """`1 / (1 + exp(-z))`, or `exp(z) / exp(z).sum()`."""
    if tree.number(ratio.left) == 1:
        powers = [operand(call) for call in tree.calls(ratio.right, "exp")]
        return [bypass(ratio, p.operand) for p in powers if isinstance(p, ast.UnaryOp)][:1]
    power = next((o for o in origins(project, ratio.left) if tree.called(o) == "exp"), None)
    if not isinstance(power, ast.Call) or (exponent := operand(power)) is None:
        return []
    name = tree.target(power) if not tree.holds(ratio, power) else None
    uses = tree.mentions(tree.scope(ratio), name) if name else []
    spent = name and all(tree.holds(ratio, use) for use in uses)
    return [bypass(ratio, exponent), *([Remove(tree.statement(power))] if spent else [])]


def swap(node: ast.AST | None, name: str) -> list[Change]:
    """Another activation that takes no arguments, in the same form as the old one."""
    if not isinstance(node, ast.Call):
        return []
    if tree.called(node) in LAYERS.values():
        return [Replace(node, f"{spell(node, f'torch.nn.{LAYERS[name]}')}()")]
    if tree.called(node) in LAYERS and (value := operand(node)) is not None:
        home = "torch.nn.functional" if name == "leaky_relu" else "torch"
        return [Replace(node, f"{spell(node, f'{home}.{name}')}({tree.text(value)})")]
    return []


def renamed(call: ast.Call, full: str) -> Change:
    """Call a neighbour from the same module in its place."""
    owner, name = tree.receiver(call), full.rpartition(".")[2]
    return Replace(call.func, f"{tree.text(owner)}.{name}" if owner else spell(call, full))


def along(call: ast.AST | None, axis: int) -> list[Change]:
    """Set the axis of a softmax."""
    if not isinstance(call, ast.Call) or "softmax" not in tree.called(call).lower():
        return []
    takes_input = tree.called(call).islower() and operand(call) in call.args
    given = tree.argument(call, int(takes_input), "dim", "axis")
    return [set_argument(call, given, "dim", str(axis))]


def _is_logit(run: Run, project: Project, node: ast.AST, removed: ast.AST | None) -> bool:
    """Whether an expression is computed from a model's output, with no sigmoid of its own."""
    sites = [seen.event.site for seen in run.events(Pass)]
    sites += [seen.site for seen in run.all(Evaluation)] + [fed.site for fed in run.all(Inputs)]
    sites += [model.call_site for model in run.models.values()]
    models = {tree.last_name(model_called(project.call(site))) for site in sites} - {""}
    for part in ingredients(project, node):
        if tree.called(part) in ("sigmoid", "expit", "mean", "sum") and part is not removed:
            return False
        if tree.called(part) in models:
            return True
    return False


def thresholds_for_logits(
    run: Run, project: Project, removed: ast.AST | None = None
) -> Iterator[Change]:
    """Once the model gives logits, the script's decisions at 0.5 must be made at 0."""
    for test in project.find(ast.Compare):
        if tree.number(test.comparators[0]) == 0.5 and _is_logit(run, project, test.left, removed):
            yield Replace(test.comparators[0], "0")
    for call in project.calls("round"):
        value = operand(call) if tree.receiver(call) else None
        if value is not None and len(call.args) <= 1 and _is_logit(run, project, value, removed):
            yield Replace(value, f"{tree.atom(value)}.sigmoid()")
