"""What each model is fed in training: the scale of its inputs, and hashes of its rows."""

import heapq
import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from gradsleuth.probe.data.rows import MAX_ROWS, main_input, row_hashes, whole_rows
from gradsleuth.probe.events import Arguments, Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import Fit, ModuleInfo
from gradsleuth.probe.tensors import merged, readable, summarise
from gradsleuth.trace.measures import Inputs, Summary

# Hashing stops at these bounds or that on rows, or once so many batches have brought nothing new.
MAX_BATCHES = 4_096
MAX_ELEMENTS = 96 << 20
SETTLED_BATCHES = 12
SKETCH = 32
MAX_PENDING = 64
SUMMARY_BATCHES = 32
# Copying a small batch is cheaper than hashing it, so those of a sleep are hashed together.
COPIED_ELEMENTS = 1 << 20


@dataclass(slots=True, eq=False)
class Feed:
    """The training inputs of one module that is called on data."""

    fit: Fit
    # The class of the module, and the layout of its model.
    kind: tuple[type, int]
    site: int = 0
    loader: int = 0
    summary: Summary | None = None
    summaries: int = 0
    batch_rows: int = 0
    hashes: set[int] = field(default_factory=set)
    # Where only some rows of a batch meet labels, as in a graph: the others, and those.
    unscored: set[int] = field(default_factory=set)
    scored: set[int] = field(default_factory=set)
    rows: int = 0
    bits: float = 0.0
    batches: int = 0
    elements: int = 0
    quiet_batches: int = 0
    unread: list[torch.Tensor] = field(default_factory=list)

    @property
    def whole(self) -> bool:
        return self.quiet_batches >= SETTLED_BATCHES

    @property
    def hashing(self) -> bool:
        room = self.rows < MAX_ROWS and self.elements < MAX_ELEMENTS and self.batches < MAX_BATCHES
        return room and not self.whole

    def read(self) -> None:
        unread, self.unread = self.unread, []
        for hashes in unread:
            known, batch = len(self.hashes), set(hashes.tolist())
            self.hashes |= batch
            self.rows += len(hashes)
            self.quiet_batches = self.quiet_batches + 1 if len(self.hashes) == known else 0

    def trained_on(self, rows: list[int]) -> list[bool]:
        self.read()
        return [
            row in self.hashes and (row not in self.unscored or row in self.scored) for row in rows
        ]

    def record(self) -> Inputs:
        return Inputs(
            fit=self.fit.id,
            site=self.site,
            loader=self.loader,
            summary=self.summary or Summary((), ""),
            batch_rows=self.batch_rows,
            rows=self.rows,
            distinct_rows=len(self.hashes),
            whole=self.whole,
            bits=self.bits,
            sketch=tuple(heapq.nsmallest(SKETCH, self.hashes)),
        )


class _Batch(NamedTuple):
    forward: Forward
    module: ModuleInfo
    elements: int
    hashes: torch.Tensor | None
    summary: Summary | None
    bits: float


