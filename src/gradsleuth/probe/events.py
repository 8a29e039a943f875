"""What the hooks tell the observers."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import torch

from gradsleuth.probe.subjects import Fit, LoaderState, ModelState
from gradsleuth.probe.tensors import Number
from gradsleuth.trace.measures import Activations, Score

# Those of `Module.__call__`, with the module first.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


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
