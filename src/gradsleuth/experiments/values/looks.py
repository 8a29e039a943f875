"""Describes a live value, without running any of the user's code and without copying much of it."""

import sys
import types
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gradsleuth.probe.tensors import dtype_name, readable, sample
from gradsleuth.trace.values import Kind, Look

# The statistics and the digest of a larger value come from an even sample of about this many.
SAMPLE = 2048
SAMPLE_ITEMS = 64
MAX_COLUMNS = 256
NUMBERS = (int, float, np.number, np.bool_)
_REALS = (bool, float, np.floating, np.integer, np.bool_)
_CODE = (
    *(type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType),
    *(types.MethodDescriptorType, type(None), np.ufunc, type(np.mean), np.dtype, slice),
    *(torch.dtype, torch.device),
)
_LISTS = (list, tuple, set, frozenset, deque, range)
Numbers = NDArray[np.float64]


def kind_of(value: object) -> Kind | None:
    """None for what is no data, as a function. `isinstance` would wake a lazy proxy."""
    kind = type(value)
    for bases, name in (
        (torch.Tensor, "tensor"),
        (NUMBERS, "number"),
        (np.ndarray, "array"),
        (_CODE, None),
        (_LISTS, "list"),
        (dict, "dict"),
        ((str, bytes, PurePath), "text"),
        (torch.nn.Module, "module"),
    ):
        if issubclass(kind, bases):
            return name  # type: ignore[return-value]
    if (pandas := sys.modules.get("pandas")) and hasattr(pandas, "DataFrame"):
        if issubclass(kind, pandas.DataFrame):
            return "frame"
        if issubclass(kind, pandas.Series | pandas.Index):
            return "array"
    return "iterator" if issubclass(kind, Iterator) else "object"


def items_of(value: Any, most: int = SAMPLE_ITEMS) -> list[Any]:
    """An even sample of a plain list, tuple or range."""
    if type(value) not in (list, tuple, range, torch.Size):
        return []
    return list(value[:: _stride(len(value), most)])


def numbers_of(value: Any, most: int = SAMPLE) -> Numbers | None:
    """An even sample of the elements, flat. The same for a tensor and an array that are equal."""
    if issubclass(type(value), torch.Tensor):
        tensor = readable(value)
        if tensor is None:
            return None
        # Without the copy, the script's own tensor could no longer be resized.
        return sample(tensor, most).to("cpu", torch.float64, copy=True).numpy()
    kind = kind_of(value)
    if kind in ("number", "list"):
        items = [value] if kind == "number" else items_of(value, most)
        return np.array(items, np.float64) if items and _are_numbers(items) else None
    array = _array_of(value, most) if kind in ("array", "frame") else None
    if array is None or array.dtype.kind not in "biuf" or not array.size:
        return None
    return np.asarray(array.flat[:: _stride(array.size, most)], np.float64)


def _are_numbers(items: list[Any]) -> bool:
    """Python's integers have no limit, and floats have."""
    return all(
        abs(item) < sys.float_info.max if type(item) is int else issubclass(type(item), _REALS)
        for item in items
    )


def _stride(count: int, most: int) -> int:
    return 1 if count <= most else count // most | 1


def _array_of(value: Any, most: int) -> NDArray[Any]:
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    rows = slice(None, None, _stride(value.size, most))
    return np.asarray((value.iloc if hasattr(type(value), "iloc") else value)[rows].to_numpy())


def digest_of(value: Any, numbers: Numbers | None) -> int:
    if numbers is not None:
        # Adding zero makes the two zeros one.
        return zlib.crc32((numbers.astype(np.float32) + 0).tobytes())
    kind = kind_of(value)
    if kind in ("array", "frame"):
        array = _array_of(value, 4 * SAMPLE_ITEMS)
        items = array.flat[:: _stride(array.size, 4 * SAMPLE_ITEMS)].tolist()
    else:
        items = [value] if kind == "text" else items_of(value)
    plain = (item for item in items if kind_of(item) in ("text", "number"))
    return zlib.crc32("\0".join(map(str, plain)).encode(errors="replace"))


def shape_of(value: Any, kind: Kind) -> tuple[int, ...]:
    if kind == "tensor":
        has_none = value.is_nested or torch.nn.parameter.is_lazy(value)
        return () if has_none else tuple(map(int, value.shape))
    if kind in ("array", "frame"):
        return tuple(value.shape)
    for base in (dict, *_LISTS) if kind in ("list", "dict") else ():
        if issubclass(type(value), base):
            return (min(base.__len__(value), sys.maxsize),)
    return ()


def look_at(value: Any, kind: Kind, numbers: Numbers | None, digest: int, private: bool) -> Look:
    """A `private` number is one of the user's data, and so gets no figures."""
    figures: dict[str, Any] = {}
    if numbers is not None and not private:
        finite = np.sort(numbers[np.isfinite(numbers)])
        if count := len(finite):
            mean = float(finite.sum()) / count
            figures = {
                "low": float(finite[0]),
                "high": float(finite[-1]),
                "mean": mean,
                "std": (float(np.square(finite - mean).sum()) / count) ** 0.5,
                "distinct": 1 + int(np.count_nonzero(finite[1:] != finite[:-1])),
            }
        figures["non_finite"] = count < len(numbers)
    if kind == "frame":
        figures["columns"] = tuple(map(str, value.columns[:MAX_COLUMNS]))
    elif kind == "array" and not isinstance(value, np.ndarray) and isinstance(value.name, str):
        figures["columns"] = (value.name,)
    if kind == "tensor":
        figures |= {"dtype": dtype_name(value), "grad": value.requires_grad}
    elif kind == "array":
        figures["dtype"] = str(value.dtype)
    name = type(value).__name__
    return Look(kind, name, shape_of(value, kind), digest=0 if private else digest, **figures)


def name_of(function: object) -> str:
    """Its module and its name, or for an object that is called, those of its class."""
    function = function.__func__ if type(function) is types.MethodType else function
    if type(function) is np.ufunc:
        return f"numpy.{function.__name__}"
    named: Any = function if issubclass(type(function), _CODE) else type(function)
    name = getattr(named, "__qualname__", "").removeprefix("_VariableFunctionsClass.")
    return f"{getattr(named, '__module__', None) or ''}.{name}".lstrip(".")
