"""Looks at every aten operation of one pass, to tell where a bad value began and in which rows."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from gradsleuth.experiments.late.operands import real_site
from gradsleuth.experiments.tape.buffers import storage_of
from gradsleuth.experiments.tape.replay import tensors_in
from gradsleuth.probe.sites import Sites
from gradsleuth.probe.tensors import all_finite, readable
from gradsleuth.probe.torch_api import internals, replaying

# A row stands out at this many times the median row. A spike's rows must also make half its loss.
STANDS_OUT, MIN_SHARE = 10.0, 0.5
# These only fetch values, so what is wrong in their result was wrong in the data.
_FETCHING = ("index", "index_select", "stack", "cat", "clone", "_to_copy", "copy_")


@dataclass(frozen=True)
class Origin:
    order: int
    # As in `Replayed`.
    phase: str
    op: str
    site: int
    # From that op on, each result's rows that are not finite, as a flag for each.
    flags: tuple[tuple[bool, ...], ...] = ()

    def rows(self, count: int) -> tuple[int, ...]:
        for flags in self.flags:
            if (rows := _per_row(torch.tensor(flags).float(), count)) is not None:
                return tuple(rows.nonzero().flatten().tolist())
        return ()


@dataclass(frozen=True)
class _Sizes:
    """The largest value along the first axis, in each of an op's operands and in its result."""

    origin: Origin
    given: list[Tensor]
    made: list[Tensor]


class Origins:
    """A handler for `replaying.AtenOperations`."""

    def __init__(self, sites: Sites, *, sizes: bool = False) -> None:
        self._sites, self._measures = sites, sizes
        self.clear()

    def clear(self) -> None:
        self.phase, self._order = "data", 0
        # By storage, with a tensor that keeps its address from being used again.
        self._spoilt: dict[object, tuple[Tensor, Origin]] = {}
        self._masked: set[object] = set()
        self._nodes: dict[int, tuple[str, int]] = {}
        self._sizes: list[_Sizes] = []
        self._terms: list[tuple[float, Tensor]] = []

    def __call__(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        if func.is_view or "empty" in name:
            return func(*args, **kwargs)
        with replaying.unrecorded():
            here, values = self._here(name), [*args, *kwargs.values()]
            given = _floats(values)
            # Before the op can write to them.
            causes = [cause for tensor in given if (cause := self.of(tensor, here))]
            is_masked = not all(map(all_finite, given)) or any(
                type(value) is float and math.isinf(value) for value in values
            )
            before = [_sizes(tensor) for tensor in given] if self._measures else []
        result = func(*args, **kwargs)
        with replaying.unrecorded():
            for tensor in _floats(result):
                if all_finite(tensor):
                    continue
                if causes or not is_masked or tensor.isnan().any():
                    cause = min(causes, key=lambda cause: cause.order, default=here)
                    self._spoilt[storage_of(tensor)] = (tensor, _with_flags(cause, tensor))
                else:
                    self._masked.add(storage_of(tensor))
            if self._measures and here.phase != "backward":
                self._sizes.append(_Sizes(here, before, [_sizes(t) for t in _floats(result)]))
                self._note_terms(func, args, kwargs, result)
        return result

    def of(self, tensor: Tensor, user: Origin | None = None) -> Origin | None:
        """Where a tensor's NaN or Inf began. None for a mask, and for what is masked."""
        if (values := readable(tensor)) is None or all_finite(values):
            return None
        if known := self._spoilt.get(storage_of(values)):
            return known[1]
        if user is None or storage_of(values) in self._masked or _is_mask(values):
            return None
        is_weight = isinstance(internals.base_of(tensor), nn.Parameter)
        return replace(user, phase="weights" if is_weight else "data", op="")

    def of_spike(self, count: int) -> tuple[Origin | None, tuple[int, ...], float]:
        """The rows that make most of the loss, their share, and where they first stand out."""
        shaped = [
            (size, rows)
            for size, t in self._terms
            if (rows := _per_row(t, count, True)) is not None
        ]
        if not shaped:
            return None, (), 0.0
        losses = max(shaped, key=lambda term: term[0])[1]
        worst = losses > STANDS_OUT * losses.median()
        # Of a well-trained model's rows, many lie far above the median and still weigh nothing.
        worst &= losses > losses.sum() / count
        share = float(losses[worst].sum() / losses.sum())
        if not share >= MIN_SHARE or 2 * int(worst.sum()) > count:
            return None, (), 0.0

        def stand_out(sizes: list[Tensor]) -> bool:
            each = (rows for size in sizes if (rows := _per_row(size, count)) is not None)
            return any(rows[losses.argmax()] > STANDS_OUT * rows.median() > 0 for rows in each)

        chosen = tuple(worst.nonzero().flatten().tolist())
        for op in self._sizes:
            if stand_out(op.given) or (op.origin.op in _FETCHING and stand_out(op.made)):
                return replace(op.origin, phase="data", op=""), chosen, share
            if stand_out(op.made):
                return op.origin, chosen, share
        return None, chosen, share

    def _here(self, name: str) -> Origin:
        self._order += 1
        name = name if name in _FETCHING else name.strip("_")
        if (node := internals.running_node()) is not None and not torch.is_grad_enabled():
            made = self._nodes.get(internals.sequence_nr(node), (name, 0))
            return Origin(self._order, "backward", *made)
        site = real_site(self._sites, sys._getframe())
        # Autograd has made the op's node by now. A later op that needs none has the same number.
        self._nodes.setdefault(internals.next_sequence_nr() - 1, (name, site))
        return Origin(self._order, self.phase, name, site)

    def _note_terms(self, func: Any, args: Sequence[Any], kwargs: Any, result: Any) -> None:
        """What a reduction to one number was made of."""
        total = next(iter(_floats(result)), None)
        if total is None or total.dim() or not any(t.requires_grad for t in _floats(args[:1])):
            return
        arguments = replaying.schema_of(func).arguments
        names = [argument.name for argument in arguments]
        if "reduction" in names:
            named = dict(zip(names, args, strict=False)) | kwargs | {"reduction": 0}
            with torch.no_grad():
                terms = tensors_in(func(**named))[0]
        elif func.overloadpacket.__name__ in ("mean", "sum"):
            terms = args[0]
        else:
            return
        if terms.dim():
            each = terms.detach().double().abs().reshape(len(terms), -1).sum(1).cpu()
            self._terms.append((abs(float(total)), each))


def _floats(values: Any) -> list[Tensor]:
    tensors = tensors_in(values)
    return [t for t in tensors if t.is_floating_point() and readable(t) is not None]


def _is_mask(values: Tensor) -> bool:
    return bool((values.isneginf() | (values == 0)).all()) and bool((values == 0).any())


def _sizes(tensor: Tensor) -> Tensor:
    values = torch.atleast_1d(tensor.detach())
    sizes: Tensor = values.abs().reshape(len(values), -1).amax(1)
    return sizes.cpu().double()


def _with_flags(origin: Origin, tensor: Tensor) -> Origin:
    if not tensor.dim() or any(len(flags) == len(tensor) for flags in origin.flags):
        return origin
    flags = ~tensor.detach().isfinite().reshape(len(tensor), -1).all(1)
    return replace(origin, flags=(*origin.flags, tuple(flags.tolist())))


def _per_row(values: Tensor, count: int, summed: bool = False) -> Tensor | None:
    """One value for each row of the batch, if the axis holds its rows one after another."""
    if count < 2 or len(values) % count:
        return None
    rows = values.reshape(count, -1)
    return rows.sum(1) if summed else rows.amax(1)
