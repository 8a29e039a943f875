"""Data loaders: their epochs, and the time spent waiting for them."""

import time
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from msgspec.structs import replace
from torch.utils.data import DataLoader

from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet
from gradsleuth.probe.local import Local
from gradsleuth.probe.sleep import GROWTH
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import LoaderState
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.probe.torch_api.patching import Patches
from gradsleuth.trace.measures import Loader

MAX_LOADERS = 256
# The first batch of an epoch waits for workers to start, which no setting of ours would cure.
_FIRST_BATCH = 0
# Short epochs of training must not keep the probe awake.
EPOCH_GROWTH = 1.25


@dataclass(slots=True)
class _Epoch:
    loader: LoaderState
    batch: int = -1
    asked: float = 0.0


class Loaders:
    """What the three hooks share. A loader rebuilt by one line each epoch counts as one loader."""

    def __init__(self) -> None:
        self.sites: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.epochs: weakref.WeakKeyDictionary[Any, _Epoch] = weakref.WeakKeyDictionary()


class LoaderHook(Hook):
    name = "loaders"

    def __init__(self, outlet: Outlet, shared: Loaders) -> None:
        super().__init__(outlet)
        self.shared = shared


class LoaderBuilt(LoaderHook):
    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        loader = token[0][0]
        self.shared.sites[loader] = probe.sites.builder(loader)[0]


class EpochStarted(LoaderHook):
    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        # Workers that fork now must inherit neither the mode nor the probe.
        probe.flow.leave()
        probe.local.starting_epoch, probe.local.epoch = True, (0, None)
        return args[0]

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None:
        probe.local.starting_epoch = False

    def leave(self, probe: Probe, token: DataLoader[Any], result: Any) -> None:
        probe.local.starting_epoch = False
        site, started = self.shared.sites.get(token, 0), probe.sites.here()
        # One line may build several, in a comprehension or a factory.
        key = (site, started, type(token.sampler), token.batch_size)
        state = probe.loaders.get(key)
        if state is None and len(probe.loaders) < MAX_LOADERS:
            record = _describe(token, len(probe.loaders) + 1, site or started)
            state = probe.loaders[key] = LoaderState(record)
        if state is not None and isinstance(result, internals.loader_iterator()):
            state.epochs += 1
            self.shared.epochs[result] = _Epoch(state)
            probe.wake_for(state, EPOCH_GROWTH if state.trains else GROWTH)
            probe.emit("on_epoch", token, state.record.id)
        probe.flow.resume()


class BatchFetched(LoaderHook):
    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        if probe is None or probe.backlog is None or (local := probe.local).epoch[0] != id(args[0]):
            return Hook.before(self, args, kwargs)
        return _asked(local, local.epoch[1])

    @hide_from_compiler
    def after(self, token: Any, result: Any) -> None:
        if (probe := self.outlet.probe) is None or probe.backlog is None:
            Hook.after(self, token, result)
        else:
            _arrived(probe.local, token)

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        epoch = self.shared.epochs.get(args[0])
        if epoch is None or probe.local.in_loader:
            return None
        probe.flow.leave()
        probe.local.epoch = (id(args[0]), epoch)
        return _asked(probe.local, epoch)

    def leave(self, probe: Probe, token: _Epoch, result: Any) -> None:
        _arrived(probe.local, token)
        probe.recorder.update(token.loader, token.loader.snapshot)
        if probe.awake:
            probe.emit("on_batch", result)
            if probe.schedule.credit and torch.is_grad_enabled():
                probe.flow.tail()

    def abort(self, probe: Probe, token: _Epoch, error: BaseException) -> None:
        local, state = probe.local, token.loader
        local.in_loader, local.loader, local.batch = False, None, -1
        if isinstance(error, StopIteration):
            # Asking for `len` might run the user's code, so the length is counted instead.
            state.record = replace(state.record, length=token.batch + 1)
            probe.recorder.update(state, state.snapshot)
        probe.flow.resume()


@hide_from_compiler
def _asked(local: Local, epoch: _Epoch) -> _Epoch:
    local.in_loader, now = True, time.perf_counter()
    if epoch.batch > _FIRST_BATCH:
        epoch.loader.elapsed += now - epoch.asked
    epoch.asked = now
    return epoch


@hide_from_compiler
def _arrived(local: Local, epoch: _Epoch) -> None:
    state = epoch.loader
    epoch.batch += 1
    state.batches += 1
    state.arrived = time.perf_counter()
    if epoch.batch > _FIRST_BATCH:
        state.waited += state.arrived - epoch.asked
    local.in_loader, local.loader, local.batch = False, state, epoch.batch


def _describe(loader: DataLoader[Any], number: int, site: int) -> Loader:
    batches = loader.batch_sampler
    standard = batches is None or type(batches).__name__ == "BatchSampler"
    return Loader(
        id=number,
        site=site,
        batch_size=int(loader.batch_size or getattr(batches, "batch_size", 0) or 0),
        sampler=type(getattr(batches, "sampler", loader.sampler) if standard else batches).__name__,
        workers=int(loader.num_workers),
        pin_memory=bool(loader.pin_memory),
    )


def install(patches: Patches, outlet: Outlet) -> None:
    shared = Loaders()
    patches.wrap(DataLoader, "__init__", LoaderBuilt(outlet, shared))
    patches.wrap(DataLoader, "__iter__", EpochStarted(outlet, shared))
    patches.wrap(internals.loader_iterator(), "__next__", BatchFetched(outlet, shared))
