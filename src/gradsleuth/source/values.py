"""Follows a value back through names, calls, attributes and dicts, to where it is set.

The answers are guesses from the source alone, likeliest first. Callers compare them with what the
run saw, and every edit is re-run.
"""

import ast
from collections.abc import Iterator

from gradsleuth.source import tree
from gradsleuth.source.project import Project

# Enough for any chain of configs and helpers, and an end to the search in a large repository.
MAX_ORIGINS = 300
# Calls that hand a setting on as it is.
_CASTS = ("float", "int", "bool")
# Calls that declare an option of the command line.
OPTIONS = ("add_argument", "add_option", "option")


def origins(project: Project, node: ast.AST | None) -> list[ast.expr]:
    """An expression, and then every expression whose value it may have taken."""
    found: list[ast.expr] = []
    waiting = [node] if isinstance(node, ast.expr) else []
    while waiting and len(found) < MAX_ORIGINS:
        current = waiting.pop()
        if current not in found:
            found.append(current)
            waiting += reversed(list(definitions(project, current)))
    return found


def ingredients(project: Project, node: ast.AST | None) -> list[ast.expr]:
    """Like `origins`, but also all that those are computed from, nearest first."""
    found = [node] if isinstance(node, ast.expr) else []
    for current in found:
        parts = [part for part in ast.iter_child_nodes(current) if isinstance(part, ast.expr)]
        parts += [keyword.value for keyword in getattr(current, "keywords", ())]
        for part in (*definitions(project, current), *parts):
            if part not in found and len(found) < MAX_ORIGINS:
                found.append(part)
    return found


def definitions(project: Project, node: ast.AST) -> Iterator[ast.expr]:
    """One step back."""
    if isinstance(node, ast.Name):
        yield from _of_name(project, node, node.id)
    elif isinstance(node, ast.IfExp):
        yield from (node.body, node.orelse)
    elif isinstance(node, ast.BoolOp):
        yield from node.values
    elif isinstance(node, ast.NamedExpr):
        yield node.value
    elif key := key_of(node):
        yield from _of_key(project, node, key)
    elif isinstance(node, ast.Call) and tree.called(node) in _CASTS:
        yield from node.args[:1]
    elif isinstance(node, ast.Call):
        for function in functions(project, node):
            yield from returned(function)


def key_of(node: ast.AST) -> str:
    """`lr` in `args.lr`, `config["lr"]` and `config.get("lr")`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    key = node.slice if isinstance(node, ast.Subscript) else None
    key = tree.argument(node, 0) if tree.called(node) in ("get", "getenv") else key
    return key.value if isinstance(key, ast.Constant) and isinstance(key.value, str) else ""


def functions(project: Project, call: ast.Call) -> list[ast.FunctionDef]:
    """The user's functions that a call may run."""
    name = tree.called(call)
    return [function for function in project.find(ast.FunctionDef) if function.name == name]


def returned(function: ast.FunctionDef) -> list[ast.expr]:
    returns = [r for r in tree.find(function, ast.Return) if tree.scope(r) is function]
    return [r.value for r in returns if r.value is not None]


def assignments(scope: ast.AST, name: str) -> list[ast.Name]:
    names = tree.find(scope, ast.Name)
    stores = [n for n in names if n.id == name and isinstance(n.ctx, ast.Store)]
    return [store for store in stores if tree.scope(store) is scope]


def assigned_to(project: Project, store: ast.AST) -> Iterator[ast.expr]:
    """What an assignment gives to one of its targets."""
    holder = tree.parent(store)
    if isinstance(holder, ast.Assign | ast.AnnAssign | ast.NamedExpr) and holder.value:
        yield holder.value
    elif isinstance(holder, ast.Tuple) and isinstance(store, ast.expr):
        for whole in assigned_to(project, holder):
            results = functions(project, whole) if isinstance(whole, ast.Call) else []
            for value in (whole, *(v for function in results for v in returned(function))):
                if isinstance(value, ast.Tuple) and len(value.elts) == len(holder.elts):
                    yield value.elts[holder.elts.index(store)]


def _of_name(project: Project, near: ast.AST, name: str) -> Iterator[ast.expr]:
    for scope in tree.ancestors(near):
        if not isinstance(scope, ast.FunctionDef | ast.Module):
            continue
        stores = assignments(scope, name)
        earlier = [s for s in stores if tree.end(tree.statement(s)) <= tree.start(near)]
        later = [s for s in stores if s not in earlier and not tree.holds(tree.statement(s), near)]
        for store in (*reversed(earlier), *later):
            yield from assigned_to(project, store)
        if isinstance(scope, ast.FunctionDef) and name in parameters(scope):
            yield from passed(project, scope, name)
            return
        if stores:
            return
    yield from _imported(project, tree.file_of(near), name)


