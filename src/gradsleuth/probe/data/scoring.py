"""Our own measure of a prediction, beside that of the best constant prediction."""

from dataclasses import dataclass, field, replace

import torch

from gradsleuth.probe.tensors import host, readable, row_spread

CLASSES, BINARY, SQUARED, ABSOLUTE = "classes", "binary", "squared", "absolute"
DISTANCES = (SQUARED, ABSOLUTE)
# A language model's logits are scored on every n-th row, to stay near this many numbers.
MAX_ELEMENTS = 1 << 20
MIN_ROWS = 64
# Wider outputs share one constant, so that the baseline stays small.
MAX_COLUMNS = 1 << 16
# The median of the targets is taken from an even sample of about this many values.
MEDIAN_ELEMENTS = 1 << 17
MEDIAN_ROWS = 2048
_TINY = 1e-7

# torch's supervised losses, and the measure that stands for each.
KINDS = {
    "cross_entropy": CLASSES,
    "nll_loss": CLASSES,
    "binary_cross_entropy": BINARY,
    "binary_cross_entropy_with_logits": BINARY,
    "mse_loss": SQUARED,
    "l1_loss": ABSOLUTE,
    "smooth_l1_loss": ABSOLUTE,
    "huber_loss": ABSOLUTE,
}


@dataclass(frozen=True, slots=True)
class Task:
    """How to read a prediction."""

    kind: str
    probabilities: bool = False
    # The label that marks what does not count.
    ignored: float | None = None
    # Per class, or on the positive side of a binary loss.
    weight: torch.Tensor | None = None


@dataclass(frozen=True, slots=True)
class Comparison:
    """A prediction, and the labels that it is set against."""

    task: Task
    prediction: torch.Tensor
    target: torch.Tensor
    # For a loss that is masked: which elements of its result count.
    counted: torch.Tensor | None = None


def ignored_label(options: dict[str, object]) -> int:
    ignored = options.get("ignore_index")
    return ignored if isinstance(ignored, int) else -100


def task_of(name: str, options: dict[str, object]) -> Task:
    kind = KINDS[name]
    weight = readable(options.get("weight" if kind == CLASSES else "pos_weight"))
    return Task(
        kind,
        probabilities=name == "binary_cross_entropy",
        ignored=ignored_label(options) if kind == CLASSES else None,
        weight=None if weight is None else host(weight),
    )


def comparison_of(
    name: str, prediction: torch.Tensor, target: torch.Tensor, options: dict[str, object]
) -> Comparison:
    """What a call of one of torch's losses compares. An element that weighs nothing is masked."""
    task = task_of(name, options)
    weight = readable(options.get("weight")) if task.kind != CLASSES else None
    counted = None if weight is None or prediction.shape != target.shape else weight != 0
    return Comparison(task, prediction, target, counted)


def masked(comparison: Comparison, counted: torch.Tensor) -> Comparison:
    """Leave some elements out. If one label marks them all, the task learns it."""
    target = readable(comparison.target)
    if comparison.counted is not None:
        counted = counted & comparison.counted.to(counted.device)
    if target is None or target.shape != counted.shape or counted.all():
        return comparison
    left_out, task = target[~counted], comparison.task
    if (left_out == left_out[0]).all() and not (target[counted] == left_out[0]).any():
        task = replace(task, ignored=left_out[0].item())
    return replace(comparison, task=task, counted=counted)


def by_position(kind: str, prediction: torch.Tensor) -> torch.Tensor:
    """A prediction as (positions, values), with positions in the order of the flat targets."""
    if kind == CLASSES:
        return prediction.movedim(1, -1).reshape(-1, prediction.shape[1])
    return prediction.reshape(-1, 1)


def hard_labels(kind: str, target: torch.Tensor) -> torch.Tensor:
    return target.argmax(1) if kind == CLASSES and target.is_floating_point() else target


