import ast
import itertools
from collections.abc import Iterator

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.broadcasts import misaligned
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.layout import indices, layout, rows_axis, subscripts
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, UNLIKELY, Lead, flow_rule, lead
from gradsleuth.rules.flow.sequence_layers import along_the_rows
from gradsleuth.rules.rule import Mending, finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Keyword, Replace, edit
from gradsleuth.trace.experiments import Dependence

_MIXING = ("softmax", "log_softmax", "normalize", "cumsum", "cumprod", "flip", "cosine_similarity")
_STATISTICS = ("mean", "std", "var", "norm", "sum", "max", "min", "amax", "amin")


@flow_rule(
    subject=lambda flow: flow.used_as("input"),
    absent="no model was given a batch by traced code",
    explains=("batch-mixing", "labels-misaligned", "input-ignored"),
    mending=Mending(changes_data=True),
    checklist="outputs and shapes",
)
def wrong_axis(flow: Flow) -> Iterator[Lead]:
    """An operation works along another axis than the one that it is meant for.

    Each axis is followed from the batch to the loss. Suspect are a softmax, a norm, a flip, an
    index or a recurrent layer that runs along the rows; attention weights that are normalised
    along one axis and summed along another; and a mask, a statistic or a table of positions that
    is broadcast along the wrong axis.

    It is reported only if the edit makes the model clearly better.

    ```diff
    - weights = scores.softmax(dim=0)
    + weights = scores.softmax(dim=1)
      pooled = (weights * states).sum(dim=1)
    ```
    """
    places = set()
    for one in itertools.chain(
        _summed_otherwise(flow),
        _time_major(flow),
        misaligned(flow),
        _along_rows(flow),
        _softmax_layers(flow),
        _row_picked(flow),
        _rows_standardised(flow),
    ):
        if (place := (one.finding.file, one.finding.line)) not in places:
            places.add(place)
            yield one


def _summed_otherwise(flow: Flow) -> Iterator[Lead]:
    for value in ops.named(flow, "sum", "einsum", *ops.PRODUCTS):
        for weights, summed in _weighted_sums(value):
            axes = layout(flow, weights)
            if summed >= len(axes) or (mark := axes[summed].weights) is None:
                continue
            softmax, meant = mark
            own = ops.along(softmax)
            is_unsummed = any(axis.weights == (softmax, at) for axis in axes for at in own)
            if is_unsummed and meant not in own and not axes[summed].is_rows:
                found = finding(
                    "error",
                    "these weights are normalised along one axis and summed along another",
                    flow.span(softmax.node, f"sums to 1 along axis {own[0]} of {softmax.shape}"),
                    flow.span(value.node, f"sums along their axis {meant}"),
                    seen="the weights of one weighted sum do not add up to 1",
                    help=f"take the softmax along axis {meant}",
                )
                change = ops.with_axis(softmax, meant)
                yield lead(found, LIKELY, [edit(f"normalise along axis {meant}", change)])


def _weighted_sums(value: Value) -> Iterator[tuple[Value, int]]:
    """Each factor of a sum of products, with the axis that is summed."""
    name, arrays = ops.name_of(value), ops.arrays_in(value)
    if name == "sum" and arrays and len(axes := ops.along(value)) == 1:
        factors = ops.arrays_in(product := arrays[0].origin)
        if ops.name_of(product) == "Mult" and len(factors) == 2 and len(product.shape) > 2:
            yield product, axes[0]
    elif name == "einsum":
        inputs, output = subscripts(value)
        for letters, array in zip(inputs, arrays, strict=False):
            yield from ((array, at) for at, letter in enumerate(letters) if letter not in output)
    elif name != "sum" and len(arrays) == 2 and min(len(a.shape) for a in arrays) > 1:
        yield arrays[0], len(arrays[0].shape) - 1
        yield arrays[1], len(arrays[1].shape) - 2


def _time_major(flow: Flow) -> Iterator[Lead]:
    wrong = along_the_rows(flow)
    # Where an experiment has proven the mixing, `batch-mixing` reports the layer.
    if any(test.test == "batch-mixing" and test.failed for test in flow.run.all(Dependence)):
        return
    changes = {node: Keyword(node, "batch_first", str(not it[2])) for node, it in wrong.items()}
    for node, (call, given, rows) in wrong.items():
        setting = f"`batch_first={not rows}`"
        found = finding(
            "error",
            f"this `{tree.called(node)}` runs along the rows of the batch",
            flow.span(node, f"takes axis {rows} for the sequence"),
            flow.span(call.node, f"is given {given.shape}, with the rows on axis {rows}"),
            seen="each row's output depends on the other rows, and not on its own other steps",
            help=f"pass {setting}",
        )
        edits = [edit(f"pass {setting}", *some) for some in (changes.values(), [changes[node]])]
        yield lead(found, LIKELY, edits)


