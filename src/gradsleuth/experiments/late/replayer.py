"""Turns an early pass of the script into the kept one, and says where that goes wrong."""

import math
import re
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.late import kept
from gradsleuth.experiments.late.keeper import operands_in
from gradsleuth.experiments.late.operands import Operands
from gradsleuth.experiments.late.origins import Origin, Origins
from gradsleuth.probe.events import Backward, Call, Loss, Step
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import all_finite, readable, tensors_in
from gradsleuth.probe.torch_api import internals, replaying
from gradsleuth.trace.late import Replayed

# Another device or number of threads rounds differently.
TOLERANCE = 0.02
MAX_ROWS = 8
# A line that is not reached in this many passes belongs to a later stage of the script.
MAX_PASSES = 64


class Replayer(Operands):
    name = "the replay"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._kept: dict[str, Any] = {}
        self._origins = Origins(probe.sites)
        self._stack = ExitStack()
        self._loaders: dict[int, Any] = {}
        # By row of the batch: what spoils it when its loader's data set is asked for it again.
        self._in_items: dict[int, Origin] = {}
        self._begun = self._due = self._spoilt_inputs = False
        self._loss: Tensor | None = None
        self._rows = self._passes = 0

    def on_epoch(self, loader: Any, number: int) -> None:
        self._loaders[number] = loader

    def after_step(self, step: Step) -> None:
        """The first step is left alone, since lazy layers and wrappers settle in it."""
        if not self._begun:
            self._begun = True
            try:
                self._kept = kept.read(self.probe.plan.replay)
                sizes = self._kept["trouble"] == "spike"
            except Exception as error:
                self._end(failure=f"its file is not a kept step ({type(error).__name__})")
                return
            self._fetch_again()
            self._origins = Origins(self.probe.sites, sizes=sizes)
            self._stack.enter_context(replaying.AtenOperations(self._origins))
        self._origins.clear()
        super().after_step(step)

    def on_operands(self, key: str, name: str, args: tuple[Any, ...], kwargs: Any) -> Any:
        values = self._give(key, args, kwargs)
        return tuple(
            values.get(str(place), arg) if type(arg) is float else arg
            for place, arg in enumerate(args)
        )

    def on_model(self, key: str, call: Call) -> None:
        if (model := self._kept.get(kept.WEIGHTS, {}).get(key)) is None:
            return
        self._give(key, call.args, call.kwargs)
        given = [tensor for _, tensor in operands_in(call.args, call.kwargs)]
        values = {**self._kept.get("the frozen weights", {}).get(key, {}), **model["tensors"]}
        for name, tensor in kept.tensors_of(call.module).items():
            if name in values and values[name].shape == tensor.shape:
                tensor.data.copy_(values[name])
            elif name in values and not tensor.requires_grad:
                tensor.data = values[name].to(tensor.device)
        for name, part in internals.unwrapped(call.module).named_modules():
            vars(part).update(model["numbers"].get(name, {}))
        kept.set_generators(model["generators"], {tensor.device for tensor in given})
        if self._origins.phase == "data" and call.input is not None and call.input.dim():
            self._rows = len(call.input)
        self._spoilt_inputs |= not all(map(_is_finite, given))
        self._origins.phase = "forward"

    def on_pass(self, key: str, backward: Backward, loss: Tensor) -> None:
        self._due, self._loss = bool(self._kept) and key == self._kept["pass"], loss
        for weight in self._weights() if self._due else ():
            weight.grad = None

    def after_backward(self, backward: Backward) -> None:
        loss, self._loss = self._loss, None
        self._passes += bool(self._kept)
        if self._due and loss is not None:
            self._conclude(loss)
        elif self._kept and self._passes >= MAX_PASSES:
            self._end(failure="the script does not reach that backward pass at its start")
        self._origins.clear()
        self._spoilt_inputs = False
        super().after_backward(backward)

    def on_error(self, phase: str, error: BaseException, subject: Any) -> None:
        if self._kept and isinstance(subject, Loss) and not _is_finite(subject.prediction):
            self._conclude(subject.prediction)

    def on_finish(self) -> None:
        self._kept, self._due = {}, False
        self._stack.close()
        super().on_finish()

    def _give(self, key: str, args: tuple[Any, ...], kwargs: Any) -> dict[str, Any]:
        values: dict[str, Any] = self._kept.get(kept.BATCH, {}).get(key, {})
        for path, tensor in operands_in(args, kwargs):
            value = values.get(path)
            # One that the replay has made for itself stays, since its origin is known.
            is_alike = isinstance(value, Tensor) and value.dtype == tensor.dtype
            if is_alike and value is not None and not kept.same(tensor, value):
                tensor.data = value.to(tensor.device, copy=True)
        return values

    def _weights(self) -> list[Tensor]:
        weights = (state.tensor() for fit in self.probe.fits.live for state in fit.params)
        return [weight for weight in weights if weight is not None]

    def _conclude(self, output: Tensor) -> None:
        trouble, expected = self._kept["trouble"], self._kept["loss"]
        loss, share, origins = float(output.detach().sum()), 0.0, self._origins
        rows: tuple[int, ...] = ()
        if trouble == "spike":
            origin, rows, share = origins.of_spike(self._rows)
        else:
            gradients = [weight.grad for weight in self._weights() if weight.grad is not None]
            found = filter(None, map(origins.of, [output] if trouble == "loss" else gradients))
            origin = min(found, key=lambda origin: origin.order, default=None)
            rows = origin.rows(self._rows) if origin else ()
        is_alike = trouble == "loss" or math.isclose(loss, expected, rel_tol=TOLERANCE)
        if not is_alike or (origin is None and trouble != "spike"):
            self._end(loss, failure=f"it went otherwise, with a loss of {loss:.4g}")
            return
        if origin is not None and origin.phase == "data" and not origin.op:
            origin = next((self._in_items[row] for row in rows if row in self._in_items), origin)
        items = self._kept["items"] if len(self._kept["items"]) == self._rows else []
        is_data = origin is not None and origin.phase == "data" and trouble != "spike"
        self._end(
            loss,
            **({"phase": origin.phase, "op": origin.op, "site": origin.site} if origin else {}),
            role=("inputs" if self._spoilt_inputs else "targets") if is_data else "",
            rows=rows[:MAX_ROWS] if len(rows) < self._rows else (),
            items=tuple(items[r] for r in rows[:MAX_ROWS] if items and len(rows) < self._rows),
            share=share,
        )

    def _end(self, loss: float = math.nan, **fields: Any) -> None:
        step, trouble = self._kept.get("step", 0), self._kept.get("trouble", "loss")
        self.probe.write(Replayed(step, trouble, loss, **fields))
        self.on_finish()
        self.probe.halt()

    def _fetch_again(self) -> None:
        """A loader's workers are out of sight, so their work on the batch is done again here."""
        state = self.probe.local.loader
        loader = self._loaders.get(state.record.id) if state else None
        if loader is None or not self._kept["loaded"] or self._kept["trouble"] == "spike":
            return
        for row, number in enumerate(self._kept["items"]):
            origins, in_numpy = Origins(self.probe.sites), _NumpyErrors(self.probe)
            # A data set may work only in a worker. That costs the op, and not the rows.
            with suppress(Exception):
                with replaying.AtenOperations(origins), in_numpy.heard():
                    item = loader.collate_fn([loader.dataset[number]])
                spoilt = [tensor for tensor in tensors_in(item) if not _is_finite(tensor)]
                made = [origin for tensor in spoilt if (origin := origins.of(tensor)) and origin.op]
                for origin in [*made, *in_numpy.origins][:1] if spoilt else ():
                    self._in_items[row] = replace(origin, phase="data")


class _NumpyErrors:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self.origins: list[Origin] = []

    def heard(self) -> Any:
        numpy = sys.modules.get("numpy")
        errors = dict.fromkeys(("divide", "over", "invalid"), "log")
        return numpy.errstate(call=self, **errors) if numpy else ExitStack()

    def write(self, message: str) -> None:
        name = re.sub(r"^(true_)?divide$", "div", message.split()[-1])
        self.origins.append(Origin(0, "data", name, self._probe.sites.here()))


def _is_finite(tensor: torch.Tensor) -> bool:
    return (values := readable(tensor)) is None or all_finite(values)
