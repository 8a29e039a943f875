"""Changes a value where the user sets it, and keeps an edit from overriding one set elsewhere."""

import ast
import math
import os
import re
from collections.abc import Iterator, Sequence

from gradsleuth.findings import COMMAND_LINE
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Declined, Given, Keyword, Replace, SetValue
from gradsleuth.source.names import written
from gradsleuth.source.outside import given_for
from gradsleuth.source.project import Project
from gradsleuth.source.values import (
    OPTIONS,
    definitions,
    entries,
    flags_of,
    ingredients,
    key_of,
    origins,
)
from gradsleuth.trace.settings import is_same

_CONSTANT = r"""-?[\d.]+(e-?\d+)?|True|False|"\w*"|'\w*'"""
_FRACTION = r"\d*\.\d+([eE]-?\d+)?|\d+[eE]-\d+"


def setting(
    project: Project, call: ast.AST | None, position: int | None, *names: str
) -> list[ast.expr]:
    """What a call is given for an argument, also through `**options` and parameter groups."""
    found = [value] if (value := tree.argument(call, position, *names)) else []
    if isinstance(call, ast.Call):
        found += [entry for name in names for entry in entries(project, name)]
    return found


def changes_to(
    project: Project,
    nodes: list[ast.expr],
    old: float,
    new: float,
    tolerance: float = 1e-6,
    names: tuple[str, ...] = (),
    call: ast.Call | None = None,
) -> Iterator[Change]:
    """Ways to turn a value that the run saw as `old` into `new`, at the place that sets it.

    `names` are for a value that may reach its `call` with no expression of its own.
    """
    sources = list(dict.fromkeys(o for node in nodes for o in origins(project, node)))
    literals = [s for s in sources if _is_close(tree.number(s), old, tolerance)]
    outside = [
        given
        for given in given_for(project, sources, *names)
        if _is_close(given.value, old, tolerance) and not (given.maybe and literals)
    ]
    # A number in the call itself leaves nothing else a say.
    if outside and (names or not nodes or nodes[0] not in literals):
        yield _set(project, outside, call if names else nodes[0], new)
    else:
        yield from (Replace(literal, written(new, like=literal)) for literal in literals)


def respecting(project: Project, change: Change) -> Change:
    """The change, made where the value is set if it would put a constant over a setting."""
    if not isinstance(change, Replace | Keyword):
        return change
    name = (
        change.name if isinstance(change, Keyword) else getattr(tree.parent(change.node), "arg", "")
    )
    old = tree.argument(change.node, None, name) if isinstance(change, Keyword) else change.node
    if old is None:
        assert isinstance(change, Keyword)
        if not re.fullmatch(_CONSTANT, change.code) or not _takes_config(project, change.node):
            return change
        found = [g for g in _in_force(project, [], name) if reaches(project, g, change.node)]
        if found:
            return _set(project, found, change.node, ast.literal_eval(change.code))
        return declined(project, [], name)
    constant = change.code.removeprefix(f"{tree.atom(old)} * ")
    if not isinstance(old, ast.expr) or not re.fullmatch(_CONSTANT, constant):
        return change
    option = tree.enclosing(old, ast.Call)
    flags = flags_of(option) if option and tree.called(option) in OPTIONS else []
    value, is_scaled = ast.literal_eval(constant), constant != change.code
    if is_scaled:
        # Of a rate and the batch size that it is scaled by, the rate is the fraction.
        found = _in_force(project, _factors(project, old))
        if found := [given for given in found if re.fullmatch(_FRACTION, given.value)]:
            given = _set(project, found, old, 0.0)
            return _set(
                project, [given.given], old, float(f"{float(given.given.value) * value:.2g}")
            )
    elif (sources := origins(project, old)) and _serves_only(project, sources, name):
        if found := [g for g in _in_force(project, sources, *flags) if not (g.maybe and flags)]:
            return _set(project, found, old, value)
        defaults = [s for s in sources if isinstance(s, ast.Constant)]
        if len(defaults) == 1 and is_declared(defaults[0]) and any(map(key_of, sources)):
            return Replace(defaults[0], constant)
    for other in given_for(project, ingredients(project, old), *flags):
        if not (other.maybe and flags):
            return told(other)
    return declined(project, [old]) if _is_unknown(project, old) else change


def reaches(project: Project, given: Given, node: ast.AST | None) -> bool:
    """Whether an expression reads a setting, or a table that holds it."""
    parts = ingredients(project, node)
    if given in given_for(project, parts) or not set(given.key[:-1]).isdisjoint(map(key_of, parts)):
        return True
    calls = (part for part in parts if isinstance(part, ast.Call))
    return len(given.key) == 1 and any(_takes_config(project, call) for call in calls)