@dataclass(slots=True)
class Baseline:
    """What is known of the targets, per class or per output column: their mean and median."""

    total: torch.Tensor | None = None
    count: torch.Tensor | float = 0.0
    median: torch.Tensor | None = None
    # The rows behind the median. Once they are enough, every other goes, and fewer batches add.
    _rows: torch.Tensor | None = None
    _batches: int = 0
    _stride: int = 1

    def add(self, total: torch.Tensor, count: torch.Tensor | float) -> None:
        if self.total is None or self.total.shape != total.shape:
            self.total, self.count = total, count
        else:
            self.total, self.count = self.total + total, self.count + count

    def add_rows(self, rows: torch.Tensor) -> None:
        """NaN stands for a target that does not count."""
        if self._rows is None or self._rows.shape[1] != rows.shape[1]:
            self._rows, self._batches, self._stride = rows[:0], 0, 1
        self._batches += 1
        if (self._batches - 1) % self._stride == 0:
            room = max(min(MEDIAN_ELEMENTS // rows.shape[1], MEDIAN_ROWS), MIN_ROWS)
            self._rows = torch.cat([self._rows, rows[:: max(len(rows) // room, 1)]])
            self.median = self._rows.nanmedian(0).values.nan_to_num(0)
            if len(self._rows) > room:
                self._rows, self._stride = self._rows[::2], 2 * self._stride


@dataclass(slots=True)
class Term:
    """One supervised loss of the training run under way."""

    task: Task
    baseline: Baseline = field(default_factory=Baseline)
    label_counts: Baseline = field(default_factory=Baseline)
    width: int = 0
    # Its prediction is the model's output itself, so it can be applied to a held-out output.
    on_output: bool = False
    # Some of its elements have been left out.
    masked: bool = False


@dataclass(slots=True)
class Measured:
    count: int
    loss: float
    baseline: float
    error: float | None = None
    spread: float | None = None
    classes: int = 0
    # Where each prediction has one class: those, and the labels.
    predicted: torch.Tensor | None = field(default=None, repr=False)
    labels: torch.Tensor | None = field(default=None, repr=False)
    # The error of the best constant decision on this batch alone.
    constant_error: float | None = None


def measure(
    comparison: Comparison, baseline: Baseline | None = None, learn: bool = False
) -> Measured | None:
    """Score one batch. With `learn`, its targets then count towards the baseline."""
    task, baseline = comparison.task, baseline or Baseline()
    output, truth = readable(comparison.prediction), readable(comparison.target)
    if output is None or truth is None or output.dim() == 0 or truth.dim() == 0:
        return None
    counted = _counted(comparison, truth)
    if output.numel() > MAX_ELEMENTS and len(output) == len(truth):
        floor = MIN_ROWS if output.dim() == 2 else 1
        stride = min(output.numel() // MAX_ELEMENTS, max(len(output) // floor, 1)) | 1
        output, truth = output[::stride], truth[::stride]
        counted = None if counted is None else counted[::stride]
    if task.kind == CLASSES:
        truth = (
            truth
            if counted is None or truth.is_floating_point()
            else truth.long().where(counted, -1)
        )
        return _classes(task, host(output), truth.cpu(), baseline, learn)
    if output.numel() != truth.numel() or output.squeeze().shape != truth.squeeze().shape:
        return None
    rows = len(output)
    wide = output.numel() // rows > MAX_COLUMNS
    shape = (-1, 1) if wide else (rows, -1)
    values, wanted = host(output).reshape(shape), host(truth).reshape(shape)
    if counted is not None and not (counted := counted.cpu().reshape(shape)).any():
        return None
    constant = _best_constant(task, wanted, counted, baseline, learn)
    if counted is not None:
        values, wanted, constant = (
            t.expand_as(counted)[counted][:, None] for t in (values, wanted, constant)
        )
        task = replace(task, weight=None)
    if task.kind == BINARY:
        return _binary(task, values, wanted, constant)
    power = 2 if task.kind == SQUARED else 1
    losses = [(guess - wanted).abs().pow(power).mean().item() for guess in (values, constant)]
    return Measured(wanted.numel(), losses[0], losses[1], spread=_spread(values, wanted))


def _counted(comparison: Comparison, truth: torch.Tensor) -> torch.Tensor | None:
    counted, ignored = comparison.counted, comparison.task.ignored
    if counted is not None:
        counted = counted.to(truth.device).expand_as(truth)
    if ignored is not None and (comparison.task.kind != CLASSES or not truth.is_floating_point()):
        counted = truth != ignored if counted is None else counted & (truth != ignored)
    return None if counted is None or counted.all() else counted


def _best_constant(
    task: Task, wanted: torch.Tensor, counted: torch.Tensor | None, baseline: Baseline, learn: bool
) -> torch.Tensor:
    """Per column: the median under an absolute loss, and the mean under any other."""
    known = baseline.median if task.kind == ABSOLUTE else baseline.total
    if learn or known is None or len(known) != wanted.shape[1]:
        baseline = baseline if learn else Baseline()
        if task.kind == ABSOLUTE:
            baseline.add_rows(wanted if counted is None else wanted.where(counted, torch.nan))
        elif counted is None:
            baseline.add(wanted.sum(0), len(wanted))
        else:
            baseline.add(wanted.where(counted, 0).sum(0), counted.sum(0).clamp(min=_TINY))
    if task.kind == ABSOLUTE:
        assert baseline.median is not None
        return baseline.median
    assert baseline.total is not None
    return baseline.total / baseline.count


def _spread(values: torch.Tensor, wanted: torch.Tensor) -> float | None:
    scale = row_spread(wanted) if len(values) > 3 else 0.0
    return row_spread(values) / scale if scale > 0 else None


def _binary(task: Task, values: torch.Tensor, wanted: torch.Tensor, mean: torch.Tensor) -> Measured:
    logits = values.logit(_TINY) if task.probabilities else values
    weight = task.weight.reshape(-1) if task.weight is not None else values.new_ones(1)
    weight = weight if len(weight) in (1, wanted.shape[1]) else weight.mean()
    constant = mean.logit(1e-4) + weight.log()
    softplus = torch.nn.functional.softplus
    loss, floor = [
        (weight * wanted * softplus(-guess) + (1 - wanted) * softplus(guess)).mean().item()
        for guess in (logits, constant)
    ]
    predicted, labels = logits > 0, wanted > 0.5
    error = (predicted != labels).sum().item() / wanted.numel()
    result = Measured(
        wanted.numel(), loss, floor, error=error, spread=_spread(logits.sigmoid(), wanted)
    )
    ones = labels.sum(0)
    result.constant_error = torch.minimum(ones, len(labels) - ones).sum().item() / wanted.numel()
    if wanted.shape[1] == 1:
        result.classes, result.predicted, result.labels = 2, predicted[:, 0], labels[:, 0]
    return result


def _classes(
    task: Task, output: torch.Tensor, truth: torch.Tensor, baseline: Baseline, learn: bool
) -> Measured | None:
    if output.dim() < 2 or output.shape[1] < 2:
        return None
    classes, soft = output.shape[1], truth.shape == output.shape and truth.is_floating_point()
    logits = by_position(CLASSES, output)
    logits = logits.clamp(min=_TINY).log() if task.probabilities else logits
    if soft:
        truth = by_position(CLASSES, truth.float())
        labels = truth.argmax(1)
    elif truth.numel() != len(logits) or truth.is_floating_point():
        return None
    else:
        labels = truth.reshape(-1).long()
        counted = (labels >= 0) & (labels < classes)
        if not counted.all():
            logits, labels = logits[counted], labels[counted]
        if len(labels) == 0:
            return None
    logs = logits.log_softmax(1)
    weight = task.weight if task.weight is not None and len(task.weight) == classes else None
    if soft:
        mass, per_class = truth.sum(0), -(truth * logs.clamp(min=-1e4)).sum(0)
    else:
        mass = labels.bincount(minlength=classes).float()
        per_class = torch.zeros_like(mass).index_add_(
            0, labels, -logs.gather(1, labels[:, None])[:, 0]
        )
    if weight is not None:
        mass, per_class = mass * weight, per_class * weight
    # Counting the batch itself first would flatter the constant when classes are many.
    known = baseline.total if baseline.total is not None and len(baseline.total) == classes else 0
    shares = torch.ones_like(mass) + known
    constant = -(mass * (shares / shares.sum()).log()).sum()
    # InfoNCE's label is always the same, and a constant is then perfect.
    constant = constant * ((mass + known).count_nonzero() > 1)
    if learn:
        baseline.add(mass, len(labels))
    predicted = logits.argmax(1)
    wrong = (predicted != labels).sum()
    total, loss, floor, errors, commonest = torch.stack(
        [mass.sum(), per_class.sum(), constant, wrong, labels.bincount().max()]
    ).tolist()
    if total <= 0:
        return None
    # One-hot targets vary by this much per class, as a root mean square.
    scale = (1 / classes * (1 - 1 / classes)) ** 0.5
    spread = row_spread(logs.exp()) / scale if len(logs) > 3 else None
    error = errors / len(labels)
    return Measured(
        len(labels),
        loss / total,
        floor / total,
        error,
        spread,
        classes,
        predicted,
        labels,
        1 - commonest / len(labels),
    )
