"""The observer that listens to the user's rewritten code, and writes the value trace."""

import ast
import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gradsleuth.experiments.values.gates import FIRST_RUNS, Block, Module, Spot, runtime
from gradsleuth.experiments.values.inspectors import INSPECTORS
from gradsleuth.experiments.values.lineage import Lineage
from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.events import Backward, Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import tensors_in
from gradsleuth.probe.torch_api import internals, replaying
from gradsleuth.trace.base import Record
from gradsleuth.trace.file import Reader, TraceError, Writer
from gradsleuth.trace.plan import FOLDER_VARIABLE
from gradsleuth.trace.values import Point, Role, TracedFile, Untraced, Use, Values

# Past the first, code is traced only for its first executions, and past the second not at all.
MANY_VALUES, MAX_VALUES = 40_000, 120_000
# A loader starts new workers for every epoch, and they all do the same.
MAX_WORKERS = 16
_PART = ".values"


def _is_rare(count: int) -> bool:
    return count & (count - 1) == 0


class Tracer(Observer):
    name = "values"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._lineage = Lineage(lambda: probe.step)
        self._records: list[Record] = []
        self._inspectors = [kind(probe, self._lineage, self._records.append) for kind in INSPECTORS]
        self._uses: dict[tuple[int, Role], Forward | bool] = {}
        self._reported: set[int] = set()
        self._thread, self._is_busy = threading.get_ident(), False
        self._forks = self._sent = self._epochs = self._evaluations = 0
        self._evaluated_at = -1
        self._worker: Writer | None = None
        runtime.listener = self
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._count_fork, after_in_child=self._forked)

    def id_of(self, tensor: torch.Tensor) -> int:
        """0 for one that no traced line has seen."""
        return self._lineage.id_of(tensor, or_a_view=True)

    def sleep_until(self) -> float:
        return 0

    def is_listening(self) -> bool:
        return (
            not self._is_busy
            and threading.get_ident() == self._thread
            and len(self._lineage.made) < MAX_VALUES
            and internals.is_real()
        )

    def note(self, spot: Spot, value: object) -> None:
        if self._is_busy or threading.get_ident() != self._thread:
            return
        try:
            with self._unseen():
                if (operation := self._lineage.note(spot, value)) is not None:
                    self._tell("on_operation", operation)
            # What the next statement calls is then seen on its behalf, however often it has run.
            # So is a last evaluation, by the statement that first hands it the trained model.
            is_model = self.probe.step and issubclass(type(value), torch.nn.Module)
            if (is_model or not spot.is_part) and spot.key not in self._reported:
                self._reported.add(spot.key)
                self._wake()
            if spot.result_of is not None:
                self._send_from_worker()
        except RecursionError:
            pass
        except Exception as error:
            runtime.listener = None
            self.probe.fail(self.name, error)

    @contextlib.contextmanager
    def _unseen(self) -> Iterator[None]:
        self._is_busy = True
        try:
            with replaying.unrecorded(), np.errstate(all="ignore"):
                yield
        finally:
            self._is_busy = False

    def _tell(self, event: str, *arguments: Any) -> None:
        for inspector in self._inspectors:
            if inspector.name not in self.probe.failed:
                try:
                    getattr(inspector, event)(*arguments)
                except Exception as error:
                    self.probe.fail(inspector.name, error)

    def _wake(self) -> None:
        if len(self._lineage.made) < MANY_VALUES:
            runtime.wake()

    def after_step(self, step: Step) -> None:
        if self.probe.step >= FIRST_RUNS and _is_rare(self.probe.step + 1):
            self._wake()

    def on_epoch(self, loader: Any, number: int) -> None:
        self._epochs += 1
        if self._epochs <= FIRST_RUNS or _is_rare(self._epochs):
            self._wake()

    def before_forward(self, forward: Forward, call: Call) -> None:
        if not forward.grad and self._evaluated_at != forward.step:
            self._evaluated_at, self._evaluations = forward.step, self._evaluations + 1
            if _is_rare(self._evaluations):
                self._wake()

    def after_forward(self, forward: Forward, call: Call) -> None:
        with self._unseen():
            for tensor in tensors_in([call.args, call.kwargs]):
                self._use(tensor, "input", forward)
            for tensor in tensors_in(call.output):
                self._use(tensor, "output", forward)
            self._tell("after_forward", forward, call)

    def on_labelled(self, batch: Batch) -> None:
        with self._unseen():
            if batch.comparison is not None:
                self._use(batch.comparison.target, "labels", batch.held_out)
            self._tell("on_labelled", batch)

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        # A framework divides the loss that the user's code has given it.
        returned, step = self._lineage.returned_loss
        if value := self._lineage.id_of(loss) or returned * (step == self.probe.step):
            self._uses[value, "loss"] = False

    def _use(self, tensor: torch.Tensor, role: Role, held_out: Forward | bool) -> None:
        if value := self._lineage.id_of(tensor, or_a_view=True):
            self._uses.setdefault((value, role), held_out)

    def on_swap(self) -> None:
        self._lineage.forget_objects()

    def on_finish(self) -> None:
        runtime.listener = None
        with self._unseen(), warnings.catch_warnings(action="ignore"):
            self._tell("on_finish")
        write, sites = self.probe.write, self.probe.sites
        for module in runtime.modules.values():
            write(TracedFile(sites.snapshot(module.path), tuple(_points(module))))
        for path, reason in runtime.untraced.items():
            write(Untraced(path, reason))
        for record in (Values(tuple(self._lineage.made)), *self._records, *self._from_workers()):
            write(record)
        for (value, role), held_out in self._uses.items():
            write(Use(value, role, held_out if isinstance(held_out, bool) else not held_out.used))

    def _count_fork(self) -> None:
        self._forks += 1

    def _forked(self) -> None:
        if runtime.listener is self:
            self._lineage.start_ids()
            self._thread, self._sent = threading.get_ident(), len(self._lineage.made)
            self._records.clear()
            runtime.listener = self if self._forks <= MAX_WORKERS else None

    def _send_from_worker(self) -> None:
        """A worker is ended without notice, so it writes as it goes."""
        folder = os.environ.get(FOLDER_VARIABLE)
        if folder is None or torch.utils.data.get_worker_info() is None:
            return
        name = f"{os.getppid()}-{os.getpid()}{_PART}"
        self._worker = self._worker or Writer(Path(folder, name))
        made, self._sent = self._lineage.made[self._sent :], len(self._lineage.made)
        self._worker.write([Values(tuple(made), in_worker=True), *self._records])
        self._records.clear()

    def _from_workers(self) -> Iterator[Record]:
        folder = os.environ.get(FOLDER_VARIABLE)
        parts = sorted(Path(folder).glob(f"{os.getpid()}-*{_PART}")) if folder else []
        for part in parts[:MAX_WORKERS]:
            with contextlib.suppress(TraceError, OSError):
                yield from Reader(part).read()


def _points(module: Module) -> Iterator[Point]:
    def point(key: int, node: Any, block: Block) -> Point:
        span = (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
        starts = tuple(block.starts) if isinstance(node, ast.For) else ()
        return Point(key, span, isinstance(node, ast.stmt), block.runs, starts)

    yield from (point(spot.key, spot.node, spot.block) for spot in module.spots)
    yield from (point(0, statement, block) for statement, block in module.statements)
