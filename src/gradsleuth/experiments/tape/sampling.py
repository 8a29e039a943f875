"""Remember which rows of a dataset the latest batches hold."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.tape.ops import Rows
from gradsleuth.probe.torch_api import replaying

# A step takes a few tensors from its dataset, and a loader's wrapper may fetch one batch ahead.
RECENT_TENSORS = 24


class Sampling:
    """Batches are matched by value, since they are often cast, reshaped or moved before use."""

    def __init__(self) -> None:
        self._recent: deque[tuple[Any, Tensor]] = deque(maxlen=RECENT_TENSORS)

    def saw_indexing(self, dataset: Tensor, index: Any, batch: Any) -> None:
        """Take note of `dataset[index]`, if it picks whole rows."""
        index = index[0] if isinstance(index, tuple) and index else index
        if isinstance(index, int | slice) or not isinstance(batch, Tensor):
            return
        with replaying.unrecorded():
            picks_rows = isinstance(index, list) or getattr(index, "ndim", 0) == 1
            is_mask = "bool" in str(getattr(index, "dtype", ""))
            if picks_rows and not is_mask and not dataset.requires_grad:
                self._remember(index, batch)

    def rows_of(self, tensor: Tensor) -> Rows | None:
        for index, batch in reversed(self._recent):
            if batch.numel() == tensor.numel() and _same_values(batch, tensor):
                indices = index if isinstance(index, list) else index.tolist()
                if all(type(i) is int for i in indices):
                    return Rows(tuple(indices), tuple(batch.shape))
        return None

    def watching_loaders(self) -> AbstractContextManager[None]:
        return replaying.loader_indices(self._saw_batch)

    def _saw_batch(self, index: list[Any], batch: Any) -> None:
        with replaying.unrecorded():
            for _, tensor in named_tensors("", batch):
                self._remember(index, tensor)

    def _remember(self, index: Any, batch: Tensor) -> None:
        plain = type(batch) is Tensor and batch.layout == torch.strided and not batch.is_nested
        if plain and batch.ndim and len(batch) == len(index) > 1 and not batch.is_meta:
            self._recent.append((index, batch))


def named_tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    """The tensors in a batch, each with the expression that reaches it."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_tensors(f"{name}[{key!r}]", item)
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from named_tensors(f"{name}[{position}]", item)


def _same_values(batch: Tensor, tensor: Tensor) -> bool:
    return torch.equal(batch.flatten().to(tensor.dtype).to(tensor.device), tensor.flatten())