class Feeds(Observer):
    name = "inputs"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._feeds: dict[ModuleInfo, Feed] = {}
        self._pending: list[_Batch] = []
        self._described: dict[Fit, Feed] = {}
        # By the marks of the calls that were trained on.
        self._hashing: dict[Hashable, Feed] = {}
        self._copies: list[tuple[Feed, torch.Tensor]] = []
        self._copied = 0

    def wants_calls(self) -> bool:
        self._hashing = {mark: feed for mark, feed in self._hashing.items() if feed.hashing}
        return bool(self._hashing)

    def on_unwatched_calls(self, calls: dict[Hashable, Arguments]) -> None:
        for mark, (args, kwargs) in calls.items():
            feed = self.feed_of(args[0]) if mark in self._hashing else None
            data = main_input(args[1:], kwargs) if feed and feed.hashing else None
            if feed and type(data) is torch.Tensor and not data.requires_grad:
                data = whole_rows(data, args[1:], kwargs)
                self._copied += data.numel()
                full = self._copied >= COPIED_ELEMENTS
                self._copies.append((feed, data if full else data.clone()))
                if full:
                    self._hash_copies()

    def on_wake(self) -> None:
        self._hash_copies()

    on_finish = on_wake

    def _hash_copies(self) -> None:
        copies, self._copies, self._copied = self._copies, [], 0
        for (feed, *_), alike in itertools.groupby(copies, _kind):
            batches = [data for _, data in alike]
            if readable(batches[0]) is None or not batches[0].dim():
                continue
            hashes = row_hashes(torch.cat(batches) if len(batches) > 1 else batches[0])
            for part in hashes.split(len(batches[0])):
                if feed.hashing:
                    self._add_rows(feed, part, batches[0].numel())
            if self._described.get(feed.fit) is feed:
                self.probe.recorder.update(feed, feed.record)

    def _add_rows(self, feed: Feed, hashes: torch.Tensor, elements: int) -> None:
        feed.unread.append(hashes)
        feed.batches, feed.elements = feed.batches + 1, feed.elements + elements
        if self.probe.can_read(hashes):
            feed.read()

    def feed_of(self, module: torch.nn.Module) -> Feed | None:
        return self._feeds.get(self.probe.registry.info(module))

    def of_original(self, forward: Forward, call: Call) -> Feed | None:
        """For a reloaded or averaged copy: the feed of the one model that it can stand for."""
        kind = (type(call.module), forward.model.record.layout)
        alike = [feed for feed in self._feeds.values() if feed.kind == kind]
        return alike[0] if len(alike) == 1 and forward.model.fit is None else None

    def before_forward(self, forward: Forward, call: Call) -> None:
        given, loader, probe = call.input, forward.loader, self.probe
        if given is None or not forward.grad or given.requires_grad:
            return
        if loader is not None and loader.arrived:
            # On a deep step the time is mostly our own.
            loader.taken(timed=not probe.schedule.credit)
            loader.device = given.device.type
        info = probe.registry.info(call.module)
        feed = self._feeds.get(info)
        hashing = feed is None or feed.hashing or probe.schedule.credit > 0
        if not hashing and not probe.schedule.sampled:
            return
        data = readable(given)
        if data is None or data.dim() == 0 or forward.model.muted:
            return
        described = probe.schedule.sampled and (feed is None or feed.summaries < SUMMARY_BATCHES)
        summary = summarise(data) if described or probe.schedule.credit else None
        # Validation with grad on comes this way too, and must not push training batches out.
        self._pending = self._pending[1 - MAX_PENDING :]
        rows = whole_rows(data, call.args, call.kwargs)
        hashes = row_hashes(rows) if hashing else None
        bits = _bits(rows) if probe.schedule.credit and (feed is None or not feed.bits) else 0.0
        self._pending.append(_Batch(forward, info, data.numel(), hashes, summary, bits))

    def after_step(self, step: Step) -> None:
        if not self._pending:
            return
        pending, self._pending = self._pending, []
        for forward, info, elements, hashes, summary, bits in pending:
            if not forward.used or step.fit.pace.muted:
                continue
            feed = self._feeds.get(info)
            if feed is None or (step.fit.steps == 0 and step.fit.built_step > feed.fit.first_step):
                loader = forward.loader.record.id if forward.loader else 0
                kind = (type(info.ref()), forward.model.record.layout)
                feed = self._feeds[info] = Feed(step.fit, kind, forward.site, loader)
            feed.bits = feed.bits or bits
            if summary is not None:
                feed.summary = merged(feed.summary, feed.summaries, summary)
                feed.summaries += 1
                feed.batch_rows = max(feed.batch_rows, summary.shape[0])
            if (
                hashes is not None
                and (picked := forward.scored_rows) is not None
                and len(hashes) == forward.rows
            ):
                feed.unscored.update(hashes.tolist())
                feed.scored.update(hashes.cpu()[picked].tolist())
            if hashes is not None and feed.hashing:
                self._add_rows(feed, hashes, elements)
                self._hashing[forward.mark] = feed
            if self._described.setdefault(step.fit, feed) is feed and feed.fit is step.fit:
                self.probe.recorder.update(feed, feed.record)


def _kind(copy: tuple[Feed, torch.Tensor]) -> tuple[Feed, object, torch.dtype, torch.device]:
    feed, data = copy
    return feed, data.is_nested or data.shape, data.dtype, data.device


def _bits(data: torch.Tensor) -> float:
    """The entropy of a row, were its columns independent, from how often two rows agree in each."""
    rows = data[:32].reshape(min(len(data), 32), -1)
    rows = rows[:, :: rows.shape[1] // 256 | 1].cpu()
    agreement = (rows[:, None] == rows[None]).float().mean((0, 1))
    return -agreement.clamp(min=1e-3).log2().sum().item()
