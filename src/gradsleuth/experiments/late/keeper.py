"""Keeps the first pass that is not finite, and a large spike.

Both show before the optimizer steps, so the weights are still those that made them, and nothing is
copied while all goes well.
"""

import math
import os
import statistics
from collections import defaultdict, deque
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gradsleuth.experiments.late import kept
from gradsleuth.experiments.late.operands import Operands
from gradsleuth.experiments.tape.sampling import named_tensors
from gradsleuth.probe.events import Backward, Call, Loss
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import all_finite, gradient_values, readable, tensors_in
from gradsleuth.probe.torch_api import internals, replaying
from gradsleuth.trace.late import AFTERMATH_STEPS, KEPT_SUFFIX, Kept, Trouble
from gradsleuth.trace.plan import FOLDER_VARIABLE

# A spike is this many times the median of so many passes before it, and above the first loss. That
# is less than `loss-spike` asks for, so that each of its findings has been kept.
JUMP, HISTORY, MIN_HISTORY = 5.0, 32, 4
# A later spike replaces the kept one if so much higher, which bounds the number of writes.
HIGHER = 2.0
# An op's operand beyond this is a data set or a buffer, and no batch.
MAX_OPERAND_BYTES = 256 << 20
# A loader's wrapper may fetch one batch ahead.
RECENT_BATCHES = 2
_INDEXING = ("__getitem__", "__setitem__", "__len__")
_IN_PLACE = ("__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__", "__ipow__")