def is_declared(literal: ast.AST) -> bool:
    """Whether it is the default of an option, or of a class's field."""
    is_field = isinstance(tree.scope(tree.statement(literal)), ast.ClassDef)
    is_field = is_field and isinstance(tree.statement(literal), ast.AnnAssign)
    return is_field or tree.called(tree.enclosing(literal, ast.Call)) in (*OPTIONS, "Option")


def _in_force(project: Project, nodes: list[ast.expr], *names: str) -> list[Given]:
    """Without those whose value the script did not end up with."""

    def is_in_force(given: Given) -> bool:
        values = project.settings.values
        held = [s.value for s in values if s.name.rpartition(".")[2] == given.key[-1]]
        return any(is_same(given.value, value) for value in held) if held else bool(given.value)

    return list(filter(is_in_force, given_for(project, nodes, *names)))


def _serves_only(project: Project, sources: list[ast.expr], name: str | None) -> bool:
    """`T_max=config.epochs` is not mended by changing the number of epochs."""
    keys = set(filter(None, map(key_of, sources)))
    reads = (*project.find(ast.Attribute), *project.find(ast.Subscript), *project.calls("get"))
    return name in keys or all(node in sources for node in reads if key_of(node) in keys)


def _factors(project: Project, node: ast.expr) -> list[ast.expr]:
    """All that a value is in proportion to."""
    found = origins(project, node)
    for one in found:
        if isinstance(one, ast.BinOp) and isinstance(one.op, ast.Mult | ast.Div):
            for side in (one.left, one.right) if isinstance(one.op, ast.Mult) else (one.left,):
                found += [source for source in origins(project, side) if source not in found]
    return found


def _set(project: Project, found: Sequence[Given], near: ast.AST | None, new: object) -> SetValue:
    """Of `generator.lr` and `critic.lr`, that whose tables the source goes through."""
    parts = ingredients(project, near)
    known = {*map(key_of, parts), *map(tree.last_name, parts)}
    strange = [sum(key not in known for key in given.key[:-1]) for given in found]
    best, *others = (g for g, count in zip(found, strange, strict=True) if count == min(strange))
    rivals = any(best.key[-2:-1] not in ((), g.key[-2:-1]) and g.span != best.span for g in others)
    return SetValue(best, _spelt(new, like=best.value), rivals)


def _spelt(value: object, like: str) -> str:
    if isinstance(value, bool):
        return str(value) if like.istitle() else str(value).lower()
    if not isinstance(value, float):
        return str(value)
    # YAML 1.1 reads `1e-3` as a string.
    return re.sub(r"(?<=\d)0+$", "", f"{float(written(value)):.15f}")


def declined(project: Project, nodes: list[ast.expr], *names: str) -> Declined:
    """For a value of which no literal in the source is the origin."""
    sources = [source for node in nodes for source in origins(project, node)]
    for given in given_for(project, sources, *names):
        return told(given)
    what = f"`{tree.text(nodes[0])}`" if nodes else f"`{names[0]}`"
    return Declined(f"{what} may be set outside the Python source, and an edit would override that")


def told(given: Given, new: str = "") -> Declined:
    """Says where a value is set, if `fix` cannot change it there."""
    where = "in the environment"
    if given.span and given.span.file == COMMAND_LINE:
        where = "on the script's command line"
    elif given.span:
        where = f"in {os.path.relpath(given.span.file)}:{given.span.line}"
    reason = f"`{(given.lead + given.value).strip()}` is set {where}"
    if new:
        return Declined(f"{reason}, which `fix` could not change: try `{given.lead}{new}`")
    return Declined(f"{reason}, and an edit would override that")


def _takes_config(project: Project, call: ast.Call) -> bool:
    """Whether a call may get keywords that the source does not show."""
    spread = [keyword.value for keyword in call.keywords if keyword.arg is None]
    return tree.called(call) == "instantiate" or not all(
        any(isinstance(o, ast.Dict) or tree.called(o) == "dict" for o in origins(project, options))
        for options in spread
    )


def _is_unknown(project: Project, node: ast.expr) -> bool:
    """Whether it is looked up in an object that the source never fills."""
    return any(key_of(o) and not any(definitions(project, o)) for o in origins(project, node)[-1:])


def _is_close(value: float | str | None, other: float, tolerance: float) -> bool:
    try:
        return value is not None and math.isclose(float(value), other, rel_tol=tolerance)
    except ValueError:
        return False
