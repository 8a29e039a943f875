"""Changes a number where the user sets it, and keeps an edit from overriding one set elsewhere."""

import ast
import math
import re
from collections.abc import Iterator

from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Declined, Keyword, Replace
from gradsleuth.source.names import written
from gradsleuth.source.outside import Given, given_for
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

_CONSTANT = r"""-?[\d.]+(e-?\d+)?|True|False|"\w*"|'\w*'"""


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
) -> Iterator[Change]:
    """Ways to turn a value that the run saw as `old` into `new`, at the literal that sets it.

    `names` are for a value that may reach its call with no expression of its own.
    """
    sources = list(dict.fromkeys(o for node in nodes for o in origins(project, node)))
    literals = [s for s in sources if _is_close(tree.number(s), old, tolerance)]
    outside = (g for g in given_for(project, sources, *names) if _is_close(g.value, old, tolerance))
    # A number in the call itself leaves nothing else a say.
    if names or not nodes or nodes[0] not in literals:
        for given in outside:
            if not (given.maybe and literals):
                yield _declined(given, _positional(new))
                return
    yield from (Replace(literal, written(new, like=literal)) for literal in literals)


def respecting(project: Project, change: Change) -> Change:
    """The change, unless it would put a constant over a value that is set outside the source."""
    if not isinstance(change, Replace | Keyword):
        return change
    old = (
        tree.argument(change.node, None, change.name)
        if isinstance(change, Keyword)
        else change.node
    )
    if old is None:
        assert isinstance(change, Keyword)
        if not re.fullmatch(_CONSTANT, change.code) or not _takes_config(project, change.node):
            return change
        return declined(project, [], change.name)
    scaled = change.code.removeprefix(f"{tree.atom(old)} * ")
    if not isinstance(old, ast.expr) or not re.fullmatch(_CONSTANT, scaled):
        return change
    option = tree.enclosing(old, ast.Call)
    names = flags_of(option) if option and tree.called(option) in OPTIONS else []
    for given in given_for(project, ingredients(project, old), *names):
        if not (given.maybe and names):
            return _declined(given)
    return declined(project, [old]) if _is_unknown(project, old) else change


def declined(project: Project, nodes: list[ast.expr], *names: str) -> Declined:
    """For a value of which no literal in the source is the origin."""
    sources = [source for node in nodes for source in origins(project, node)]
    for given in given_for(project, sources, *names):
        return _declined(given)
    what = f"`{tree.text(nodes[0])}`" if nodes else f"`{names[0]}`"
    return Declined(f"{what} may be set outside the Python source, and an edit would override that")


def _declined(given: Given, new: str = "") -> Declined:
    reason = (
        f"`{(given.lead + given.value).strip()}` is set {given.where}, which `fix` does not edit"
    )
    if not new:
        return Declined(reason)
    return Declined(f"{reason}: try `{given.lead}{new}`", given.rewritten(new))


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


def _positional(value: float) -> str:
    """YAML 1.1 reads `1e-3` as a string."""
    if isinstance(value, int):
        return str(value)
    return re.sub(r"(?<=\d)0+$", "", f"{float(written(value)):.15f}")
