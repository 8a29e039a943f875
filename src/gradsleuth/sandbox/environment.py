"""The environment that steers libraries to what an execution may reach."""

import os
from collections.abc import Mapping

from gradsleuth.sandbox import caches
from gradsleuth.sandbox.access import Access
from gradsleuth.sandbox.shadow import Shadow
from gradsleuth.trace.masking import is_secret_name, masked

_TRACKERS_OFF = {
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_MODE": "DISABLED",
    "COMET_START_ONLINE": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "disabled",
}
# Without these, a refused connection is retried for minutes before the cache is read.
_OFFLINE = {"HF_DATASETS_OFFLINE": "1", "HF_HUB_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1"}
# Compilers and drivers write these from native code, which we cannot redirect.
_BUILD_CACHES = (
    "CUDA_CACHE_PATH",
    "NUMBA_CACHE_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
# In a shadow's `run` folder: the rank of each Python that ran.
RANKS = "ranks"
TEMPORARY = ("TMPDIR", "TEMP", "TMP")
# These lead into a mirror's own shadow. A library that keeps another's is none the worse for it.
PER_SHADOW = (*TEMPORARY, *_BUILD_CACHES, "PWD")


def secrets_in(base: Mapping[str, str]) -> tuple[str, ...]:
    """A path may hold a hash, and a GPU is named by a UUID."""
    return tuple(
        name
        for name, value in base.items()
        if name != "PWD"
        for is_place in [os.path.isabs(value) or name.endswith(("PATH", "_DEVICES"))]
        if is_secret_name(name) or (not is_place and masked(value) != value)
    )


def environment(shadow: Shadow, access: Access, base: Mapping[str, str]) -> dict[str, str]:
    """`base`, changed for an execution in `shadow`."""
    env = {name: value for name, value in base.items() if name not in access.withheld}
    env |= {"PWD": shadow.cwd, "PYTHONDONTWRITEBYTECODE": "1"}
    env |= {} if access.publishes else _TRACKERS_OFF
    env |= {} if access.downloads else _OFFLINE
    # The order of a set of class names must be the same in executions that are compared.
    if env.get("PYTHONHASHSEED", "random") == "random":
        env["PYTHONHASHSEED"] = "0"
    # A script that ends in plt.show() must not wait for someone to close a window.
    env["MPLBACKEND"] = "Agg"
    if access.own_network:
        env |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo")
    if not shadow.overlaid:
        env |= dict.fromkeys(TEMPORARY, shadow.tmp)
        env |= {name: os.path.join(shadow.tmp, name.lower()) for name in _BUILD_CACHES}
        # The Hub's client downloads from native code, and tokenizers read from there.
        for name, folder in caches.folders(shadow.origin, base).items():
            in_place = folder in caches.written_in_place(shadow.origin, base)
            if name.startswith(("HF_", "HUGGINGFACE_")) and not in_place:
                env[name] = shadow.mirror.claim(folder)
                env["HF_XET_CACHE"] = os.path.join(shadow.tmp, "xet")
    return env
