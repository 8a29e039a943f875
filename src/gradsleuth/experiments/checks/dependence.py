"""Change a part of a model's input, and see which outputs move."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.checks.gradients import jittered
from gradsleuth.experiments.tape.ops import Inconclusive, Input, LossCall, Op, Tape
from gradsleuth.experiments.tape.replay import Program, as_recorded, tensors_in
from gradsleuth.probe.data.scoring import by_position, hard_labels

# A sound model gives exactly 0. This is above rounding, where a kernel's tiles differ by row.
MIN_EFFECT = 1e-4
# Opens zero-initialised gates, behind which an input has no effect yet.
JITTER = 1e-2


class Model:
    """The tape from the inputs to one prediction, with BatchNorm's statistics held still."""

    def __init__(self, tape: Tape, weights: Sequence[Tensor], comparison: LossCall) -> None:
        self.tape, self.comparison = tape, comparison
        self._weights = jittered(weights, JITTER, torch.Generator().manual_seed(0))
        self._program = Program(tape, [comparison.prediction])
        self._statistics: dict[int, tuple[Tensor, Tensor]] = {}
        self.inputs = [given for given in tape.inputs if given.view.buffer in self._program.given]
        self._base = self._predict({})
        if not self._base.isfinite().any():
            raise Inconclusive("the prediction is not finite", comparison.place)
        self._spread = float(self._base[self._base.isfinite()].std())

    @property
    def ops(self) -> list[Op]:
        return self._program.ops

    def value(self, given: Input) -> Tensor:
        return self.tape.sources[given.view.buffer]

    def effect(self, given: Input, value: Tensor) -> Tensor:
        """How far each target's prediction moves, as a share of the predictions' spread."""
        change = (self._predict({given.view.buffer: value}) - self._base).abs().nan_to_num(0, 0, 0)
        shape = hard_labels(self.comparison.task.kind, self.comparison.target).shape
        return change.amax(1).reshape(shape) / (self._spread or 1.0)

    def where_it_spreads(self, given: Input, value: Tensor, share: float) -> Op | None:
        """The operation at which a change first covers more than its own share of a tensor.

        Walks back from the prediction, because a mask can undo an earlier spread.
        """
        before: dict[int, list[Tensor]] = {}
        changed: dict[int, float] = {}

        def keep(op: Op, args: list[Any], kwargs: dict[str, Any]) -> Any:
            result = self._call(op, args, kwargs)
            before[op.position] = [tensor.clone() for tensor in tensors_in(result)[:1]]
            return result

        def compare(op: Op, args: list[Any], kwargs: dict[str, Any]) -> Any:
            result = self._call(op, args, kwargs)
            for old, new in zip(before.pop(op.position), tensors_in(result), strict=False):
                if old.layout == torch.strided and old.numel() and "empty" not in op.name:
                    changed[op.position] = float(((old != new) & (old == old)).float().mean())
            return result

        self._program.run(self._weights, call=keep)
        self._program.run(self._weights, buffers={given.view.buffer: value}, call=compare)
        culprit, op = None, self.comparison.prediction
        while spread := [o for o in self._writers(op) if changed.get(o.position, 0) > 1.01 * share]:
            culprit = op = spread[0]
        return culprit

    def _writers(self, reader: Op) -> list[Op]:
        earlier = [op for op in self.ops if op.position < reader.position]
        last = {buffer: op for op in earlier for buffer in op.writes if buffer in reader.reads}
        return sorted(last.values(), key=lambda op: op.position)

    def _predict(self, buffers: dict[int, Tensor]) -> Tensor:
        taken = self._program.run(self._weights, buffers=buffers, call=self._call)
        return by_position(self.comparison.task.kind, taken[self.comparison.prediction]).float()

    def _call(self, op: Op, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = as_recorded(op, args, kwargs)
        if "batch_norm" not in op.name or not any(arg is True for arg in args):
            return result
        values, weight, bias = args[:3]
        if op.position not in self._statistics:
            axes = [axis for axis in range(values.ndim) if axis != 1]
            self._statistics[op.position] = torch.var_mean(values.float(), axes, correction=0)
        variance, mean = self._statistics[op.position]
        weight, bias = (None if t is None else t.float() for t in (weight, bias))
        frozen = torch.nn.functional.batch_norm(values.float(), mean, variance, weight, bias)
        return (frozen.to(result[0].dtype), *result[1:])


def only_comparison(tape: Tape) -> LossCall:
    if len(tape.comparisons) != 1:
        raise Inconclusive("the loss is not one comparison of a prediction with fixed targets")
    return tape.comparisons[0]


def changed_at(value: Tensor, axis: int, positions: slice) -> Tensor:
    """The same tensor with other values from itself at these positions, so that all stay valid."""
    order = torch.randperm(value.numel(), generator=torch.Generator().manual_seed(0), device="cpu")
    donor = value.flatten()[order.to(value.device)].reshape(value.shape)
    changed = value.clone()
    index = (slice(None),) * axis + (positions,)
    changed[index] = donor[index]
    return changed
