"""An input is mixed with another or given a further token, and its label does not follow."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.flow.rows.paths import (
    once_each,
    results,
    row_index,
    rows_of,
    sides,
)
from gradsleuth.rules.flow.rows.spelling import substituted
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Edit, Replace, edit, exchange

# Tokens that only one side has: a start, an end and the padding.
SPECIAL_TOKENS = 3


@dataclass(frozen=True)
class _Blend:
    """`weight * a + (1 - weight) * b`, where one of the two holds the batch in another order."""

    value: Value
    weights: tuple[Value, Value]
    order: Value
    # The shuffled term has the weight itself, and not its complement.
    favours_shuffled: bool


def mismatched_blends(flow: Flow) -> Iterator[Lead]:
    sums = [n for n in flow.nodes(ast.BinOp) if isinstance(n.op, ast.Add)]
    blends = [found for node in sums for v in flow.trained(node)[:1] if (found := _blend(flow, v))]
    for first, second in combinations(blends, 2):
        if first.value.made.step != second.value.made.step:
            continue
        if first.favours_shuffled != second.favours_shuffled:
            one, other = (weight.node for weight in second.weights)
            swap = exchange(one, other)
            change = edit("swap the two weights", *swap)
            yield _mixed(flow, second.value.node, first, "the other's weight", change)
        elif first.order.look.digest != second.order.look.digest:
            same = Replace(second.order.node, tree.text(first.order.node))
            change = edit("mix both by one permutation", same)
            yield _mixed(flow, second.order.node, first, "another partner", change)


def _mixed(flow: Flow, at: ast.AST, inputs: _Blend, what: str, change: Edit) -> Lead:
    found = finding(
        "warning",
        "the labels are mixed otherwise than their inputs",
        flow.span(at, "the labels are mixed here"),
        flow.span(inputs.value.node, "the inputs are mixed here"),
        seen=f"of two rows that are mixed, each label gets {what}",
        help="mix the labels with the inputs' own weights and permutation",
    )
    return lead(found, LIKELY, [change])


def _blend(flow: Flow, value: Value) -> _Blend | None:
    terms = [term.operands for term in value.operands if _is_op(term, ast.Mult)]
    if len(terms) != 2 or any(len(term) != 2 for term in terms):
        return None
    rest = [(n, part) for n, term in enumerate(terms) for part in term if _is_complement(part)]
    if len(rest) != 1:
        return None
    place, complement = rest[0]
    share = complement.origin.operands[-1].look.digest
    weight = next((part for part in terms[1 - place] if part.look.digest == share), None)
    outputs = {output.origin for output in flow.used_as("output")}
    orders = [
        {
            index
            for v in ancestors(term, lambda v: v in outputs or v.made.step != value.made.step)
            if (index := row_index(v)) and rows_of(index) == rows_of(v.operands[0]) > 1
        }
        for term in (terms[1 - place], terms[place])
    ]
    own = [orders[0] - orders[1], orders[1] - orders[0]]
    if weight is None or bool(own[0]) == bool(own[1]):
        return None
    order = max(own[0] or own[1], key=lambda index: index.order)
    return _Blend(value, (weight, complement), order, bool(own[0]))


def _is_op(value: Value, kind: type[ast.operator]) -> bool:
    return isinstance(value.node, ast.BinOp) and isinstance(value.node.op, kind)


def _is_complement(value: Value) -> bool:
    origin = value.origin
    is_from_one = tree.number(getattr(origin.node, "left", None)) == 1
    return _is_op(origin, ast.Sub) and is_from_one and bool(origin.operands)


def one_sided_tokens(flow: Flow) -> Iterator[Lead]:
    """A start token shifts the words, and the tag of each stays where it was."""
    side = sides(flow)[0]
    inputs, labels = results(side.inputs - side.labels), results(side.labels - side.inputs)
    tokens = [v for v in flow.used_as("input") if len(v.shape) == 2 and "int" in v.look.dtype]
    tags = [v for v in flow.used_as("labels") if v.look.high is not None]
    prefixed = [value for value in inputs if _is_prefixed(value.node)]
    if not (tokens and tags and prefixed) or any(_is_prefixed(value.node) for value in labels):
        return
    # A decoder is rightly given its own labels, one place later.
    last = max(tag.look.high or 0 for tag in tags)
    if any(abs((given.look.high or 0) - last) <= SPECIAL_TOKENS for given in tokens):
        return
    if tags[0].shape not in (tokens[0].shape, (tokens[0].shape[0] * tokens[0].shape[1],)):
        return
    for value in reversed(once_each(labels)):
        if (change := _shifted(value.node)) is not None:
            found = finding(
                "warning",
                "a token is put before the inputs, and the labels are not shifted with them",
                flow.span(value.node, "the labels start at the first position"),
                flow.span(prefixed[0].node, "the inputs start at the second"),
                seen=f"{flow.quote(prefixed[0].node)} moves each input one place on",
                help="put a label that is ignored before the others",
            )
            yield lead(found, POSSIBLE, [edit("shift the labels by one place", change)])
            return


def _is_prefixed(node: ast.AST) -> bool:
    if isinstance(node, ast.List) and len(node.elts) > 1:
        return not isinstance(node.elts[0], ast.Starred) and isinstance(node.elts[1], ast.Starred)
    first = node.left if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) else None
    return isinstance(first, ast.List) and len(first.elts) == 1


def _shifted(node: ast.AST) -> Replace | None:
    """Labels are either written into a padded row, or padded at their end."""
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
        place = next(reversed(tree.find(target, ast.Slice)), None)
        if place is not None and place.lower is None and place.upper is not None:
            code = substituted(target, {place: f"1:{tree.text(place.upper)} + 1"})
            return Replace(node, f"{code} = {tree.text(node.value)}")
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        padding = getattr(node.right, "left", node.right)
        if isinstance(padding, ast.List) and len(padding.elts) == 1:
            return Replace(node, f"({tree.text(padding)} + {tree.text(node)})[:-1]")
    return None
