"""Whether there is room for a tape, and what happens when there is none."""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch
from torch import Tensor

from gradsleuth.experiments.tape.ops import Inconclusive

# So much is nothing beside torch itself. Of more, the experiments copy only what they must.
SMALL_BYTES = 32 << 20
# The experiments hold the first weights, a learner's weights and gradients, and Adam's two moments.
COPIES_OF_WEIGHTS = 5
# A float64 replay doubles the activations, and the user's own step may still hold its share.
COPIES_OF_ACTIVATIONS = 3
# The user's training must still be able to allocate.
USABLE_SHARE = 0.7

_CGROUP = Path("/sys/fs/cgroup")


class OutOfMemory(Inconclusive):
    def __init__(self) -> None:
        super().__init__("the experiment ran out of memory")


def is_out_of_memory(error: BaseException) -> bool:
    # On the CPU, torch raises a plain RuntimeError.
    refusals = ("DefaultCPUAllocator", "std::bad_alloc", "out of memory")
    is_refusal = isinstance(error, RuntimeError) and any(text in str(error) for text in refusals)
    return is_refusal or isinstance(error, OutOfMemory | MemoryError)


def is_big(tensors: Iterable[Tensor]) -> bool:
    return sum(tensor.numel() * tensor.itemsize for tensor in tensors) > SMALL_BYTES


def start_of_small_end(tensors: Sequence[Tensor]) -> int:
    """The index from which on they are small together. The last two always count: a head."""
    sizes = itertools.accumulate(tensor.numel() * tensor.itemsize for tensor in reversed(tensors))
    return max(len(tensors) - max(sum(size <= SMALL_BYTES for size in sizes), 2), 0)


@contextmanager
def within_free_memory() -> Iterator[None]:
    """Linux grants more than it has, and then kills. In here the allocation fails instead."""
    if sys.platform != "linux":
        yield
        return
    process = psutil.Process()
    soft, hard = process.rlimit(psutil.RLIMIT_DATA)
    most = process.memory_info().data + max(free_bytes(torch.device("cpu")), SMALL_BYTES)
    process.rlimit(psutil.RLIMIT_DATA, (most if soft < 0 else min(soft, most), hard))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_DATA, (soft, hard))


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
