"""Gives the weights the init that suits their activation."""

import ast
from collections.abc import Callable, Iterator

from gradsleuth.analysis.depth import activation
from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.rules.repairs.activations import operand, swap
from gradsleuth.rules.repairs.classes import method
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Before, Change, Edit, Replace, edit
from gradsleuth.source.names import fresh, spell
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import Layer

_FILLS = ("normal_", "trunc_normal_", "uniform_", "constant_", "zeros_", "ones_", "fill_", "zero_")
_DRAWS = ("randn", "rand", "zeros", "ones", "full", "normal")
_LAYERS = ("Linear", "Conv1d", "Conv2d", "Conv3d")
_UNSCALED = ("Norm", "Embedding")

Init = Callable[[ast.AST, str], str]


def layers_of(training: Training) -> tuple[Layer, ...]:
    return next((sample.layers for sample in training.activations if sample.layers), ())


def init_edits(run: Run, project: Project, training: Training) -> Iterator[Edit]:
    choices = [("kaiming_normal_", ', nonlinearity="relu"'), ("xavier_normal_", "")]
    if activation(layers_of(training)) in ("", "tanh", "sigmoid"):
        choices = [choices[1], ("xavier_normal_", ", gain=5 / 3")]
    for name, options in choices:

        def init(near: ast.AST, weight: str, name: str = name, options: str = options) -> str:
            return f"{spell(near, f'torch.nn.init.{name}')}({weight}{options})"

        description = f"initialise the weights with `{name}`"
        if changes := [*_replaced(project, init), *_raw_tensors(run, project, init)]:
            yield edit(description, *changes)
        else:
            yield edit(description, *_added(run, project, training, init))


def _written_to(line: ast.stmt) -> ast.expr | None:
    """The tensor that a statement fills, without its `.data`."""
    filled, call = None, getattr(line, "value", None)
    if isinstance(line, ast.Expr) and isinstance(call, ast.Call):
        if tree.called(call) in _FILLS or (
            tree.called(call) in ("copy_", "mul_") and ".weight" in tree.text(call.func)
        ):
            filled = operand(call)
    elif isinstance(line, ast.Assign) and tree.calls(line, *_DRAWS, "randn_like", "zeros_like"):
        name = tree.text(line.targets[0])
        filled = line.targets[0] if name.endswith((".weight", ".data")) else None
        filled = None if name == "self.weight" else filled
    elif isinstance(line, ast.AugAssign) and tree.number(line.value) is not None:
        filled = line.target if ".weight" in tree.text(line.target) else None
    return filled.value if isinstance(filled, ast.Attribute) and filled.attr == "data" else filled


def _replaced(project: Project, init: Init) -> Iterator[Change]:
    for line in project.find(ast.stmt):
        filled = _written_to(line)
        guard = tree.parent(line)
        test = tree.text(guard.test) if isinstance(guard, ast.If) and line in guard.body else ""
        if filled is None or any(word in tree.text(filled) for word in ("bias", "grad")):
            continue
        if "bias" in test or (any(word in test for word in _UNSCALED) and "Linear" not in test):
            continue
        name = tree.text(filled)
        # A loop's variable may be called `weight`, and still stand for the biases too.
        over_all = any(
            "parameters" in tree.text(getattr(x, "iter", x)) for x in tree.loops(line)[:1]
        )
        if ("weight" in name and not over_all) or "weight" in test or "dim" in test:
            yield Replace(line, init(line, name))
        elif over_all:
            yield Replace(line, f"if {name}.dim() > 1:\n    {init(line, name)}")


def _raw_tensors(run: Run, project: Project, init: Init) -> Iterator[Change]:
    """Matrices that the script draws itself. In `x @ w`, the fan-in is the first axis."""
    ops = {layer.op for t in run.trainings for layer in layers_of(t)}
    for line in project.find(ast.Assign):
        draws, source = tree.calls(line, *_DRAWS), tree.text(line)
        is_weight = "Parameter(" in source or "requires_grad" in source
        if is_weight and len(draws) == 1 and len(draws[0].args) == 2 and not _written_to(line):
            transposed = ".T" * bool(ops & {"matmul", "mm", "addmm"})
            yield After(line, init(line, tree.text(line.targets[0]) + transposed))


def _added(run: Run, project: Project, training: Training, init: Init) -> list[Change]:
    """The script leaves its layers at torch's default."""
    model = run.models.get(training.params[0].model) if training.params else None
    if model is None or any(param.pretrained for param in training.params):
        return []
    owner = next((c for c in project.find(ast.ClassDef) if c.name == model.kind), None)
    if constructor := method(owner, "__init__"):
        return [After(constructor.body[-1], _loop(training, constructor.body[-1], "self", init))]
    built = project.call(training.optimizer.site)
    owners = [tree.receiver(call) for call in tree.calls(built, "parameters")]
    if built is not None and owners and owners[0] and not project.calls("load_state_dict"):
        return [Before(built, _loop(training, built, tree.text(owners[0]), init))]
    for node in reversed(project.call_stack(model.site)):
        if name := tree.target(node):
            return [After(node, _loop(training, node, tree.text(name), init))]
    return []


def _loop(training: Training, near: ast.AST, model: str, init: Init) -> str:
    used = [kind for kind in _LAYERS if any(param.layer == kind for param in training.params)]
    kinds = " | ".join(spell(near, f"torch.nn.{kind}") for kind in used or _LAYERS[:1])
    each = fresh(near, "layer", "module", "submodule")
    lines = [
        f"for {each} in {model}.modules():",
        f"    if isinstance({each}, {kinds}):",
        f"        {init(near, f'{each}.weight')}",
        f"        if {each}.bias is not None:",
        f"            {spell(near, 'torch.nn.init.zeros_')}({each}.bias)",
    ]
    return "\n".join(lines)


def bias_edits(project: Project) -> Iterator[Edit]:
    changes = [
        Replace(line, f"{spell(line, 'torch.nn.init.zeros_')}({tree.text(filled)})")
        for line in project.find(ast.Expr)
        if (filled := _written_to(line)) is not None and "bias" in tree.text(filled)
        if tree.called(line.value) not in ("zeros_", "zero_")
    ]
    yield edit("start the biases at zero", *changes)


def activation_edits(project: Project, training: Training, old: str, new: str) -> Iterator[Edit]:
    """For every hidden layer whose activation's name holds `old`."""
    sites = [x.activation_site for x in layers_of(training)[:-1] if old in x.activation]
    nodes = dict.fromkeys(project.call(site) for site in sites)
    yield edit(f"use {new} between the layers", *(c for node in nodes for c in swap(node, new)))
