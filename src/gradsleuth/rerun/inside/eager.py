"""Runs the script's compiled code eagerly, so that its inside can be seen."""

from contextlib import ExitStack
from typing import Any

from wrapt import register_post_import_hook

from gradsleuth.trace.plan import Plan

_for_good = ExitStack()


def prelude(plan: Plan) -> None:
    register_post_import_hook(_stop_compiling, "torch")


def _stop_compiling(torch: Any) -> None:
    """`TORCHDYNAMO_DISABLE` would also stop the operators that cannot work without the compiler."""
    from gradsleuth.probe.torch_api import patching, replaying

    def compile(original: Any, *args: Any, **kwargs: Any) -> Any:
        off = {} if replaying.compiles_for_itself() else {"disable": True}
        return original(*args, **kwargs | off)

    _for_good.enter_context(patching.intercepted(torch, "compile", compile))
