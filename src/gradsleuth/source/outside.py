"""Finds values that are set outside Python: on the command line, in the environment, in a file."""

import ast
import itertools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from gradsleuth.findings import COMMAND_LINE, Span
from gradsleuth.source import tree
from gradsleuth.source.edits import Given
from gradsleuth.source.project import Project
from gradsleuth.source.values import OPTIONS, callers, flags_of, key_of, parameters

# A longer chain of `${references}` is a circle.
MAX_REFERENCES = 5
_REFERENCE = re.compile(r"\$\{\.*([\w.]+)\}")


def given_for(project: Project, nodes: Collection[ast.AST], *names: str) -> list[Given]:
    """What may have set any of these expressions or names. That which usually wins comes first."""
    keys = {*names, *filter(None, map(key_of, nodes))}
    variables = [node for node in nodes if isinstance(node, ast.Name)]
    # click, typer and Fire hand an option to the parameter of its name, as Hydra does an entry.
    flags = keys | {variable.id for variable in variables}
    keys |= {variable.id for variable in variables if _is_left_open(project, variable)}
    options = [set(flags_of(call)) for call in project.calls(*OPTIONS)]
    flags = flags.union(*(aliases for aliases in options if aliases & flags))
    arguments, entries = on_command_line(project.arguments), list(_in_files(project))
    found = [given for given in arguments if given.key[-1] in flags]
    for node in nodes:
        if (key := key_of(node)) in os.environ and "env" in ast.unparse(node):
            found.append(Given((key,), os.environ[key], f"{key}="))
    found += [given for given in entries if given.key[-1] in keys]
    return [_followed(given, [*arguments, *entries]) for given in found]


def _is_left_open(project: Project, variable: ast.Name) -> bool:
    """Whether it is a parameter that only a library, or a call with `**options`, can fill."""
    function = tree.enclosing(variable, ast.FunctionDef)
    names = [name for name in parameters(function) if name != "self"] if function else []
    if function is None or variable.id not in names:
        return False
    return all(
        tree.argument(call, names.index(variable.id), variable.id) is None
        and any(keyword.arg is None for keyword in call.keywords)
        for call in callers(project, function)
    )


def on_command_line(arguments: Sequence[str]) -> list[Given]:
    """`--lr 3`, `--optim.lr=3` and `+optim.lr=3`, the last first. Each is a line of its own."""
    found = []
    for number, (word, following) in enumerate(itertools.pairwise([*arguments, ""]), 1):
        name, equals, value = word.partition("=")
        if not equals and not re.match(r"-[-a-z]|$", following):
            equals, value = " ", following
        if equals == "=" or name.startswith("-"):
            key, lead = tuple(name.lstrip("-+").replace("-", "_").split(".")), name + equals
            span = _span(COMMAND_LINE, number, len(lead.encode()), value)
            found.append(Given(key, value, lead, span))
    return found[::-1]


def _in_files(project: Project) -> Iterator[Given]:
    for file in project.settings.files:
        for entry in file.entries:
            span = _span(file.path, entry.line, entry.column, entry.value)
            key = (*file.package, *entry.key)
            yield Given(key, entry.value, f"{key[-1]}: ", span, file.maybe, entry.key)


def _span(file: str, line: int, column: int, value: str) -> Span:
    return Span(file, line, column, line, column + len(value.encode()))


def _followed(given: Given, others: Sequence[Given]) -> Given:
    """The value that `lr: ${base_lr}` refers to. It keeps the key by which the script reads it."""
    for _ in range(MAX_REFERENCES):
        if not (reference := _REFERENCE.fullmatch(given.value)):
            break
        key = tuple(reference[1].split("."))
        alike = [o for o in others if o.key[-len(key) :] == key and o.span != given.span]
        given = replace(min(alike, key=lambda o: o.key != key, default=given), key=given.key)
    return given
