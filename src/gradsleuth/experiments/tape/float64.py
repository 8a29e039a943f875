"""An operation of a tape, in float64. A large constant is widened only as it is used."""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.tape.ops import Op

# A constant of more values than the first stays as it is. A product takes the second at a time.
LARGE, BLOCK = 1 << 16, 1 << 20
_LOOKUPS = ("embedding", "index_select")
_PRODUCTS = ("mm", "addmm")


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(_wide_device(tensor.device), copy=False).to(wide(tensor.dtype))


def wide(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def in_float64(op: Op) -> Op:
    def convert(arg: Any) -> Any:
        if isinstance(arg, Tensor):
            return widened(arg)
        if isinstance(arg, torch.dtype):
            return wide(arg)
        if isinstance(arg, torch.device):
            return _wide_device(arg)
        return [convert(item) for item in arg] if type(arg) is list else arg

    large = [i for i, arg in enumerate(op.args) if op.func is not None and _is_large(arg)]
    args = [arg if i in large else convert(arg) for i, arg in enumerate(op.args)]
    if op.name in ("_softmax", "_log_softmax"):
        args[2] = False  # half_to_float
    func = functools.partial(_widening, op, large) if large else op.func
    kwargs = {name: convert(arg) for name, arg in op.kwargs.items()}
    return replace(op, func=func, args=tuple(args), kwargs=kwargs)


def _is_large(arg: Any) -> bool:
    return isinstance(arg, Tensor) and arg.layout == torch.strided and arg.numel() > LARGE


def _widening(op: Op, large: list[int], /, *args: Any, **kwargs: Any) -> Any:
    if op.name in _LOOKUPS and large == [0]:
        return op.func(args[0].to(_wide_device(args[0].device)), *args[1:], **kwargs)
    if op.name not in _PRODUCTS or large != [len(args) - 1] or "out" in kwargs:
        return op.func(*(widened(a) if i in large else a for i, a in enumerate(args)), **kwargs)
    *added, left, right = args
    width = max(BLOCK // len(right), 1)
    parts = [term.expand(len(left), right.shape[1]).split(width, 1) for term in added]
    blocks = zip(*parts, right.split(width, 1), strict=True)
    return torch.cat([op.func(*own, left, widened(block), **kwargs) for *own, block in blocks], 1)


def _wide_device(device: torch.device) -> torch.device:
    # MPS has no float64.
    return torch.device("cpu") if device.type == "mps" else device
