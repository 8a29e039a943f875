"""Methods that a subclass replaces without calling those of its base."""

from collections.abc import Mapping
from typing import ClassVar

from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api.patching import Patches


class SubclassBuilt(Hook):
    """Goes on the base's `__init__`, and patches the methods that each new object will use."""

    methods: ClassVar[Mapping[str, type[Hook]]]
    # Only methods that are defined in modules whose names begin so.
    package: ClassVar[str] = ""

    def __init__(self, outlet: Outlet, patches: Patches) -> None:
        super().__init__(outlet)
        self._patches = patches
        self._patched: set[tuple[type, str]] = set()

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> None:
        self.listen_to(type(args[0]))

    def listen_to(self, kind: type) -> None:
        for method, hook in self.methods.items():
            owner = next((base for base in kind.__mro__ if method in vars(base)), None)
            if owner is None or (owner, method) in self._patched:
                continue
            if owner.__module__.startswith(self.package):
                self._patched.add((owner, method))
                self._patches.wrap(owner, method, hook(self.outlet))

    def listen_to_all(self, base: type[object]) -> None:
        """For objects that were built before the probe came."""
        self.listen_to(base)
        for subclass in base.__subclasses__():
            self.listen_to_all(subclass)
