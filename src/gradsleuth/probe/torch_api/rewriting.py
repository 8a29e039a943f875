"""Recompiles a Python function so that it calls a listener around its own body.

A wrapper would be another object in another frame. New code in the old function keeps its
identity, signature and source, reaches whoever imported it by name, and leaves warnings,
tracebacks and the depth of recursion as they were.
"""

import __future__

import ast
import inspect
import linecache
from types import CodeType, FunctionType

import torch

# A local variable of every rewritten function.
TOKEN = "gradsleuth_token"
_SLOT = "the slot"
# torch.compile sees only the test, and then the body as it always was.
_TEMPLATE = f"""
if not torch.compiler.is_dynamo_compiling() and (
    {TOKEN} := (gradsleuth_around := {_SLOT!r}.around).before(({{args}}), {{{{{{kwargs}}}}}})
) is not None:
    gradsleuth_result = None
    try:
        pass
    except BaseException as gradsleuth_error:
        gradsleuth_around.failed({TOKEN}, gradsleuth_error)
        {TOKEN} = None
        raise
    finally:
        if {TOKEN} is not None:
            gradsleuth_around.after({TOKEN}, gradsleuth_result)
    return None
"""
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def rewritten(function: FunctionType, slot: object) -> CodeType | None:
    """Code for the function that calls `slot.around`; None if its source does not allow it."""
    code = function.__code__
    if code.co_flags & _SUSPENDS or "torch" in (*code.co_varnames, *code.co_cellvars):
        return None
    try:
        source = _source_in_place(code)
        module, watched = ast.parse(source), _definition(ast.parse(source))
        # The file may have been replaced since it was imported, as by an upgrade.
        if _outline(_compiled(module, code)) != _outline(code):
            return None
        plain = _definition(module)
        start = ast.get_docstring(plain, clean=False) is not None
        plain.body.insert(start, _watching(plain, watched.body[start:]))
        new = _compiled(module, code)
    except (OSError, SyntaxError, StopIteration):
        return None
    if function.__globals__.setdefault("torch", torch) is not torch:
        return None
    constants = tuple(slot if type(c) is str and c == _SLOT else c for c in new.co_consts)
    return new.replace(co_consts=constants, co_qualname=code.co_qualname)


def _source_in_place(code: CodeType) -> str:
    """The function's text at its own lines and columns, a method's under the name of its class."""
    lines, first = _lines_of(code), code.co_firstlineno
    if not lines[0][0].isspace():
        return "\n" * (first - 1) + "".join(lines)
    owner = ["_", *code.co_qualname.split(".")][-2]
    return "\n" * (first - 2) + f"class {owner}:\n" + "".join(lines)


def _lines_of(code: CodeType) -> list[str]:
    """`inspect.getsourcelines` would resolve the path of every loaded module first."""
    lines, first = linecache.getlines(code.co_filename), code.co_firstlineno
    end = max(last or line or first for line, last, _, _ in code.co_positions())
    if end > len(lines):
        raise OSError("the function is not in its file")
    # What follows the last instruction, such as a closing bracket, is still indented.
    margin = len(lines[first - 1]) - len(lines[first - 1].lstrip())
    while end < len(lines) and lines[end][: margin + 1].strip() in ("", ")"):
        end += 1
    return lines[first - 1 : end]


def _definition(module: ast.Module) -> ast.FunctionDef:
    return next(node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))


def _compiled(module: ast.Module, like: CodeType) -> CodeType:
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    while code.co_name != like.co_name:
        code = next(c for c in reversed(code.co_consts) if isinstance(c, CodeType))
    return code


def _outline(code: CodeType) -> tuple[object, ...]:
    # Whether a call's keywords are one constant or several depends on the module's imports.
    parts = (p for c in code.co_consts for p in (c if isinstance(c, tuple) else (c,)))
    constants = {part for part in parts if not isinstance(part, CodeType)}
    return code.co_names, code.co_varnames, code.co_freevars, constants


def _watching(function: ast.FunctionDef, body: list[ast.stmt]) -> ast.stmt:
    """The statement that runs a copy of the body for a listener who asks for it."""
    given = function.args
    args = [f"{arg.arg}," for arg in (*given.posonlyargs, *given.args)]
    kwargs = [f"{arg.arg!r}: {arg.arg}," for arg in given.kwonlyargs]
    args += [f"*{given.vararg.arg},"] if given.vararg else []
    kwargs += [f"**{given.kwarg.arg}"] if given.kwarg else []
    (branch,) = ast.parse(_TEMPLATE.format(args="".join(args), kwargs="".join(kwargs))).body
    for node in ast.walk(branch):
        ast.copy_location(node, function.body[-1] if not body else body[0])
    guard = next(node for node in ast.walk(branch) if isinstance(node, ast.Try))
    guard.body = body or guard.body
    _keep_results(guard.body)
    return branch


def _keep_results(block: list[ast.stmt]) -> None:
    for node in block:
        if isinstance(node, ast.Return) and node.value is not None:
            name = ast.copy_location(ast.Name("gradsleuth_result", ast.Store()), node.value)
            node.value = ast.copy_location(ast.NamedExpr(name, node.value), node.value)
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            for part in ("body", "orelse", "handlers", "finalbody", "cases"):
                _keep_results(getattr(node, part, []))
