"""A model that goes on from fold to fold, and a recurrent state from batch to batch."""

import ast
from collections.abc import Iterator

from gradsleuth.messages.phrases import count
from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.scoring.steps import iterated, words
from gradsleuth.rules.flow.state.objects import (
    building,
    calls_of,
    optimizers,
    trained_models,
)
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Move, Replace, edit
from gradsleuth.trace.measures import Evaluation

_RESTARTS = ("load_state_dict", "apply", "reset_parameters", "deepcopy", "copy_")
_REPEATS = frozenset({"seed", "trial", "repeat", "rep", "member", "restart"})
_RECURRENT = ("LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell")


def shared_models(flow: Flow) -> Iterator[Lead]:
    for loop in flow.code.find(ast.For):
        steps = [
            value.made.step for value in flow.at(next(iter(tree.find(loop.target, ast.Name)), None))
        ]
        if len(set(steps)) < 2 or (kind := _kind(flow, loop)) is None:
            continue
        if any(value.made.step > steps[0] for value in calls_of(flow, *_RESTARTS)):
            continue
        models = trained_models(flow)
        if any(model.made.step > steps[0] for model in models):
            continue
        for made in filter(None, (building(flow, model) for model in models)):
            if not tree.holds(loop, made) and tree.mentions(loop, made.targets[0]):
                yield _shared(flow, loop, made, *kind)


def _kind(flow: Flow, loop: ast.For) -> tuple[str, float] | None:
    """What each pass is, if the passes should not learn from each other."""
    rows, names = flow.first(iterated(loop)), words(loop.target)
    callee = rows.made.callee if rows is not None else ""
    if callee.startswith("sklearn.model_selection") and "KFold" in callee:
        return "fold", CERTAIN
    evaluations = [e for e in flow.run.all(Evaluation) if e.rows]
    has_leaked = any(2 * e.trained_rows > e.rows for e in evaluations[-1:])
    if names & {"fold", "split"} and has_leaked and not evaluations[0].trained_rows:
        return "fold", CERTAIN
    built = [call for call in optimizers(flow) if call.made.step]
    is_search = any("best" in words(node) for node in tree.find(loop, ast.Compare))
    is_setting = bool(names & {"lr", "wd", "decay", "config", "cfg", "params"}) and is_search
    return ("trial", LIKELY) if built and evaluations and (names & _REPEATS or is_setting) else None


def _shared(flow: Flow, loop: ast.For, made: ast.Assign, kind: str, likelihood: float) -> Lead:
    name, moved = tree.text(made.targets[0]), [made]
    for later in tree.block(made) if tree.scope(made) is tree.scope(loop) else ():
        is_between = isinstance(later, ast.Assign) and made.lineno < later.lineno < loop.lineno
        if (
            is_between
            and isinstance(later, ast.Assign)
            and any(tree.mentions(later.value, one.targets[0]) for one in moved)
        ):
            moved.append(later)
    found = finding(
        "error",
        f"`{name}` is built once, so each {kind} goes on from the one before",
        flow.span(made, "this is outside the loop"),
        flow.span(loop.iter, f"it is trained in {count(flow.runs(loop.body[0]), kind)} here"),
        seen=f"nothing resets its weights, so each {kind} has learnt from the earlier ones",
        help="build the model and its optimizer inside the loop",
    )
    moves = [
        Move(one, loop.body[0], after=False) for one in moved if tree.scope(one) is tree.scope(loop)
    ]
    return lead(found, likelihood, [edit(f"build `{name}` for each {kind}", *moves)])


def carried_states(flow: Flow) -> Iterator[Lead]:
    for call in flow.nodes(ast.Call):
        state = tree.argument(call, 1, "hx")
        runs = [v for v in flow.at(call) if v.made.callee.rpartition(".")[2] in _RECURRENT]
        carried = [(v, s) for v in runs[:8] if (s := v.operand(state)) and _is_from_earlier(s, v)]
        if state is None or not carried:
            continue
        value, given = carried[0]
        behind = ancestors(
            [value.operand(call.args[0]) or value], lambda v: v.look.kind == "module"
        )
        is_shuffled = any(map(_shuffles, behind))
        kept = given.origin.node
        zeros = ast.unparse(call.func), ast.unparse(call.args[0])
        found = finding(
            "warning",
            "the recurrent state of one batch is carried into the next",
            flow.span(_handover(flow, call, state), "this is what the batch before left"),
            flow.span(kept, "it is kept here"),
            seen="the rows are shuffled, so they do not continue each other"
            if is_shuffled
            else "that is right only where each row continues the one before it",
            help="start each batch from an empty state",
        )
        place = _handover(flow, call, state)
        change = (
            Replace(place, "None") if place is not state else Replace(call, "{}({})".format(*zeros))
        )
        yield lead(
            found, LIKELY if is_shuffled else POSSIBLE, [edit("start from an empty state", change)]
        )


def _is_from_earlier(state: Value, call: Value) -> bool:
    behind = ancestors([state], lambda value: value.node is call.node)
    return any(value.node is call.node and value.made.step < call.made.step for value in behind)


def _handover(flow: Flow, call: ast.Call, state: ast.expr) -> ast.expr:
    """Where the training's loop passes the state to the model, or else the layer's own argument."""
    function = tree.scope(call)
    known = (
        [arg.arg for arg in function.args.args[1:]] if isinstance(function, ast.FunctionDef) else []
    )
    if tree.text(state) in known:
        for value in flow.values:
            is_model = isinstance(value.node, ast.Call) and value.made.callee.endswith(
                f".{getattr(tree.parent(function), 'name', '')}"
            )
            passed = tree.argument(value.node, known.index(tree.text(state)), tree.text(state))
            if is_model and value.look.kind != "module" and passed and value.made.step:
                return passed
    return state


def _shuffles(value: Value) -> bool:
    flag = tree.argument(value.node, None, "shuffle")
    return (
        operation(value.node) in ("randperm", "randint", "permutation")
        or getattr(flag, "value", False) is True
    )
