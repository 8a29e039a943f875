"""DistributedDataParallel, which averages only the parameters that it finds when it is built."""

from typing import Any

from torch.nn.parallel import DistributedDataParallel

from gradsleuth.probe.hooks.base import Hook, Outlet
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api.patching import Patches


class Replicated(Hook):
    name = "replicas"

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        probe.emit("on_replicated", token[0][0])


def install(patches: Patches, outlet: Outlet) -> None:
    patches.wrap(DistributedDataParallel, "__init__", Replicated(outlet))
