"""A batch laid out row by row: each row's input, its labels, and how wrong the model was."""

import inspect
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from gradsleuth.experiments.tape.sampling import named_tensors
from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.data.scoring import (
    ABSOLUTE,
    BINARY,
    CLASSES,
    MAX_ELEMENTS,
    Comparison,
    by_position,
    hard_labels,
)
from gradsleuth.probe.observers.tokens import ALIGNED, MIN_LENGTH
from gradsleuth.probe.tensors import readable

# A language model's labels are its tokens, up to so many places on.
MAX_AHEAD = 2


@dataclass(frozen=True)
class Rows:
    """Each tensor has the rows on its first axis."""

    data: Tensor
    # Each row's place in its batch.
    places: Tensor
    # The model's further arguments that have these rows.
    others: dict[str, Tensor] = field(default_factory=dict)
    task: str = ""
    classes: int = 0
    labels: Tensor | None = None
    # Each of the shape of the labels.
    counted: Tensor | None = None
    guesses: Tensor | None = None
    losses: Tensor | None = None

    def take(self, chosen: Tensor | slice) -> "Rows":
        """A copy in main memory."""

        def part(tensor: Tensor) -> Tensor:
            where = chosen.to(tensor.device) if isinstance(chosen, Tensor) else chosen
            return tensor[where].to("cpu", copy=True)

        tensors = {name: part(v) for name, v in vars(self).items() if isinstance(v, Tensor)}
        others = {name: part(tensor) for name, tensor in self.others.items()}
        return replace(self, others=others, **tensors)  # type: ignore[arg-type]

    def row_losses(self) -> Tensor | None:
        """The mean over each row's labels, and -inf for a row that has none."""
        if self.losses is None or self.counted is None:
            return None
        losses, counted = (t.reshape(len(self.data), -1) for t in (self.losses, self.counted))
        means = losses.where(counted, 0).sum(1) / counted.sum(1)
        return means.where(counted.any(1), -torch.inf)


def arguments_of(batch: Batch) -> dict[str, Tensor]:
    """The tensors of a call by their parameters' names, the main one first."""
    try:
        parameters = inspect.signature(batch.module.forward).parameters.values()
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
    except (TypeError, ValueError):
        names = []
    names += (f"args[{at}]" for at in range(len(names), len(batch.args)))
    given = (*zip(names, batch.args, strict=False), *batch.kwargs.items())
    found = ((name, readable(t)) for key, value in given for name, t in named_tensors(key, value))
    tensors = [(name, tensor) for name, tensor in found if tensor is not None and tensor.dim()]
    main = readable(batch.input)
    address = 0 if main is None else main.data_ptr()
    return dict(sorted(tensors, key=lambda pair: pair[1].data_ptr() != address))


def are_tokens(data: Tensor) -> bool:
    return (
        data.dim() == 2 and data.dtype in (torch.int64, torch.int32) and data.shape[1] >= MIN_LENGTH
    )


def places_ahead(tokens: Tensor, labels: Tensor, counted: Tensor) -> int | None:
    """How far on the tokens lie that the labels repeat, if they repeat any."""

    def share(ahead: int) -> float:
        width = min(tokens.shape[1] - ahead, labels.shape[1])
        hits = (tokens[:, ahead:][:, :width] == labels[:, :width])[counted[:, :width]]
        return hits.float().mean().nan_to_num().item()

    if not 0 <= tokens.shape[1] - labels.shape[1] <= MAX_AHEAD:
        return None
    best = max((1, 0, MAX_AHEAD), key=share)
    return best if share(best) >= ALIGNED else None


