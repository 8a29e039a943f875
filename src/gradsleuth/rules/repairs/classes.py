"""Finds the methods of the user's classes, where an edit must add to one."""

import ast

from gradsleuth.source import tree
from gradsleuth.source.edits import After, Change


def method(owner: ast.ClassDef | None, name: str) -> ast.FunctionDef | None:
    found = (s for s in (owner.body if owner else ()) if isinstance(s, ast.FunctionDef))
    return next((function for function in found if function.name == name), None)


def added_to_init(near: ast.AST, code: str) -> list[Change]:
    init = method(tree.enclosing(near, ast.ClassDef), "__init__")
    return [After(init.body[-1], code)] if init else []
