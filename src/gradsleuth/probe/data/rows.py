"""The identity of a row: a hash of all its values, the same in any batch and on any device."""

import functools
from typing import Any

import torch

from gradsleuth.probe.tensors import readable, tensors_in

# Hashing makes two 64-bit copies, so it goes by pieces of this many values.
PIECE = 1 << 17
# Of a larger batch, only the first rows are told apart.
MAX_ROWS = 100_000
# An input this narrow, such as a user's id, is only a part of its row.
NARROW = 8
_NOT_DATA = ("mask", "label", "type", "position", "target")


def main_input(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor | None:
    """Of a model's arguments, the one that holds the rows."""
    if args and type(args[0]) is torch.Tensor:
        return args[0]
    return max(_inputs(args, kwargs), key=torch.Tensor.numel, default=None)


def whole_rows(data: torch.Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    """The main input, and beside a narrow one the call's other inputs."""
    alone = len(args) == 1 and not kwargs and type(args[0]) is torch.Tensor
    if alone or not data.dim() or data.numel() > NARROW * len(data):
        return data
    found = (readable(tensor) for tensor in _inputs(args, kwargs) if not tensor.requires_grad)
    parts = [
        t
        for t in found
        if t is not None and t.shape[:1] == data.shape[:1] and t.device == data.device
    ]
    return torch.cat([_bits(part).long() for part in parts], 1) if len(parts) > 1 else data


def is_data(argument: str) -> bool:
    return not any(word in argument for word in _NOT_DATA)


def _inputs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    first = args[0] if args else None
    named, rest = (first, args[1:]) if type(first) is dict else (kwargs, args)
    likely = [v for k, v in named.items() if is_data(str(k))]
    return [tensor for tensor in tensors_in([likely, rest]) if not tensor.is_nested]


def row_hashes(data: torch.Tensor) -> torch.Tensor:
    """One integer per row, on the data's device."""
    data = data[:MAX_ROWS]
    if data.numel() <= PIECE:
        return _hashes(data)
    return torch.cat([_hashes(rows) for rows in data.split(max(PIECE // data[0].numel(), 1))])


def _hashes(data: torch.Tensor) -> torch.Tensor:
    bits = _bits(data)
    # Integers wrap around exactly, where a sum of floats would depend on its order.
    return (bits * _multipliers(bits.shape[1], bits.device)).sum(1)


def _bits(data: torch.Tensor) -> torch.Tensor:
    rows = data.reshape(len(data), -1)
    return rows.float().contiguous().view(torch.int32) if rows.is_floating_point() else rows


@functools.lru_cache(maxsize=8)
def _multipliers(count: int, device: torch.device) -> torch.Tensor:
    # SplitMix64's mixing. Drawing random numbers would disturb the script's generator.
    mixed = torch.arange(1, count + 1, device=device) * -0x61C8864680B583EB
    mixed = (mixed ^ (mixed >> 30)) * -0x40A7B892E31B1A47
    return (mixed ^ (mixed >> 27)) | 1
