"""Finds where data is cut in two in its stored order, and shuffles it first."""

import ast
from collections.abc import Iterator

from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Before, Edit, Keyword, Replace, edit
from gradsleuth.source.names import fresh, spell
from gradsleuth.source.values import assignments, parameters

# Enough for any chain of helpers, and an end to the search in a large script.
MAX_PARTS = 200
_COUNTING = ("range", "arange")


def cut_behind(code: Code, site: int) -> ast.expr | None:
    """The nearest such cut among all that the arguments of a site's calls are made from."""
    calls = (node for node in code.call_stack(site) if isinstance(node, ast.Call))
    parts: list[ast.expr] = [a for c in calls for a in (*c.args, *(k.value for k in c.keywords))]
    for part in parts:
        if _is_cut(part):
            return part
        for source in _made_from(code, part):
            if source not in parts and len(parts) < MAX_PARTS:
                parts.append(source)
    return None


def _made_from(code: Code, part: ast.expr) -> Iterator[ast.expr]:
    yield from (child for child in ast.iter_child_nodes(part) if isinstance(child, ast.expr))
    yield from (keyword.value for keyword in getattr(part, "keywords", ()))
    if isinstance(part, ast.Name):
        yield from (value for _, value in _assigned(part))
    for function in code.find(ast.FunctionDef) if isinstance(part, ast.Call) else ():
        if function.name == tree.called(part):
            yield from (line.value for line in tree.find(function, ast.Return) if line.value)


def _assigned(name: ast.Name) -> Iterator[tuple[ast.Name, ast.expr]]:
    """The assignments to a variable, the latest first, each with its part of the right side."""
    for scope in tree.ancestors(name):
        stores = assignments(scope, name.id) if isinstance(scope, tree.SCOPES) else []
        for store in reversed(stores):
            value = getattr(tree.statement(store), "value", None)
            parts = value.elts if isinstance(value, ast.Tuple) else []
            own = [part for part in parts if tree.target(part) is store]
            yield from ((store, found) for found in own or filter(None, [value]))
        if stores or (isinstance(scope, ast.FunctionDef) and name.id in parameters(scope)):
            return


def _is_cut(node: ast.AST) -> bool:
    """`rows[n:]`, `Subset(data, range(n, m))`, or a split that is told not to shuffle."""
    if isinstance(node, ast.Subscript) and isinstance(rows := node.slice, ast.Slice):
        is_shape = tree.last_name(node.value) == "shape"
        return rows.step is None and (rows.lower is None) != (rows.upper is None) and not is_shape
    if tree.called(node) == "Subset":
        return bool(tree.calls(tree.argument(node, 1, "indices"), *_COUNTING))
    shuffle = tree.argument(node, None, "shuffle")
    unshuffled = getattr(shuffle, "value", None) is False
    return unshuffled and tree.called(node) == "train_test_split"


def shufflings(cut: ast.expr) -> Iterator[Edit]:
    description = "shuffle the rows before they are split"
    if isinstance(cut, ast.Call) and tree.called(cut) == "train_test_split":
        yield edit(description, Keyword(cut, "shuffle", "True"))
    if not isinstance(cut, ast.Subscript) or not isinstance(cut.slice, ast.Slice):
        return
    draw = spell(cut, "torch.randperm")
    for _, value in _assigned(cut.value) if isinstance(cut.value, ast.Name) else ():
        counting = value.args[0] if isinstance(value, ast.Call) and value.args else None
        counting = counting if tree.called(value) == "list" else value
        if isinstance(counting, ast.Call) and tree.called(counting) in _COUNTING:
            yield edit(
                description, Replace(value, f"{draw}({tree.text(counting.args[-1])}).tolist()")
            )
            return
    bound = cut.slice.lower or cut.slice.upper
    cuts = [
        other
        for other in tree.find(tree.scope(cut), ast.Subscript)
        if isinstance(other.slice, ast.Slice) and isinstance(other.value, ast.Name)
        if tree.same(other.slice.lower, bound) or tree.same(other.slice.upper, bound)
    ]
    if names := list(dict.fromkeys(tree.text(other.value) for other in cuts)):
        order, first = fresh(cut, "order"), [cuts[0], *tree.loops(cuts[0])][-1]
        lines = [f"{order} = {draw}(len({names[0]})).tolist()"]
        lines += [f"{name} = {name}[{order}]" for name in names]
        yield edit(description, Before(first, "\n".join(lines)))
