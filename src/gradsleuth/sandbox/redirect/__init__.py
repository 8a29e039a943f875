"""Keep a confined script alive: send its writes into the shadow, and let it read them back.

The kernel gives the guarantee. This layer sees only what goes through Python, `torch.save` and
safetensors, and makes those writes succeed where the kernel would refuse them.
"""

import functools
import importlib.machinery
import os
import pkgutil
import types
from collections.abc import Sequence
from typing import Any, Self

import wrapt

from gradsleuth.sandbox.mirror import Mirror
from gradsleuth.sandbox.redirect import guard
from gradsleuth.sandbox.redirect.listing import patch_scandir
from gradsleuth.sandbox.redirect.routes import Call, Route, Routes, reroute, table
from gradsleuth.trace.plan import Plan

_SYSTEM = ("/proc", "/sys", *(f"/dev/{name}" for name in ("fd", "pts", "stdout", "stderr")))


class _Redirected(wrapt.CallableObjectProxy):  # type: ignore[misc, type-arg, unused-ignore]
    """A function with its paths rerouted, which still compares, binds and pickles as before."""

    def __init__(
        self, wrapped: Any, name: str, paths: list[tuple[int, str, Route]], mirror: Mirror
    ) -> None:
        super().__init__(wrapped)
        self._self_name, self._self_paths, self._self_mirror = name, paths, mirror

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if guard.busy.now:
            return self.__wrapped__(*args, **kwargs)
        call: Call = {**dict(enumerate(args)), **kwargs}
        with guard.busy:
            for position, keyword, route in self._self_paths:
                if (key := position if position in call else keyword) in call:
                    call[key] = reroute(call[key], route, call, self._self_mirror)
        return self.__wrapped__(*map(call.get, range(len(args))), **{k: call[k] for k in kwargs})

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return types.MethodType(self, instance) if binds else self

    def __reduce_ex__(self, protocol: object) -> Any:
        return pkgutil.resolve_name, (self._self_name,)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _patch(
    name: str, paths: list[tuple[int, str, Route]], mirror: Mirror, module: types.ModuleType
) -> None:
    *owners, attribute = name.split(".")
    try:
        owner = functools.reduce(getattr, owners, module)
        function = getattr(owner, attribute)
    except AttributeError:  # Not on this platform, or in this version.
        return
    if not isinstance(function, _Redirected):
        setattr(owner, attribute, _Redirected(function, f"{module.__name__}:{name}", paths, mirror))


def _import_edited(mirror: Mirror, edited: Sequence[str]) -> None:
    """Use an edited module even when it is found by the user's path, as an installed one is."""
    loader = importlib.machinery.SourceFileLoader
    original = loader.get_code

    def get_code(self: Any, fullname: str) -> Any:
        with guard.busy:
            path = mirror.outside(os.path.realpath(self.path))
        if path not in edited:
            return original(self, fullname)
        return self.source_to_code(self.get_data(mirror.inside(path)), mirror.inside(path))

    loader.get_code = get_code  # type: ignore[method-assign]


def prelude(plan: Plan) -> None:
    if (sandbox := plan.sandbox) is not None:
        install(sandbox.root, sandbox.writable, sockets=sandbox.sockets, edited=sandbox.edited)


def install(
    root: str, writable: Sequence[str] = (), *, sockets: bool = False, edited: Sequence[str] = ()
) -> None:
    """Redirect this process, for good, into the shadow at `root`.

    Folders in `writable` are written in place. `edited` names, by the user's paths, the source
    files that the shadow holds a changed copy of.
    """
    mirror = Mirror(root, (*_SYSTEM, *writable))
    guard.install(mirror, sockets=sockets)
    patch_scandir(mirror)
    for module, name, paths in table(Routes(mirror)):
        wrapt.register_post_import_hook(functools.partial(_patch, name, paths, mirror), module)
    if edited:
        _import_edited(mirror, edited)
