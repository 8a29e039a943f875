"""Has Python compile the user's own files from their rewritten trees. No file is changed."""

import ast
import os
import runpy
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from gradsleuth.experiments.values import caching, gates
from gradsleuth.experiments.values.statements import rewritten
from gradsleuth.probe.packages import USER, package_of
from gradsleuth.trace.plan import Plan

# A larger file is generated, or a table of data, and would take seconds to rewrite.
MAX_BYTES = 256 << 10


def prelude(plan: Plan) -> None:
    start_tracing([os.getcwd(), os.path.dirname(os.path.abspath(sys.argv[0] if sys.argv else ""))])
    if sys.argv and sys.argv[0].endswith(".py"):
        sys.addaudithook(_run_the_script)


def start_tracing(folders: list[str]) -> ExitStack:
    """Trace what is imported or run from these folders, and from the script's, until closed."""
    gates.install()
    caching.keep_fingerprints()
    undo, compiled = ExitStack(), dict[tuple[str, bytes], CodeType | None]()

    def is_users(path: str) -> bool:
        roots = [*folders, *filter(None, sys.path[:1])]
        return package_of(path) is USER and any(map(Path(path).absolute().is_relative_to, roots))

    def traced(path: Any, source: bytes | None = None) -> CodeType | None:
        if not is_users(path := os.fsdecode(path)):
            return None
        key = (path, Path(path).read_bytes() if source is None else source)
        if key not in compiled:
            compiled[key] = _compiled(*key)
        return compiled[key]

    def patch(owner: Any, name: str, ours: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        undo.callback(setattr, owner, name, original)
        setattr(owner, name, lambda *args, **kwargs: ours(*args) or original(*args, **kwargs))

    def from_file(*args: str) -> Any:
        code = traced(args[-1]) if args[-1].endswith(".py") and os.path.isfile(args[-1]) else None
        # Before Python 3.12 it was given a name too, and gave the path back.
        return code and ((code, args[-1]) if len(args) > 1 else code)

    # Passing the cached bytecode by also keeps ours from being saved as it.
    patch(SourceFileLoader, "get_code", lambda loader, name: traced(loader.path))
    patch(SourceFileLoader, "source_to_code", lambda _, data, path, *name: traced(path, data))
    patch(runpy, "_get_code_from_file", from_file)
    return undo


def _compiled(path: str, source: bytes) -> CodeType | None:
    try:
        if len(source) > MAX_BYTES:
            raise ValueError(f"it has over {MAX_BYTES >> 10} KB")
        caching.sources[path] = source
        # The script's own warnings would come twice, and might be errors.
        with warnings.catch_warnings(action="ignore"):
            return compile(rewritten(ast.parse(source), path), path, "exec", dont_inherit=True)
    except Exception as error:
        gates.runtime.modules.pop(path, None)
        gates.runtime.untraced[path] = str(error) or type(error).__name__
        return None


def _run_the_script(event: str, arguments: tuple[Any, ...]) -> None:
    """Python compiles the script on its command line in C, and only says that it is about to."""
    if event == "cpython.run_file":
        path, space = arguments[0], vars(sys.modules["__main__"])
        loader = SourceFileLoader("__main__", path)
        space.update(__file__=path, __cached__=None, __loader__=loader)
        exec(loader.source_to_code(loader.get_data(path), path), space)
        sys.exit()