def _along_rows(flow: Flow) -> Iterator[Lead]:
    suspects = [
        (value, source, rows)
        for value in ops.named(flow, *_MIXING, *_STATISTICS)
        if (source := ops.subject(value)) and len(source.shape) > 1
        if (rows := rows_axis(flow, source)) is not None and ops.along(value) == [rows]
        if value.node in flow.nodes_behind_loss
        if ops.name_of(value) in _MIXING or source.look.grad or source.made.run > 1
    ]
    for value, source, rows in suspects:
        name = ops.name_of(value)
        found = finding(
            "error",
            f"this `{name}` runs along the rows of the batch",
            flow.span(value.node, f"axis {rows} of {source.shape} holds the rows"),
            seen="each row's result depends on the rows that happen to share its batch",
            help="name the axis of the features or of the sequence",
        )
        # A mean and its deviation go together.
        alike = [other for other, its, _ in suspects if its.origin is source.origin]
        others = [at for at, size in enumerate(source.shape) if at != rows and size > 1]
        edits = [
            edit(f"work along axis {at}", *(c for v in alike for c in _moved(v, at)))
            for at in reversed(others)
        ]
        yield lead(found, LIKELY if name in _MIXING else POSSIBLE, edits)


def _moved(value: Value, axis: int) -> Iterator[Replace | Keyword]:
    """A statistic that is broadcast back has to keep its axis, once that is not the first."""
    change, source = ops.with_axis(value, axis), ops.subject(value)
    assert isinstance(change, Replace | Keyword) and isinstance(value.node, ast.Call) and source
    yield change
    is_broadcast = any(user.shape == source.shape for user in _uses(value))
    if axis and is_broadcast and len(value.shape) < len(source.shape):
        yield Keyword(value.node, "keepdim" if value.look.kind == "tensor" else "keepdims", "True")


def _uses(value: Value) -> list[Value]:
    """Also after an epsilon has been added."""
    return [one for user in ops.users(value) for one in (user, *ops.users(user))]


def _softmax_layers(flow: Flow) -> Iterator[Lead]:
    for layer in ops.named(flow, "Softmax", "LogSoftmax"):
        axis = tree.argument(layer.node, 0, "dim")
        if layer.look.kind == "module" and axis and ops.number(layer, axis) == 0:
            found = finding(
                "error",
                "this softmax runs along the rows of the batch",
                flow.span(layer.node),
                seen="axis 0 holds the rows, so each row's result depends on the others",
                help="name the axis of the classes or of the sequence",
            )
            edits = (edit(f"normalise along axis {at}", Replace(axis, at)) for at in ("1", "-1"))
            yield lead(found, POSSIBLE, edits)


def _row_picked(flow: Flow) -> Iterator[Lead]:
    for value in ops.computed(flow):
        source = ops.subject(value)
        if not isinstance(value.node, ast.Subscript) or source is None or not value.look.grad:
            continue
        rows = rows_axis(flow, source)
        index = dict(indices(value.node, len(source.shape))).get(rows)
        if rows not in (0, 1) or len(source.shape) < 3 or tree.number(index) not in (0, -1):
            continue
        assert index is not None
        code = f"{tree.atom(source.node)}[{'' if rows else ':, '}{tree.text(index)}]"
        found = finding(
            "error",
            "this picks one row of the batch, and not one step of each row",
            flow.span(value.node, f"axis {rows} of {source.shape} holds the rows"),
            seen="the other rows of the batch are dropped here",
            help=f"use `{code}`",
        )
        if value.node in flow.nodes_behind_loss:
            yield lead(found, LIKELY, [edit(f"use `{code}`", Replace(value.node, code))])


def _rows_standardised(flow: Flow) -> Iterator[Lead]:
    """A table's columns have units of their own, so that a row's mean means nothing."""
    statistics = [
        value
        for value in ops.named(flow, "mean", "std", "min", "max")
        if (table := ops.subject(value)) and len(table.shape) == 2 and not table.look.grad
        if table.shape[0] > table.shape[1] and ops.along(value) == [1] and len(value.shape) == 2
        if any(ops.name_of(use) in ("Sub", "Div") for use in _uses(value))
    ]
    if len({ops.name_of(value) for value in statistics}) > 1:
        found = finding(
            "error",
            "each row is standardised by itself, and not each column",
            *(flow.span(value.node, "one figure for each row") for value in statistics[:2]),
            seen="the columns keep their unequal scales, and each row loses its own level",
            help="take the statistics along axis 0, from the training rows",
        )
        changes = (ops.with_axis(value, 0) for value in statistics)
        yield lead(found, UNLIKELY, [edit("standardise each column", *changes)])
