"""A batch: the rows that a model was given, its output, and the labels that the output met."""

from dataclasses import dataclass, field
from typing import Any

import torch

from gradsleuth.probe.data.scoring import Comparison
from gradsleuth.probe.tensors import host, readable, tensors_in

MAX_OUTPUTS = 2
# A rescaled output follows a straight line to within this share of its spread.
LINEAR = 1e-3
MIN_LINE_ROWS = 4
# A tuned threshold moves a few decisions. Another model's differ in more.
SAME_DECISIONS = 0.97


def outputs_of(output: Any) -> list[torch.Tensor]:
    found = (readable(tensor) for tensor in tensors_in(output, 1))
    return [tensor for tensor in found if tensor is not None][:MAX_OUTPUTS]


@dataclass(frozen=True, slots=True)
class Reading:
    """Where the prediction lies in a model's output."""

    index: int
    shape: torch.Size
    # The rows that are scored, as a graph's masked nodes; None for all.
    rows: torch.Tensor | None = None

    def of(self, output: Any) -> torch.Tensor:
        return picked(outputs_of(output)[self.index], self.rows).reshape(self.shape)


@dataclass(slots=True, eq=False)
class Batch:
    """Whoever keeps one keeps its tensors alive, and must copy those that the script may reuse."""

    # The line of the call, the step that it came before, and whether no backward pass used it.
    site: int
    step: int
    held_out: bool
    module: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    input: torch.Tensor | None
    outputs: list[torch.Tensor] = field(default_factory=list)
    comparison: Comparison | None = None
    # None where the prediction is not simply a part of the output.
    reading: Reading | None = None

    def label(self, comparison: Comparison, rows: torch.Tensor | None = None) -> None:
        self.comparison, prediction = comparison, readable(comparison.prediction)
        for index, output in enumerate(self.outputs) if prediction is not None else ():
            if prediction is not None and _same_values(picked(output, rows), prediction):
                self.reading = Reading(index, prediction.shape, rows)
                return


def picked(tensor: torch.Tensor, rows: torch.Tensor | None) -> torch.Tensor:
    """Those rows of a tensor, if it has them."""
    if rows is None or not tensor.dim() or not len(rows) or len(tensor) <= int(rows.max()):
        return tensor
    return tensor[rows.to(tensor.device)]


def in_units_of(
    output: torch.Tensor, guess: torch.Tensor, truth: torch.Tensor
) -> torch.Tensor | None:
    """Labels in the output's own units, if the guess is that output, rescaled or not."""
    if _same_values(output, guess):
        return truth
    if not output.numel() == guess.numel() == truth.numel() or len(output) < MIN_LINE_ROWS:
        return None
    ours, theirs, wanted = (
        t.cpu().double().reshape(len(output), -1) for t in (output, guess, truth)
    )
    centred = theirs - theirs.mean(0)
    slope = (centred * ours).sum(0) / centred.square().sum(0)
    if not ((ours.mean(0) + slope * centred - ours).std(0) < LINEAR * ours.std(0)).all():
        return None
    return (ours.mean(0) + slope * (wanted - theirs.mean(0))).reshape(output.shape)


def derives_from(output: torch.Tensor, guess: torch.Tensor) -> bool:
    """Whether a guess of unknown origin is the output's scores, probabilities or decisions."""
    if not guess.dim() or not output.dim() or len(guess) != len(output):
        return False
    scores, given = (host(t).reshape(len(output), -1) for t in (output, guess))
    if scores.shape[1] > 1 == given.shape[1]:
        forms = [scores.argmax(1, keepdim=True), scores.softmax(1)[:, -1:], scores[:, -1:]]
    else:
        forms = [
            scores,
            scores.sigmoid(),
            scores.softmax(1),
            scores.exp(),
            scores > 0,
            scores > 0.5,
        ]
    return (
        any(
            form.shape == given.shape
            and torch.isclose(form.float(), given, 1e-2, 1e-3).float().mean() >= SAME_DECISIONS
            for form in forms
        )
        or in_units_of(output, guess, guess) is not None
    )


def _same_values(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.numel() != second.numel():
        return False
    if first.data_ptr() == second.data_ptr() and first.is_contiguous() and second.is_contiguous():
        return True
    return torch.equal(*(host(t).flatten() for t in (first, second)))
