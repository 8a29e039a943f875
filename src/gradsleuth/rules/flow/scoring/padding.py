"""Positions that the training's loss leaves out, and that a figure counts."""

import ast
from collections.abc import Callable, Iterator

from gradsleuth.rules.flow.graph import Value, ancestors
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.scoring.figures import Figure
from gradsleuth.rules.flow.scoring.flaws import Flaw
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Keyword, Replace, edit
from gradsleuth.source.names import visible
from gradsleuth.trace.figures import Padding

_MESSAGE = "counts the padding, which the training leaves out"
_MASKS = ("NotEq", "ne", "Gt", "GtE", "Lt", "Invert", "BitAnd", "BitOr", "masked_select", "all")


def counted_padding(figure: Figure) -> Iterator[Flaw]:
    for pad in {int(record.label) for record in figure.flow.run.all(Padding)}:
        if figure.formula in ("loss", "perplexity"):
            yield from _in_the_loss(figure, pad)
        elif figure.formula == "accuracy":
            yield from _in_the_hits(figure, pad)


def _holds(labels: Value, pad: int) -> bool:
    return pad in (labels.look.low, labels.look.high)


def _written(figure: Figure, near: ast.AST, pad: int) -> str:
    """The script's own name for it."""
    given = (tree.argument(call, None, "ignore_index") for call in figure.flow.nodes(ast.Call))
    return next((tree.text(node) for node in given if node and visible(near, node)), str(pad))


def _is_masked(figure: Figure, labels: Value) -> bool:
    """Whether anything but the labels themselves, and a count, joins the way to the figure."""
    joined = {o for step in figure.steps for o in step.operands if o not in figure.derived}
    others = [o for o in joined if o.shape and o.node is not labels.node and o.is_array]
    return bool(others or figure.made_by(*_MASKS))


def _in_the_hits(figure: Figure, pad: int) -> Iterator[Flaw]:
    for value in figure.made_by("Eq", "eq", "accuracy_score"):
        sides = figure.sides(value)
        if sides is None or not _holds(labels := sides[1], pad):
            continue
        mask = f"{tree.atom(labels.node)} != {_written(figure, value.node, pad)}"
        counts = [call for call in _counts(figure) if _holds(call.operands[0], pad)]
        changes: list[Change] = [Replace(call.node, f"int(({mask}).sum())") for call in counts]
        place, label = value.node, f"these labels hold {pad}"
        is_masked = _is_masked(figure, labels) or any(
            operation(step.node) in _MASKS
            for step in _divisors(figure, lambda v: v.origin is labels.origin)
        )
        # A label that is no class is never hit, so only the count can be wrong.
        if not (is_masked or (counts and pad < 0)):
            changes += (Replace(side.node, f"{tree.atom(side.node)}[{mask}]") for side in sides)
        elif counts:
            place, label = counts[0].node, f"this counts the labels that are {pad} too"
        else:
            continue
        help_ = f"count only the positions where `{mask}`"
        edits = [edit("leave the padding out", *changes)]
        yield Flaw(place, _MESSAGE, label, help_, CERTAIN, edits, misleads_us=True)


def _divisors(figure: Figure, stop: Callable[[Value], bool]) -> set[Value]:
    below = [v.operands[-1] for v in figure.made_by("Div") if v.operands[-1] not in figure.derived]
    return ancestors(below, stop)


def _counts(figure: Figure) -> list[Value]:
    """The sizes of arrays that the figure is divided by."""
    found = _divisors(figure, lambda value: bool(value.shape))
    sizes = (v for v in found if operation(v.node) in ("numel", "nelement") and v.operands)
    return list({value.node: value for value in sizes}.values())


def _in_the_loss(figure: Figure, pad: int) -> Iterator[Flaw]:
    for value in figure.made_by("cross_entropy", "nll_loss"):
        node, sides = value.node, figure.sides(value)
        if not isinstance(node, ast.Call) or sides is None or not _holds(sides[1], pad):
            continue
        if node in figure.flow.nodes_behind_loss or value.shape or pad < 0:
            continue
        if tree.argument(node, None, "ignore_index") is None:
            code = _written(figure, node, pad)
            yield Flaw(
                node,
                _MESSAGE,
                f"these labels hold {pad}",
                f"pass `ignore_index={code}`, as in training",
                LIKELY if figure.made_by("Div") else CERTAIN,
                [edit("leave the padding out", Keyword(node, "ignore_index", code))],
                misleads_us=True,
            )
