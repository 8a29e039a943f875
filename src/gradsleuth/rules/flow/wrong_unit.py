import ast
import math
import re
from collections.abc import Iterator

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, flow_rule, lead
from gradsleuth.rules.rule import Mending, finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit

# A schedule's factor comes near 1 at some time, and a rate stays below this.
MAX_RATE = 0.11
# Where each takes a share that is dropped. Above this, it is more likely the share that is kept.
_SHARES = {"Dropout": 0, "Dropout1d": 0, "Dropout2d": 0, "dropout": 1}
MAX_SHARE = 0.65
# Angles in degrees reach at least this.
MIN_DEGREES = 45
_SIGNED = re.compile(
    r"(?i)^(soft_?margin|hinge_?embedding|cosine_?embedding|margin_?ranking)_?loss"
)
_ANGLE = re.compile(r"deg|angle|head|bearing|direction|azimuth|theta|lat|lon|wind|yaw|pitch", re.I)


@flow_rule(
    subject=lambda flow: flow.used_as("input"),
    absent="no model was given a batch by traced code",
    explains=("lr-collapsed",),
    mending=Mending(changes_data=True),
)
def wrong_unit(flow: Flow) -> Iterator[Lead]:
    """A number is given in another unit than the one that is expected.

    `LambdaLR` multiplies the optimizer's rate by what its function returns, so a function that
    returns a rate squares it. Dropout takes the share that is dropped, and not the one that is
    kept. `sin` and `cos` take radians. A margin loss takes labels of -1 and 1.

    It is reported only if the edit makes the model clearly better.

    ```diff
    - scheduler = LambdaLR(optimizer, lambda step: peak * decay(step))
    + scheduler = LambdaLR(optimizer, decay)
    ```
    """
    for mechanism in (_rates_as_factors, _shares_kept, _degrees, _unsigned):
        yield from mechanism(flow)


def _results(flow: Flow, function: ast.expr) -> list[ast.expr]:
    """What a function returns: one that is written here, named here, or made by a call here."""
    if isinstance(function, ast.Lambda):
        return [function.body]
    name = tree.called(function) or tree.last_name(function)
    assigned = [a.value for a in flow.code.find(ast.Assign) if tree.last_name(a.targets[0]) == name]
    defined = [one for one in flow.code.find(ast.FunctionDef) if one.name == name]
    returned = [r.value for one in defined for r in tree.find(one, ast.Return) if r.value]
    lambdas = [one.body for one in (*assigned, *returned) if isinstance(one, ast.Lambda)]
    return [*lambdas, *returned]


def _rates_as_factors(flow: Flow) -> Iterator[Lead]:
    for call in flow.calls("LambdaLR"):
        function = tree.argument(call, 1, "lr_lambda")
        optimizer = flow.first(tree.argument(call, 0, "optimizer"))
        if function is None or optimizer is None:
            continue
        results = _results(flow, function)
        values = [v for node in results for v in flow.at(node) if v.look.kind == "number"]
        literals = [abs(tree.number(node) or 0) for node in results]
        peak = max([*literals, *(value.look.high or 0 for value in values)], default=0)
        rate = ops.number(optimizer.origin, tree.argument(optimizer.origin.node, 1, "lr"))
        if not values or not 0 < peak < MAX_RATE or (rate or 0) > MAX_RATE:
            continue
        place = max(values, key=lambda value: value.look.high or 0).node
        base = f'{tree.atom(optimizer.node)}.defaults["lr"]'
        if isinstance(function, ast.Lambda):
            change = Replace(place, f"{tree.atom(place)} / {base}")
        else:
            change = Replace(function, f"lambda step: {tree.atom(function)}(step) / {base}")
        found = finding(
            "error",
            "this gives a rate where `LambdaLR` wants a factor",
            flow.span(place, f"at most {peak:.3g}"),
            flow.span(call, "multiplies the optimizer's rate by it"),
            seen=f"the rate is never above {peak:.3g} times that of the optimizer",
            help="divide by the optimizer's rate",
            factor=peak,
        )
        yield lead(found, LIKELY, [edit("divide by the optimizer's rate", change)])


def _shares_kept(flow: Flow) -> Iterator[Lead]:
    shares = {
        node: share
        for value in ops.named(flow, *_SHARES)
        if not ops.is_layer_call(value)
        if (node := tree.argument(value.node, _SHARES[ops.name_of(value)], "p"))
        if MAX_SHARE < (share := ops.number(value, node) or 0) < 1
    }
    for node, share in list(shares.items())[:1]:
        found = finding(
            "error",
            f"this drops {share:.0%} of the units",
            *map(flow.span, shares),
            seen="dropout takes the share that is dropped, and not the share that is kept",
            help=f"use {1 - share:.2g}",
        )
        changes = (Replace(one, f"1 - {tree.atom(one)}") for one in shares)
        odds = LIKELY if "keep" in tree.text(node).lower() else POSSIBLE
        yield lead(found, odds, [edit("drop the rest instead", *changes)])


def _signs_wanted(flow: Flow) -> Iterator[Value]:
    """The labels of torch's margin losses, and those of `1 - labels * output`."""
    for value in filter(flow.behind_loss.__contains__, ops.computed(flow)):
        arrays, name = ops.arrays_in(value), ops.name_of(value)
        if _SIGNED.match(name):
            yield from arrays[-1:]
        elif (
            name == "Sub" and len(arrays) == 1 and arrays[0].node is getattr(value.node, "right", 0)
        ):
            is_hinged = any(ops.name_of(u).lower() in ("clamp", "relu") for u in ops.users(value))
            if is_hinged and ops.name_of(product := arrays[0].origin) == "Mult":
                yield from ops.arrays_in(product)


def _unsigned(flow: Flow) -> Iterator[Lead]:
    for labels in _signs_wanted(flow):
        look = labels.look
        if not look.grad and (look.low, look.high, look.distinct) == (0, 1, 2):
            found = finding(
                "error",
                "this margin loss is given labels of 0 and 1, and wants -1 and 1",
                flow.span(labels.node),
                seen="the rows with a label of 0 are not pushed to their own side",
                help="map the labels to -1 and 1",
            )
            change = Replace(labels.node, f"2 * {tree.atom(labels.node)} - 1")
            yield lead(found, LIKELY, [edit("map the labels to -1 and 1", change)])


def _degrees(flow: Flow) -> Iterator[Lead]:
    angles = [
        angle
        for value in ops.named(flow, "sin", "cos")
        if (angle := ops.subject(value)) and angle.is_array and not angle.look.grad
        if MIN_DEGREES < max(abs(angle.look.low or 0), angle.look.high or 0) <= 360
        if not isinstance(angle.node, ast.BinOp) and ops.name_of(angle.origin) != "Mult"
        if _ANGLE.search(tree.text(angle.node)) and not ops.is_simulated(value.node)
    ]
    for angle in angles[:1]:
        found = finding(
            "error",
            "this angle is in degrees, and is taken for radians",
            *(flow.span(one.node) for one in angles),
            seen=f"it runs from {angle.look.low:.3g} to {angle.look.high:.3g}, and a full turn is "
            f"{math.tau:.3g}",
            help="convert it to radians",
        )
        changes = (Replace(one.node, f"{tree.atom(one.node)} * (math.pi / 180)") for one in angles)
        yield lead(found, LIKELY, [edit("convert to radians", *changes)])
