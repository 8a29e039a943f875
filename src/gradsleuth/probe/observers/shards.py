"""How each DistributedSampler was seeded, in the epochs that were trained on."""

from typing import Any

from msgspec.structs import replace
from torch.utils.data import DistributedSampler

from gradsleuth.probe.events import Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.trace.stacks import Shard


class Shards(Observer):
    name = "samplers"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        # Epochs that have begun and that no step has used yet, with their data set's length.
        self._begun: dict[int, tuple[Shard, int]] = {}
        self._shards: dict[int, Shard] = {}
        self._orders: dict[int, tuple[int, ...]] = {}

    def on_epoch(self, loader: Any, number: int) -> None:
        sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
        # What a subclass makes of its seed is its own affair.
        if getattr(type(sampler), "__iter__", None) is DistributedSampler.__iter__:
            shard = Shard(
                loader=number,
                rank=int(sampler.rank),
                replicas=int(sampler.num_replicas),
                shuffle=bool(sampler.shuffle),
                seed=int(sampler.seed + sampler.epoch) % 2**63,
                epochs=0,
                repeats=0,
                loop_site=self.probe.sites.here(),
            )
            self._begun[number] = (shard, sampler.total_size)

    def after_step(self, step: Step) -> None:
        loader = self.probe.local.loader
        if loader is None or not self._begun or loader.record.id not in self._begun:
            return
        begun, size = self._begun.pop(number := loader.record.id)
        shard, order = self._shards.get(number, begun), (begun.seed, size, step.fit.id)
        repeats = shard.repeats + (self._orders.get(number) == order)
        self._shards[number] = replace(shard, epochs=shard.epochs + 1, repeats=repeats)
        self._orders[number] = order
        self.probe.recorder.update((Shard, number), lambda: self._shards[number])
