"""Starts the probe in a launched process, straight after it imports torch."""

import contextlib
import pkgutil
from pathlib import Path
from types import ModuleType

from wrapt import register_post_import_hook

from gradsleuth.trace.plan import FAILED, TORCH_SEEN, Plan, read_plan

OLDEST_TORCH = "2.6"


def boot(folder: str) -> None:
    plan = read_plan(Path(folder))
    for prelude in plan.preludes:
        pkgutil.resolve_name(prelude)(plan)
    register_post_import_hook(lambda torch: _attach(torch, Path(folder), plan), "torch")


def _attach(torch: ModuleType, folder: Path, plan: Plan) -> None:
    try:
        build = f"{torch.__version__}\n{torch.backends.cpu.get_cpu_capability()}"
        with contextlib.suppress(OSError):
            (folder / TORCH_SEEN).write_text(build, encoding="utf-8")
        if torch.__version__ < OLDEST_TORCH:
            raise RuntimeError(f"it needs torch {OLDEST_TORCH} or later, not {torch.__version__}")
        from gradsleuth.probe.attach import attach_to_process

        attach_to_process(folder, plan)
    except Exception as error:
        with contextlib.suppress(OSError):
            (folder / FAILED).write_text(f"{type(error).__name__}: {error}", encoding="utf-8")
