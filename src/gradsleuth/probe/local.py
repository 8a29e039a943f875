"""Where one thread is within the training loop."""

import threading
from collections.abc import Hashable
from typing import Any

import torch

from gradsleuth.probe.events import Arguments, Backward, Forward, Step
from gradsleuth.probe.subjects import LoaderState


class Local(threading.local):
    forward: Forward | None = None
    # The innermost running module, followed only while `detailed`.
    module: torch.nn.Module | None = None
    detailed = False
    loss_module: torch.nn.Module | None = None
    # Inside a call of a module that the probe sleeps through.
    unwatched = False
    # That of the call which is about to become `forward`.
    mark: Hashable = None
    in_loss = False
    in_backward = False
    in_clip = False
    in_loader = False
    starting_epoch = False
    in_scheduler = 0
    setting_mode = False
    loader: LoaderState | None = None
    batch = -1
    step: Step | None = None
    step_frame = 0
    # What GradScaler was last asked to scale.
    unscaled: torch.Tensor | None = None
    # For the next `Glimpse`.
    labels: tuple[Any, Any, Any] | None = None
    # The latest iterator of a loader, by its address.
    epoch: tuple[int, Any] = (0, None)

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.calls: dict[Hashable, Arguments] = {}
        # Since this thread's last step, once several threads train.
        self.backwards: list[Backward] = []
