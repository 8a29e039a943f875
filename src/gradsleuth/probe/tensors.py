"""Reads tensors without changing them, keeping them alive, or waiting for a device."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.measures import Summary

# A float, or a scalar still on its device, to be read at the next sampled step.
Number = float | torch.Tensor

# Statistics of a larger tensor come from an even sample of about this many elements.
SAMPLE_ELEMENTS = 1 << 16
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_MAX_ITEMS = 64


def readable(value: object) -> torch.Tensor | None:
    """A detached, dense, real-valued view of a tensor; None for anything that has no such view."""
    if type(value) not in _PLAIN:
        if not isinstance(value, torch.Tensor):
            return None
        value = internals.local_shard(value)
        if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return None
        if torch.nn.parameter.is_lazy(value):
            return None
    assert isinstance(value, torch.Tensor)
    if value.is_meta or value.is_nested or value.is_quantized or value.is_complex():
        return None
    if value.layout is not torch.strided or value.numel() == 0:
        return None
    if value.is_floating_point() and value.element_size() < 2:
        return None
    # FSDP frees the memory behind a gathered weight and keeps its shape. Reading it would crash.
    if not internals.has_memory(value):
        return None
    return value.detach()


def gradient_values(param: torch.Tensor) -> torch.Tensor | None:
    grad = param.grad
    return readable(internals.sparse_values(grad) if grad is not None and grad.is_sparse else grad)


def tensors_in(value: Any, depth: int = 3) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and isinstance(value, list | tuple):
        for item in value[:_MAX_ITEMS] if type(value) in (list, tuple) else value:
            yield from tensors_in(item, depth - 1)
    elif depth and isinstance(value, dict):
        for item in dict.values(value):
            yield from tensors_in(item, depth - 1)
    elif depth and hasattr(type(value), "__dataclass_fields__"):
        yield from tensors_in(getattr(value, "__dict__", None), depth)
    elif depth and isinstance(value, Mapping):
        yield from tensors_in(getattr(value, "__dict__", {}).get("data"), depth)


def first_tensor(value: Any) -> torch.Tensor | None:
    return value if type(value) is torch.Tensor else next(tensors_in(value), None)


def sample(tensor: torch.Tensor, size: int = SAMPLE_ELEMENTS) -> torch.Tensor:
    """Evenly spaced elements, at an odd stride so that they do not all fall in one column."""
    count = tensor.numel()
    if count <= size:
        return tensor.reshape(-1)
    if tensor.is_contiguous():
        return tensor.view(-1)[:: count // size | 1]
    return tensor.take(torch.arange(0, count, count // size | 1, device=tensor.device))


def host(tensor: torch.Tensor) -> torch.Tensor:
    """A float32 copy in main memory. This waits for the device, so it is for sampled steps."""
    return tensor.to("cpu").to(torch.float32, copy=tensor.is_cpu)


def floats(numbers: list[Number | None]) -> list[float]:
    """Read numbers, with one wait for all that are alike. A missing one is NaN."""
    values = [number if isinstance(number, float) else math.nan for number in numbers]
    groups: dict[object, dict[int, torch.Tensor]] = {}
    for index, number in enumerate(numbers):
        if isinstance(number, torch.Tensor):
            groups.setdefault((number.device, number.shape), {})[index] = number
    for group in groups.values():
        read = torch.stack(list(group.values())).reshape(-1).tolist()
        for index, value in zip(group, read, strict=True):
            values[index] = float(value)
    return values


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def summarise(tensor: torch.Tensor, shape: tuple[int, ...] | None = None) -> Summary:
    shape = tuple(tensor.shape) if shape is None else shape
    values = host(sample(tensor))
    non_finite = 0
    if not math.isfinite(values.sum().item()):
        finite = values[values.isfinite()]
        non_finite, values = len(values) - len(finite), finite
    if len(values) == 0:
        return Summary(shape, dtype_name(tensor), non_finite=non_finite)
    mean = values.mean()
    std = (values - mean).square().mean().sqrt()
    low, high, centre, spread = torch.stack([*values.aminmax(), mean, std]).tolist()
    return Summary(shape, dtype_name(tensor), low, high, centre, spread, non_finite)


def merged(old: Summary | None, batches: int, new: Summary) -> Summary:
    """The summary of so many batches, with one more."""
    if old is None:
        return new
    share = 1 / (batches + 1)
    mean = old.mean + share * (new.mean - old.mean)
    variance = sum(
        weight * (part.std * part.std + (part.mean - mean) * (part.mean - mean))
        for weight, part in ((1 - share, old), (share, new))
    )
    low, high = min(old.low, new.low), max(old.high, new.high)
    non_finite = old.non_finite + new.non_finite
    return Summary(old.shape, old.dtype, low, high, mean, math.sqrt(variance), non_finite)


def row_spread(rows: torch.Tensor) -> float:
    """The standard deviation of each column of a matrix, as a root mean square over columns."""
    # Taking the first row off first keeps a tiny spread around a large mean from rounding away.
    shifted = rows - rows[0]
    squares = torch.linalg.vector_norm(shifted - shifted.mean(0)).item()
    return float(squares / math.sqrt(max(len(rows) - 1, 1) * rows.shape[1]))


def all_finite(tensor: torch.Tensor) -> bool:
    # Unlike `isfinite`, this copies nothing. A NaN anywhere comes out as both ends.
    return not tensor.is_floating_point() or all(map(math.isfinite, tensor.aminmax()))
