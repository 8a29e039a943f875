"""Tell, while a step is recorded, which buffer of the tape a tensor looks at."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from gradsleuth.experiments.tape.frozen import Frozen
from gradsleuth.experiments.tape.memory import COPIES_OF_ACTIVATIONS, describe
from gradsleuth.experiments.tape.ops import Inconclusive, Tape, View
from gradsleuth.probe.torch_api import internals, replaying


@dataclass(frozen=True, slots=True)
class _Span:
    """The bytes of a storage that a buffer takes."""

    view: View
    start: int
    stop: int


class Buffers:
    """Holds storages weakly, so that recording keeps no activation alive."""

    def __init__(self, tape: Tape, room: int, frozen: Frozen) -> None:
        self._tape = tape
        self._frozen = frozen
        self._room = room
        self._count = 0
        self._activations = 0
        self._spans: dict[StorageWeakRef, list[_Span]] = {}
        self._sparse: dict[int, tuple[Tensor, View]] = {}
        self._constants: dict[StorageWeakRef, dict[tuple[object, ...], Tensor]] = {}

    def find(self, tensor: Tensor) -> View | None:
        """None for a tensor that is a constant."""
        if tensor.layout != torch.strided:
            return self._sparse.get(id(tensor), (None, None))[1]
        spans = self._spans.get(storage_of(tensor))
        if not spans or tensor.numel() == 0:
            return None
        start, stop = _extent(tensor)
        span = next((s for s in spans if s.start <= start and stop <= s.stop), None)
        if span is None:
            return None
        base, layout = span.view, (tensor.dtype, tuple(tensor.shape), tensor.stride())
        flags = tensor.is_conj(), tensor.is_neg()
        whole = layout == (base.dtype, base.shape, base.stride) and not any(flags)
        return View(base.buffer, *layout, (start - span.start) // tensor.itemsize, whole, *flags)

    def add(self, tensor: Tensor) -> View:
        strided = tensor.layout == torch.strided
        stride = tensor.stride() if strided else None
        view = View(self._count, tensor.dtype, tuple(tensor.shape), stride, whole=True)
        self._count += 1
        if strided:
            self._spans.setdefault(storage_of(tensor), []).append(_Span(view, *_extent(tensor)))
        else:
            self._sparse[id(tensor)] = (tensor, view)
        return view

    def add_source(self, tensor: Tensor) -> View:
        """Make a buffer of a tensor that is dense or sparse, as it is now."""
        contents = self.keep(tensor)
        view = self.add(tensor)
        self._tape.sources[view.buffer] = contents
        return view

    def add_storage(self, tensor: Tensor) -> None:
        """A constant is about to be written to, and other views of it may be read later."""
        if tensor.layout == torch.strided:
            tensor = tensor.as_strided(
                (tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0
            )
        self.add_source(tensor)

    def constant(self, tensor: Tensor) -> Tensor:
        if tensor.layout != torch.strided:
            return self.keep(tensor)
        if (owner := parameter_behind(tensor)) is not None:
            return self._frozen.stand_in(tensor, owner, self.keep)
        known = self._constants.setdefault(storage_of(tensor), {})
        key = (
            tensor.dtype,
            tensor.shape,
            tensor.stride(),
            tensor.storage_offset(),
            tensor.is_conj(),
        )
        if key not in known:
            known[key] = self.keep(tensor)
        return known[key]

    def overwritten(self, tensor: Tensor) -> None:
        if tensor.layout == torch.strided:
            self._constants.pop(storage_of(tensor), None)

    def keep(self, tensor: Tensor) -> Tensor:
        """A copy for the tape, refused before it is made if there is no room."""
        self._tape.size += _size(tensor)
        self._check_room()
        return tensor.detach().clone()

    def count_activation(self, tensor: Tensor) -> None:
        self._activations += _size(tensor)
        self._check_room()

    def _check_room(self) -> None:
        if self._tape.size + COPIES_OF_ACTIVATIONS * self._activations > self._room:
            raise Inconclusive(
                f"the step's tape would not fit in the {describe(self._room)} that can be spared"
            )


def parameter_behind(tensor: Tensor) -> Tensor | None:
    owners = (tensor, internals.base_of(tensor))
    return next((owner for owner in owners if isinstance(owner, nn.Parameter)), None)


def storage_of(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def is_dense(tensor: Tensor) -> bool:
    """Whether it has no gaps and no overlaps, so that a clone has the same strides."""
    if tensor.layout != torch.strided:
        return False
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size != 1 and stride != expected:
            return tensor.numel() == 0
        expected *= size
    return True


def fills_storage(tensor: Tensor) -> bool:
    return is_dense(tensor) and tensor.nbytes == tensor.untyped_storage().nbytes()


def _extent(tensor: Tensor) -> tuple[int, int]:
    first = int(tensor.storage_offset())
    last = first + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    return first * tensor.itemsize, (last + 1) * tensor.itemsize


def _size(tensor: Tensor) -> int:
    if tensor.layout == torch.strided:
        return tensor.nbytes
    return replaying.stored_values(tensor) * (tensor.itemsize + 16)
