"""Statistics of each weighted op and its activation on a deep step, functional ones included."""

import math
from dataclasses import dataclass

import torch
from msgspec.structs import replace

from gradsleuth.probe.events import Backward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops.graph import Made, Op, ancestry
from gradsleuth.probe.state import Probe
from gradsleuth.probe.subjects import ParamState
from gradsleuth.probe.tensors import host, readable, row_spread, sample
from gradsleuth.trace.measures import Activations, Features, Layer, Norm

_CONVOLUTIONS = frozenset(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))
_RECURRENT = {"lstm": "", "gru": "", "rnn_tanh": "tanh", "rnn_relu": "relu"}
_PRODUCTS = frozenset({"linear", "matmul", "rmatmul", "mm", "addmm"})
_WEIGHTED = _PRODUCTS | _CONVOLUTIONS | _RECURRENT.keys()
_NORMS = frozenset({"batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm"})
_RECTIFIERS = frozenset({"relu", "relu6", "gelu", "silu", "mish", "hardswish"})
_ACTIVATIONS = _RECTIFIERS | {
    "tanh",
    "sigmoid",
    "hardsigmoid",
    "leaky_relu",
    "elu",
    "selu",
    "prelu",
    "softplus",
}
# A bias, a norm, a residual and a pooling may stand between a layer and its activation.
MAX_HOPS = 4
MAX_LAYERS = 600
ELEMENTS = 1 << 14
MAX_ROWS = 64
# Beyond this share of its range, tanh or sigmoid passes under a twenty-fifth of its best slope.
SATURATED = 0.98
# The scale of the data is settled from the first few batches.
FEATURE_BATCHES = 8
REPORTED_COLUMNS = 5
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
# They are only drawn, and this many values place a box to within a few percent.
QUANTILE_ELEMENTS = 256


@dataclass(slots=True)
class _Draft:
    layer: Layer
    unit_axis: int


@dataclass(slots=True)
class _Columns:
    batches: int
    rows: int
    total: torch.Tensor
    squares: torch.Tensor


class Layers(Observer):
    name = "layers"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._drafts: dict[Made, _Draft] = {}
        self._norms: dict[Made, Norm] = {}
        self._visits: dict[object, int] = {}
        self._columns: dict[ParamState, _Columns] = {}
        self._awaiting: list[_Draft] = []

    def on_op(self, op: Op) -> None:
        if not op.made.grad or not self.probe.flow.tracing or op.output is None:
            return
        if op.name in _WEIGHTED:
            self._weighted(op, op.output)
        elif op.name in _ACTIVATIONS or _is_rectifying_clamp(op):
            self._activation(op, op.output)
        elif op.name == "batch_norm" and op.argument(5, "training") is True:
            self._batch_norm(op)

    def _is_new(self, key: object, site: int) -> bool:
        """A cell in a loop is measured once. A validation pass, from another line, apart."""
        visits = self._visits[key, site] = self._visits.get((key, site), 0) + 1
        return visits == 1 and len(self._drafts) < MAX_LAYERS

    def _weighted(self, op: Op, result: torch.Tensor) -> None:
        made = op.made
        weight = next((s for s in made.params if len(s.record.shape) >= 2), None)
        given = next((t for t in op.inputs if self.probe.registry.find(t) is None), None)
        source, output = readable(given), readable(result)
        if weight is None or source is None or output is None or output.dim() < 2:
            return
        if not self._is_new(weight, made.site) or source.dim() < 2:
            return
        unit_axis = 1 if op.name in _CONVOLUTIONS else -1
        rows = _rows(output)
        size = torch.linalg.vector_norm(rows).item() / math.sqrt(rows.numel())
        layer = Layer(
            weight.id,
            op.name,
            made.site,
            len(rows),
            row_spread(_rows(source)),
            row_spread(rows),
            size,
            quantiles=_quantiles(rows),
        )
        if activation := _RECURRENT.get(op.name):
            layer = _with_activation(layer, activation, made.site, output, unit_axis)
        draft = self._drafts[made] = _Draft(layer, unit_axis)
        if given is not None and self._is_data(given):
            self._features(weight, made.site, source, unit_axis)
        if result.dtype is torch.float16:
            result.register_hook(lambda grad: self._half_gradient(draft, grad))

    def _is_data(self, tensor: torch.Tensor) -> bool:
        made = self.probe.flow.made(tensor)
        return not tensor.requires_grad and (
            made is None or not any(m.params or m.source for m in ancestry(made))
        )

    def _half_gradient(self, draft: _Draft, grad: torch.Tensor | None) -> None:
        try:
            if (values := readable(grad)) is not None and self.probe.backward is not None:
                sizes = host(sample(values)).abs()
                typical = sizes[sizes > 0].median().item() if sizes.any() else 0.0
                draft.layer = replace(draft.layer, half_gradient=typical)
        except Exception as error:
            self.probe.fail(self.name, error)

    def _activation(self, op: Op, result: torch.Tensor) -> None:
        made, normalised = op.made, False
        for _ in range(MAX_HOPS + 1):
            if not made.parents:
                return
            # Of a residual sum's two sides, the branch is the one with a layer still to finish.
            made = next(
                (p for p in made.parents if p in self._drafts or p.name in _NORMS), made.parents[0]
            )
            normalised = normalised or made.name in _NORMS
            if made in self._drafts or made.name in _ACTIVATIONS or made.name in _WEIGHTED:
                break
        draft, output = self._drafts.get(made), readable(result)
        if draft is None or draft.layer.activation or output is None:
            return
        if output.dim() == len(made.shape):
            name = op.name if op.name in _ACTIVATIONS else "relu"
            site = op.made.layer_site or op.made.site
            layer = replace(draft.layer, normalised=normalised)
            draft.layer = _with_activation(layer, name, site, output, draft.unit_axis)

    def _batch_norm(self, op: Op) -> None:
        names = ("input", "running_mean", "running_var")
        given, mean, variance = (readable(op.argument(i, name)) for i, name in enumerate(names))
        made = op.made
        if given is None or mean is None or variance is None:
            return
        if not self._is_new(id(op.argument(1, "running_mean")), made.site):
            return
        count = given.numel() // given.shape[1]
        axes = [axis for axis in range(given.dim()) if axis != 1]
        own_variance, own_mean = map(host, _variance_and_mean(given, axes))
        own, running = ((v + 1e-5).sqrt() for v in (own_variance, host(variance)))
        gap = ((own_mean - host(mean)) / running).square() + (own / running - 1).square()
        self._norms[made] = Norm(made.site, made.layer_site, count, len(given), gap.mean().item())

    def _features(self, weight: ParamState, site: int, data: torch.Tensor, axis: int) -> None:
        seen = self._columns.get(weight)
        if (
            not weight.id
            or not data.is_floating_point()
            or (seen and seen.batches >= FEATURE_BATCHES)
        ):
            return
        values = _units(data, axis).double().nan_to_num(0.0, 0.0, 0.0)
        total, squares = values.sum(0), values.square().sum(0)
        if seen is None or seen.total.shape != total.shape:
            seen = _Columns(0, 0, torch.zeros_like(total), torch.zeros_like(total))
        seen = self._columns[weight] = _Columns(
            seen.batches + 1, seen.rows + len(values), seen.total + total, seen.squares + squares
        )
        sizes = (seen.squares / seen.rows).sqrt()
        spreads = (sizes.square() - (seen.total / seen.rows).square()).clamp(min=0).sqrt()
        largest = sizes.argsort(descending=True)[:REPORTED_COLUMNS]
        varying = spreads[spreads > 0]
        record = Features(
            param=weight.id,
            site=site,
            rows=seen.rows,
            count=len(sizes),
            typical_spread=varying.median().item() if len(varying) else 0.0,
            columns=tuple(largest.tolist()),
            sizes=tuple(sizes[largest].tolist()),
            spreads=tuple(spreads[largest].tolist()),
        )
        self.probe.recorder.update((Features, weight.id), lambda: record)

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        if not self._visits and not any(made.params for _, made in self.probe.flow.ops):
            return
        made = self.probe.flow.made(loss)
        used = set(ancestry(made, follow=lambda m: m.grad)) if made is not None else set()
        self._awaiting = [draft for op, draft in self._drafts.items() if op in used]
        norms = tuple(norm for op, norm in self._norms.items() if op in used)
        backward.activations = Activations(0, 0, (), norms)
        self._drafts, self._norms, self._visits = {}, {}, {}

    def after_backward(self, backward: Backward) -> None:
        if self._awaiting and backward.activations is not None:
            layers = tuple(draft.layer for draft in self._awaiting)
            backward.activations, self._awaiting = replace(backward.activations, layers=layers), []

    def after_step(self, step: Step) -> None:
        if step.deep and not step.fit.pace.muted:
            found = (b.activations for b in step.backwards if b.activations is not None)
            if (first := next(found, None)) is not None:
                self.probe.write(replace(first, fit=step.fit.id, fit_step=step.fit.steps))


