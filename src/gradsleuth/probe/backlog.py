"""What a sleeping probe notes of plain steps, to deal with many of them at once.

Between two steps the processor's caches hold the training and none of our code, so each line of
ours costs many times what it would in a loop. While one optimizer repeats itself, the hooks only
append here. Anything else that happens has the backlog worked off first.
"""

from dataclasses import dataclass, field
from typing import Any

import torch

from gradsleuth.probe.subjects import Fit
from gradsleuth.probe.tensors import Number

# Bounds the memory of what is noted, and how late a change in the loss is heeded.
MAX_STEPS = 128

# Its losses, its batch within the epoch, its rates, and a small gradient near the input.
PlainStep = tuple[list[Number], int, list[object], torch.Tensor | None]


@dataclass(slots=True, eq=False)
class Backlog:
    fit: Fit
    optimizer_id: int
    # The line of the backward passes, and how many of them a step has.
    site: int
    backwards: int
    # Steps that may still be noted before the schedule needs one.
    room: int
    # Losses can be read without waiting for a device, and one above this is no plain one.
    at_hand: bool
    ceiling: float
    steps: list[PlainStep] = field(default_factory=list)
    schedulers: list[Any] = field(default_factory=list)
    # Of the step under way.
    losses: list[Number] = field(default_factory=list)
    cleared_after: int = 0
    opened: bool = False
