"""What an edit means to do, as data. New code is written without indentation."""

import ast
from dataclasses import dataclass

from gradsleuth.findings import Span
from gradsleuth.source import tree


@dataclass(frozen=True)
class Replace:
    """Put other code in the place of an expression or a statement."""

    node: ast.AST
    code: str


@dataclass(frozen=True)
class Before:
    """Add statements above the statement that holds a node."""

    node: ast.AST
    code: str


@dataclass(frozen=True)
class After:
    """Add statements below the statement that holds a node."""

    node: ast.AST
    code: str


@dataclass(frozen=True)
class Remove:
    """Take out a statement, a decorator, an argument, or an element of a list."""

    node: ast.AST


@dataclass(frozen=True)
class Move:
    """Carry a statement, with its comments, to just before or after another."""

    node: ast.AST
    anchor: ast.AST
    after: bool = True


@dataclass(frozen=True)
class Keyword:
    """Set a keyword argument of a call, adding it if it is not there."""

    node: ast.Call
    name: str
    code: str


@dataclass(frozen=True)
class Parameter:
    """Give a function a further parameter, which callers pass by keyword."""

    node: ast.FunctionDef
    name: str


@dataclass(frozen=True)
class Decorate:
    node: ast.FunctionDef
    code: str


@dataclass(frozen=True)
class Wrap:
    """Indent a statement under a header, such as `with torch.no_grad():`."""

    node: ast.AST
    code: str


@dataclass(frozen=True)
class Unwrap:
    """Drop the header of a `with` or an `if`, and keep its body."""

    node: ast.With | ast.If


@dataclass(frozen=True)
class Given:
    """A setting as the user wrote it outside Python: `lr: ` or `--lr `, and then its value."""

    key: tuple[str, ...]
    value: str
    lead: str
    # The value, in a config file or on the command line. None for the environment.
    span: Span | None = None
    # The run may not have read its file.
    maybe: bool = False
    # `key` is the one by which the script reads it.
    key_in_file: tuple[str, ...] = ()


@dataclass(frozen=True)
class SetValue:
    """Change a value in a config file, or an argument of the command."""

    given: Given
    value: str
    # Another setting fits the source as well as this one, so only a trial can tell.
    has_rivals: bool = False


@dataclass(frozen=True)
class Declined:
    """The value to change is set where `fix` cannot reach it."""

    reason: str


CodeChange = (
    Replace | Before | After | Remove | Move | Keyword | Parameter | Decorate | Wrap | Unwrap
)
Change = CodeChange | SetValue | Declined


@dataclass(frozen=True)
class Edit:
    """One candidate repair: changes that belong together, in any of the user's files."""

    description: str
    changes: tuple[Change, ...]


def edit(description: str, *changes: Change) -> Edit:
    return Edit(description, changes)


def exchange(one: ast.AST, other: ast.AST) -> tuple[Replace, Replace]:
    return Replace(one, tree.text(other)), Replace(other, tree.text(one))


class CannotEdit(Exception):
    """The source does not have the form that a change needs."""


def set_argument(call: ast.Call, given: ast.AST | None, name: str, code: str) -> Replace | Keyword:
    """Change it where it is given, which may be by position, and otherwise add it by name."""
    return Replace(given, code) if given else Keyword(call, name, code)
