"""Charts by layer: a line each for a few layers, and a heatmap for many."""

import math
from collections.abc import Sequence
from typing import TypeVar

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.report.html.figures import Boxes, Figure, Heatmap, Lines, line, short, wants_log
from gradsleuth.report.layers import by_layer
from gradsleuth.report.text import printable

# More lines than this cannot be told apart by colour.
MAX_LINES = 6
# More rows than this are thinner than a pixel even when zoomed in.
MAX_ROWS = 1000
MAX_BOXES = 40
# Below this everywhere, the chart of idle units would be one flat colour.
MIN_IDLE_SHARE = 0.05

Table = dict[int, dict[int, float]]
Item = TypeVar("Item")


def layer_charts(run: Run, training: Training) -> dict[str, Figure | None]:
    measures = by_layer(run, training)
    names = {id_: _layer_name(name) for id_, name in measures.names.items()}
    idle = any(max(series.values()) >= MIN_IDLE_SHARE for series in measures.idle_share.values())

    def weights(table: Table) -> Table:
        """A bias or a norm's scale follows its layer, and would double the rows."""
        matrices = {
            p: s for p, s in table.items() if p in run.params and len(run.params[p].shape) > 1
        }
        return matrices or table

    return {
        "gradients": _over_time(
            "Gradient norm by layer",
            "As the optimizer received it, after any clipping.",
            weights(measures.gradient_norm),
            names,
        ),
        "updates": _over_time(
            "Update size by layer",
            "One step's change, as a share of the size of the weights.",
            weights(measures.update_ratio),
            names,
        ),
        "activations": _distributions(training, names),
        "spread": _over_time(
            "Signal by layer",
            "How much each layer's output varies between examples.",
            measures.output_spread,
            names,
        ),
        "idle": _over_time(
            "Dead or saturated units",
            "The share of each layer's units that passed almost no gradient on a batch.",
            measures.idle_share if idle else {},
            names,
            percent=True,
        ),
    }


def _layer_name(parameter: str) -> str:
    name = printable(parameter.removesuffix(".weight"))
    return f"layer {name}" if name.isdecimal() else name


def _over_time(
    title: str, caption: str, table: Table, names: dict[int, str], percent: bool = False
) -> Figure | None:
    if not table:
        return None
    if len(table) <= MAX_LINES:
        lines = [line(names[param], "layer", series.items()) for param, series in table.items()]
        # A layer that gets nothing is the news, and a log axis cannot show it.
        log = not percent and wants_log(lines) and all(any(one.y) for one in lines)
        return Lines(title=title, caption=caption, lines=lines, log_y=log, percent=percent)
    params, remark = _spaced(list(table), MAX_ROWS)
    steps = sorted({step for param in params for step in table[param]})
    values = [[short(table[param].get(step, math.nan)) for step in steps] for param in params]
    if not percent and any(0 in row for row in values):
        remark += " Blank cells are zero."
    return Heatmap(
        title=title,
        caption=caption + remark,
        layers=[names[param] for param in params],
        steps=steps,
        values=values,
        percent=percent,
    )


def _distributions(training: Training, names: dict[int, str]) -> Boxes | None:
    moments = {
        f"step {training.step_of(record.fit_step) + 1:,}": found
        for record in training.activations
        if (found := {layer.param: layer.quantiles for layer in record.layers if layer.quantiles})
    }
    if not moments:
        return None
    first, last = next(iter(moments)), next(reversed(moments))
    params, remark = _spaced(list(moments[first] | moments[last]), MAX_BOXES)
    return Boxes(
        title="Activations by layer",
        caption="Each layer's output after its activation: the quartiles, and 5% to 95%." + remark,
        layers=[names[param] for param in params],
        moments={
            moment: [[short(value) for value in moments[moment].get(p, ())] for p in params]
            for moment in (first, last)
        },
    )


def _spaced(items: Sequence[Item], limit: int) -> tuple[list[Item], str]:
    """At most `limit` items, evenly from first to last, and a remark if there were more."""
    if len(items) <= limit:
        return list(items), ""
    chosen = [items[round(index * (len(items) - 1) / (limit - 1))] for index in range(limit)]
    return chosen, f" {limit:,} of {len(items):,} layers are shown."
