"""Records about a step at which a run broke, and about its replay."""

from typing import Literal

from gradsleuth.trace.base import Record

# The ending of a file that holds a kept step. Unlike a trace, it holds examples.
KEPT_SUFFIX = ".step"

# A spike within so many steps of another is its aftermath, and so may a NaN be.
AFTERMATH_STEPS = 20

Trouble = Literal["loss", "gradients", "spike"]


class Kept(Record, frozen=True):
    """A backward pass whose loss or gradients were not finite, or whose loss spiked."""

    step: int
    trouble: Trouble
    loss: float
    # In the run's folder. Empty if it could not be written, and `left_out` then says why.
    file: str = ""
    size: int = 0
    left_out: tuple[str, ...] = ()


class Replayed(Record, frozen=True):
    step: int
    trouble: Trouble
    loss: float
    # Why the replay says nothing about the run. Empty if it went as the kept step did.
    failure: str = ""
    # "data", "forward", "backward", or "weights" if those were spoilt already.
    phase: str = ""
    # Empty for a value that came from outside. `site` is then where it was first used.
    op: str = ""
    site: int = 0
    # For data: "inputs" or "targets".
    role: str = ""
    # Within the batch, and the same rows' numbers in the data set.
    rows: tuple[int, ...] = ()
    items: tuple[int, ...] = ()
    # For a spike: the share of the loss that those rows make.
    share: float = 0.0
