"""The script's own words: its aliases for torch, its free names, and its way with numbers."""

import ast
import itertools

from gradsleuth.source.tree import ancestors, file_of, find, holds, scope, text


def aliases(near: ast.AST) -> dict[str, str]:
    """The imported names that can be used at a node, each with its full name."""
    found = {}
    tree = file_of(near).tree
    for node in ast.walk(tree):
        if isinstance(node, ast.Import) and holds(scope(node), near):
            for alias in node.names:
                root = alias.name.partition(".")[0]
                found[alias.asname or root] = alias.name if alias.asname else root
        elif isinstance(node, ast.ImportFrom) and holds(scope(node), near):
            for alias in node.names:
                found[alias.asname or alias.name] = f"{node.module}.{alias.name}"
    return found


def spell(near: ast.AST, full: str) -> str:
    """`F.relu` for `torch.nn.functional.relu`, if that is what the file imports."""
    ways = [
        alias + full.removeprefix(name)
        for alias, name in aliases(near).items()
        if f"{full}.".startswith(f"{name}.")
    ]
    return min(ways, key=len, default=full)


def full_name(node: ast.AST | None) -> str:
    """`torch.nn.functional.relu` for `F.relu`; empty for what does not start at an import."""
    if isinstance(node, ast.Attribute):
        owner = full_name(node.value)
        return owner and f"{owner}.{node.attr}"
    return aliases(node).get(node.id, "") if isinstance(node, ast.Name) else ""


def bound_names(root: ast.AST) -> set[str]:
    names = {node.id for node in find(root, ast.Name) if isinstance(node.ctx, ast.Store)}
    names |= {node.arg for node in find(root, ast.arg)}
    names |= {node.name for node in find(root, ast.FunctionDef)}
    names |= {node.name for node in find(root, ast.ClassDef)}
    return names | {(a.asname or a.name).partition(".")[0] for a in find(root, ast.alias)}


def fresh(near: ast.AST, *wishes: str) -> str:
    """A name that hides and overwrites nothing."""
    tree = file_of(near).tree
    taken = bound_names(tree) | {node.id for node in find(tree, ast.Name)}
    numbered = (f"{wishes[0]}_{count}" for count in itertools.count(2))
    return next(name for name in itertools.chain(wishes, numbered) if name not in taken)


def visible(near: ast.AST, name: ast.AST) -> bool:
    """Whether a name or attribute, written somewhere else, means something at a node too."""
    root = next(iter(find(name, ast.Name)), None)
    if root is None:
        return False
    for outer in ancestors(near):
        if isinstance(outer, ast.FunctionDef | ast.Module):
            stores = [n for n in find(outer, ast.Name) if isinstance(n.ctx, ast.Store)]
            own = [n.id for n in stores if scope(n) is outer]
            own += [n.arg for n in find(outer, ast.arg) if scope(n) is outer]
            if root.id in own:
                return True
    return False


def written(value: float, like: ast.AST | None = None) -> str:
    """A number, with an exponent if the one that it replaces had one or if that is shorter."""
    if isinstance(value, int):
        return str(value)
    mantissa, _, exponent = f"{value:.2e}".partition("e")
    scientific = f"{mantissa.rstrip('0').rstrip('.')}e{int(exponent)}"
    wanted = like is not None and "e" in text(like).lower()
    small = 0 < abs(value) < (0.1 if wanted else 1e-3)
    return scientific if small else repr(float(scientific))
