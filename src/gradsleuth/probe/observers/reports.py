"""The hits that an evaluation counts, and the held-out accuracy that the script then reports."""

import io
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from gradsleuth.messages.metric_names import is_plain_accuracy
from gradsleuth.messages.printed import printed_scores
from gradsleuth.probe.events import Backward, Call, Forward, Step
from gradsleuth.probe.hooks.base import guarded
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops.graph import Op
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import readable
from gradsleuth.trace.figures import Hits, Reported

# Of the text after one evaluation, so many characters are read.
MAX_CHARACTERS = 1 << 14


@dataclass(slots=True)
class _Counts:
    forward_site: int
    # For each batch, its hits and its labels.
    batches: list[tuple[int, int]] = field(default_factory=list)
    shapes: tuple[tuple[int, ...], ...] = ()


class Reports(Observer):
    name = "reports"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._passes: Counter[int] = Counter()
        self._counts: dict[int, _Counts] = {}
        self._step = 0
        # By name and line: each value, with the number of labels that it stands for.
        self._reported: dict[tuple[str, int], list[tuple[float, int]]] = {}
        # The labels of the batch under way, once they have been compared.
        self._labels = 0
        self._streams: list[tuple[Any, Callable[[str], int]]] = []
        self._line, self._room = "", MAX_CHARACTERS

    def before_forward(self, forward: Forward, call: Call) -> None:
        if not forward.grad:
            self._passes[forward.site] += 1
            self._labels = 0

    def on_op(self, op: Op) -> None:
        source, probe = op.made.source, self.probe
        if op.name != "eq" or source is None or source.grad or len(op.inputs) != 2:
            return
        ours = [(made := probe.flow.made(t)) is not None and bool(made.source) for t in op.inputs]
        guess, truth = map(readable, op.inputs[:: 1 if ours[0] else -1])
        if all(ours) or guess is None or truth is None or op.output is None:
            return
        is_alike = guess.squeeze().shape == truth.squeeze().shape and truth.numel() > 0
        if not probe.evaluating or probe.local.forward or not is_alike or bool((truth < 0).any()):
            return
        counts = self._counts.setdefault(op.made.site, _Counts(source.site))
        self._labels, self._step = truth.numel(), probe.step
        counts.batches.append((int((guess.squeeze() == truth.squeeze()).sum()), self._labels))
        if op.output.numel() > truth.numel():
            counts.shapes = tuple(tuple(tensor.shape) for tensor in op.inputs)
        if not self._streams:
            self._listen()

    def on_logged(self, name: str, value: object) -> None:
        if not self._counts or not isinstance(name, str) or not is_plain_accuracy(name):
            return
        tensor = readable(value)
        number = tensor.item() if tensor is not None and tensor.numel() == 1 else value
        if isinstance(number, float) and self._labels:
            key = name, self.probe.sites.here()
            self._reported.setdefault(key, []).append((number, self._labels))

    def _listen(self) -> None:
        """`print` and `logging` look `write` up on the stream each time, and it stays the same."""
        for stream in dict.fromkeys([sys.stdout, sys.stderr], None):
            is_plain = issubclass(type(stream), io.TextIOWrapper | io.StringIO)
            if is_plain and "write" not in vars(stream):
                vars(stream)["write"] = write = self._overheard(stream.write)
                self._streams.append((stream, write))

    def _overheard(self, original: Callable[[str], int]) -> Callable[[str], int]:
        owner = os.getpid(), threading.get_ident()

        def write(text: str, /) -> int:
            try:
                written = original(text)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            if self._streams and owner == (os.getpid(), threading.get_ident()):
                guarded(self.probe, self.name, lambda _: self._read(text))
            return written

        return write

    def _read(self, text: str) -> None:
        self._room -= len(text)
        if self._room < 0:
            return
        lines, _, self._line = (self._line + text).rpartition("\n")
        for name, score in printed_scores(lines).items():
            if score.held_out and is_plain_accuracy(name):
                self._reported[name, self.probe.sites.here()] = [(score.value, 1)]

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        self.on_finish()

    def after_step(self, step: Step) -> None:
        self.on_finish()

    def on_finish(self) -> None:
        if not self._passes and not self._counts:
            return
        for stream, write in self._streams:
            if vars(stream).get("write") is write:
                del vars(stream)["write"]
        for site, counts in self._counts.items():
            hits, labels = map(sum, zip(*counts.batches, strict=True))
            shares = [right / count for right, count in counts.batches]
            is_whole = len(shares) == self._passes[counts.forward_site]
            extremes = min(shares), max(shares)
            self.probe.write(
                Hits(site, self._step, hits, labels, *extremes, is_whole, counts.shapes)
            )
        for (name, site), values in self._reported.items():
            mean = sum(value * count for value, count in values) / sum(n for _, n in values)
            self.probe.write(Reported(name, mean, site, self._step))
        self._passes, self._counts, self._reported, self._streams = Counter(), {}, {}, []
        self._line, self._room = "", MAX_CHARACTERS
