"""Has `datasets` hash a traced function as the user wrote it, so that `map` finds its cache."""

import functools
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

from wrapt import register_post_import_hook

from gradsleuth.experiments.values.gates import GATES, RUNTIME

# The text of each traced file, by its path.
sources: dict[str, bytes] = {}


@functools.cache
def keep_fingerprints() -> None:
    register_post_import_hook(_patch_hashing, "datasets.utils._dill")


def _patch_hashing(module: ModuleType) -> None:
    if not hasattr(module, "Pickler") or "dill.detect" not in sys.modules:
        return
    detect: Any = sys.modules["dill.detect"]
    save, dump, find_globals = module.Pickler.save, module.Pickler.dump, detect.globalvars

    def save_as_written(pickler: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        value = _as_written(value) if type(value) is CodeType else value
        return save(pickler, value, *args, **kwargs)

    def users_globals(*args: Any, **kwargs: Any) -> dict[str, Any]:
        found = find_globals(*args, **kwargs)
        return {name: value for name, value in found.items() if name not in (GATES, RUNTIME)}

    def dump_as_written(*args: Any, **kwargs: Any) -> Any:
        before, detect.globalvars = detect.globalvars, users_globals
        try:
            return dump(*args, **kwargs)
        finally:
            detect.globalvars = before

    module.Pickler.save, module.Pickler.dump = save_as_written, dump_as_written


def _as_written(code: CodeType) -> CodeType:
    """Two lambdas on one line cannot be told apart, and are hashed as they are."""
    if RUNTIME not in code.co_names or code.co_filename not in sources:
        return code
    place = (code.co_qualname, code.co_firstlineno)
    plain = _within(_plain(code.co_filename, sources[code.co_filename]))
    found = [one for one in plain if (one.co_qualname, one.co_firstlineno) == place]
    return found[0] if len(found) == 1 else code


@functools.cache
def _plain(path: str, source: bytes) -> CodeType:
    with warnings.catch_warnings(action="ignore"):
        return compile(source, path, "exec", dont_inherit=True)


def _within(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield constant
            yield from _within(constant)
