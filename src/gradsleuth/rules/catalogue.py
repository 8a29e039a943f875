"""Finds every rule."""

import functools
import importlib
import pkgutil

from gradsleuth import rules
from gradsleuth.rules.rule import Rule

# Of two findings that are otherwise equal, the one from the earlier family is nearer the cause.
_ORDER = (
    "loop",
    "graph",
    "loss",
    "mode",
    "schedule",
    "language",
    "distributed",
    "flow",
    "assistant",
    "experiment",
    "data",
    "signal",
    "outcome",
    "device",
)


@functools.cache
def catalogue() -> dict[str, Rule]:
    found = {
        value.name: value
        for module in pkgutil.walk_packages(rules.__path__, f"{rules.__name__}.")
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, Rule)
    }
    return dict(sorted(found.items(), key=lambda item: (_ORDER.index(item[1].family), item[0])))


def families() -> list[str]:
    return list(dict.fromkeys(rule.family for rule in catalogue().values()))
