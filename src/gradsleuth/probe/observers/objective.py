"""Takes apart the tensor given to backward on a deep step, and finds losses written by hand."""

import math
from collections import deque
from dataclasses import dataclass, replace

import torch

from gradsleuth.probe.data.loss_facts import misread_as_logs
from gradsleuth.probe.data.scoring import ABSOLUTE, BINARY, CLASSES, SQUARED, Comparison, Task
from gradsleuth.probe.events import Backward, Loss
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.observers.losses import Losses
from gradsleuth.probe.ops import terms
from gradsleuth.probe.ops.graph import Made, Op, ancestry
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import dtype_name, readable
from gradsleuth.trace.loop import Objective, RawDivergence, Softmax
from gradsleuth.trace.measures import LossSample, Summary

BY_HAND = "by hand"
# The loss comes last, so only the latest comparisons are worth their memory.
MAX_CANDIDATES = 8
# Other terms this small beside the supervised ones are regularisers, and leave skill meaningful.
MINOR_SHARE = 0.25
_SOFTMAXES = ("softmax", "log_softmax")
_LOGS = ("log", "logsigmoid", "log_sigmoid")


@dataclass(frozen=True, slots=True)
class _Candidate:
    """An op that sets a prediction against targets, and may turn out to be part of the loss."""

    made: Made
    # None for a difference, which the ops after it make squared or absolute.
    task: Task | None
    prediction: torch.Tensor
    target: torch.Tensor
    source: Made | None
    moving: bool
    # The prediction is the first operand.
    forwards: bool


