"""The file of a kept step: tensors and plain values, which load without executing anything."""

import os
import random
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gradsleuth.probe.torch_api import internals, replaying

# What a tensor takes in the file beside its values, and what the rest of the file does.
TENSOR_OVERHEAD, FILE_OVERHEAD = 1_000, 50_000
# The script's own next checkpoint must still find room.
FREE_SHARE = 0.25
BATCH, WEIGHTS = "the batch", "the weights"


def is_plain(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and type(value) in (Tensor, nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_meta or value.is_nested or value.is_quantized or value.is_inference())
    )


def generators(devices: Iterable[torch.device]) -> dict[str, Any]:
    states: dict[str, Any] = {"python": random.getstate(), "cpu": torch.get_rng_state()}
    if "numpy.random" in sys.modules:
        state = sys.modules["numpy.random"].get_state(legacy=False)
        if state["bit_generator"] == "MT19937":
            key, position = torch.tensor(state["state"]["key"].astype("i8")), state["state"]["pos"]
            states["numpy"] = (key, position, state["has_gauss"], state["gauss"])
    for device in devices:
        if device.type not in ("cpu", "meta"):
            states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def set_generators(states: Mapping[str, Any], devices: Iterable[torch.device]) -> None:
    random.setstate(states["python"])
    torch.set_rng_state(states["cpu"])
    if "numpy" in states and "numpy.random" in sys.modules:
        key, *rest = states["numpy"]
        sys.modules["numpy.random"].set_state(("MT19937", key.numpy().astype("u4"), *rest))
    for device in devices:
        if device.type != "cpu" and device.type in states:
            torch.get_device_module(device).set_rng_state(states[device.type], device)


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Unlike `state_dict`, this calls no hook and gathers nothing from other ranks."""
    module = internals.unwrapped(module)
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def numbers_of(module: nn.Module) -> dict[str, dict[str, Any]]:
    """What a loop may have set on a model by now, such as a temperature or a mode."""
    return {
        name: {
            attribute: value
            for attribute, value in vars(part).items()
            if type(value) in (float, int, bool) and not attribute.startswith("_")
        }
        for name, part in internals.unwrapped(module).named_modules()
    }


def write(
    path: Path, facts: dict[str, Any], parts: Mapping[str, Any], limit: int
) -> tuple[int, tuple[str, ...]]:
    """Write those parts that fit, the first ones first. Gives the size, and the others' names."""
    room = min(limit, int(FREE_SHARE * shutil.disk_usage(path.parent).free))
    copies: dict[int, Tensor] = {}
    content, left_out, used = dict(facts), [], FILE_OVERHEAD
    for name, part in parts.items():
        new: dict[int, Tensor] = {}
        replaying.map_tensors(lambda t: new.setdefault(id(t), t), part)  # noqa: B023
        new = {key: tensor for key, tensor in new.items() if key not in copies}
        size = sum(t.nbytes + TENSOR_OVERHEAD for t in new.values() if is_plain(t))
        if not all(map(is_plain, new.values())) or used + size > room:
            if name in (BATCH, WEIGHTS):
                why = "are sharded" if used + size <= room else f"need {(used + size) / 1e6:.1f} MB"
                raise OSError(f"the batch and the weights {why}, with room for {room / 1e6:.1f} MB")
            left_out.append(name)
            continue
        used += size
        copies.update({key: _alone(tensor) for key, tensor in new.items()})
        content[name] = replaying.map_tensors(lambda tensor: copies[id(tensor)], part)
    draft = path.with_suffix(".part")
    try:
        torch.save(content, draft)
        if (size := draft.stat().st_size) > room:
            raise OSError(f"it needs {size / 1e6:.1f} MB, with room for {room / 1e6:.1f} MB")
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    return size, tuple(left_out)


def read(path: str) -> dict[str, Any]:
    content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    return content


def _alone(tensor: Tensor) -> Tensor:
    """A view would be saved with all that it is a view of, which may be the data set."""
    tensor = tensor.detach()
    is_whole = tensor.untyped_storage().nbytes() == tensor.nbytes
    return tensor if is_whole else tensor.to("cpu", copy=True)


def same(one: Tensor, other: Tensor) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    other = other.to(one.device)
    return bool(((one == other) | (one.isnan() & other.isnan())).all())
