"""Where there is no overlay: send the script's writes into the mirror, and let it read them back.

The kernel gives the guarantee. This layer sees only what goes through Python, `torch.save`,
safetensors and tokenizers, and makes those writes succeed where the kernel would refuse them.
"""

import functools
import importlib.machinery
import io
import os
import pkgutil
import stat
import sys
import types
from typing import Any, Self

import wrapt

from gradsleuth.sandbox.inside.redirect import guard
from gradsleuth.sandbox.inside.redirect.listing import patch_scandir
from gradsleuth.sandbox.inside.redirect.routes import Call, Route, Routes, reroute, table
from gradsleuth.sandbox.inside.state import argument, busy, rebind, state
from gradsleuth.sandbox.mirror import Mirror, copy_file


class _Redirected(wrapt.CallableObjectProxy):  # type: ignore[misc, type-arg, unused-ignore]
    """A function with its paths rerouted, which still compares, binds and pickles as before."""

    def __init__(
        self, wrapped: Any, name: str, paths: list[tuple[int, str, Route]], mirror: Mirror
    ) -> None:
        super().__init__(wrapped)
        self._self_name, self._self_paths, self._self_mirror = name, paths, mirror

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if busy.now:
            return self.__wrapped__(*args, **kwargs)
        call: Call = {**dict(enumerate(args)), **kwargs}
        with busy:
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


def _import_edited(mirror: Mirror) -> None:
    """Use an edited module even when it is found by the user's path, as an installed one is."""
    loader = importlib.machinery.SourceFileLoader
    original = loader.get_code

    def get_code(self: Any, fullname: str) -> Any:
        with busy:
            path = state.sandbox.edited and mirror.outside(os.path.realpath(self.path))
        if not path or path not in state.sandbox.edited:
            return original(self, fullname)
        return self.source_to_code(self.get_data(mirror.inside(path)), mirror.inside(path))

    loader.get_code = get_code  # type: ignore[method-assign]


def _chmod(wrapped: Any, _: Any, args: Any, kwargs: Any) -> None:
    """The kernel changes no mode for a confined process, so a file to be executed is made anew."""
    wrapped(*args, **kwargs)
    path, mode = argument(args, kwargs, 0, "path"), argument(args, kwargs, 1, "mode")
    if busy.now or isinstance(path, int) or not mode & stat.S_IXUSR or kwargs.get("dir_fd"):
        return
    with busy:
        entry = state.mirror.claim(os.path.abspath(os.fsdecode(path)))
        if os.path.isfile(entry) and not os.stat(entry).st_mode & stat.S_IXUSR:
            copy_file(entry, draft := f"{entry}.{os.getpid()}", mode)
            os.replace(draft, entry)


def install(mirror: Mirror) -> None:
    guard.install(mirror)
    before = [(module, dict(vars(module))) for module in (os, io)]
    patch_scandir(mirror)
    wrapt.wrap_function_wrapper(os, "chmod", _chmod)
    for module, name, paths in table(Routes(mirror)):
        wrapt.register_post_import_hook(functools.partial(_patch, name, paths, mirror), module)
    # `bz2`, `tarfile` and `glob` keep their own names for these, if they were imported before us.
    replaced = {
        id(old): new
        for module, space in before
        for name, old in space.items()
        if (new := getattr(module, name)) is not old
    }
    users = set(sys.modules) - {"posix", "nt", "_io"}
    rebind(replaced, users, classes=True)
    _import_edited(mirror)