class Objectives(Observer):
    name = "objective"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._comparisons: deque[_Candidate] = deque(maxlen=MAX_CANDIDATES)
        self._broadcasts: dict[Made, tuple[Summary, Summary]] = {}
        # torch's losses in this trace: whether each is a mean, and whether its targets move.
        self._built_in: dict[Made, tuple[bool, bool]] = {}
        self._plain_values: list[float] = []
        self._divergences: dict[Made, RawDivergence] = {}

    def on_op(self, op: Op) -> None:
        made, output = op.made, op.output
        if output is None or not made.grad:
            return
        if op.name in _SOFTMAXES:
            dim = op.argument(1, "dim")
            if isinstance(dim, int) and output.dim():
                made.dim = dim % output.dim()
                trivial = output.shape[dim] == 1
                shape = made.shape if trivial else ()
                self.probe.count(Softmax(made.site, made.layer_site, trivial, dim, shape))
        elif op.name in terms.PRODUCTS or op.name in terms.QUOTIENTS:
            made.constant = _constant(op)
        elif op.name == "kl_div" and self.probe.flow.tracing:
            given, target = op.argument(0, "input"), op.argument(1, "target")
            if (probabilities := misread_as_logs(given, target)) is not None:
                origin = terms.origin(self.probe.flow.made(given))
                site = origin.layer_site or origin.site
                self._divergences[made] = RawDivergence(made.site, site, probabilities)
        if output.numel() == 1 and (scalar := readable(output)) is not None:
            made.value = scalar.item()
        if not made.layer_site and len(op.inputs) >= 2 and self.probe.flow.tracing:
            self._note_comparison(op)

    def _note_comparison(self, op: Op) -> None:
        first, second = op.inputs[:2]
        elementwise = op.name in terms.DIFFERENCES or op.name in terms.PRODUCTS
        if elementwise and _broadcasts(first, second, op.made.shape):
            if first.requires_grad != second.requires_grad or op.name in terms.PRODUCTS:
                pair = (first, second) if first.requires_grad else (second, first)
                self._broadcasts[op.made] = (_outline(pair[0]), _outline(pair[1]))
            return
        prediction, target = (first, op.inputs[-1]) if first.requires_grad else (second, first)
        if target.requires_grad or target.numel() < 2:
            return
        source = self.probe.flow.made(prediction)
        name = source.name if source is not None else ""
        task: Task | None = None
        earlier = next((c for c in self._comparisons if c.made is source and c.task is None), None)
        if earlier and op.name == "add" and earlier.forwards and target.shape == prediction.shape:
            # `prediction - a + b` has the target `a - b`.
            self._comparisons.append(replace(earlier, made=op.made, target=earlier.target - target))
            return
        if op.name in terms.PRODUCTS and prediction.shape == target.shape:
            if name == "log_softmax" and prediction.dim() == 2:
                task = Task(CLASSES)
            elif name in _LOGS and not _is_zero_or_one(target):
                return
            elif name in _LOGS:
                task, prediction = Task(BINARY, probabilities=True), prediction.detach().exp()
            else:
                return
        elif op.name in ("gather", "getitem") and prediction.dim() == 2:
            if target.dtype is not torch.int64 or target.numel() != len(prediction):
                return
            if op.made.shape not in ((len(prediction),), (len(prediction), 1)):
                return
            task = Task(CLASSES, probabilities=name == "softmax")
        elif op.name not in terms.DIFFERENCES or prediction.numel() != target.numel():
            return
        moving, forwards = self._moves(target), first.requires_grad
        self._comparisons.append(
            _Candidate(op.made, task, prediction.detach(), target, source, moving, forwards)
        )

    def _moves(self, target: torch.Tensor) -> bool:
        made = self.probe.flow.made(target)
        return target.requires_grad or (made is not None and made.source is not None)

    def on_loss(self, loss: Loss) -> None:
        if not self.probe.schedule.credit or not loss.prediction.requires_grad:
            return
        if (made := self.probe.flow.made(loss.result)) is not None:
            mean = loss.options.get("reduction", "mean") == "mean"
            self._built_in[made] = (mean, self._moves(loss.target))
        elif isinstance(value := self.probe.number(loss.result), float):
            self._plain_values = [*self._plain_values[-MAX_CANDIDATES:], value]

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        if not backward.deep:
            return
        made = self.probe.flow.made(loss)
        if made is not None and made.grad and made.parents:
            self._take_apart(backward, made)
        elif isinstance(backward.value, float):
            # With no ops to go by, a loss is known only as one of torch's, or a share of it.
            ratios = [value / backward.value for value in self._plain_values if backward.value]
            known = any(abs(ratio - round(ratio)) < 0.1 < ratio for ratio in ratios if ratio < 1e6)
            self.probe.count(Objective(backward.site, other_terms=not known))
        self._comparisons.clear()
        self._divergences.clear()
        self._broadcasts, self._built_in, self._plain_values = {}, {}, []

    def _take_apart(self, backward: Backward, loss: Made) -> None:
        supervised = other = 0.0
        means: list[float] = []
        moving = found_any = False
        for term, weight in terms.terms(loss):
            found = self._supervision(backward, term)
            size = abs(weight * (term.value or 0.0))
            if found is not None:
                supervised, moving, found_any = supervised + size, moving or found, True
            elif not terms.is_penalty(term):
                other += size
            else:
                continue
            if self._built_in[term][0] if term in self._built_in else term.name == "mean":
                means.append(weight)
        for made in ancestry(loss, follow=lambda m: m.grad and m.name in terms.ELEMENTWISE):
            if made in self._broadcasts:
                self.probe.write(
                    LossSample(made.site, self.probe.step, BY_HAND, *self._broadcasts[made])
                )
        for made in self._divergences.keys() & ancestry(loss) if self._divergences else ():
            self.probe.count(self._divergences[made])
        weight = max(means, default=math.nan)
        self.probe.count(
            Objective(
                backward.site,
                float(f"{weight:.3g}") if math.isfinite(weight) else None,
                other_terms=not found_any or other > MINOR_SHARE * supervised,
                moving_targets=moving,
            )
        )

    def _supervision(self, backward: Backward, term: Made) -> bool | None:
        """Score the comparison behind a term. Says if its targets move; None if it has none."""
        by_op = {comparison.made: comparison for comparison in self._comparisons}
        for made, kind in terms.plain_paths(term):
            if made in self._built_in:
                return self._built_in[made][1]
            found = by_op.get(made)
            if found is None or (found.task is None) != bool(kind):
                continue
            task = found.task or Task(SQUARED if kind == "squared" else ABSOLUTE)
            if (losses := self.probe.observer(Losses)) is not None:
                self.probe.schedule.needs_deep_scores = True
                comparison = Comparison(task, found.prediction, found.target)
                losses.by_hand(backward, made.site, comparison, found.source)
            return found.moving
        return None


def _constant(op: Op) -> float | None:
    """The other operand of a product or quotient, if it is one number that carries no gradient."""
    first, second = op.argument(0, "input"), op.argument(1, "other")
    if op.name in terms.PRODUCTS and not getattr(first, "requires_grad", False):
        second = first
    if isinstance(second, torch.Tensor) and second.numel() == 1 and not second.requires_grad:
        second = scalar.item() if (scalar := readable(second)) is not None else None
    return float(second) if isinstance(second, int | float) else None


def _broadcasts(first: torch.Tensor, second: torch.Tensor, result: tuple[int, ...]) -> bool:
    """Two tensors that match but for an axis of size 1, and so make a grid of all pairs."""
    squeezed = [[size for size in tensor.shape if size != 1] for tensor in (first, second)]
    return (
        first.dim() != second.dim()
        and squeezed[0] == squeezed[1]
        and math.prod(result) > first.numel()
    )


def _outline(tensor: torch.Tensor) -> Summary:
    return Summary(tuple(tensor.shape), dtype_name(tensor))


def _is_zero_or_one(tensor: torch.Tensor) -> bool:
    values = readable(tensor)
    return values is not None and bool(((values == 0) | (values == 1)).all())
