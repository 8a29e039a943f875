"""Undoes a cut in the graph: `detach`, `.data`, a trip through NumPy, a new tensor."""

import ast
import re
from collections.abc import Iterator

from gradsleuth.rules.repairs.activations import bypass
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Replace
from gradsleuth.source.names import full_name, spell
from gradsleuth.source.project import Project
from gradsleuth.source.values import ingredients, origins

_REWRAPS = ("tensor", "as_tensor", "from_numpy", "Tensor", "FloatTensor", "Variable")
_EXITS = ("detach", "numpy", "item", "tolist")


def rejoinings(
    project: Project, cut: ast.AST | None, loss: list[ast.expr]
) -> Iterator[list[Change]]:
    """`loss` holds all that the loss is computed from."""
    chains = [node for node in tree.ancestors(cut) if isinstance(node, ast.expr)]
    for node in dict.fromkeys([*chains, *(p for p in loss if tree.called(p) in _REWRAPS)]):
        inner = _core(node)
        if inner is node or _core(tree.parent(node)) is inner:
            continue
        if tree.called(node) not in _REWRAPS:
            # An array is of no use to the loss until it is a tensor again.
            if not tree.calls(node, "numpy"):
                yield [bypass(node, inner)]
        elif any(isinstance(o, ast.List | ast.ListComp) for o in origins(project, inner)):
            stack = f"{spell(node, 'torch.stack')}({_in_torch(inner)})"
            yield [Replace(node, stack), *_upstream(project, node, inner)]
        else:
            yield [Replace(node, _in_torch(inner)), *_upstream(project, node, inner)]


def _core(node: ast.AST | None) -> ast.expr:
    """`x` in `torch.from_numpy(x.detach().numpy())`."""
    inner: ast.expr | None = None
    if isinstance(node, ast.Attribute) and node.attr in ("data", *_EXITS):
        inner = node.value
    elif tree.called(node) in _EXITS:
        inner = tree.receiver(node)
    elif tree.called(node) in _REWRAPS:
        inner = tree.argument(node, 0, "data")
    return _core(inner) if inner else node  # type: ignore[return-value]


def _in_torch(node: ast.expr) -> str:
    """NumPy's functions mostly have the same names in torch."""
    code = re.sub(r"\.(detach|numpy|item)\(\)", "", tree.text(node))
    for call in tree.find(node, ast.Call):
        if (name := full_name(call.func)).startswith("numpy."):
            code = code.replace(tree.text(call.func), spell(call, name.replace("numpy", "torch")))
    return code


def _upstream(project: Project, rewrap: ast.expr, inner: ast.expr) -> Iterator[Change]:
    """The earlier statements that left torch, or computed outside it."""
    for part in ingredients(project, inner):
        is_value = isinstance(tree.parent(part), ast.Assign) and not tree.holds(part, rewrap)
        near = tree.scope(part) is tree.scope(rewrap) and tree.loops(part) == tree.loops(rewrap)
        if is_value and near and (code := _in_torch(part)) != tree.text(part):
            yield Replace(part, code)
