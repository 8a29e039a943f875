"""What the hooks tell the observers."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from msgspec.structs import replace

from gradsleuth.probe.backlog import Backlog
from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.tensors import Number
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.trace.measures import Activations, Loader, Score

if TYPE_CHECKING:
    from gradsleuth.probe.fits import Fit
    from gradsleuth.probe.ops.graph import Made
    from gradsleuth.probe.registry import ModelState
    from gradsleuth.probe.state import Probe

# Those of `Module.__call__`, with the module first.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(slots=True, eq=False)
class LoaderState:
    record: Loader
    epochs: int = 0
    batches: int = 0
    waited: float = 0.0
    handover: float = 0.0
    elapsed: float = 0.0
    # When the latest batch came, until a forward pass has taken it.
    arrived: float = 0.0
    device: str = ""
    # A backward pass has used one of its batches.
    trains: bool = False

    @hide_from_compiler
    def taken(self, timed: bool = True) -> None:
        """The latest batch has reached a model."""
        if self.arrived:
            self.handover += (time.perf_counter() - self.arrived) * timed
            self.arrived = 0.0

    def snapshot(self) -> Loader:
        return replace(
            self.record,
            epochs=self.epochs,
            batches=self.batches,
            waited=self.waited,
            handover=self.handover,
            elapsed=self.elapsed,
            device=self.device,
        )


@dataclass(slots=True, eq=False)
class Forward:
    """A call of a module from outside any other. It outlives the call, and its tensors."""

    model: ModelState
    site: int
    step: int
    grad: bool
    training: bool
    # The loader that gave the latest batch, and that batch's place in its epoch.
    loader: LoaderState | None
    batch: int
    # The mode of the whole model, of which the module may be only a part.
    model_training: bool = False
    # Equal for calls of one kind of module, in one mode, from one line. It is quick to compute.
    mark: Hashable = None
    # Dropout and BatchNorm layers that ran: those that were on, and those off on a gradient's path.
    layers_on: frozenset[str] = frozenset()
    layers_off: frozenset[str] = frozenset()
    functional_dropout_site: int = 0
    # It was given the very tensor that the pass with grad before it was.
    same_input: bool = False
    # Of its output, the rows that met labels, if the script was seen to pick some.
    scored_rows: torch.Tensor | None = None
    rows: int = 0
    used: bool = False
    loss_site: int = 0


@dataclass(slots=True, eq=False)
class Call:
    """The tensors of a forward pass. Observers must not keep it."""

    module: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    input: torch.Tensor | None
    output: Any = None


@dataclass(slots=True, eq=False)
class Loss:
    """A call of one of torch's losses. Observers must not keep it."""

    name: str
    site: int
    prediction: torch.Tensor
    target: torch.Tensor
    options: dict[str, Any]
    built_site: int = 0
    result: torch.Tensor | None = None
    # Ops were being followed when it was called.
    followed: bool = False


@dataclass(slots=True, eq=False)
class Backward:
    site: int
    # The loss before any GradScaler multiplied it.
    value: Number | None
    scaled: bool
    deep: bool
    # The forward passes that it went through. Complete once it has run.
    forwards: list[Forward] = field(default_factory=list)
    # Set once any optimizer has stepped on its gradients.
    used: bool = False
    counted: bool = False
    in_step: bool = False
    # Measured on its forward pass, and written once it is known whose step it serves.
    scores: list[Score] = field(default_factory=list)
    activations: Activations | None = None


@dataclass(slots=True, eq=False)
class Glimpse:
    """What the sleeping probe has of a backward pass. Observers must not keep it."""

    backward: Backward
    loss: torch.Tensor
    # By mark, the latest call of a module with grad since the last backward pass.
    calls: dict[Hashable, Arguments]
    # The latest of torch's losses, for whoever asks. Its prediction is not kept.
    labels: Callable[[], Labels | None]


@dataclass(frozen=True, slots=True)
class Labels:
    name: str
    target: torch.Tensor
    options: dict[str, Any]


@dataclass(slots=True, eq=False)
class Step:
    fit: Fit
    site: int
    deep: bool
    sampled: bool
    # The backward passes since this optimizer's last step that reached its parameters.
    backwards: list[Backward] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Op:
    """One torch function, seen on a deep step or just after an evaluated forward pass."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[torch.Tensor]
    output: torch.Tensor | None
    made: Made

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


class Observer:
    """Hears the events whose methods it overrides. An exception switches it off, and only it."""

    name = ""

    def __init__(self, probe: Probe) -> None:
        self.probe = probe

    def sleep_until(self) -> float:
        """After a watched step: the number of the next that this observer needs to see."""
        return math.inf

    def wants_glimpses(self) -> bool:
        """Whether unwatched steps must be told one by one, and not with `on_plain_steps`."""
        return False

    def on_plain_steps(self, backlog: Backlog) -> None:
        """The counts of steps and backward passes are still those from before the first."""

    def on_unwatched_backward(self, glimpse: Glimpse) -> None: ...

    def on_unwatched_step(self, step: Step) -> None: ...

    def on_odd_step(self, step: Step, cleared: int) -> None:
        """A step that was not watched whole had an unusual number of backward passes.

        So many of them came before a call of `zero_grad`.
        """

    def on_wake(self) -> None: ...

    def before_forward(self, forward: Forward, call: Call) -> None: ...

    def after_forward(self, forward: Forward, call: Call) -> None: ...

    def before_loss(self, loss: Loss) -> None: ...

    def on_loss(self, loss: Loss) -> None: ...

    def on_labelled(self, batch: Batch) -> None:
        """The output for a training batch, or for a held-out one that is measured, met labels."""

    def on_metric(self, guess: torch.Tensor, truth: torch.Tensor) -> None: ...

    def on_op(self, op: Op) -> None: ...

    def prepare_backward(self, loss: torch.Tensor) -> None:
        """The last moment before a backward pass is counted."""

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None: ...

    def after_backward(self, backward: Backward) -> None: ...

    def before_step(self, step: Step) -> None:
        """With a closure, the step's forward and backward passes are still to come."""

    def after_step(self, step: Step) -> None: ...

    def on_skipped_step(self, fit: Fit) -> None: ...

    def on_zero_grad(self, site: int) -> None: ...

    def before_rescale(self) -> None:
        """Gradients are about to be clipped or unscaled."""

    def on_clip(self, site: int, empty: bool) -> None: ...

    def on_unscale(self) -> None: ...

    def on_swap(self) -> None:
        """torch is about to swap two tensors, and refuses if either has a weak reference."""

    def on_replicated(self, wrapper: Any) -> None:
        """A DistributedDataParallel has been built."""

    def on_scheduler(self, scheduler: Any) -> None: ...

    def on_scheduler_step(
        self, scheduler: Any, metric: Any, rates: list[float], times: int = 1
    ) -> None:
        """`rates` are the learning rates before a call of ReduceLROnPlateau."""

    def on_epoch(self, loader: Any, number: int) -> None: ...

    def on_batch(self, batch: Any) -> None: ...

    def on_error(self, phase: str, error: BaseException, subject: Any) -> None:
        """`subject` is the `Call`, the `Loss` or the loss tensor; None outside those."""

    def on_flush(self) -> None: ...

    def on_finish(self) -> None: ...
