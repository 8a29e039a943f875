"""A figure that is called held out, and comes from the training's own batches."""

import ast
from collections.abc import Iterator

from gradsleuth.messages.metric_names import HELD_OUT, TRAINING, formula_of, words_of
from gradsleuth.rules.flow.graph import Flow, Value, ancestors, descendants, in_order
from gradsleuth.rules.flow.leads import CERTAIN, Lead, lead
from gradsleuth.rules.flow.scoring.figures import held_out_outputs, model_calls
from gradsleuth.rules.flow.scoring.shown import shown
from gradsleuth.rules.flow.variables import variables_of
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit


def misnamed(flow: Flow) -> Iterator[Lead]:
    """The evaluation made a value that nothing reads, and the figure reads the training's."""
    outputs = held_out_outputs(flow)
    trained = {value.origin for value in model_calls(flow)} & flow.behind_loss
    derived = descendants(outputs, lambda value: value in flow.behind_loss)
    variables, figures = variables_of(flow), dict[ast.AST, tuple[str, list[Value]]]()
    unread = [b for b in variables.bindings if b.first in derived and variables.is_unread(b)]
    for name, value in shown(flow) if unread else ():
        if formula_of(name) and words_of(name) & HELD_OUT and not words_of(name) & TRAINING:
            figures.setdefault(value.node, (name, []))[1].append(value)
    for name, values in figures.values():
        behind = ancestors(values, lambda value: value in trained)
        if not behind.isdisjoint(derived) or behind.isdisjoint(trained):
            continue
        reads = (v for v in in_order(behind) if isinstance(v.node, ast.Name))
        for read in reads:
            spare = [b for b in unread if _could_stand_in(b.first, b.statement, read)]
            if spare and ancestors([read], lambda value: value in trained) & trained:
                found = finding(
                    "error",
                    f"`{name}` comes from the training, and not from the held-out rows",
                    flow.span(read.node, "this is left over from the training"),
                    flow.span(spare[-1].statement, f"while nothing reads `{spare[-1].name}`"),
                    seen="no held-out output goes into it",
                    help=f"use `{spare[-1].name}`",
                )
                change = Replace(read.node, spare[-1].name)
                yield lead(found, CERTAIN, [edit(f"use `{spare[-1].name}`", change)])
                break


def _could_stand_in(spare: Value, made: ast.AST, read: Value) -> bool:
    node = read.node
    is_above = tree.scope(made) is tree.scope(node) and tree.start(made) < tree.start(node)
    return is_above and (spare.look.kind, spare.shape[1:]) == (read.look.kind, read.shape[1:])
