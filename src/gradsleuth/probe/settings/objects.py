"""Reads the settings from the script's own variables, without running any of its code."""

import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import ModuleType
from typing import Any

from gradsleuth.probe.packages import USER, package_of
from gradsleuth.trace.masking import is_secret
from gradsleuth.trace.settings import Scalar, Setting

# More values, a longer list or a longer text than these is data.
MAX_SETTINGS, MAX_ITEMS, MAX_CHARACTERS = 1000, 8, 200
MAX_DEPTH = 6
_NAMED = re.compile(r"config|cfg|setting|h(yper)?param|(\b|_)(conf|args|opts?|options|hps?)\b")
_CLASS_NAMED = re.compile(r"Conf|Cfg|CFG|Setting|Args|Arguments|Options|[pP]arams|Namespace")
# Not `_target_`, by which Hydra names a class.
_PRIVATE = re.compile(r"__|_.*[^_]$")
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


def settings_in(variables: Mapping[str, Any]) -> tuple[Setting, ...]:
    found: dict[str, Scalar] = {}
    for variable, thing in variables.items():
        for name, value in itertools.islice(_of_variable(variable, thing), MAX_SETTINGS):
            name = name if found.get(name, value) == value else f"{variable}.{name}"
            if len(found) < MAX_SETTINGS and not is_secret(name, value):
                found[name] = value
    return tuple(Setting(name, _resolved(value, found)) for name, value in found.items())


def _of_variable(name: str, thing: Any) -> Iterator[tuple[str, Scalar]]:
    kind = type(thing)
    if name.startswith("_") or is_secret(name, 0) or kind in (list, tuple):
        return
    if kind in (bool, int, float):
        # `N, D = x.shape` sets nothing.
        yield from _leaves(thing, (name,)) if name.isupper() and len(name) > 1 else ()
    elif kind is ModuleType or kind is type:
        path = vars(thing).get("__file__") or ""
        is_own = package_of(path) is USER if path else vars(thing).get("__module__") == "__main__"
        if is_own and _NAMED.search(name.lower()):
            yield from _leaves(dict(vars(thing)), ())
    elif _NAMED.search(name.lower()) or _CLASS_NAMED.search(kind.__name__):
        yield from _leaves(thing, ())


def _is_omegaconf(kind: type) -> bool:
    return kind.__name__ == "DictConfig" and kind.__module__.startswith("omegaconf")


def _leaves(thing: Any, key: tuple[str, ...]) -> Iterator[tuple[str, Scalar]]:
    kind = type(thing)
    if issubclass(kind, PurePath):
        thing, kind = os.fspath(thing), str
    if kind is str:
        if key and len(thing) <= MAX_CHARACTERS and thing.isprintable():
            yield ".".join(key), thing
    elif thing is None or kind in (bool, float) or (kind is int and thing.bit_length() < 64):
        yield from [(".".join(key), thing)] if key else ()
    elif len(key) < MAX_DEPTH:
        for name, part in _parts(thing):
            if type(name) is str and name.isprintable() and not _PRIVATE.match(name):
                yield from _leaves(part, (*key, name))


def _parts(thing: Any) -> list[tuple[Any, Any]]:
    kind = type(thing)
    if _is_omegaconf(kind):
        # A resolver may draw a random number, or read a secret from the environment.
        return _parts(sys.modules["omegaconf"].OmegaConf.to_container(thing, resolve=False))
    if issubclass(kind, dict):
        return list(dict.items(thing)) if dict.__len__(thing) <= MAX_SETTINGS else []
    if kind in (list, tuple):
        return [(str(i), part) for i, part in enumerate(thing)] if len(thing) <= MAX_ITEMS else []
    is_config = _CLASS_NAMED.search(kind.__name__) or "__dataclass_fields__" in vars(kind)
    if is_config and kind.__dictoffset__:
        return list(object.__getattribute__(thing, "__dict__").items())
    return []


def _resolved(value: Scalar, settings: Mapping[str, Scalar]) -> Scalar:
    for _ in range(MAX_DEPTH):
        if isinstance(value, str) and (reference := _REFERENCE.fullmatch(value)):
            value = settings.get(reference[1], value)
    return value
