"""The user's loops: what changes from one pass to the next, and what does not."""

import ast
from dataclasses import dataclass

from gradsleuth.rules.flow.graph import Flow, Value, once
from gradsleuth.rules.flow.variables import Binding, variables_of
from gradsleuth.source import tree


@dataclass(frozen=True, eq=False)
class Pass:
    """The body of a loop that ran."""

    loop: tree.Loop
    # How often it ran, over all starts of the loop.
    count: int
    # The assignments that stand in this loop and in no inner one, and its own variables.
    bindings: list[Binding]
    # The first value of each read in it of a variable that it never assigns to.
    constants: list[Value]
    # A weight update lies between its passes.
    trains: bool

    def statement_of(self, node: ast.AST) -> ast.stmt:
        """The one in the loop's own body that holds a node."""
        return next(own for own in self.loop.body if tree.holds(own, node))


@once
def passes_of(flow: Flow) -> list[Pass]:
    loops: list[tree.Loop] = [*flow.code.find(ast.For), *flow.code.find(ast.While)]
    loops.sort(key=tree.start)
    return [_pass(flow, o) for o in loops if flow.runs(o.body[0])]


def _pass(flow: Flow, loop: tree.Loop) -> Pass:
    variables, count = variables_of(flow), flow.runs(loop.body[0])
    assigned = {n.id for n in tree.find(loop, ast.Name) if isinstance(n.ctx, ast.Store)}
    reads = [
        node
        for node in variables.reads_in(tree.scope(loop))
        if any(tree.holds(own, node) for own in loop.body)
    ]
    inner = [value for node in reads if tree.loops(node)[0] is loop for value in flow.at(node)]
    starts = max(flow.runs(loop), 1) if isinstance(loop, ast.For) else 1
    # The passes of a loop inside the model all lie within one step.
    early = {value.made.step for value in inner if value.made.run <= min(2, count // starts)}
    return Pass(
        loop,
        count,
        [b for b in variables.bindings if tree.loops(b.target)[:1] == [loop]],
        [flow.at(node)[0] for node in reads if node.id not in assigned],
        len(early) > 1 or bool(tree.calls(loop, "backward")),
    )
