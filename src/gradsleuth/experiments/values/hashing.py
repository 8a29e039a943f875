"""Hashes the rows of the user's arrays, so that one is known again before it is augmented."""

from collections.abc import Callable

import torch

from gradsleuth.experiments.values.inspector import Inspector
from gradsleuth.experiments.values.lineage import Lineage, Operation
from gradsleuth.probe.data.rows import row_hashes
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import readable
from gradsleuth.trace.audit import RowHashes
from gradsleuth.trace.base import Record

# Of one array so many rows and numbers are read, and so many numbers of all.
MAX_ROWS, MAX_ELEMENTS, ALL_ELEMENTS = 2048, 1 << 21, 1 << 27
# Rows of so few distinct values, as masks and one-hot codes, are equal by chance.
MIN_DISTINCT = 3


class Hashing(Inspector):
    name = "row hashes"

    def __init__(self, probe: Probe, lineage: Lineage, write: Callable[[Record], None]) -> None:
        super().__init__(probe, lineage, write)
        self._room = ALL_ELEMENTS if probe.plan.audited else 0

    def on_operation(self, operation: Operation) -> None:
        seen, look = operation.result, operation.made.look
        if self._room <= 0 or look is None or self.probe.local.forward is not None:
            return
        if look.type not in ("Tensor", "ndarray") or look.grad or look.distinct < MIN_DISTINCT:
            return
        width = max(int(torch.Size(look.shape[1:]).numel()), 1)
        head = seen.value[: max(min(MAX_ROWS, MAX_ELEMENTS // width), 1)]
        data = readable(head) if look.kind == "tensor" else torch.tensor(head.astype("float32"))
        if data is None:
            return
        self._room -= data.numel()
        # A single number is a label or a feature, and no row.
        parts = [*[data] * (width > 1), *[data[None]] * (len(data) == look.shape[0])]
        if parts:
            hashes = torch.cat([row_hashes(part.float()) for part in parts])
            self.write(RowHashes(seen.id, hashes.cpu().numpy().tobytes()))
