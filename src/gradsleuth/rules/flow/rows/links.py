"""The links of a graph, where some of them are held out to be predicted."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value, ancestors, descendants
from gradsleuth.rules.flow.leads import LIKELY, Lead, lead
from gradsleuth.rules.flow.rows.copies import side_of
from gradsleuth.rules.flow.rows.paths import MIN_ROWS, rows_of, sides
from gradsleuth.rules.flow.variables import is_read
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit


def held_out_links_in_the_graph(flow: Flow) -> Iterator[Lead]:
    """Where links have labels of their own, those are the task, and the links may be known."""
    labelled = {rows_of(value) for value in sides(flow)[0].labels if not _are_links(value)}
    for whole, parts in _split_links(flow).items():
        training = parts.pop("train", None)
        if training is None or not parts or max(whole.shape) in labelled:
            continue
        name, held_out = tree.target(training.node), next(iter(parts.values()))
        graphs = _graphs_of(flow, whole, tree.scope(training.node))
        uses = [use for use in graphs if use.order > max(training.order, held_out.order)]
        if name is None or not uses:
            continue
        found = finding(
            "warning",
            "the graph that the model is given holds the links that it is to predict",
            flow.span(uses[0].node, "these are all the links"),
            flow.span(held_out.node, "and these are held out"),
            seen=f"{max(held_out.shape):,} of its {max(whole.shape):,} links are held out",
            help=f"build the graph from `{tree.text(name)}`",
        )
        changes = (Replace(node, tree.text(name)) for node in {use.node for use in uses})
        yield lead(found, LIKELY, [edit("pass messages along the training links", *changes)])


def _are_links(value: Value) -> bool:
    is_pairs = len(value.shape) == 2 and min(value.shape) == 2 and max(value.shape) >= MIN_ROWS
    return is_pairs and "int" in value.look.dtype


def _split_links(flow: Flow) -> dict[Value, dict[str, Value]]:
    """Each list of links with its parts, by the side that their variables are named after."""
    found: dict[Value, dict[str, Value]] = {}
    for part in filter(_are_links, ops.computed(flow)):
        whole = ops.subject(part) if isinstance(part.node, ast.Subscript) else None
        side = side_of(tree.last_name(tree.target(part.node)))
        if whole is not None and side and _are_links(whole) and whole.shape != part.shape:
            found.setdefault(whole.origin, {})[side] = part
    return found


def _graphs_of(flow: Flow, links: Value, scope: ast.AST) -> Iterator[Value]:
    """Its reads that go to the model whole, or into a square table that does."""
    inputs = flow.used_as("input")
    squares = {v for v in ancestors(inputs) if len(v.shape) == 2 and v.shape[0] == v.shape[1] > 2}
    is_given = any(given.origin is links for given in inputs)
    for read in (v for v in flow.values if v.origin is links and v.is_read):
        if tree.scope(read.node) is not scope or not is_read(read.node):
            continue
        calls = (call for call in flow.at(tree.parent(read.node)) if read in call.operands)
        is_handed = any(c.origin in squares or (is_given and c.origin.look.grad) for c in calls)
        # Its largest number may give the table's size.
        if is_handed or squares & descendants([read], lambda value: not value.shape):
            yield read
