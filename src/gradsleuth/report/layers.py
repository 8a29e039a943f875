"""Measures by layer over time, as the HTML page and TensorBoard show them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training


@dataclass(frozen=True)
class ByLayer:
    # For each parameter's id, in the model's order: the value at each step that measured it.
    gradient_norm: dict[int, dict[int, float]]
    update_ratio: dict[int, dict[int, float]]
    output_spread: dict[int, dict[int, float]]
    # The share of the units after it that are dead or saturated.
    idle_share: dict[int, dict[int, float]]
    names: dict[int, str]


def by_layer(run: Run, training: Training) -> ByLayer:
    tables: defaultdict[str, dict[int, dict[int, float]]] = defaultdict(dict)
    for measure, param, step, value in sorted(_measurements(run, training), key=lambda m: m[1]):
        tables[measure].setdefault(param, {})[step] = value
    return ByLayer(
        gradient_norm=tables["gradient"],
        update_ratio=tables["update"],
        output_spread=tables["spread"],
        idle_share=tables["idle"],
        names=_names(run, {param for table in tables.values() for param in table}),
    )


def _measurements(run: Run, training: Training) -> Iterator[tuple[str, int, int, float]]:
    roots = {param.id: math.sqrt(math.prod(param.shape)) for param in run.params.values()}
    for record in training.updates:
        step = training.step_of(record.fit_step) + 1
        columns = zip(record.params, record.gradient, record.weight, record.update, strict=False)
        for param, gradient, weight, update in columns:
            if param in roots:
                yield "gradient", param, step, (gradient or 0.0) * roots[param]
            if weight:
                yield "update", param, step, update / weight
    for activations in training.activations:
        step = training.step_of(activations.fit_step) + 1
        for layer in activations.layers:
            yield "spread", layer.param, step, layer.spread
            if layer.activation:
                yield "idle", layer.param, step, layer.dead + layer.saturated


def _names(run: Run, params: set[int]) -> dict[int, str]:
    """Two models under one optimizer may both have a `0.weight`."""
    names: dict[str, int] = {}
    for param in sorted(params):
        name = (run.params[param].name if param in run.params else "") or f"tensor {param}"
        names[f"{name} #{param}" if name in names else name] = param
    return {param: name for name, param in names.items()}
