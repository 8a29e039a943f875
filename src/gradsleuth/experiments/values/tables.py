"""Looks in the user's tables for groups, for windows that overlap, and for a copy of the label."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gradsleuth.experiments.values.inspector import Inspector
from gradsleuth.experiments.values.lineage import Lineage, Operation, Seen
from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import host, readable
from gradsleuth.trace.base import Record
from gradsleuth.trace.tables import Declared, Grouping, LabelAmongInputs, Windows

MIN_ROWS = 60
# Of each table, so many rows and columns are read; and so many tables in all.
MAX_ROWS, MAX_COLUMNS, MAX_TABLES = 20_000, 64, 200
# Fewer values are classes or categories.
MIN_GROUPS = 8
MIN_WINDOW, MAX_WIDTH = 4, 4096
# So many rows with distinct labels rule out a copy by chance.
COPY_ROWS = 128
# A copy follows a straight line to within float32's rounding.
EXACT = 1e-4
Codes = NDArray[np.int32]


class Tables(Inspector):
    name = "tables"

    def __init__(self, probe: Probe, lineage: Lineage, write: Callable[[Record], None]) -> None:
        super().__init__(probe, lineage, write)
        self._arrays: dict[int, dict[str, Codes]] = defaultdict(dict)
        self._tables = 0
        self._batches: list[torch.Tensor] = []
        self._step_width = 1

    def on_operation(self, operation: Operation) -> None:
        seen, look = operation.result, operation.made.look
        if look is None or not look.shape or look.shape[0] < MIN_ROWS or look.grad:
            return
        if self.probe.step or self._tables >= MAX_TABLES or operation.made.run > 2:
            return
        if look.kind == "frame":
            self._tables += 1
            head = seen.value.iloc[:MAX_ROWS, :MAX_COLUMNS]
            columns = {str(name): _codes(column.to_numpy()) for name, column in head.items()}
            self._group(seen.id, {n: c for n, c in columns.items() if c is not None}, look.shape[0])
        elif look.kind in ("array", "tensor") and len(look.shape) == 1:
            if (codes := _codes(_head(seen, MAX_ROWS))) is not None:
                self._tables += 1
                self._arrays[look.shape[0]][str(seen.id)] = codes
        elif look.kind in ("array", "tensor") and (shared := _overlap(_head(seen, MIN_ROWS // 3))):
            self.write(Windows(seen.id, shared))

    def _group(self, value: int, columns: dict[str, Codes], rows: int) -> None:
        for name, codes in columns.items():
            if (groups := int(codes.max()) + 1) >= MIN_GROUPS or name == self.probe.plan.groups:
                in_runs = bool(np.count_nonzero(np.diff(codes)) < groups)
                fixes = tuple(_fixed_by(codes, columns))
                owner, column = (value, name) if value else (int(name), "")
                self.write(Grouping(owner, column, groups, rows, fixes, in_runs))

    def on_labelled(self, batch: Batch) -> None:
        if batch.held_out or batch.comparison is None or sum(map(len, self._batches)) >= COPY_ROWS:
            return
        given, labels = readable(batch.input), readable(batch.comparison.target)
        if (
            given is None
            or labels is None
            or given.dim() < 2
            or labels.shape[:1] != given.shape[:1]
        ):
            return
        if not labels.numel() or labels.shape == given.shape:
            return
        if given.is_floating_point() and MIN_WINDOW - 1 <= given[0].numel() <= MAX_WIDTH:
            first, row = (
                t[:COPY_ROWS].reshape(min(len(t), COPY_ROWS), -1) for t in (labels, given)
            )
            self._batches.append(torch.cat([host(first[:, :1]), host(row)], 1))
            self._step_width = given.shape[-1] if given.dim() == 3 else 1

    def on_finish(self) -> None:
        self.write(Declared(self.probe.plan.groups, self.probe.plan.time))
        for rows, arrays in self._arrays.items():
            self._group(0, arrays, rows)
        if len({batch.shape[1] for batch in self._batches}) == 1:
            table = torch.cat(self._batches).double().numpy()
            scaled = (table - table.mean(0)) / table.std(0)
            apart = np.minimum(*((scaled[:, 1:] - s * scaled[:, :1]).std(0) for s in (1, -1)))
            for place in np.flatnonzero(apart < EXACT)[-1:] if len(table) >= MIN_ROWS else ():
                is_last = bool(place >= len(apart) - self._step_width)
                self.write(LabelAmongInputs(int(place), len(table), is_last))


def _head(seen: Seen, rows: int) -> NDArray[Any]:
    if not isinstance(seen.value, torch.Tensor):
        return np.asarray(getattr(seen.value, "iloc", seen.value)[:rows])
    tensor = readable(seen.value)
    if tensor is None or tensor[0].numel() > MAX_WIDTH:
        return np.zeros(0)
    return tensor[:rows].to("cpu", torch.float64, copy=True).numpy()


def _codes(values: NDArray[Any]) -> Codes | None:
    """A number for each distinct value; None unless values come several times each."""
    if values.dtype.kind == "O":
        if not all(type(value) is str for value in values):
            return None
        values = values.astype("U64")
    distinct, codes = np.unique(values, return_inverse=True)
    return codes.astype(np.int32) if 1 < len(distinct) <= len(values) / 2 else None


def _fixed_by(groups: Codes, columns: dict[str, Codes]) -> Iterator[str]:
    for name, codes in columns.items():
        of_group = np.zeros(int(groups.max()) + 1, np.int32)
        of_group[groups] = codes
        # With few groups to a class, the groups may be what the classes are made of.
        if codes.max() < groups.max() / 3 and (of_group[groups] == codes).all():
            yield name


def _overlap(rows: NDArray[Any]) -> float:
    """The share of a row that the next one repeats, along any of its axes."""
    if rows.dtype.kind != "f" or rows.ndim < 2 or rows[0].size > MAX_WIDTH:
        return 0.0
    for axis in range(1, rows.ndim):
        moved = np.moveaxis(rows, axis, 1)
        length = moved.shape[1]
        starts = (moved[0] == moved[1, :1]).reshape(length, -1).all(1)
        for stride in np.flatnonzero(starts[1 : length // 2 + 1])[:2] + 1:
            repeated = (moved[:-1, stride:] == moved[1:, :-stride]).reshape(len(rows) - 1, -1)
            varies = len(np.unique(moved[0])) > length / 2
            if length >= MIN_WINDOW and varies and repeated.all(1).mean() > 0.5:
                return float(1 - stride / length)
    return 0.0