def _imported(project: Project, file: tree.File, name: str) -> Iterator[ast.expr]:
    for statement in tree.find(file.tree, ast.ImportFrom):
        for alias in statement.names:
            if name == (alias.asname or alias.name) or alias.name == "*":
                module = project.imported(file, statement.module or "", statement.level)
                original = name if alias.name == "*" else alias.name
                for store in reversed(assignments(module.tree, original) if module else []):
                    yield from assigned_to(project, store)


def parameters(function: ast.FunctionDef) -> list[str]:
    own = function.args
    return [arg.arg for arg in (*own.posonlyargs, *own.args, *own.kwonlyargs)]


def callers(project: Project, function: ast.FunctionDef) -> list[ast.Call]:
    owner = tree.parent(function)
    builds = function.name == "__init__" and isinstance(owner, ast.ClassDef)
    return project.calls(getattr(owner, "name", "") if builds else function.name)


def passed(project: Project, function: ast.FunctionDef, name: str) -> Iterator[ast.expr]:
    """What the callers give for a parameter, and then its default."""
    own = function.args
    positional = [arg.arg for arg in (*own.posonlyargs, *own.args)]
    given = [arg for arg in positional if arg not in ("self", "cls")]
    for call in callers(project, function):
        value = tree.argument(call, given.index(name) if name in given else None, name)
        if value is not None:
            yield value
        elif any(keyword.arg is None for keyword in call.keywords):
            yield from entries(project, name)
    defaults = [
        *zip(reversed(positional), reversed(own.defaults), strict=False),
        *zip((arg.arg for arg in own.kwonlyargs), own.kw_defaults, strict=True),
    ]
    for default in (value for arg, value in defaults if arg == name and value is not None):
        is_option = tree.called(default) in ("Option", "Argument")
        yield (is_option and tree.argument(default, 0, "default")) or default
    if function.decorator_list:
        yield from _options(project, name)


def _of_key(project: Project, node: ast.AST, key: str) -> Iterator[ast.expr]:
    owner = tree.enclosing(node, ast.ClassDef)
    base = ast.unparse(getattr(node, "value", node))
    stores = [
        store
        for store in (*project.find(ast.Attribute), *project.find(ast.Subscript))
        if isinstance(getattr(store, "ctx", None), ast.Store) and key_of(store) == key
    ]
    own = [store for store in stores if owner and tree.holds(owner, store)]
    for store in own if own and base == "self" else stores:
        yield from assigned_to(project, store)
    if own and base == "self":
        return
    if base == "self.hparams" and owner:
        for function in tree.find(owner, ast.FunctionDef):
            if function.name == "__init__" and key in parameters(function):
                yield from passed(project, function, key)
    yield from entries(project, key)
    if isinstance(node, ast.Call):
        yield from node.args[1:2]


def entries(project: Project, key: str) -> Iterator[ast.expr]:
    """Wherever a setting of this name is given a value: an option, a dict, a field, a constant."""
    yield from _options(project, key)
    for table in project.find(ast.Dict):
        for name, value in zip(table.keys, table.values, strict=True):
            if isinstance(name, ast.Constant) and name.value == key:
                yield value
    for call in project.calls("dict", "Namespace", "SimpleNamespace", "replace", "set_defaults"):
        yield from filter(None, [tree.argument(call, None, key)])
    for owner in project.find(ast.ClassDef):
        fields = [ast.unparse(s.target) for s in owner.body if isinstance(s, ast.AnnAssign)]
        for call in project.calls(owner.name) if key in fields else ():
            yield from filter(None, [tree.argument(call, fields.index(key), key)])
        for store in assignments(owner, key):
            for value in assigned_to(project, store):
                yield tree.argument(value, None, "default") or value
    for file in project.files:
        for store in assignments(file.tree, key):
            yield from assigned_to(project, store)


def _options(project: Project, key: str) -> Iterator[ast.expr]:
    for call in project.calls(*OPTIONS):
        if key in flags_of(call):
            yield from filter(None, [tree.argument(call, None, "default")])


def flags_of(option: ast.Call) -> list[str]:
    """`l` and `learning_rate` for `add_argument("-l", "--learning-rate")`."""
    names = [*option.args, tree.argument(option, None, "dest")]
    flags = (str(name.value) for name in names if isinstance(name, ast.Constant))
    return [flag.lstrip("-").replace("-", "_") for flag in flags]
