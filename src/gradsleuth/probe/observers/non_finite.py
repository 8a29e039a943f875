"""Dates the first NaN or Inf, and names the op that made it.

A forward pass leaves its evidence in the graph, which is still whole when the loss is read. A
backward pass leaves none, so the few ops that can make a NaN there are watched on every step.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from msgspec.structs import replace

from gradsleuth.probe.backlog import Backlog
from gradsleuth.probe.data.rows import main_input
from gradsleuth.probe.events import Backward, Call, Forward, Glimpse, Loss, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops import hazards
from gradsleuth.probe.ops.graph import Made
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import Fit, LoaderState
from gradsleuth.probe.tensors import Number, all_finite, floats, gradient_values, readable
from gradsleuth.trace.loop import NonFinite

MAX_REPORTS = 8
# Sampled steps read the losses left on a device. This bounds a loop that has none.
MAX_UNREAD = 1 << 16
MAX_PASSES_PER_STEP = 256
REPORTED_INDICES = 8
# A gradient no larger than a bias may be kept for one step longer than the script keeps it.
KEPT_ELEMENTS = 1 << 14
NEAR_INPUT = 6


@dataclass(slots=True)
class _Pass:
    """One backward pass, with sums that a NaN or Inf would show in."""

    step: int
    site: int
    loss: Number | None
    batch: int = -1
    loader: int = 0
    # Per watched op, in the order in which they ran: the gradient that came in and that went out.
    watched: list[tuple[hazards.Hazard, Number, Number]] = field(default_factory=list)
    gradient: torch.Tensor | None = None
    step_site: int = 0
    fit: Fit | None = None

    @property
    def when(self) -> NonFinite:
        return NonFinite(self.step, "unknown", self.site, batch=self.batch, loader=self.loader)


class FirstNonFinite(Observer):
    name = "non-finite"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._maps: dict[int, hazards.GraphMap] = {}
        self._outlines: dict[int, int] = {}
        self._unread: list[_Pass] = []
        # The passes of the latest step, and of the one under way, whose losses were finite.
        self._stepped: list[_Pass] = []
        self._current: list[_Pass] = []
        self._data: dict[str, tuple[int, torch.Tensor]] = {}
        self._sites: dict[str, int] = {}
        # How each was made, on the latest deep step.
        self._made: dict[str, Made | None] = {}
        self._forward: Forward | None = None
        self._output: torch.Tensor | None = None
        # That of the parameter near the input, at the step before.
        self._last_gradient: torch.Tensor | None = None
        self._reports = 0
        self._lost = False

    def before_forward(self, forward: Forward, call: Call) -> None:
        if forward.grad and call.input is not None and not call.input.requires_grad:
            self._data["inputs"], self._forward = (forward.site, call.input), forward

    def after_forward(self, forward: Forward, call: Call) -> None:
        if forward.grad:
            output = readable(call.output)
            self._output = output if output is not None and self.probe.can_read(output) else None

    def on_loss(self, loss: Loss) -> None:
        if loss.prediction.requires_grad and not loss.target.requires_grad:
            self._data["targets"] = (loss.site, loss.target)

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        forward = self._forward
        if backward.deep and self.probe.flow.ops:
            self._map(backward.site, loss)
            self._made = {
                role: self.probe.flow.made(data) for role, (_, data) in self._data.items()
            }
        loader, batch = (forward.loader, forward.batch) if forward else (None, -1)
        self._check(backward, loss, loader, batch)

    def on_unwatched_backward(self, glimpse: Glimpse) -> None:
        value, local = glimpse.backward.value, self.probe.local
        if type(value) is float and not math.isfinite(value):
            self._recall(glimpse)
        self._check(glimpse.backward, glimpse.loss, local.loader, local.batch)

    def _recall(self, glimpse: Glimpse) -> None:
        """Take the batch for one that came by the lines of the last watched step."""
        inputs = (main_input(args[1:], kwargs) for args, kwargs in glimpse.calls.values())
        given = next((data for data in inputs if data is not None and not data.requires_grad), None)
        labels = glimpse.labels()
        for role, data in (("inputs", given), ("targets", labels.target if labels else None)):
            if data is not None and not data.requires_grad:
                self._data[role] = (self._sites.get(role, glimpse.backward.site), data)

    def _check(
        self, backward: Backward, loss: torch.Tensor, loader: LoaderState | None, batch: int
    ) -> None:
        probe, value = self.probe, backward.value
        entry = _Pass(probe.step, backward.site, value, batch, loader.record.id if loader else 0)
        if self._unread and (type(value) is float or len(self._unread) >= MAX_UNREAD):
            self._read()
        if not isinstance(value, float):
            self._unread.append(entry)
        elif math.isfinite(value):
            self._lost = False
        else:
            self._report(lambda: self._explain(entry, loss, value))
        if self._data:
            self._sites |= {role: site for role, (site, _) in self._data.items()}
            self._data = {}
        self._output = None
        self._current.append(entry)
        del self._current[:-MAX_PASSES_PER_STEP]
        known = self._maps.get(backward.site)
        # GradScaler overflows on purpose, and skips that step.
        if known is not None and known.hazards and not backward.scaled and not self._lost:
            for hazard, node in known.nodes_in(loss, guarded=probe.awake):
                node.register_hook(self._watcher(entry, hazard))

    def _map(self, site: int, loss: torch.Tensor) -> None:
        """The same ops make the same graph, and mapping it is a tenth of a deep step's cost."""
        ops = self.probe.flow.ops
        first = ops[0][0]
        outline = hash(tuple((n - first, op.name, op.site, op.shape) for n, op in ops))
        if self._outlines.get(site) != outline:
            self._outlines[site], self._maps[site] = outline, hazards.GraphMap.of(loss, ops)

    def _watcher(self, entry: _Pass, hazard: hazards.Hazard) -> Any:
        def watch(outgoing: Any, incoming: Any) -> None:
            try:
                entry.watched.append((hazard, _total(incoming), _total(outgoing)))
            except Exception as error:
                self.probe.fail(self.name, error)

        return watch

    def after_step(self, step: Step) -> None:
        if not self._current:
            return
        self._stepped, self._current = self._current, []
        last = self._stepped[-1]
        last.fit, last.step_site = step.fit, step.site
        # A NaN in backward spreads towards the input, so the first layer's gradient shows it.
        if step.sampled:
            reached = [
                s
                for s in step.fit.params[:NEAR_INPUT]
                if getattr(s.tensor(), "grad", None) is not None
            ]
            if reached:
                smallest = min(reached, key=lambda s: math.prod(s.record.shape))
                small = math.prod(smallest.record.shape) <= KEPT_ELEMENTS
                step.fit.near_input = smallest if small else None
        param = state.tensor() if (state := step.fit.near_input) else None
        if param is None or (grad := param.grad) is None:
            return
        # One that each step replaces can be kept as it is, and summed only if it is asked for.
        replaced, self._last_gradient = grad is not self._last_gradient, grad
        if (
            type(grad) is torch.Tensor
            and replaced
            and type(last.loss) is float
            and not grad.requires_grad
        ):
            last.gradient = grad
        elif (values := gradient_values(param)) is not None:
            last.gradient = values.sum()

    def wants_glimpses(self) -> bool:
        maps = self._maps.values()
        return self._lost or any(not hazard.guarded for known in maps for hazard in known.hazards)

    def on_plain_steps(self, backlog: Backlog) -> None:
        fit, local, steps = backlog.fit, self.probe.local, backlog.steps
        loader = local.loader.record.id if local.loader else 0

        def passes(offset: int, losses: list[Number], batch: int) -> list[_Pass]:
            found = [
                _Pass(self.probe.step + offset, backlog.site, v, batch, loader) for v in losses
            ]
            self._unread += [] if backlog.at_hand else found
            return found

        for offset, (losses, batch, _, grad) in enumerate(steps):
            # One that is cleared in place no longer says what it was.
            replaced, self._last_gradient = grad is not self._last_gradient, grad
            # Losses that were at hand are known to be finite, so only the last step can matter.
            if not backlog.at_hand or offset == len(steps) - 1:
                self._stepped = passes(offset, losses, batch)
                last = self._stepped[-1]
                last.fit, last.step_site = fit, fit.step_site
                last.gradient = readable(grad) if replaced else None
        self._current = passes(len(steps), backlog.losses, local.batch)

    def on_swap(self) -> None:
        self._stepped, self._last_gradient = [], None

    on_unwatched_step = after_step

    def on_error(self, phase: str, error: BaseException, subject: Any) -> None:
        # BCELoss refuses a NaN, so that backward is never reached.
        prediction = readable(subject.prediction) if isinstance(subject, Loss) else None
        if prediction is not None and not all_finite(prediction):
            entry = _Pass(self.probe.step, subject.site, None)
            self._report(lambda: self._explain(entry, subject.prediction, math.nan))

    def on_finish(self) -> None:
        self._read()
        if not self._lost and self._stepped and self._broken_weight(self._stepped[-1].fit):
            self._report(lambda: self._blame_step(self._stepped))

    def _report(self, find: Any) -> None:
        if not self._lost and self._reports < MAX_REPORTS:
            self._reports += 1
            self.probe.write(find())
            self.probe.recorder.hurry()
        self._lost = True

    def _read(self) -> None:
        """Go through the passes whose losses were left on their device."""
        unread, self._unread = self._unread, []
        losses = floats([entry.loss for entry in unread])
        for index, entry in enumerate(unread):
            if entry.loss is not None and not math.isfinite(losses[index]):
                before = unread[max(index - 1, 0) : index]
                self._report(lambda: self._blame_backward(before) or entry.when)  # noqa: B023
                return

    def _explain(self, entry: _Pass, output: torch.Tensor, value: float) -> NonFinite:
        if self._stepped and self._broken_weight(self._stepped[-1].fit) is not None:
            return self._blame_step(self._stepped)
        fits = [fit for fit in self.probe.fits.live if fit.id]
        found = replace(entry.when, value=_name(value), fit=fits[-1].id if fits else 0)
        known = self._maps.get(found.site) or next(iter(self._maps.values()), hazards.GraphMap())
        if self.probe.flow.ops:
            known = hazards.GraphMap.of(output, self.probe.flow.ops)
        origin = known.first_non_finite(
            output, self._output is not None and all_finite(self._output)
        )
        if origin is not None and origin.data is None:
            found = replace(found, phase="forward", op=origin.op, site=origin.site or found.site)
            if origin.certain:
                return found
        suspects = dict(self._data)
        if origin is not None and origin.data is not None:
            role, given = origin.role, self._data.get(origin.role)
            fresh = given is None or (data := readable(given[1])) is None or all_finite(data)
            suspects = {role: (origin.site or found.site, origin.data) if fresh else suspects[role]}
        for role, (site, tensor) in suspects.items():
            if (data := readable(tensor)) is not None and not all_finite(data):
                maker = hazards.spoiler_of(self.probe.flow.made(tensor) or self._made.get(role))
                op, line = (maker.name, maker.site) if maker else ("", 0)
                found = replace(found, phase="data", site=site, role=role, op=op, origin_site=line)
                return _in_data(found, data)
        return found

    def _broken_weight(self, fit: Fit | None) -> int | None:
        for state in fit.params if fit is not None else ():
            if (weight := readable(state.tensor())) is not None and not all_finite(weight):
                return state.id
        return None

    def _blame_step(self, passes: list[_Pass]) -> NonFinite:
        last = passes[-1]
        found = self._blame_backward(passes) or replace(
            last.when, phase="step", site=last.step_site, op=last.fit.kind if last.fit else ""
        )
        param = self._broken_weight(last.fit) or 0
        return replace(found, fit=last.fit.id if last.fit else 0, param=param)

    def _blame_backward(self, passes: list[_Pass]) -> NonFinite | None:
        for entry in passes:
            found = replace(entry.when, phase="backward")
            for hazard, incoming, outgoing in entry.watched:
                if math.isfinite(float(incoming)) and not math.isfinite(value := float(outgoing)):
                    site = hazard.site or found.site
                    return replace(found, op=hazard.op, site=site, value=_name(value))
            if entry.gradient is not None and not math.isfinite(entry.gradient.sum().item()):
                return found
        return None


def _total(gradients: Any) -> Number:
    values = [g.sum(dtype=torch.float32) for t in gradients if (g := readable(t)) is not None]
    return sum(values[1:], values[0]) if values else 0.0


def _name(value: float) -> str:
    return "nan" if math.isnan(value) else "inf"


def _in_data(found: NonFinite, data: torch.Tensor) -> NonFinite:
    bad = ~data.isfinite().cpu()
    places = bad.nonzero() if bad.dim() else bad.new_zeros(1, 1, dtype=torch.long)
    rows, columns = (places[:, axis].unique()[:REPORTED_INDICES].tolist() for axis in (0, -1))
    return replace(
        found,
        value="nan" if data.isnan().any() else "inf",
        rows=tuple(rows),
        columns=tuple(columns) if data.dim() > 1 else (),
    )
