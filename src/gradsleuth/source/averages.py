"""Says from the source alone whether an expression is nothing but an average of another."""

import ast

from gradsleuth.source import tree, values
from gradsleuth.source.project import Project

# These add up, convert or gather their first operand.
_POOLS = {"sum", "mean", "float", "double", "int", "long", "item", "cpu", "numpy", "detach", "to"}
_POOLS |= {"type", "cat", "stack", "tensor", "round", "tolist"}
_SIZES = ("len", "size", "numel", "shape", "batch_size")
MAX_NODES = 200


def plain_average(project: Project, node: ast.expr, term: ast.AST) -> ast.expr | None:
    """The division or mean nearest to `node`, if only sums, sizes and `term` go into it."""
    seen: list[ast.expr] = [node]
    for current in seen:
        parts = [] if current is term else _parts(project, current)
        if parts is None or len(seen) > MAX_NODES:
            return None
        seen += (part for part in parts if part not in seen)
    means = (
        n for n in seen if tree.called(n) == "mean" or isinstance(getattr(n, "op", 0), ast.Div)
    )
    return next(means, None) if term in seen else None


def _parts(project: Project, node: ast.expr) -> list[ast.expr] | None:
    """None for anything else."""
    if tree.number(node) is not None or (isinstance(node, ast.List) and not node.elts):
        return []
    sized = node.value if isinstance(node, ast.Subscript) else node
    if (tree.called(sized) or getattr(sized, "attr", "")) in _SIZES:
        return []
    if isinstance(node, ast.BinOp):
        is_plain = isinstance(node.op, ast.Add | ast.Mult | ast.Div)
        return [node.left, node.right] if is_plain else None
    if isinstance(node, ast.Call) and tree.called(node) in _POOLS:
        owner = tree.receiver(node)
        is_method = owner is not None and tree.text(owner) not in ("torch", "np", "numpy")
        return [owner] if owner is not None and is_method else node.args[:1]
    if isinstance(node, ast.Call | ast.Name | ast.Attribute):
        found = [*values.definitions(project, node), *_additions(node)]
        # An unpacked result is given both whole and in parts.
        is_unpacked = isinstance(node, ast.Name) and len(found) > 1
        return [one for one in found if not (is_unpacked and _is_whole(project, one))] or None
    return None


def _is_whole(project: Project, node: ast.expr) -> bool:
    called = values.functions(project, node) if isinstance(node, ast.Call) else []
    results = [node, *(result for function in called for result in values.returned(function))]
    return any(isinstance(result, ast.Tuple) for result in results)


def _additions(name: ast.expr) -> list[ast.expr]:
    """All that is added to a variable, or the whole of any other change to it."""
    found: list[ast.expr] = []
    home = tree.scope(name) if isinstance(name, ast.Name) else tree.file_of(name).tree
    for node in ast.walk(home):
        if isinstance(node, ast.AugAssign) and tree.same(node.target, name):
            found.append(node.value if isinstance(node.op, ast.Add | ast.Div) else ast.Tuple([]))
        elif tree.called(node) in ("append", "extend") and tree.same(tree.receiver(node), name):
            found += getattr(node, "args", [])
    return found
