"""Lets one rank record a step of FSDP2 as if it held the whole model.

FSDP2 gathers each weight before its layer runs. A copy is taken then, and the transfers stay off
the tape, so neither recording nor replaying needs another rank.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from gradsleuth.experiments.tape.memory import describe, room_for_tapes
from gradsleuth.experiments.tape.ops import Inconclusive
from gradsleuth.probe.torch_api import internals, replaying, sharding

_NO_WHOLE = "no rank computes with the whole of each weight"


class Shards:
    """For a parameter that is not sharded, each method answers with that parameter's own."""

    def __init__(self, is_wanted: Callable[[], bool] = lambda: False) -> None:
        """`is_wanted` says whether the weights that are being gathered will be needed."""
        self._is_wanted = is_wanted
        self._patches = ExitStack()
        self._models: set[int] = set()
        self._watching = False
        self._transfers = 0
        # By the ids of shards, and of wholes.
        self._wholes: dict[int, Tensor] = {}
        self._shards: dict[int, Tensor] = {}
        self._copies: dict[int, Tensor] = {}
        self._given: dict[int, Tensor] = {}
        self._refusal = ""
        # Is told of each whole that is wanted, while it is filled.
        self.on_gathered: Callable[[Tensor], None] = lambda _: None

    def watch(self, model: nn.Module) -> None:
        """Call before a model's forward pass. It refuses before the first copy is made."""
        if id(model) in self._models:
            return
        self._models.add(id(model))
        if not sharding.is_fully_sharded(model):
            return
        try:
            _check_room(model)
        except Inconclusive as why:
            self._refusal = why.reason
        if not self._watching:
            self._watching = True
            self._patches.enter_context(sharding.transfers(self._transfer, self._gathered))

    def close(self) -> None:
        self._patches.close()

    def whole(self, parameter: Tensor) -> Tensor:
        """What the model computes with in its place. It may have no memory: see `value`."""
        if sharding.is_flattened(parameter):
            raise Inconclusive("a step of the first FSDP cannot be replayed")
        if self._refusal and sharding.is_shard(parameter):
            raise Inconclusive(self._refusal)
        whole = self._wholes.get(id(parameter), parameter)
        if sharding.is_shard(whole):
            raise Inconclusive(_NO_WHOLE)
        return whole

    def value(self, whole: Tensor) -> Tensor:
        """As it was last gathered."""
        return self._copies.get(id(whole), whole).detach()

    def gradient(self, whole: Tensor) -> Tensor | None:
        """Of a shard, scaled so that its norm is an estimate of the whole's."""
        gradient = self._shards.get(id(whole), whole).grad
        if gradient is None or not sharding.is_shard(gradient):
            return gradient
        part = internals.local_shard(gradient)
        return part * math.sqrt(whole.numel() / max(part.numel(), 1))

    def source(self, whole: Tensor) -> tuple[Tensor, int]:
        """A copy for a tape to start from, and the bytes that no earlier tape holds already."""
        if self._refusal or sharding.is_shard(whole):
            raise Inconclusive(self._refusal or _NO_WHOLE)
        copy = self._copies[id(whole)]
        is_new = self._given.get(id(whole)) is not copy
        self._given[id(whole)] = copy
        return copy, copy.nbytes * is_new

    @property
    def is_transferring(self) -> bool:
        return self._transfers > 0

    def are_shards(self, tensors: Sequence[Tensor]) -> bool:
        return self._watching and any(map(sharding.is_shard, tensors))

    def _transfer(self, transfer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._transfers += 1
        try:
            return transfer(*args, **kwargs)
        finally:
            self._transfers -= 1

    def _gathered(self, shard: Tensor, whole: Tensor) -> None:
        if internals.in_backward() or not self._is_wanted():
            return
        if not self._refusal and not sharding.is_shard(whole):
            try:
                self._copy(whole)
                self._wholes[id(shard)], self._shards[id(whole)] = whole, shard
            except RuntimeError as error:  # Out of memory, and the other ranks wait for this one.
                self._refusal = str(error).partition("\n")[0]
        self.on_gathered(whole)

    def _copy(self, whole: Tensor) -> None:
        with replaying.unrecorded(), torch.inference_mode(False):
            last = self._copies.get(id(whole))
            if last is None or not last.equal(whole):
                self._copies[id(whole)] = whole.detach().clone()


def _check_room(model: nn.Module) -> None:
    room = room_for_tapes(p for p in model.parameters() if p.requires_grad)
    frozen = sum(p.numel() * p.itemsize for p in model.parameters() if not p.requires_grad)
    if frozen > room:
        raise Inconclusive(
            f"the frozen weights take {describe(frozen)} when they are gathered, "
            f"and {describe(room)} can be spared"
        )
