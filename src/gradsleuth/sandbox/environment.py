"""What one execution may reach, and the environment that steers libraries there."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from gradsleuth.sandbox.mirror import is_within
from gradsleuth.sandbox.shadow import Shadow

_TRACKERS_OFF = {
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_MODE": "DISABLED",
    "COMET_START_ONLINE": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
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


@dataclass(frozen=True)
class Access:
    """What an execution may use besides its shadow."""

    sockets: bool = False
    # Whether it is the first execution, which may fetch data and models.
    downloads: bool = False
    writable: tuple[str, ...] = ()


def first_access(shadow: Shadow, env: Mapping[str, str]) -> Access:
    """The network, and those download caches that do not hold the user's project."""
    caches = [
        cache
        for cache in _download_caches(shadow, env).values()
        if os.path.isdir(cache) and not is_within(shadow.origin, cache)
    ]
    return Access(sockets=True, downloads=True, writable=tuple(caches))


def _download_caches(shadow: Shadow, env: Mapping[str, str]) -> dict[str, str]:
    home = env.get("HOME") or os.path.expanduser("~")
    cache = env.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    defaults = {
        "HF_HOME": os.path.join(cache, "huggingface"),
        "HF_HUB_CACHE": "",
        "HF_DATASETS_CACHE": "",
        "KAGGLEHUB_CACHE": os.path.join(cache, "kagglehub"),
        "SCIKIT_LEARN_DATA": os.path.join(home, "scikit_learn_data"),
        "TORCH_HOME": os.path.join(cache, "torch"),
    }
    return {
        name: os.path.realpath(os.path.join(shadow.origin, os.path.expanduser(path)))
        for name, default in defaults.items()
        if (path := env.get(name) or default)
    }


def environment(shadow: Shadow, access: Access, base: Mapping[str, str]) -> dict[str, str]:
    """`base`, changed for an execution in `shadow`."""
    env = {**base, **_TRACKERS_OFF, **({} if access.downloads else _OFFLINE)}
    env |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), shadow.tmp)
    env |= {name: os.path.join(shadow.tmp, name.lower()) for name in _BUILD_CACHES}
    env["MLFLOW_TRACKING_URI"] = f"sqlite:///{os.path.join(shadow.tmp, 'mlflow.db')}"
    env["PWD"] = shadow.cwd
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    # The order of a set of class names must be the same in executions that are compared.
    if env.get("PYTHONHASHSEED", "random") == "random":
        env["PYTHONHASHSEED"] = "0"
    # A script that ends in plt.show() must not wait for someone to close a window.
    env["MPLBACKEND"] = "Agg"
    hub = _download_caches(shadow, base)["HF_HOME"]
    if not os.path.exists(hub):  # The Hub's client downloads from native code.
        env["HF_HOME"] = shadow.mirror.claim(hub)
    return env