def _variance_and_mean(tensor: torch.Tensor, axes: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
    if not tensor.is_cpu or tensor.element_size() < 4:
        return torch.var_mean(tensor, axes, correction=0)
    # On a CPU `var_mean` is not vectorised, and costs more than the layer does.
    mean = tensor.mean(axes, keepdim=True)
    return (tensor - mean).square_().mean(axes), mean.reshape(-1)


def _is_rectifying_clamp(op: Op) -> bool:
    floor = op.argument(1, "min")
    return (
        op.name in ("clamp", "clamp_min", "clip")
        and isinstance(floor, int | float)
        and floor == 0
        and op.argument(2, "max") is None
    )


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    """A matrix with a row per sample, and an even choice of the other positions as columns."""
    rows = tensor[:MAX_ROWS]
    if len(rows) == 1 and rows.dim() > 2:
        rows = rows[0, :MAX_ROWS]
    rows = rows.reshape(len(rows), -1)
    return host(rows[:, :: rows.numel() // ELEMENTS | 1])


def _units(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    """A matrix with a column per unit or channel, and samples and positions as rows."""
    keep = max(4 * ELEMENTS * len(tensor) // tensor.numel(), 2)
    units = tensor[:keep].movedim(axis, -1).reshape(-1, tensor.shape[axis])
    return host(units[:: units.numel() // (8 * ELEMENTS) | 1])


def _quantiles(tensor: torch.Tensor) -> tuple[float, ...]:
    values = sorted(filter(math.isfinite, sample(tensor, QUANTILE_ELEMENTS).tolist()))
    return tuple(values[int(share * len(values))] for share in QUANTILES) if values else ()


def _with_activation(layer: Layer, name: str, site: int, output: torch.Tensor, axis: int) -> Layer:
    dead = saturated = 0.0
    if name in _RECTIFIERS:
        # The smooth ones never reach zero, but far to the left they are as flat.
        floor = 0.0 if name.startswith("relu") else 1e-3
        peaks = _units(output, axis).abs().amax(0)
        dead = (peaks <= floor).sum().item() / len(peaks)
    elif name in ("tanh", "sigmoid", "hardsigmoid"):
        values = host(sample(output, ELEMENTS))
        centred = values if name == "tanh" else 2 * values - 1
        saturated = (centred.abs() > SATURATED).sum().item() / len(values)
    layer = replace(layer, quantiles=_quantiles(output))
    return replace(layer, activation=name, activation_site=site, dead=dead, saturated=saturated)