class Keeper(Operands):
    name = "the step to keep"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        assert probe.plan.keeping is not None
        self._terms = probe.plan.keeping
        self._folder = Path(self._terms.folder or os.environ[FOLDER_VARIABLE])
        # By key and place among the arguments: a tensor with its version, or a number.
        self._operands: dict[tuple[str, str], tuple[Any, int]] = {}
        self._models: dict[str, tuple[nn.Module, dict[str, Any]]] = {}
        self._picked: list[Any] = []
        self._batches: deque[tuple[list[Any], Any]] = deque(maxlen=RECENT_BATCHES)
        self._losses: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=HISTORY))
        self._first: dict[str, float] = {}
        self._pass, self._loss = "", math.nan
        self._spike: Kept | None = None
        self._jumped_at, self._done = -math.inf, False
        self._stack = ExitStack()
        self._stack.enter_context(
            replaying.loader_indices(lambda *batch: self._batches.append(batch))
        )

    def sleep_until(self) -> float:
        return math.inf if self._done else 0

    def on_operands(self, key: str, name: str, args: tuple[Any, ...], kwargs: Any) -> Any:
        in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        if name == "__getitem__" and args[0].dim() > 1 and not args[0].requires_grad:
            self._picked.append(args[1])
        for place, value in enumerate(args):
            if type(value) is float:
                self._operands[key, str(place)] = (value, 0)
        for path, tensor in operands_in(args, kwargs):
            is_first = path == "0"
            if tensor.nbytes <= MAX_OPERAND_BYTES and not (is_first and name in _INDEXING):
                held = tensor.clone() if is_first and in_place else tensor
                self._operands[key, path] = (held, internals.version(held))
        return args

    def on_model(self, key: str, call: Call) -> None:
        given = operands_in(call.args, call.kwargs)
        self._operands |= {(key, path): (t, internals.version(t)) for path, t in given}
        self._models[key] = (call.module, kept.generators({t.device for _, t in given}))

    def on_pass(self, key: str, backward: Backward, loss: Tensor) -> None:
        if self._done or backward.value is None:
            self._pass = ""
            return
        self._pass, self._loss = key, float(backward.value)
        if not math.isfinite(self._loss):
            self._keep("loss")
        else:
            self._on_finite_loss()

    def after_backward(self, backward: Backward) -> None:
        # GradScaler overflows on purpose, and skips that step.
        if self._pass and not (self._done or backward.scaled) and not self._gradients_are_finite():
            self._keep("gradients")
        self._operands, self._models, self._picked = {}, {}, []
        super().after_backward(backward)

    def on_error(self, phase: str, error: BaseException, subject: Any) -> None:
        # BCELoss refuses a NaN, so that backward is never reached.
        prediction = readable(subject.prediction) if isinstance(subject, Loss) else None
        if prediction is not None and not self._done and not all_finite(prediction):
            self._pass, self._loss = "", math.nan
            self._keep("loss")

    def on_finish(self) -> None:
        self._done, self._operands, self._models = True, {}, {}
        self._batches.clear()
        super().on_finish()
        self._stack.close()

    def _on_finite_loss(self) -> None:
        """Of a series of jumps, the first is kept, since the others may only be its damage."""
        loss, earlier, terms = self._loss, self._losses[self._pass], self._terms
        first = self._first.setdefault(self._pass, terms.first_loss or loss)
        has_level = loss > first and len(earlier) >= MIN_HISTORY
        if has_level and loss > JUMP * statistics.median(earlier) > 0:
            is_new = self.probe.step - self._jumped_at > AFTERMATH_STEPS
            self._jumped_at = self.probe.step
            if is_new and (self._spike is None or terms.halts or loss > HIGHER * self._spike.loss):
                self._keep("spike")
            if terms.above is not None and loss > terms.above:
                self.probe.halt()
        earlier.append(loss)

    def _gradients_are_finite(self) -> bool:
        weights = (state.tensor() for fit in self.probe.fits.live for state in fit.params)
        values = [g for w in weights if w is not None and (g := gradient_values(w)) is not None]
        return math.isfinite(sum(internals.norms(values))) or all(map(all_finite, values))

    def _keep(self, trouble: Trouble) -> None:
        kind = "spike" if trouble == "spike" else "non-finite"
        path = self._folder / f"{kind}-{os.getpid()}-{id(self):x}{KEPT_SUFFIX}"
        limit = self._terms.limit // max(internals.group_size(), 1)
        taken = self._spike.size if self._spike else 0
        # The first NaN matters more, and would need as much room as the spike took.
        if self._spike and self._spike.file and (trouble == "spike" or 2 * taken > limit):
            (self._folder / self._spike.file).unlink(missing_ok=True)
            taken = 0
        step, loss = self.probe.step, self._loss
        try:
            facts = {"step": step, "trouble": trouble, "loss": loss, "pass": self._pass}
            size, left_out = kept.write(path, facts | self._items(), self._parts(), limit - taken)
            record = Kept(step, trouble, loss, path.name, size, left_out)
        except (OSError, RuntimeError) as error:
            record = Kept(step, trouble, loss, left_out=(str(error).partition("\n")[0],))
        self.probe.write(record)
        self.probe.recorder.hurry()
        if trouble == "spike":
            self._spike = record
        else:
            self.on_finish()
            if self._terms.halts:
                self.probe.halt()

    def _parts(self) -> dict[str, Any]:
        batch: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for (key, path), (value, version) in self._operands.items():
            # One that has been written to since is not what the op was given.
            if type(value) is float or internals.version(value) == version:
                batch[key][path] = value
        weights, frozen = {}, {}
        for key, (module, generators) in self._models.items():
            tensors = kept.tensors_of(module)
            frozen[key] = {
                name: tensor
                for name, tensor in tensors.items()
                if isinstance(tensor, nn.Parameter) and not tensor.requires_grad
            }
            weights[key] = {
                "tensors": {name: t for name, t in tensors.items() if name not in frozen[key]},
                "numbers": kept.numbers_of(module),
                "generators": generators,
            }
        optimizers = (fit.optimizer() for fit in self.probe.fits.live if fit.optimizer)
        return {
            kept.BATCH: dict(batch),
            kept.WEIGHTS: weights,
            "the frozen weights": frozen,
            "the optimizers' state": [_state_of(o) for o in optimizers if o is not None],
        }

    def _items(self) -> dict[str, Any]:
        """The numbers in the data set of the batch's rows, and whether a loader fetched them."""
        held = [value for value, _ in self._operands.values() if isinstance(value, Tensor)]

        def matches(batch: Any) -> int:
            tensors = filter(kept.is_plain, tensors_in(batch))
            return sum(any(kept.same(tensor, other) for other in held) for tensor in tensors)

        for index, batch in sorted(self._batches, key=lambda recent: matches(recent[1]))[-1:]:
            if matches(batch) and all(type(number) is int for number in index):
                return {"items": list(index), "loaded": True}
        picks = [pick.tolist() if hasattr(pick, "tolist") else pick for pick in self._picked]
        lists = {
            tuple(pick)
            for pick in picks
            if isinstance(pick, list) and all(type(number) is int for number in pick)
        }
        return {"items": list(lists.pop()) if len(lists) == 1 else [], "loaded": False}


def operands_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Tensor]]:
    """The data among some arguments. What has a gradient is made again by a replay."""
    return [
        (path, tensor)
        for place, value in (*enumerate(args), *kwargs.items())
        for path, tensor in named_tensors(str(place), value)
        if kept.is_plain(tensor) and not tensor.requires_grad
    ]


def _state_of(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """As `state_dict` gives it, but without its hooks, and with plain values only."""

    def plain(values: Any) -> dict[str, Any]:
        def is_kept(value: Any) -> bool:
            if type(value) in (tuple, list):
                return all(map(is_kept, value))
            return isinstance(value, Tensor) or type(value) in (int, float, bool, str, type(None))

        return {name: v for name, v in values.items() if name != "params" and is_kept(v)}

    state: dict[int, Any] = {}
    groups, count = [], 0
    for group in optimizer.param_groups:
        numbered = dict(enumerate(group["params"], count))
        count += len(numbered)
        groups.append({**plain(group), "params": list(numbered)})
        state |= {n: plain(optimizer.state[p]) for n, p in numbered.items() if p in optimizer.state}
    return {"state": state, "param_groups": groups}
