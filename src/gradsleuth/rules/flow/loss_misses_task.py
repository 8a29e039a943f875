import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, flow_rule, lead
from gradsleuth.rules.rule import Mending, finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit, set_argument

_SAME = ops.PERMUTATIONS | ops.RESHAPES | ops.COPIES
_COMPARING = ("cosine_similarity", "pairwise_distance", "cdist", "mse_loss", "MSELoss", "Sub")
_POSITIVE = ("softplus", "Softplus", "exp", "relu", "ReLU", "abs")
_COUNTS = ("bincount", "value_counts")
# A mean over fewer elements of a row than this hardly changes the balance.
MIN_ELEMENTS = 16
# A term with a smaller weight has been balanced on purpose.
MIN_WEIGHT = 0.5
# Weights follow from their counts within so many operations.
_NEAR = 6


@flow_rule(
    subject=lambda flow: flow.used_as("loss"),
    absent="no loss was computed by traced code",
    explains=("input-ignored", "class-imbalance"),
    mending=Mending(changes_loss=True),
)
def loss_misses_task(flow: Flow) -> Iterator[Lead]:
    """The loss can be made small without doing the task.

    One of two towers is compared with itself. Or one term is a mean over a row's elements and the
    other a sum, which drowns it. Or the classes' weights favour those that are common already.
    Or a loss that takes the logarithm of a rate is given the rate.

    It is reported only if the edit makes the model clearly better.

    ```diff
    - logits = text @ text.T
    + logits = text @ image.T
    ```
    """
    for mechanism in (_self_compared, _drowned, _weights_inverted, _rates_for_logs):
        yield from mechanism(flow)


def _self_compared(flow: Flow) -> Iterator[Lead]:
    pairs = []
    for value in ops.named(flow, *ops.PRODUCTS, *_COMPARING):
        sides = ops.arrays_in(value)
        if len(sides) != 2 or not value.look.grad or value not in flow.behind_loss:
            continue
        left, right = (ops.back_through(side, _SAME) for side in sides)
        names = [
            n for n in tree.find(sides[1].node, ast.Name) if flow.at(n) and flow.at(n)[0].is_array
        ]
        is_itself = left is right and len(left.shape) == 2 and names
        if is_itself and (others := _siblings(flow, value, left, names[0].id)):
            pairs.append((value, names[0], others[0]))
    for *_, other in pairs[:1]:
        found = finding(
            "error",
            "this compares a value with itself",
            *(flow.span(one.node) for one, *_ in pairs),
            seen=f"each row matches itself best, whatever `{other}` is",
            help=f"compare it with `{other}`",
        )
        changes = [Replace(name, sibling) for _, name, sibling in pairs]
        edits = (edit(f"compare with `{other}`", *some) for some in (changes, changes[:1]))
        yield lead(found, POSSIBLE, edits)


def _siblings(flow: Flow, use: Value, value: Value, name: str) -> list[str]:
    """The other variables of that shape that the model gave before the use, the latest first."""
    scope, found = tree.scope(use.node), []
    for other in reversed(flow.values[: use.order]):
        if other.made.step != use.made.step:
            break
        is_alike = other.shape == value.shape and other.look.grad and other.origin is not value
        if is_alike and tree.scope(other.node) is scope:
            bound = (
                other.node
                if isinstance(other.node, ast.Name | ast.arg)
                else tree.target(other.node)
            )
            if not any(other.origin is one for one in ops.nearby(value, _NEAR)):
                found.append(getattr(bound, "id", getattr(bound, "arg", name)))
    return [one for one in found if one != name]


@dataclass(frozen=True)
class Term:
    """A scalar, by the reductions that made it."""

    reduction: Value
    shape: tuple[int, ...]
    summed: int
    weight: float


def _term(flow: Flow, value: Value) -> Term | None:
    summed, weight, reduction = 1, 1.0, None
    while True:
        value = value.origin
        name, parts = ops.name_of(value), [a for a in ops.arrays_in(value) if a.look.grad]
        if not parts:
            return None
        if "loss" in name.lower() or "entropy" in name:
            options = ops.settings(flow, value)
            how = getattr(
                tree.argument(options.node if options else None, None, "reduction"), "value", "mean"
            )
            count = math.prod(parts[0].shape) if how == "sum" else 1
            is_elementwise = all(a.shape == parts[0].shape for a in ops.arrays_in(value))
            shape = parts[0].shape if is_elementwise else parts[0].shape[:1]
            return Term(value, shape, summed * count, weight)
        if name in ("sum", "mean"):
            count = math.prod(parts[0].shape) // max(math.prod(value.shape), 1)
            summed, reduction = summed * (count if name == "sum" else 1), value
        elif len(value.shape) > 1 or len(parts) > 1:
            return Term(reduction, value.shape, summed, weight) if reduction else None
        elif isinstance(value.node, ast.BinOp) and name in ("Mult", "Div"):
            factor = value.node.left if parts[0].node is value.node.right else value.node.right
            size = abs(ops.number(value, factor) or 1)
            weight *= size if name == "Mult" else 1 / size
        value = parts[0]


