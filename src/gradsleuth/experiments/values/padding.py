"""Finds the batches whose rows are padded to one length."""

import ast
from collections import Counter
from typing import Any

import torch

from gradsleuth.experiments.values.gates import FIRST_RUNS
from gradsleuth.experiments.values.inspector import Inspector
from gradsleuth.experiments.values.lineage import Operation
from gradsleuth.probe.tensors import readable
from gradsleuth.trace.contents import Padded

# Enough rows to show several lengths, and few enough elements to cost nothing.
ROWS, MAX_ELEMENTS = 64, 1 << 20
# Fewer lengths than this may be a feature of the data.
MIN_LENGTHS = 3
# Less padding than this changes little.
MIN_SHARE = 0.05
# The filler may also stand for something rare, as an unknown word.
MIN_TRAILING = 0.9


class Padding(Inspector):
    name = "padding"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._looks = Counter[tuple[ast.AST, bool]]()

    def on_operation(self, operation: Operation) -> None:
        seen, look = operation.result, operation.made.look
        if look is None or look.kind != "tensor" or look.grad or len(look.shape) not in (2, 3):
            return
        self._looks[key := (seen.node, operation.made.no_grad)] += 1
        if self._looks[key] > FIRST_RUNS or (tensor := readable(seen.value)) is None:
            return
        for axis in (1, 0):
            if found := trailing_run(tensor.transpose(0, 1 - axis)[:ROWS]):
                self.write(Padded(seen.id, *found, axis))
                return


def trailing_run(rows: torch.Tensor) -> tuple[float, float] | None:
    """The value that pads the second axis on the right, and its share."""
    if min(rows.shape[:2]) < MIN_LENGTHS or not 0 < rows.numel() <= MAX_ELEMENTS:
        return None
    steps = rows.reshape(*rows.shape[:2], -1).to("cpu", torch.float64)
    fill = steps[:, -1, 0].mode().values
    is_fill = (steps == fill).all(-1)
    trailing = is_fill.flip(1).cumprod(1).sum(1)
    total, share = int(trailing.sum()), int(trailing.sum()) / is_fill.numel()
    is_padding = share >= MIN_SHARE and total >= MIN_TRAILING * int(is_fill.sum())
    is_ragged = len(trailing.unique()) >= MIN_LENGTHS and int(trailing.max()) < steps.shape[1]
    return (float(fill), share) if is_padding and is_ragged else None