def rows_of(arguments: dict[str, Tensor], batch: Batch, comparison: Comparison | None) -> Rows:
    """Labels that cannot be dealt out to the rows are left out."""
    (_, data), *rest = arguments.items()
    flat = _flat(comparison, batch.held_out) if comparison else None
    time_first = flat is not None and _has_time_first(data, flat)
    if time_first:
        rest = [(name, t.transpose(0, 1)) for name, t in rest if t.shape[:2] == data.shape[:2]]
        data = data.transpose(0, 1)
    others = {name: tensor for name, tensor in rest if len(tensor) == len(data)}
    rows = Rows(data, torch.arange(len(data)), others)
    if flat is None or flat.labels is None:
        return rows
    chosen = batch.reading.rows if batch.reading else None
    if chosen is not None and len(chosen) == len(flat.labels) and int(chosen.max()) < len(data):
        rows = rows.take(chosen)
    count, is_by_row = len(rows.data), len(flat.labels) == len(rows.data)
    width, left = divmod(flat.labels.numel(), count)
    sizes = [t.shape[1] for t in (data, *others.values()) if t.dim() > 1]
    is_known = batch.reading is not None or any(0 <= size - width <= MAX_AHEAD for size in sizes)
    if left or not (is_by_row or is_known or width == data.shape[-2:].numel()):
        return rows

    def dealt(tensor: Tensor) -> Tensor:
        if is_by_row:
            return tensor
        return tensor.reshape(-1, count).T if time_first else tensor.reshape(count, -1)

    names = ("labels", "counted", "guesses", "losses")
    tensors = {name: dealt(t) for name in names if (t := getattr(flat, name)) is not None}
    return replace(rows, task=flat.task, classes=flat.classes, **tensors)  # type: ignore[arg-type]


def _has_time_first(data: Tensor, flat: Rows) -> bool:
    labels, counted = flat.labels, flat.counted
    if labels is None or counted is None or data.dim() not in (2, 3) or len(data) == 1:
        return False
    if len(data) != len(labels) == data.shape[1]:
        return True
    if not are_tokens(data.transpose(0, 1)) or labels.numel() % data.shape[1]:
        return False
    grids = (tensor.reshape(-1, data.shape[1]).T for tensor in (labels, counted))
    return bool(places_ahead(data.cpu().T, *grids))


def _flat(comparison: Comparison, scored: bool) -> Rows | None:
    """The labels in the shape in which the loss got them. With `scored`, the losses too."""
    task, target, output = comparison.task, readable(comparison.target), comparison.prediction
    if target is None or not target.dim():
        return None
    labels = hard_labels(task.kind, target).to("cpu", copy=True)
    labels = labels.long() if task.kind == CLASSES else labels.float()
    counted = labels >= 0 if task.kind == CLASSES else torch.ones_like(labels, dtype=torch.bool)
    if task.ignored is not None:
        counted &= labels != task.ignored
    if comparison.counted is not None and comparison.counted.shape == labels.shape:
        counted &= comparison.counted.cpu()
    has_output = output is not comparison.target and readable(output) is not None
    classes = output.shape[1] if has_output and task.kind == CLASSES and output.dim() > 1 else 0
    rows = Rows(labels, labels, {}, task.kind, classes, labels, counted)
    if not (scored and has_output) or output.numel() != labels.numel() * max(classes, 1):
        return rows
    guesses, losses = _judged(comparison, labels.where(counted, 0).reshape(-1))
    return replace(rows, guesses=guesses.view(labels.shape), losses=losses.view(labels.shape))


def _judged(comparison: Comparison, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each label: the model's answer, and its loss with no weight or smoothing."""
    task = comparison.task
    outputs = by_position(task.kind, comparison.prediction.detach())
    if task.kind == CLASSES:
        # A language model's logits are too large to be copied whole.
        size = max(MAX_ELEMENTS // outputs.shape[1], 1)
        pairs = zip(outputs.split(size), labels.to(outputs.device).split(size), strict=True)
        losses = [F.cross_entropy(a.float(), b, reduction="none") for a, b in pairs]
        return outputs.argmax(1).cpu(), torch.cat(losses).cpu()
    values = outputs[:, 0].to("cpu", torch.float32, copy=True)
    if task.kind == BINARY:
        logits = values.logit(1e-7) if task.probabilities else values
        loss = F.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        return logits.sigmoid(), loss
    return values, (values - labels).abs() ** (1 if task.kind == ABSOLUTE else 2)
