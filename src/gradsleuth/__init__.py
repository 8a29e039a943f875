"""Tells you why your PyTorch training does not work.

The names in `__all__` are the public API. Every submodule is private.

PYTEST_DONT_REWRITE: under `gradsleuth run -m pytest`, pytest would warn that its plugin's package
is already imported, and a suite that turns warnings into errors would stop.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradsleuth.experiments.library import check, check_gradients, find_lr, overfit_batch
    from gradsleuth.findings import Finding
    from gradsleuth.integrations.watch import Watch as watch

__version__ = "0.1.0"
__all__ = ["Finding", "check", "check_gradients", "find_lr", "overfit_batch", "watch"]

# Loaded on first use: the command line must not pay for importing torch.
_HOMES = {
    "Finding": ("findings", "Finding"),
    "watch": ("integrations.watch", "Watch"),
    **{
        name: ("experiments.library", name)
        for name in ("check", "check_gradients", "find_lr", "overfit_batch")
    },
}


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext gradsleuth`."""
    from gradsleuth.integrations.magic import WatchMagic

    shell.register_magics(WatchMagic)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, attribute = _HOMES[name]
    return getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
