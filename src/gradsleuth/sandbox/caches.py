"""Keeps what the first execution downloads: for the re-runs, and in the libraries' caches."""

import contextlib
import fnmatch
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from gradsleuth.sandbox.mirror import Mirror, is_within
from gradsleuth.sandbox.shadow import Shadow

# In a shadow's `run` folder. Its time is that of the script's first connection.
CONNECTED = "connected"
_HUB = ("models--*/*", "datasets--*/*", f"blobs/??/{'?' * 64}*", "blobs/.huggingface-*")
# Each variable, and the names below its folder that only the library would choose.
_OWN_NAMES = {
    "HF_HOME": (*(f"hub/{name}" for name in _HUB), "datasets/*___*/*"),
    "HF_HUB_CACHE": _HUB,
    "HUGGINGFACE_HUB_CACHE": _HUB,
    "HF_DATASETS_CACHE": ("*___*/*",),
    "KAGGLEHUB_CACHE": (),
    "SCIKIT_LEARN_DATA": ("openml/openml.org/*",),
    "TORCH_HOME": ("hub/checkpoints/*",),
}


def _defaults(env: Mapping[str, str]) -> dict[str, str]:
    home = env.get("HOME") or os.path.expanduser("~")
    cache = env.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    return {
        "HF_HOME": os.path.join(cache, "huggingface"),
        "KAGGLEHUB_CACHE": os.path.join(home, ".cache", "kagglehub"),
        "SCIKIT_LEARN_DATA": os.path.join(home, "scikit_learn_data"),
        "TORCH_HOME": os.path.join(cache, "torch"),
    }


def folders(cwd: str, env: Mapping[str, str]) -> dict[str, str]:
    """Each download cache, by the variable that moves it."""
    defaults = _defaults(env)
    return {
        name: os.path.realpath(os.path.join(cwd, os.path.expanduser(path)))
        for name in _OWN_NAMES
        if (path := env.get(name) or defaults.get(name))
    }


def written_in_place(cwd: str, env: Mapping[str, str]) -> tuple[str, ...]:
    """The caches that lie where the libraries put them. One that was moved may hold anything."""
    usual = _defaults({"HOME": env.get("HOME", "")})
    home = os.path.realpath(env.get("HOME") or os.path.expanduser("~"))
    return tuple(
        folder
        for name, folder in folders(cwd, env).items()
        # A link moves a cache too.
        if name in usual and usual[name].replace(env.get("HOME") or home, home, 1) == folder
        if os.path.isdir(folder) and not is_within(cwd, folder)
    )


def keep_downloads(shadow: Shadow, env: Mapping[str, str], before: float, kept: Mirror) -> None:
    """Move to `kept` what the script fetched, and add what is a cache's own to that cache.

    A download is a new file that was finished between the first connection and the time `before`,
    when training began. A checkpoint comes later, and so is never resumed from.
    """
    try:
        connected = (shadow.run / CONNECTED).stat().st_ctime
    except FileNotFoundError:
        return
    caches, additions = folders(shadow.origin, env), []
    for entry, path in list(shadow.written()):
        status, is_new = os.lstat(entry), not os.path.lexists(path)
        names = [
            name
            for variable, folder in caches.items()
            for name in _OWN_NAMES[variable]
            if is_within(path, folder) and fnmatch.fnmatch(os.path.relpath(path, folder), name)
        ]
        # The Hub's client also moves a branch's name on, and may fetch a metric's model late.
        from_hub = any(name.endswith(_HUB) for name in names)
        if connected <= status.st_ctime and (from_hub or (is_new and status.st_ctime < before)):
            place = shadow.keep(entry, path, kept)
            if names and is_new:
                additions.append((place, path))
    # A link comes after what it leads to, which for the Hub's snapshots may be another link.
    for place, path in sorted(additions, key=lambda it: (os.path.islink(it[0]), it[1])):
        _add(place, path)


def _add(source: str, path: str) -> None:
    """Never in the place of a file, and never half of one or a link to none."""
    draft = Path(f"{path}.{os.urandom(4).hex()}.partial")
    with contextlib.suppress(OSError):
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, draft, follow_symlinks=False)
            if draft.exists() and not os.path.lexists(path):
                draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
