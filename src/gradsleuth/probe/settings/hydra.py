"""The files from which Hydra composed the config."""

import os
import sys
from pathlib import Path

from gradsleuth.trace.config_text import values_in
from gradsleuth.trace.source_text import decode


def composed_files() -> dict[str, tuple[str, ...]]:
    """Each with the keys that its contents go under. One that overrides another comes first."""
    module = sys.modules.get("hydra.core.hydra_config")
    if module is None or not module.HydraConfig.initialized():
        return {}
    hydra = module.HydraConfig.get()
    roots = [_folder(source.path, source.schema) for source in hydra.runtime.config_sources]

    def path_of(name: str) -> str:
        name = f"{name.removesuffix('.yaml')}.yaml"
        paths = (os.path.normpath(os.path.join(root, name)) for root in roots if root)
        return next(filter(os.path.isfile, paths), "")

    primary = path_of(hydra.job.config_name or "")
    files = {"_self_": (primary, tuple[str, ...]())}
    for choice, option in hydra.runtime.choices.items():
        group, _, package = choice.partition("@")
        if not group.startswith("hydra/"):
            keys = package.split(".") if package else group.split("/")
            files[group] = path_of(f"{group}/{option}"), tuple(keys)
    order = _defaults(primary) if primary else []
    order += [name for name in files if name not in order]
    ranked = sorted(files, key=lambda name: -order.index(name))
    return {path: package for path, package in map(files.__getitem__, ranked) if path}


def _folder(path: str, schema: str) -> str:
    if schema == "pkg" and not path.startswith("hydra."):
        return str(next(iter(getattr(sys.modules.get(path), "__path__", ())), ""))
    return path if schema == "file" else ""


def _defaults(path: str) -> list[str]:
    """The groups of a defaults list. A later one wins, as does one that an override adds."""
    text = decode(Path(path).read_bytes())
    return [
        (one.key[2] if one.key[2:] else text[one.start : one.end]).split()[-1].partition("@")[0]
        for one in values_in(path, text)
        if one.key[0] == "defaults" and one.end > one.start
    ]
