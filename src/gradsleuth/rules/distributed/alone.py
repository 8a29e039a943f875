"""Finds, in the value trace, a statement that changes the training on some ranks and not on all."""

import ast
from collections.abc import Iterator, Sequence

from gradsleuth.analysis.ranks import Replica
from gradsleuth.findings import Span
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Move, Unwrap, edit
from gradsleuth.trace.values import TracedFile

_ON_GRADIENTS = ("zero_grad", "backward", "clip_grad_norm_", "clip_grad_value_")
_WEIGHTS = ("data", "grad", "weight", "bias")


def lone_statement(
    team: Sequence[Replica], odd: Sequence[int], code: Code, step: int, *, on_rate: bool
) -> Span | None:
    """The last to begin by that step, of those that one of two differing ranks never ran."""
    pair = [team[0], next((r for r in team[1:] if r.rank in odd), team[1])]
    if not all(replica.run.all(TracedFile) for replica in pair):
        return None
    flows = [Flow(replica.run, code) for replica in pair]
    found: dict[ast.stmt, tuple[Value, Span | None]] = {}
    for one, other in ((0, 1), (1, 0)):
        label = f"rank {pair[one].rank} runs this, and rank {pair[other].rank} never does"
        for value in _since_wrapping(flows[one]) if not on_rate else flows[one].values:
            statement = tree.statement(value.node)
            is_lone = flows[other].is_counted(statement) and not flows[other].runs(statement)
            if is_lone and value.made.step <= step and (_sets_rate if on_rate else _writes)(value):
                found.setdefault(statement, (value, flows[one].span(statement, label)))
    last = max(found.values(), key=lambda one: (one[0].made.step, one[0].order), default=None)
    return last[1] if last else None


def on_every_rank(statement: ast.stmt | None) -> Iterator[Edit]:
    """Take a statement out of each `if` around it in turn."""
    for guard in tree.ancestors(tree.parent(statement)):
        if statement is None or not isinstance(guard, ast.If):
            return
        is_all = guard.body == [statement] and not guard.orelse
        yield edit("run it on every rank", Unwrap(guard) if is_all else Move(statement, guard))


def _since_wrapping(flow: Flow) -> list[Value]:
    """DDP undoes whatever one rank did to its weights before."""
    wrapped = (v.order for v in flow.values if v.look.type == "DistributedDataParallel")
    return flow.values[min(wrapped, default=0) :]


def _targets(value: Value) -> list[ast.expr]:
    statement = tree.statement(value.node)
    if isinstance(statement, ast.AugAssign):
        return [statement.target]
    return statement.targets if isinstance(statement, ast.Assign) else []


def _sets_rate(value: Value) -> bool:
    keys = (t.slice for t in _targets(value) if isinstance(t, ast.Subscript))
    is_scheduler = "scheduler" in value.made.callee.lower() and tree.called(value.node) == "step"
    return is_scheduler or any(getattr(key, "value", None) == "lr" for key in keys)


def _writes(value: Value) -> bool:
    name, callee = tree.called(value.node), value.made.callee
    if name in (*_ON_GRADIENTS, "load_state_dict"):
        return True
    if name == "step":
        return callee.startswith("torch.optim") and "scheduler" not in callee
    if name.endswith("_") and value.operands:
        written = value.operands[0]
        return written.look.type == "Parameter" or tree.last_name(written.node) in _WEIGHTS
    return any(tree.last_name(target) in _WEIGHTS for target in _targets(value))
