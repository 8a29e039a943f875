"""Execute a tape again, with other weights, other inputs or more precision."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.tape.float64 import in_float64, wide, widened
from gradsleuth.experiments.tape.memory import OutOfMemory, is_out_of_memory
from gradsleuth.experiments.tape.ops import Forked, Inconclusive, Op, Tape, View, needed_for
from gradsleuth.probe.torch_api import replaying

Buffers = dict[int, Tensor]
# Stands in for `op.func(*args, **kwargs)`, so that an experiment can watch or change a step.
Call = Callable[[Op, list[Any], dict[str, Any]], Any]


def as_recorded(op: Op, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Execute the operation. A random one gives what it drew on the tape."""
    if op.drawn is None:
        return op.func(*args, **kwargs)
    return use_draw(op, args, op.drawn)


def use_draw(op: Op, args: list[Any], drawn: Tensor) -> Tensor:
    result: Tensor = args[0].copy_(drawn) if op.outputs == (None,) else drawn.clone()
    return result


def with_fresh_noise() -> Call:
    """For one replay that draws anew. A model can memorise a dropout mask that never changes."""
    draws: dict[int, Tensor] = {}

    def call(op: Op, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if op.drawn is None:
            return op.func(*args, **kwargs)
        if id(op.drawn) in draws:
            return use_draw(op, args, draws[id(op.drawn)])
        result = op.func(
            *args, **{**kwargs, "generator": None} if "generator" in kwargs else kwargs
        )
        draws[id(op.drawn)] = result.clone()
        return result

    return call


class Program:
    """The part of a tape that some taps need. It frees each buffer after its last use."""

    def __init__(
        self,
        tape: Tape,
        wanted: Collection[Op],
        *,
        precise: bool = False,
        within: range | None = None,
    ) -> None:
        self._tape = tape
        self._precise = precise
        ops = tape.ops if within is None else [op for op in tape.ops if op.position in within]
        self.ops = needed_for(ops, wanted)
        self._steps = [in_float64(op) for op in self.ops] if precise else self.ops
        last_use: dict[int, int] = {}
        made: set[int] = set()
        self._changed: set[int] = set()
        for index, op in enumerate(self.ops):
            last_use.update(dict.fromkeys(op.reads + op.writes, index))
            made.update(view.buffer for view in op.outputs if view)
            self._changed.update(op.writes)
        # The buffers that must exist before it starts.
        self.given = sorted(last_use.keys() - made)
        self._given = set(self.given)
        self._frees: list[list[int]] = [[] for _ in self.ops]
        for buffer, index in last_use.items():
            self._frees[index].append(buffer)
        self._sources = {
            buffer: widened(source) if precise else source
            for buffer, source in tape.sources.items()
            if buffer in last_use
        }

    def run(
        self,
        weights: Sequence[Tensor] = (),
        *,
        buffers: Mapping[int, Tensor] | None = None,
        call: Call = as_recorded,
        take: Callable[[Tensor], Tensor] | None = None,
    ) -> dict[Op, Tensor]:
        """The value at each wanted tap. `buffers` replaces what the tape starts from."""
        start = {**dict(enumerate(weights)), **self._sources, **(buffers or {})}
        taken: dict[Op, Tensor] = {}
        with torch.no_grad():
            memory = {
                buffer: _copy(start[buffer]) if buffer in self._changed else start[buffer]
                for buffer in self.given
            }
            for op, step, frees in zip(self.ops, self._steps, self._frees, strict=True):
                try:
                    args = [self._resolve(arg, memory) for arg in step.args]
                    if op.func is None:
                        taken[op] = take(args[0]) if take else self._own(op, args[0], frees)
                    else:
                        kwargs = {k: self._resolve(v, memory) for k, v in step.kwargs.items()}
                        self._store(step, call(step, args, kwargs), memory)
                except (RuntimeError, IndexError, ValueError, TypeError) as error:
                    if is_out_of_memory(error):
                        raise OutOfMemory from None
                    precision = " in float64" if self._precise else ""
                    reason = str(error).partition("\n")[0]
                    raise Inconclusive(
                        f"`{op.name}` cannot be replayed{precision}: {reason}", op.place
                    ) from None
                for buffer in frees:
                    del memory[buffer]
        return taken

    def _own(self, tap: Op, value: Tensor, frees: list[int]) -> Tensor:
        """A buffer that the replay made and is done with needs no copy. A gradient is one."""
        is_spare = frees and frees[0] not in self._given and tap.args[0].whole
        return value if is_spare else value.clone()

    def _resolve(self, arg: Any, memory: Buffers) -> Any:
        if type(arg) is View:
            return self._view(arg, memory[arg.buffer])
        if type(arg) is list:
            return [self._resolve(item, memory) for item in arg]
        return arg

    def _view(self, view: View, base: Tensor) -> Tensor:
        if view.whole or view.stride is None:
            return base
        dtype = wide(view.dtype) if self._precise else view.dtype
        if dtype == base.dtype:
            tensor = base.as_strided(view.shape, view.stride, base.storage_offset() + view.offset)
        elif self._precise and dtype.to_real() != base.dtype.to_real():
            raise TypeError("it reads the bits of a number as another type")
        else:
            offset = base.storage_offset() * base.itemsize // dtype.itemsize + view.offset
            tensor = base.new_empty(0, dtype=dtype)
            tensor.set_(base.untyped_storage(), offset, view.shape, view.stride)
        tensor = tensor.conj() if view.conjugated else tensor
        return replaying.negated_view(tensor) if view.negated else tensor

    def _store(self, op: Op, result: Any, memory: Buffers) -> None:
        if op.branch is not None and bool(result) != op.branch:
            raise Forked("the step branches on a value that it computes", op.place)
        for view, tensor in zip(op.outputs, tensors_in(result), strict=False):
            if view is None:
                continue
            if tensor.shape != view.shape:
                raise Forked("a shape depends on values that the step computes", op.place)
            if self._precise:
                tensor = widened(tensor)
            # Views count on the recorded layout, and another dtype can choose another kernel.
            if view.stride is not None and tensor.stride() != view.stride:
                tensor = tensor.new_empty_strided(view.shape, view.stride).copy_(tensor)
            memory[view.buffer] = tensor


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def gradients_from(tape: Tape, taken: Mapping[Op, Tensor]) -> dict[int, Tensor]:
    """The gradient of each parameter that got one."""
    return {index: _total(taken[tap] for tap in taps) for index, taps in tape.gradients.items()}


def _total(tensors: Iterable[Tensor]) -> Tensor:
    first, *rest = tensors
    return sum(rest, first)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()
