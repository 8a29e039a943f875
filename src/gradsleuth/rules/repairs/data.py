"""Follows a batch back to the variables that hold the whole data set."""

import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.rules.repairs.activations import operand
from gradsleuth.source import tree
from gradsleuth.source.project import Project
from gradsleuth.source.values import assignments, definitions, parameters, passed
from gradsleuth.trace.loop import Pass
from gradsleuth.trace.measures import Evaluation

MAX_HOPS = 40
_CONTAINERS = ("Loader", "Dataset", "Subset", "random_split")
# These hand on the same values, in another type, shape or order.
_HANDING_ON = (
    *("tensor", "as_tensor", "from_numpy", "Tensor", "FloatTensor", "array", "asarray", "astype"),
    *("float", "double", "to", "cuda", "cpu", "clone", "copy", "view", "reshape", "flatten"),
    *("unsqueeze", "split", "train_test_split", "enumerate", "zip", "tqdm", "iter", "next"),
)


def holders(project: Project, node: ast.AST | None) -> list[ast.Name]:
    """The assignments that data passed through on its way to a node, the nearest first."""
    found: list[ast.Name] = []
    for _ in range(MAX_HOPS):
        if node is None:
            break
        if isinstance(node, ast.Name) and (store := _last_store(node)) is not None:
            found.append(store)
            node = _stored(project, store)
        else:
            node = _main_part(project, node)
    return found


def arrays(project: Project, node: ast.AST | None) -> list[ast.Name]:
    """Those of them that hold a whole array, once, and not a batch or a loader."""
    return [
        store
        for store in holders(project, node)
        if isinstance(line := tree.statement(store), ast.Assign) and not tree.loops(store)
        if not tree.called(line.value).endswith(_CONTAINERS)
        if not tree.called(line.value).startswith(("load_", "fetch_")) or line.targets != [store]
    ]


def _last_store(name: ast.Name) -> ast.Name | None:
    for scope in tree.ancestors(name):
        if not isinstance(scope, ast.FunctionDef | ast.Module):
            continue
        stores = assignments(scope, name.id)
        if scope is tree.scope(name):
            stores = [s for s in stores if _comes_before(s, name)]
        if stores or (isinstance(scope, ast.FunctionDef) and name.id in parameters(scope)):
            return stores[-1] if stores else None
    return None


def _comes_before(store: ast.Name, use: ast.Name) -> bool:
    line = tree.statement(store)
    return tree.end(line.iter if isinstance(line, ast.For) else line) <= tree.start(use)


def _stored(project: Project, store: ast.Name) -> ast.AST | None:
    line, names = tree.statement(store), tree.parent(store)
    value = line.iter if isinstance(line, ast.For) else getattr(line, "value", None)
    results = list(definitions(project, value)) if isinstance(value, ast.Call) else []
    for whole in (value, *results):
        if isinstance(names, ast.Tuple) and isinstance(whole, ast.Tuple):
            return dict(zip(names.elts, whole.elts, strict=False)).get(store)
    return value


def _main_part(project: Project, node: ast.AST) -> ast.AST | None:
    """Inputs come first wherever they travel with their labels."""
    if isinstance(node, ast.Name):
        function = tree.enclosing(node, ast.FunctionDef)
        is_parameter = function is not None and node.id in parameters(function)
        return next(passed(project, function, node.id), None) if function and is_parameter else None
    if isinstance(node, ast.Call):
        name = tree.called(node)
        if name.endswith(_CONTAINERS) or any(c.name == name for c in project.find(ast.ClassDef)):
            return tree.argument(node, 0, "dataset")
        return operand(node) if name in _HANDING_ON else None
    if isinstance(node, ast.Attribute):
        return next(definitions(project, node), None)
    # A choice of columns may be from a table that holds the labels too.
    if isinstance(node, ast.Subscript):
        return None if isinstance(node.slice, ast.Tuple) else node.value
    return node.left if isinstance(node, ast.BinOp) else None


def model_calls(run: Run, project: Project, site: int) -> Iterator[ast.Call]:
    """The call at a site, and every other call of the same model, as in validation."""
    call = project.call(site)
    seen = [s.event.site for s in run.events(Pass)] + [e.site for e in run.all(Evaluation)]
    named = project.calls(tree.called(call)) if tree.called(call) else []
    for other in dict.fromkeys([call, *map(project.call, seen), *named]):
        if other is not None and other.args:
            yield other
