"""Records of the value trace: what the expressions of the user's own code made.

They hold shapes, statistics and hashes. A number that was picked out of the data has no figures.
"""

from typing import Literal

from gradsleuth.trace.base import Part, Record

Kind = Literal[
    "tensor", "array", "frame", "number", "text", "list", "dict", "iterator", "module", "object"
]
# What the model was given, what it gave, what that was held against, and what was minimised.
Role = Literal["input", "output", "labels", "loss"]


class Look(Part, frozen=True):
    """A value, described. Its statistics come from an even sample."""

    kind: Kind
    # The name of its class.
    type: str = ""
    # Of a list, a tuple, a set or a dict, the length alone.
    shape: tuple[int, ...] = ()
    dtype: str = ""
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    std: float | None = None
    distinct: int = 0
    # Equal for the same numbers in the same order, in a tensor, an array or a list.
    digest: int = 0
    # It takes part in a backward pass.
    grad: bool = False
    # A frame's, or a series' name.
    columns: tuple[str, ...] = ()
    # It holds NaN or Inf, which the figures leave out.
    non_finite: bool = False


class Made(Part, frozen=True):
    """One execution of one expression, or of a statement that changes a value in place."""

    id: int
    point: int
    # The values of its parts, in the order of the source. Literals and functions have none.
    operands: tuple[int, ...] = ()
    # What else it came from: a function's result, an earlier state, the thing that it was in.
    sources: tuple[int, ...] = ()
    # None if it is its first source itself, passed on unchanged.
    look: Look | None = None
    # What a call called, as `torch.Tensor.view` or `sklearn.metrics._classification.f1_score`.
    callee: str = ""
    step: int = 0
    # Which execution of its statement this was, from 1.
    run: int = 0
    no_grad: bool = False


class Point(Part, frozen=True):
    """A traced expression or statement, with the number of times that it ran, traced or not."""

    id: int
    span: tuple[int, int, int, int]
    statement: bool = False
    runs: int = 0
    # For a `for` statement: at some of its starts, which that was and the passes until then.
    starts: tuple[tuple[int, int], ...] = ()


class TracedFile(Record, frozen=True):
    path: str
    points: tuple[Point, ...]


class Values(Record, frozen=True):
    """In the order in which they were made."""

    made: tuple[Made, ...]
    # They come from one of a loader's workers, up to a result that it gave.
    in_worker: bool = False


class Use(Record, frozen=True):
    """What the training made of a value."""

    value: int
    role: Role
    held_out: bool = False


class Untraced(Record, frozen=True):
    """A file of the user's that ran as it is."""

    path: str
    reason: str