def _drowned(flow: Flow) -> Iterator[Lead]:
    for value in ops.named(flow, "Add"):
        sides = [side for side in ops.arrays_in(value) if side.look.grad]
        if value.shape or len(sides) != 2 or value not in flow.behind_loss:
            continue
        for side, other in (sides, sides[::-1]):
            mean, total = _term(flow, side), _term(flow, other)
            if not mean or not total or (mean.summed, mean.weight) != (1, 1) or not total.shape:
                continue
            elements, rows = math.prod(mean.shape[1:]), mean.shape[:1]
            if elements < MIN_ELEMENTS or total.summed == 1 or total.shape[:1] != rows:
                continue
            # A sum over the rows too may have been divided by their number.
            over_rows = rows[0] if total.summed == math.prod(total.shape) else 1
            if total.weight * over_rows < MIN_WEIGHT:
                continue
            factor = round(elements * max(min(total.weight, 1) * over_rows, 1))
            node = mean.reduction.node
            found = finding(
                "error",
                "this term is a mean, and is drowned by one that is a sum",
                flow.span(node, f"a mean over {elements} elements of each row"),
                flow.span(total.reduction.node, "a sum"),
                seen=f"the sum weighs {factor} times more than if both were reduced alike",
                help="reduce both terms in the same way",
            )
            change = Replace(node, f"{tree.atom(node)} * {factor}")
            yield lead(found, LIKELY, [edit("weigh the mean as a sum", change)])


def _weights_inverted(flow: Flow) -> Iterator[Lead]:
    labels = [value.look.mean for value in flow.used_as("labels") if value.look.mean is not None]
    for node in flow.nodes(ast.Call):
        call = flow.at(node)[0]
        position = 0 if tree.called(node) == "WeightedRandomSampler" else None
        weights = call.operand(tree.argument(node, position, "weight", "weights", "pos_weight"))
        if weights is None or not weights.is_array or weights.look.grad:
            continue
        if tree.argument(node, None, "pos_weight") and labels and weights.look.high:
            is_wrong = weights.look.high < 1 and sum(labels) / len(labels) < 1 / 3
        else:
            is_wrong = _grows_with_counts(weights)
        if is_wrong:
            found = finding(
                "error",
                "these weights favour the classes that are common already",
                flow.span(_formula(weights).node),
                flow.span(node),
                seen="the rarer a class is, the less it weighs",
                help="use their reciprocals",
            )
            change = Replace(weights.node, f"1 / {tree.atom(weights.node)}")
            yield lead(found, LIKELY, [edit("use the reciprocals", change)])


def _formula(weights: Value) -> Value:
    return next((v for v in ops.nearby(weights, _NEAR) if ops.name_of(v) == "Div"), weights.origin)


def _grows_with_counts(weights: Value) -> bool:
    value: Value | None = weights.origin
    while value is not None and value.is_array and ops.name_of(value) not in _COUNTS:
        is_kept = ops.name_of(value) in ops.CASTS | ops.COPIES | {"Div"}
        source = ops.subject(value) if is_kept or isinstance(value.node, ast.Subscript) else None
        is_whole = source is not None and bool(source.shape)
        if isinstance(value.node, ast.BinOp) and source and source.node is not value.node.left:
            return False
        value = source.origin if source and is_whole else None
    return value is not None and ops.name_of(value) in _COUNTS


def _rates_for_logs(flow: Flow) -> Iterator[Lead]:
    """The Poisson loss applies `exp` itself, unless it is told not to."""
    for loss in ops.named(flow, "poisson_nll_loss", "PoissonNLLLoss"):
        given = ops.subject(loss) if loss.is_array else None
        options = ops.settings(flow, loss) if given else None
        if given is None or options is None or not isinstance(options.node, ast.Call):
            continue
        flag = tree.argument(options.node, 2 if options is loss else 0, "log_input")
        step = ops.back_through(given, _SAME | {"Add", "clamp", "clamp_min"})
        if ops.name_of(step) in _POSITIVE and (flag is None or ops.is_true(options, flag)):
            found = finding(
                "error",
                "this loss takes the logarithm of a rate, and is given the rate",
                flow.span(options.node, "this applies `exp` to its input"),
                flow.span(step.node, "which is made positive here already"),
                seen="the model learns to give the logarithm, and no rate below 1",
                help="pass `log_input=False`",
            )
            change = set_argument(options.node, flag, "log_input", "False")
            yield lead(found, LIKELY, [edit("pass `log_input=False`", change)])
