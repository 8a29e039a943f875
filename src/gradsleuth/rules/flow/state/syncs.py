"""The statements by which one model's weights follow another's, and what can be wrong with them."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.messages.phrases import count, figure, percent
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.flow.operations import number, operation
from gradsleuth.rules.flow.scoring.steps import words
from gradsleuth.rules.flow.state.objects import (
    building,
    calls_of,
    identity,
    owners,
    step_call,
    trained_models,
)
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Move, Replace, edit, exchange
from gradsleuth.source.names import fresh, visible

# An average that keeps less of itself than this at each update is no average.
MIN_KEPT = 0.2
# With more than this left of its first weights, an average has not caught up.
MAX_INITIAL = 0.25
# A mended average forgets its start about so many times over.
SPANS = 10
# A target network that follows at this rate is neither stale nor unstable on small tasks.
TARGET_RATE = 0.02


@dataclass(frozen=True)
class Sync:
    node: ast.For | ast.Call
    follower: Value
    leader: Value


@dataclass(frozen=True)
class Blend:
    """`old = kept * old + (1 - kept) * new`, however it is written."""

    node: ast.AST
    kept: float
    # The decay or the rate, as the script has it.
    setting: ast.expr


def syncs_of(flow: Flow) -> list[Sync]:
    found = []
    for call in flow.calls("load_state_dict"):
        for value in flow.at(call)[:1]:
            leaders = [o for argument in call.args[:1] for o in owners(flow, argument)]
            found += [Sync(call, value.operands[0], leader) for leader in leaders[:1]]
    for loop in flow.code.find(ast.For):
        models, names = owners(flow, loop.iter), [n.id for n in tree.find(loop.target, ast.Name)]
        written = [name for one in loop.body if (name := _written(one)) in names]
        if len(models) == 2 and written:
            is_first = names.index(written[0]) < len(names) / 2
            found.append(Sync(loop, *models[:: 1 if is_first else -1]))
    return found


def _written(statement: ast.stmt) -> str:
    """The variable whose tensor a statement changes."""
    is_in_place = isinstance(statement, ast.Expr) and tree.called(statement.value).endswith("_")
    if not is_in_place and not isinstance(statement, ast.Assign | ast.AugAssign):
        return ""
    return next((name.id for name in tree.find(statement, ast.Name)), "")


def wrong_way(flow: Flow) -> Iterator[Lead]:
    trained = trained_models(flow)
    for sync in syncs_of(flow):
        is_backwards = identity(sync.follower) in trained and identity(sync.leader) not in trained
        others = (s for s in syncs_of(flow) if identity(s.follower) is identity(sync.leader))
        if (
            not is_backwards
            or flow.runs(sync.node) < 2
            or any(flow.runs(s.node) > 1 for s in others)
        ):
            continue
        one, other = sync.follower.node, sync.leader.node
        found = finding(
            "error",
            "the trained model is overwritten by its copy",
            flow.span(getattr(sync.node, "iter", sync.node), "this copies the wrong way"),
            seen=f"{flow.quote(one)} is trained, and {flow.quote(other)} never changes",
            help="copy from the model that is trained",
        )
        swaps = exchange(one, other)
        yield lead(found, LIKELY, [edit("copy the other way", *swaps)])


def wrong_decay(flow: Flow) -> Iterator[Lead]:
    for loop in flow.code.find(ast.For):
        blends = (_blend(flow, node) for node in ast.walk(loop)) if owners(flow, loop.iter) else ()
        if (blend := next(filter(None, blends), None)) is None or not 0 < blend.kept < 1:
            continue
        if blend.kept < MIN_KEPT:
            yield _reversed(flow, blend)
        elif blend.kept ** flow.runs(loop) > MAX_INITIAL:
            yield from _lagging(flow, blend, loop)


def _blend(flow: Flow, node: ast.AST) -> Blend | None:
    value = next((v for v in reversed(flow.at(node)) if v.operands), None)
    name, factor = operation(node), None
    if value is None:
        return None
    if name in ("lerp_", "mul_"):
        factor = tree.argument(node, int(name == "lerp_"), "weight")
    elif (
        isinstance(node, ast.BinOp)
        and name == "Mult"
        and operation(tree.parent(node) or node) == "Add"
    ):
        for old, other in ((node.left, node.right), (node.right, node.left)):
            first = next((n.id for n in tree.find(old, ast.Name)), None)
            is_old = first == _written(tree.statement(node))
            factor = other if is_old else factor
    if factor is None or (share := number(value, factor)) is None:
        return None
    setting = factor.right if _is_complement(factor) and isinstance(factor, ast.BinOp) else factor
    return Blend(node, 1 - share if name == "lerp_" else share, setting)


def _is_complement(node: ast.AST | None) -> bool:
    return isinstance(node, ast.BinOp) and operation(node) == "Sub" and tree.number(node.left) == 1


def _reversed(flow: Flow, blend: Blend) -> Lead:
    own, text = tree.statement(blend.node), tree.text(blend.setting)
    uses = [node for node in tree.find(own, type(blend.setting)) if tree.same(node, blend.setting)]
    changes = [
        Replace(above, text) if above and _is_complement(above) else Replace(use, f"1 - {text}")
        for use, above in zip(uses, map(tree.parent, uses), strict=True)
    ]
    found = finding(
        "warning",
        "the moving average has its two weights the wrong way round",
        flow.span(own, f"this keeps {percent(blend.kept)} of the average at each update"),
        seen="so it is little more than the latest weights",
        help="give the large weight to the average, and the small one to the live model",
    )
    return lead(found, LIKELY, [edit("exchange the two weights", *changes)])


def _rate(updates: int) -> float:
    return min(SPANS / updates, 0.5)


def _lagging(flow: Flow, blend: Blend, loop: ast.For) -> Iterator[Lead]:
    updates, step = flow.runs(loop), step_call(flow)
    callers = flow.calls(getattr(tree.scope(loop), "name", ""))
    update = next((call for call in callers if flow.runs(call) == updates), loop)
    literals = [
        (node, is_decay)
        for node in flow.code.find(ast.Constant)
        for is_decay in (True, False)
        if abs((tree.number(node) or 0) - (blend.kept if is_decay else 1 - blend.kept)) < 1e-9
        if not words(tree.parent(node)) & {"lr"} and getattr(tree.parent(node), "arg", "") != "lr"
    ]
    if step is not None and 4 * updates < flow.run.steps and tree.scope(step) is tree.scope(update):
        place: ast.AST = update
        label, help_ = "this runs too seldom for its decay", "update it after every step"
        fix = edit(help_, Move(update, step))
    elif literals:
        place, is_decay = max(literals, key=lambda one: (one[1], one[0].lineno))
        rate = _rate(updates)
        code = f"{1 - rate:.3g}" if is_decay else f"{rate:.2g}"
        label, help_ = "this is too slow for the length of the run", f"use about {code}"
        fix = edit(help_, Replace(place, code))
    else:
        return
    found = finding(
        "warning",
        f"the moving average ends as {percent(blend.kept**updates)} untrained weights",
        flow.span(place, label),
        flow.span(blend.node, f"each update keeps {figure(blend.kept)} of it"),
        seen=f"it had {count(updates, 'update')} in {count(flow.run.steps, 'step')}",
        help=help_,
    )
    yield lead(found, LIKELY, [fix])


def never_refreshed(flow: Flow) -> Iterator[Lead]:
    """A copy of the trained model feeds the loss, and stays as it was at the start."""
    trained, syncs, step = trained_models(flow), syncs_of(flow), step_call(flow)
    copies = [(v, v.operands[0]) for v in calls_of(flow, "deepcopy") if v.look.kind == "module"]
    for copy, live in [*copies, *((sync.follower, sync.leader) for sync in syncs)]:
        model, made = identity(copy), building(flow, identity(copy))
        if step is None or made is None or copy.made.step or model in trained:
            continue
        own = [sync for sync in syncs if identity(sync.follower) is model]
        reads = [v for v in flow.values if v.look.kind == "module" and identity(v) is model]
        taken = [v for v in reads if v.made.step and not tree.called(tree.parent(v.node))]
        taken = [v for v in taken if getattr(tree.parent(v.node), "attr", "") not in ("eval", "")]
        if identity(live) not in trained or taken or any(flow.runs(s.node) > 1 for s in own):
            continue
        name, source = made.targets[0], live.node
        is_used = any(v.made.step and v in flow.behind_loss for v in reads)
        if is_used and visible(step, name) and visible(step, source):
            kept, new = fresh(step, "kept"), fresh(step, "live")
            pairs = f"zip({tree.text(name)}.parameters(), {tree.text(source)}.parameters())"
            rate = max(TARGET_RATE, _rate(flow.run.steps))
            code = f"for {kept}, {new} in {pairs}:\n    {kept}.data.lerp_({new}.data, {rate:.2g})"
            loads = flow.code.calls("load_state_dict")
            idle = [c for c in loads if tree.same(tree.receiver(c), name) and tree.loops(c)]
            guard = tree.enclosing(idle[0], ast.If) if idle else None
            found = finding(
                "warning",
                f"`{tree.text(name)}` sets the training's targets, and is never refreshed",
                flow.span(guard and guard.test, "this hardly ever holds"),
                flow.span(made, "this keeps its first weights"),
                seen=f"nothing is copied into it in {count(flow.run.steps, 'step')}",
                help=f"let it follow {flow.quote(source, 'the trained model')}",
            )
            likelihood = LIKELY if words(name) & {"target", "ema", "tgt"} else POSSIBLE
            yield lead(found, likelihood, [edit("let it follow at each step", After(step, code))])
