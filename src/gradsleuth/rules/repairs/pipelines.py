"""Gives the list of transforms for validation the scaling that the list for training has."""

import ast
import re
from collections.abc import Iterator

from gradsleuth.source import tree
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.source.values import origins

_HELD_OUT = re.compile(r"(?i)val|test")
_SCALING = re.compile(r"(?i)normali[sz]|standardi[sz]|(?<![a-z])(re)?scal|[a-z]Scaler")
# `RandomScale` augments.
RANDOM = re.compile(r"(?i)rand|jitter")


def missing_scaling(project: Project) -> Iterator[Edit]:
    pipelines = [
        steps
        for steps in project.find(ast.List)
        if isinstance(tree.parent(steps), ast.Call | ast.keyword) and steps.elts
    ]
    for held_out in (p for p in pipelines if _HELD_OUT.search(tree.text(tree.statement(p)))):
        own = list(map(step_kind, held_out.elts))
        for other in (p for p in pipelines if p is not held_out):
            missing = [s for s in other.elts if step_kind(s) not in own and _scales(project, s)]
            if missing and set(own) & set(map(step_kind, other.elts)):
                names = ", ".join(f"`{step_kind(step)}`" for step in missing)
                change = Replace(held_out, with_steps(held_out, missing, other))
                yield edit(f"add {names} to the validation's transforms", change)


def step_kind(step: ast.expr) -> str:
    return tree.called(step) or tree.text(step)


def _scales(project: Project, step: ast.expr) -> bool:
    """By its name alone: an argument such as `scale=` may belong to an augmentation."""
    names = [tree.called(source) or tree.last_name(source) for source in origins(project, step)]
    return any(map(_SCALING.search, names)) and not any(map(RANDOM.search, names))


def with_steps(steps: ast.List, added: list[ast.expr], like: ast.List) -> str:
    """In the place that they have in `like`. The list's own lines and comments stay as they are."""
    text, last = tree.text(steps), tree.text(steps.elts[-1])
    later = set(map(step_kind, like.elts[like.elts.index(added[-1]) :]))
    for following in (tree.text(step) for step in steps.elts if step_kind(step) in later):
        head, _, tail = text.partition(following)
        indent = head.rpartition("\n")[2]
        comma = ", " if indent.strip() else f",\n{indent}"
        return head + comma.join([*map(tree.text, added), following]) + tail
    head, _, tail = text.rpartition(last)
    indent = head.rpartition("\n")[2]
    if indent.strip() or "\n" not in tail:
        return head + ", ".join([last, *map(tree.text, added)]) + tail
    rest, _, closing = tail.partition("\n")
    lines = "".join(f"{indent}{tree.text(step)},\n" for step in added)
    return f"{head}{last},{rest.removeprefix(',')}\n{lines}{closing}"
