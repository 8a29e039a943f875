"""One training step, forward and backward, as a list of aten operations.

The tape speaks of memory, not of tensors. A buffer is the memory that one operation returned, or
that existed before the step. Every tensor is a `View` of a buffer, so views, in-place writes and
`.data` need no special case, and view operations are not on the tape at all. Whatever depends on
no parameter, model input or noise was computed once, and stands in the arguments as a constant.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from gradsleuth.probe.data.scoring import Comparison, Task
from gradsleuth.trace.experiments import Place, Result

SomeResult = TypeVar("SomeResult", bound=Result)


class Inconclusive(Exception):
    """An experiment cannot be trusted to give an answer."""

    def __init__(self, reason: str, place: Place | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.place = place

    def as_result(self, kind: type[SomeResult], **fields: Any) -> SomeResult:
        return kind(status="inconclusive", summary=self.reason, place=self.place, **fields)


class Forked(Inconclusive):
    """With other values, the user's code would not have done what is on the tape."""


@dataclass(frozen=True, slots=True)
class View:
    buffer: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    # None for a sparse tensor, which is always the whole of its buffer.
    stride: tuple[int, ...] | None
    offset: int = 0
    # Laid out as the buffer itself is, so that a replay need not make a view.
    whole: bool = False
    conjugated: bool = False
    negated: bool = False


@dataclass(eq=False, slots=True)
class Op:
    """An operation, or with no `func` a tap: a place where a replay can read `args[0]`."""

    func: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    reads: tuple[int, ...] = ()
    # The buffers that it makes or changes.
    writes: tuple[int, ...] = ()
    # For each tensor returned: its new buffer, or None if it is an argument.
    outputs: tuple[View | None, ...] = ()
    place: Place | None = None
    # Counts from 0 in the order of execution, and keeps its value when the tape is pruned.
    position: int = 0
    # The `call_number` of the model call that it is a part of, or 0.
    model_call: int = 0
    # The arguments through which autograd sends no gradient.
    cuts: tuple[View, ...] = ()
    # What a random operation drew. A checkpoint's second draw shares the tensor of its first.
    drawn: Tensor | None = None
    # The truth value that Python took from it, to choose a branch.
    branch: bool | None = None

    @property
    def name(self) -> str:
        return str(self.func.overloadpacket.__name__) if self.func else "tap"


@dataclass(frozen=True)
class Escape:
    """A value that left torch. What Python did with it is not on the tape."""

    kind: Literal["branch", "number", "array"]
    buffer: int
    position: int
    place: Place | None


@dataclass(eq=False)
class Input:
    """A tensor that was given to a model."""

    name: str
    view: View
    call: Place | None
    # Counts the calls of models within the step.
    call_number: int
    # Python took a value from it, or the model was given a copy and the step read the original.
    used_unseen: bool = False


@dataclass(frozen=True)
class Rows:
    """Which rows of a dataset a tensor holds along its first axis."""

    indices: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def shuffled(self) -> bool:
        steps = {b - a for a, b in zip(self.indices, self.indices[1:], strict=False)}
        return len(steps) > 1 and min(steps) < 0 < max(steps)


@dataclass(frozen=True)
class LossCall:
    """A loss's comparison of a prediction with fixed targets."""

    task: Task
    prediction: Op
    # Class indices are negative where the loss ignores them.
    target: Tensor
    counted: Tensor | None
    rows: Rows | None
    place: Place | None

    def comparison(self, taken: Mapping[Op, Tensor]) -> Comparison:
        """With the prediction of a replay."""
        return Comparison(self.task, taken[self.prediction], self.target, self.counted)


@dataclass(eq=False)
class FunctionCall:
    """One use of a custom `autograd.Function`. Its tensors are taps."""

    name: str
    call: Place | None
    definition: Place | None
    # By position among the arguments of `apply`, for those that require a gradient.
    inputs: dict[int, Op] = field(default_factory=dict)
    outputs: list[Op | None] = field(default_factory=list)
    output_gradients: list[Op | None] = field(default_factory=list)
    input_gradients: dict[int, Op] = field(default_factory=dict)
    forward: range = range(0)
    backward: range = range(0)


@dataclass(eq=False)
class Tape:
    # The user's own tensors. A replay is given values for them, in this order, and parameter i
    # is buffer i.
    parameters: list[Tensor]
    ops: list[Op] = field(default_factory=list)
    # The first contents of the other buffers that no operation made.
    sources: dict[int, Tensor] = field(default_factory=dict)
    loss: Op = field(default_factory=lambda: Op(None, ()))
    # By parameter. There are several taps where a checkpoint runs a backward of its own.
    gradients: dict[int, list[Op]] = field(default_factory=dict)
    inputs: list[Input] = field(default_factory=list)
    comparisons: list[LossCall] = field(default_factory=list)
    functions: list[FunctionCall] = field(default_factory=list)
    escapes: list[Escape] = field(default_factory=list)
    # Those of them that depend on the weights, and early enough to come back into the loss.
    open_ends: list[Escape] = field(default_factory=list)
    # The factor by which a GradScaler multiplied the loss.
    scale: float = 1.0
    # The memory that the tape holds.
    size: int = 0
    # What one replay of it took.
    seconds: float = 0.0

    @property
    def gradient_taps(self) -> list[Op]:
        return [tap for taps in self.gradients.values() for tap in taps]

    def training_from(self, start: int) -> "Tape":
        """The same step, with the gradients of only the parameters from this one on."""
        kept = {index: taps for index, taps in self.gradients.items() if index >= start}
        return replace(self, gradients=kept)

    @property
    def branches(self) -> list[Op]:
        return [op for op in self.ops if op.branch is not None]


def needed_for(ops: Iterable[Op], wanted: Collection[Op]) -> list[Op]:
    """The operations that the wanted ones depend on, and those themselves, in order."""
    ends = set(wanted)
    buffers: set[int] = set()
    kept = []
    for op in reversed(list(ops)):
        if op in ends or not buffers.isdisjoint(op.writes):
            buffers.update(op.reads)
            kept.append(op)
    return kept[::-1]


def reached_from(ops: Iterable[Op], buffers: Iterable[int]) -> set[int]:
    """These buffers, and all that are computed from them."""
    reached = set(buffers)
    for op in ops:
        if not reached.isdisjoint(op.reads):
            reached.update(op.writes)
    return reached
