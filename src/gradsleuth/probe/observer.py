"""What an observer can hear."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import torch

from gradsleuth.probe.backlog import Backlog
from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.events import Arguments, Backward, Call, Forward, Glimpse, Loss, Step
from gradsleuth.probe.ops.graph import Op
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import Fit


class Observer:
    """Hears the events whose methods it overrides. An exception switches it off, and only it."""

    name = ""

    def __init__(self, probe: Probe) -> None:
        self.probe = probe

    def handlers(self) -> dict[str, Callable[..., Any]]:
        return {
            event: getattr(self, event)
            for event, default in vars(Observer).items()
            if event[0] != "_" and callable(default) and getattr(type(self), event) is not default
        }

    def sleep_until(self) -> float:
        """After a watched step: the number of the next that this observer needs to see."""
        return math.inf

    def wants_glimpses(self) -> bool:
        """Whether unwatched steps must be told one by one, and not with `on_plain_steps`."""
        return False

    def wants_calls(self) -> bool:
        """Whether to be told `on_unwatched_calls`."""
        return False

    def on_unwatched_calls(self, calls: dict[Hashable, Arguments]) -> None:
        """The calls of models, by their marks, that an unwatched backward pass is about to use.

        The backlog is not worked off for this, so the probe's counts may be behind.
        """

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

    def on_logged(self, name: str, value: object) -> None:
        """Lightning's `self.log`, during an evaluation."""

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

    def on_eval_mode(self, site: int) -> None: ...

    def on_epoch(self, loader: Any, number: int) -> None: ...

    def on_batch(self, batch: Any) -> None: ...

    def on_error(self, phase: str, error: BaseException, subject: Any) -> None:
        """`subject` is the `Call`, the `Loss` or the loss tensor; None outside those."""

    def on_flush(self) -> None: ...

    def on_finish(self) -> None: ...
