"""Fit cheap learners on the training rows, to show what the held-out figure could at least be."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from gradsleuth.experiments.checks.labels import Examples, standardised
from gradsleuth.probe.data.scoring import ABSOLUTE, BINARY, CLASSES, SQUARED
from gradsleuth.trace.experiments import Reference

# A figure from fewer rows is mostly luck.
MIN_ROWS = 30
# These bound the cost to a few tenths of a second.
MAX_HELD_OUT, MAX_OUTPUTS = 1000, 1000
# Per training row. So few settings that choosing among them on the held-out rows flatters little.
RIDGES = (1e-3, 1e-1, 3.0)
NEIGHBOURS = (3, 15)
# A row of fewer values has no spread worth the name.
MIN_SIGNAL = 16
_MEASURES = {CLASSES: "error", BINARY: "error", SQUARED: "squared", ABSOLUTE: "absolute"}


def fit_reference(train: Examples, held_out: Examples, kind: str) -> Reference | None:
    """The best of the learners. Labels are (rows, outputs), with one column for a class."""
    targets, stride = train.labels, math.ceil(len(held_out.labels) / MAX_HELD_OUT)
    width = int(targets.max()) + 1 if kind == CLASSES else targets.shape[1]
    if min(len(targets), len(held_out.labels)) < MIN_ROWS or width > MAX_OUTPUTS:
        return None
    if kind == CLASSES:
        targets = F.one_hot(targets[:, 0].long(), width).float()
    rows, others = standardised(train.features, held_out.features[::stride])
    truth = held_out.labels[::stride]
    guesses = [*_linear(rows, targets, others), *_nearest(rows, targets, others)]
    guesses += _by_levels(train.features, targets, held_out.features[::stride])
    scored = [(name, _losses(guess, truth, kind)) for name, guess in guesses]
    name, losses = min(scored, key=lambda pair: float(pair[1].mean().nan_to_num(math.inf)))
    if not losses.isfinite().all():
        return None
    constant = targets.median(0).values if kind == ABSOLUTE else targets.mean(0)
    return Reference(
        learner=name,
        measure=_MEASURES[kind],
        figure=float(losses.mean()),
        noise=float(losses.std()) / math.sqrt(len(losses)),
        baseline=float(_losses(constant.expand(len(truth), -1), truth, kind).mean()),
        rows=len(truth),
    )


def _linear(rows: Tensor, targets: Tensor, others: Tensor) -> Iterator[tuple[str, Tensor]]:
    mean = targets.mean(0)
    gram, moments = (rows.T @ rows).double(), (rows.T @ (targets - mean)).double()
    for ridge in RIDGES:
        penalty = ridge * len(rows) * torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
        yield "linear", mean + others @ torch.linalg.solve(gram + penalty, moments).float()


def _nearest(rows: Tensor, targets: Tensor, others: Tensor) -> Iterator[tuple[str, Tensor]]:
    nearest = torch.cdist(others, rows).topk(max(NEIGHBOURS), largest=False).indices
    for count in NEIGHBOURS:
        yield "neighbours", F.embedding_bag(nearest[:, :count], targets, mode="mean")


def _by_levels(rows: Tensor, targets: Tensor, others: Tensor) -> list[tuple[str, Tensor]]:
    """A signal's strength is no linear function of it, and its phase hides it from neighbours."""
    if rows.shape[1] < MIN_SIGNAL:
        return []
    known, new = standardised(*(torch.stack(torch.std_mean(t, 1), 1) for t in (rows, others)))
    return [("levels", guess) for _, guess in _nearest(known, targets, new)][-1:]


def _losses(guess: Tensor, truth: Tensor, kind: str) -> Tensor:
    """One for each row."""
    if kind == CLASSES:
        return (guess.argmax(1) != truth[:, 0]).float()
    if kind == BINARY:
        return ((guess > 0.5) != (truth > 0.5)).float().mean(1)
    return (guess - truth).abs().pow(2 if kind == SQUARED else 1).mean(1)
