"""Collect inputs and labels as a script trains, for the label audit. None leaves the process."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gradsleuth.experiments.checks.labels import Examples, audit_labels
from gradsleuth.experiments.checks.masks import audit_masks
from gradsleuth.experiments.checks.reference import fit_reference
from gradsleuth.experiments.tape.loss_calls import with_negative_ignored
from gradsleuth.experiments.tape.sampling import named_tensors
from gradsleuth.probe.data.rows import row_hashes
from gradsleuth.probe.data.scoring import CLASSES, DISTANCES, Comparison, hard_labels
from gradsleuth.trace.experiments import LabelAudit, Reference

# The audit compares every pair of rows.
MAX_ROWS = 3000
MAX_MASKS = 256
# Inputs are averaged down to this many features, and images to this many pixels a side.
MAX_FEATURES = 768
MAX_SIDE = 32
# Token ids are counted in this many buckets. Short rows are categories, each with its own meaning.
BUCKETS = 256
MAX_CATEGORICAL = 8
# After this many batches with no new row, the dataset has been seen.
PATIENCE = 10
_NOT_FEATURES = ("label", "target", "mask")


class Collection:
    """Distinct rows with one label each, or images with their masks."""

    def __init__(self) -> None:
        self._rows: dict[int, tuple[Tensor, Tensor, int | None]] = {}
        self.kind = CLASSES
        self._masks = False
        self._stale = 0

    @property
    def full(self) -> bool:
        limit = MAX_MASKS if self._masks else MAX_ROWS
        return len(self._rows) >= limit or self._stale >= PATIENCE

    def skip(self) -> None:
        self._stale += 1

    def add(
        self,
        inputs: Sequence[Tensor],
        kind: str,
        target: Tensor,
        indices: Sequence[int] | None = None,
    ) -> None:
        before = len(self._rows)
        # A model that computes its own loss is given the targets too.
        inputs = [x for x in inputs if len(x) == len(target) and not _is_same(x, target)]
        masks = _as_masks(inputs, kind, target)
        pair = masks or _as_labelled(inputs, kind, target)
        if pair is not None and self._fits(pair):
            self.kind, self._masks = kind, masks is not None
            known = indices if indices is not None and len(indices) == len(target) else None
            keys = row_hashes(pair[0]).tolist() if len(pair[0]) else []
            for row, (key, features, label) in enumerate(zip(keys, *pair, strict=True)):
                self._rows.setdefault(key, (features, label, known[row] if known else None))
        self._stale = 0 if len(self._rows) > before else self._stale + 1

    def audit(self, held_out: "Collection") -> LabelAudit:
        if not self._rows:
            summary = "no loss was seen with one hard label or one mask for each row of an input"
            return LabelAudit(status="inconclusive", summary=summary)
        # Augmentation makes a new row of the same example in each epoch.
        by_index = {row[2]: row for row in self._rows.values() if row[2] is not None}
        # Indices that keep coming back with other rows are places in a buffer, not in a dataset.
        known = sum(row[2] is not None for row in self._rows.values())
        indexed = 2 * known > len(self._rows) and 4 * len(by_index) >= known
        rows = list(by_index.values() if indexed else self._rows.values())
        features, labels = (torch.stack([row[part] for row in rows]) for part in (0, 1))  # type: ignore[misc]
        indices = torch.tensor([row[2] for row in rows], device="cpu") if indexed else None
        if self._masks:
            return audit_masks(features, labels, indices)
        # Of several outputs, the one that varies most says the most.
        column = int(labels.float().std(0).nan_to_num(0).argmax())
        middle = labels[:, column].nanmedian()

        def classes(values: Tensor) -> Tensor:
            return (
                values[:, column] > middle if self.kind in DISTANCES else values[:, column]
            ).long()

        unseen = self._unseen(held_out)
        others = unseen and Examples(unseen.features, classes(unseen.labels))
        train = Examples(features, classes(labels), indices)
        return audit_labels(train, others, exact=self.kind not in DISTANCES)

    def reference(self, held_out: "Collection") -> Reference | None:
        if self._masks or not self._rows or (unseen := self._unseen(held_out)) is None:
            return None
        return fit_reference(_stacked(list(self._rows.values())), unseen, self.kind)

    def _unseen(self, held_out: "Collection") -> Examples | None:
        rows = [row for key, row in held_out._rows.items() if key not in self._rows]
        return _stacked(rows) if rows and self._fits((rows[0][0][None], rows[0][1][None])) else None

    def _fits(self, pair: tuple[Tensor, Tensor]) -> bool:
        first = next(iter(self._rows.values()), None)
        return first is None or (first[0].shape, first[1].shape) == tuple(t.shape[1:] for t in pair)


def _stacked(rows: Sequence[tuple[Tensor, Tensor, int | None]]) -> Examples:
    return Examples(torch.stack([row[0] for row in rows]), torch.stack([row[1] for row in rows]))


def data_in(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    """The inputs of a model call that may say what a row is."""
    return [
        tensor.detach()
        for name, tensor in named_tensors("", [args, kwargs])
        if type(tensor) is Tensor
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_meta or tensor.is_complex())
        and tensor.ndim
        and tensor.numel()
        and not any(word in name for word in _NOT_FEATURES)
    ]


def hard_target(comparison: Comparison) -> Tensor | None:
    """None for soft labels, as mixup and distillation make. An ignored one is NaN or -1."""
    kind, target = comparison.task.kind, with_negative_ignored(comparison).target.detach()
    if comparison.counted is not None and comparison.counted.shape == target.shape:
        target = target.where(comparison.counted, torch.nan if target.is_floating_point() else -1)
    soft = target.is_floating_point() and not ((target == 0) | (target == 1) | target.isnan()).all()
    return (
        None if not target.ndim or (soft and kind not in DISTANCES) else hard_labels(kind, target)
    )


def _is_same(tensor: Tensor, target: Tensor) -> bool:
    same_size = tensor.numel() == target.numel() and tensor.device == target.device
    return same_size and bool((tensor.flatten() == target.flatten()).all())


def _as_masks(inputs: Sequence[Tensor], kind: str, target: Tensor) -> tuple[Tensor, Tensor] | None:
    images = next((x for x in inputs if x.ndim == 4 and x.shape[2:] == target.shape[-2:]), None)
    if images is None or kind in DISTANCES or target.ndim < 3 or min(images.shape[2:]) < 4:
        return None
    masks = (target > 0).reshape(len(target), -1, *target.shape[-2:]).any(1)
    size = min(images.shape[2], MAX_SIDE), min(images.shape[3], MAX_SIDE)
    small = [
        F.adaptive_avg_pool2d(t[:MAX_MASKS].float().cpu(), size) for t in (images[:, :4], masks)
    ]
    return small[0], small[1]


def _as_labelled(
    inputs: Sequence[Tensor], kind: str, target: Tensor
) -> tuple[Tensor, Tensor] | None:
    labels = target.reshape(len(target), -1).float().cpu()
    if not inputs or target.ndim > 2 or (kind == CLASSES and labels.shape[1] > 1):
        return None
    known = labels.isfinite().all(1) & ((labels >= 0).all(1) | (kind in DISTANCES))
    features = torch.cat([_features(x[:MAX_ROWS].cpu()) for x in inputs], 1)
    return features[known[:MAX_ROWS]], labels[:MAX_ROWS][known[:MAX_ROWS]]


def _features(values: Tensor) -> Tensor:
    flat = values.reshape(len(values), -1)
    if not values.is_floating_point() and values.ndim <= 2 and values.dtype != torch.uint8:
        by_column = (
            7919
            * torch.arange(flat.shape[1], device=flat.device)
            * (flat.shape[1] <= MAX_CATEGORICAL)
        )
        buckets = (flat.long() + by_column) % BUCKETS
        counts = torch.zeros(len(flat), BUCKETS, device=flat.device)
        return counts.scatter_add_(1, buckets, counts.new_ones(flat.shape))
    if flat.shape[1] > MAX_FEATURES and values.ndim == 4:
        flat = F.adaptive_avg_pool2d(values.float(), 16).flatten(1)
    if flat.shape[1] > MAX_FEATURES:
        return F.adaptive_avg_pool1d(flat.float(), MAX_FEATURES)
    return flat.float().clone()
