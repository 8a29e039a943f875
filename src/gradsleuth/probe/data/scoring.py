"""Our own measure of a prediction, beside that of the best constant prediction."""

from dataclasses import dataclass, field

import torch

from gradsleuth.probe.tensors import host, readable, row_spread

CLASSES, BINARY, SQUARED, ABSOLUTE = "classes", "binary", "squared", "absolute"
# A language model's logits are scored on every n-th row, to stay near this many numbers.
MAX_ELEMENTS = 1 << 20
MIN_ROWS = 64
# Wider outputs share one constant, so that the baseline stays small.
MAX_COLUMNS = 1 << 16
_TINY = 1e-7

_KINDS = {
    "cross_entropy": CLASSES,
    "nll_loss": CLASSES,
    "binary_cross_entropy": BINARY,
    "binary_cross_entropy_with_logits": BINARY,
    "mse_loss": SQUARED,
}


@dataclass(frozen=True, slots=True)
class Task:
    """How to read a prediction."""

    kind: str
    probabilities: bool = False
    ignore_index: int = -100
    # Per class, or on the positive side of a binary loss.
    weight: torch.Tensor | None = None


def ignored_label(options: dict[str, object]) -> int:
    ignored = options.get("ignore_index")
    return ignored if isinstance(ignored, int) else -100


def task_of(name: str, options: dict[str, object]) -> Task:
    kind = _KINDS.get(name, ABSOLUTE)
    weight = readable(options.get("weight" if kind == CLASSES else "pos_weight"))
    return Task(
        kind,
        probabilities=name == "binary_cross_entropy",
        ignore_index=ignored_label(options),
        weight=None if weight is None else host(weight),
    )


@dataclass(slots=True)
class Baseline:
    """The running mean of the targets: per class, or per output column."""

    total: torch.Tensor | None = None
    count: float = 0.0

    def add(self, total: torch.Tensor, count: float) -> None:
        if self.total is None or self.total.shape != total.shape:
            self.total, self.count = total, count
        else:
            self.total, self.count = self.total + total, self.count + count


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


def measure(
    task: Task, prediction: torch.Tensor, target: torch.Tensor, baseline: Baseline, learn: bool
) -> Measured | None:
    """Score one batch. With `learn`, its targets then count towards the baseline."""
    output, truth = readable(prediction), readable(target)
    if output is None or truth is None or output.dim() == 0 or truth.dim() == 0:
        return None
    if output.numel() > MAX_ELEMENTS and len(output) == len(truth):
        floor = MIN_ROWS if output.dim() == 2 else 1
        stride = min(output.numel() // MAX_ELEMENTS, max(len(output) // floor, 1))
        output, truth = output[:: stride | 1], truth[:: stride | 1]
    if task.kind == CLASSES:
        return _classes(task, host(output), truth.cpu(), baseline, learn)
    if output.numel() != truth.numel() or output.squeeze().shape != truth.squeeze().shape:
        return None
    rows = len(output)
    wide = output.numel() // rows > MAX_COLUMNS
    shape = (-1, 1) if wide else (rows, -1)
    values, wanted = host(output).reshape(shape), host(truth).reshape(shape)
    if learn or baseline.total is None or len(baseline.total) != wanted.shape[1]:
        baseline = baseline if learn else Baseline()
        baseline.add(wanted.sum(0), len(wanted))
    assert baseline.total is not None
    mean = baseline.total / baseline.count
    if task.kind == BINARY:
        return _binary(task, values, wanted, mean)
    power = 2 if task.kind == SQUARED else 1
    losses = [(guess - wanted).abs().pow(power).mean().item() for guess in (values, mean)]
    return Measured(wanted.numel(), losses[0], losses[1], spread=_spread(values, wanted))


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
    if wanted.shape[1] == 1:
        result.classes, result.predicted, result.labels = 2, predicted[:, 0], labels[:, 0]
    return result


def _classes(
    task: Task, output: torch.Tensor, truth: torch.Tensor, baseline: Baseline, learn: bool
) -> Measured | None:
    if output.dim() < 2 or output.shape[1] < 2:
        return None
    classes, soft = output.shape[1], truth.shape == output.shape and truth.is_floating_point()
    logits = output.movedim(1, -1).reshape(-1, classes)
    logits = logits.clamp(min=_TINY).log() if task.probabilities else logits
    if soft:
        truth = truth.float().movedim(1, -1).reshape(-1, classes)
        labels = truth.argmax(1)
    elif truth.numel() != len(logits) or truth.is_floating_point():
        return None
    else:
        labels = truth.reshape(-1).long()
        counted = (labels != task.ignore_index) & (labels >= 0) & (labels < classes)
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
    total, loss, floor, errors = torch.stack(
        [mass.sum(), per_class.sum(), constant, wrong]
    ).tolist()
    if total <= 0:
        return None
    # One-hot targets vary by this much per class, as a root mean square.
    scale = (1 / classes * (1 - 1 / classes)) ** 0.5
    spread = row_spread(logs.exp()) / scale if len(logs) > 3 else None
    error = errors / len(labels)
    return Measured(
        len(labels), loss / total, floor / total, error, spread, classes, predicted, labels
    )
