"""A best so far, or an early stop, that outlives the model that it was for."""

import ast
from collections.abc import Iterator

from gradsleuth.messages.phrases import count
from gradsleuth.rules.flow.graph import Flow
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, Lead, lead
from gradsleuth.rules.flow.state.keeping import kept_weights, loads_of
from gradsleuth.rules.flow.state.objects import (
    call_chain,
    loops_to,
    stores_of,
    trained_models,
)
from gradsleuth.rules.flow.state.selection import Choice, choices_of
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Move, edit


def _patience(flow: Flow, choice: Choice) -> ast.AugAssign | None:
    """The statement that counts the epochs without a new best, up to a limit."""
    own = tree.statement(choice.test)
    for node in (n for one in tree.block(own) for n in tree.find(one, ast.AugAssign)):
        is_near = tree.holds(own, node) or tree.parent(node) is tree.parent(own)
        if not is_near or tree.number(node.value) != 1 or node in choice.keeping:
            continue
        name = tree.last_name(node.target)
        tests = (t for t in flow.code.find(ast.Compare) if not isinstance(t.left, ast.BinOp))
        is_limited = any(tree.last_name(test.left) == name for test in tests)
        if name and is_limited and (tree.holds(own, node) or node.lineno > own.lineno):
            return node
    return None


def best_of_another_model(flow: Flow) -> Iterator[Lead]:
    """Each fold or trial has a new model, which must beat the best of the earlier ones."""
    if len({model.made.step for model in trained_models(flow)}) < 2:
        return
    for choice in (choice for choice in choices_of(flow) if choice.keeping):
        loops = loops_to(flow, choice.test)
        stores = stores_of(flow, choice.best)
        starts = [s for s in stores if not tree.holds(tree.statement(choice.test), s)]
        if len(loops) < 2 or sum(map(flow.runs, starts)) != 1 or flow.runs(loops[0]) < 2:
            continue
        kept = [
            k for k in kept_weights(flow) if any(tree.holds(s, k.statement) for s in choice.keeping)
        ]
        is_reloaded = any(flow.runs(load.node) > 1 for k in kept for load in loads_of(flow, k))
        is_rebuilt = any(loops[1] in loops_to(flow, m.node) for m in trained_models(flow))
        if not is_rebuilt or not (is_reloaded or _patience(flow, choice)):
            continue
        chain = call_chain(flow, next(filter(flow.runs, starts)))
        near = [tree.statement(link) for link in chain if tree.scope(link) is tree.scope(loops[1])]
        made = near[0] if near else tree.statement(chain[0])
        found = finding(
            "error",
            "each new model is held against the best of the earlier ones",
            flow.span(made, "this is not made anew for each model"),
            flow.span(choice.test, "it is compared here"),
            seen=f"{count(flow.runs(loops[0]), 'model')} were trained, and a later one may "
            + ("be replaced by an earlier one's weights" if is_reloaded else "be stopped at once"),
            help="start the best so far afresh for each model",
        )
        move = Move(made, loops[1].body[0], after=False)
        edits = [edit("start afresh for each model", move)] * bool(near)
        yield lead(found, CERTAIN if is_reloaded else LIKELY, edits)
