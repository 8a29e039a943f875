"""Whether there is room for a tape."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil
import torch
from torch import Tensor

from gradsleuth.experiments.tape.ops import Inconclusive

# The experiments hold the first weights, float64 weights and gradients, and an optimizer's state.
COPIES_OF_WEIGHTS = 9
# A float64 replay doubles the activations, and the user's own step may still hold its share.
COPIES_OF_ACTIVATIONS = 3
# The user's training must still be able to allocate.
USABLE_SHARE = 0.7

_CGROUP = Path("/sys/fs/cgroup")


def room_for_tapes(parameters: Iterable[Tensor]) -> int:
    """The bytes left for tapes and activations. Refuses if the weights' copies would not fit."""
    weights: dict[torch.device, int] = {}
    for parameter in parameters:
        size = parameter.numel() * max(parameter.itemsize, 4)
        weights[parameter.device] = weights.get(parameter.device, 0) + size
    rooms = []
    for device, size in weights.items():
        need, usable = COPIES_OF_WEIGHTS * size, int(USABLE_SHARE * free_bytes(device))
        if need > usable:
            raise Inconclusive(
                f"the experiments need at least {describe(need)} on {device}, "
                f"and {describe(usable)} can be spared"
            )
        rooms.append(usable - need)
    return min(rooms, default=0)


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(device)[0] + cached)
    if device.type == "xpu":
        return int(torch.xpu.mem_get_info(device)[0])
    # Every rank on this machine makes its experiments at the same time.
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    free = min(int(psutil.virtual_memory().available), _container_room())
    return free // max(int(ranks) if ranks.isdecimal() else 1, 1)


def describe(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


def _container_room() -> int:
    """psutil reports the host's memory, but it is the container's limit that kills."""
    try:
        limit = int((_CGROUP / "memory.max").read_text())
        usage = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        return limit - int(usage["anon"]) - int(usage["shmem"])
    except (OSError, ValueError, KeyError):
        return sys.maxsize
