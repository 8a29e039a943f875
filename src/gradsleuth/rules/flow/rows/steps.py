"""Steps and columns that the rows of one side have on their way to the model."""

import ast
import re
from collections.abc import Iterator, Sequence

from gradsleuth.rules.flow.graph import Flow, Value, ancestors, descendants, in_order
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.flow.rows.columns import chooser, last_frame
from gradsleuth.rules.flow.rows.locating import leads_of
from gradsleuth.rules.flow.rows.paths import carriers, once_each, results, rows_of, sides, trail
from gradsleuth.rules.flow.rows.refitting import STATISTICS
from gradsleuth.rules.flow.rows.spelling import callers_of, is_random, substituted
from gradsleuth.rules.flow.rows.transforms import other_transforms
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Edit, Replace, edit

_STEPS = re.compile(
    r"log(1p|2|10)?|sqrt|tanh|abs|clip|clamp|lower|strip|casefold|normalize|(fit_)?transform"
    r"|fillna|nan_to_num|permute|transpose|swapaxes|moveaxis|T|flip|reshape|view"
)
_SAME = {"fit_transform": "transform", "clamp": "clip", "view": "reshape", "casefold": "lower"}
_SAME |= dict.fromkeys(("transpose", "swapaxes", "moveaxis", "T"), "permute")
_SCALINGS = {ast.Sub: "shift", ast.Add: "shift", ast.Div: "scale", ast.Mult: "scale"}
_PREPARE_ALIKE = "prepare every split with one function, and with the training set's statistics"


def other_columns(flow: Flow) -> Iterator[Lead]:
    training, held_out = sides(flow)
    ours, theirs = (last_frame(s) for s in (training.inputs, held_out.inputs - training.inputs))
    if ours is None or theirs is None or ours.shape[1] != theirs.shape[1]:
        return
    wanted, given = ours.look.columns, theirs.look.columns
    if wanted == given or all(name.isdigit() for name in wanted):
        return
    later = [
        v for s, f in ((training, ours), (held_out, theirs)) for v in descendants([f]) & s.inputs
    ]
    is_rearranged = any(isinstance(getattr(v.node, "slice", None), ast.Tuple) for v in later)
    is_reordered = sorted(wanted) == sorted(given)
    chosen, choice = chooser(theirs), getattr(chooser(ours).node, "slice", None)
    columns = choice.id if isinstance(choice, ast.Name) else str(list(wanted))
    if not isinstance(chosen.node, ast.Subscript) and tree.called(chosen.node) not in (
        "drop",
        "get_dummies",
    ):
        chosen = next(
            (v for v in in_order(descendants([theirs]) & held_out.inputs) if _is_load(v)), chosen
        )
    frame = tree.atom(chosen.node)
    if isinstance(chosen.node, ast.Subscript) or tree.called(chosen.node) == "drop":
        whole = chosen.operands[0]
        frame = tree.atom(whole.node) if set(wanted) <= set(whole.look.columns) else frame
        is_reordered = is_reordered or set(wanted) <= set(whole.look.columns)
    code = (
        f"{frame}[{columns}]"
        if is_reordered
        else f"{frame}.reindex(columns={columns}, fill_value=0)"
    )
    moved = [(a, b) for a, b in zip(wanted, given, strict=True) if a != b]
    found = finding(
        "warning",
        "the held-out rows reach the model with other columns than the training rows",
        flow.span(chosen.node, "these are the held-out columns"),
        flow.span(chooser(ours).node, "these are the training columns"),
        seen=f"{len(moved)} of {len(wanted)} differ: where training has `{moved[0][0]}`, "
        f"evaluation has `{moved[0][1]}`",
        help="select the columns of every split by one list of names",
    )
    is_sure = sorted(wanted) == sorted(given) and not is_rearranged and len(flow.run.trainings) == 1
    change = edit("take the training's columns", Replace(chosen.node, code))
    yield lead(found, CERTAIN if is_sure else LIKELY, [change])


def _is_load(value: Value) -> bool:
    return (
        value.look.kind == "frame"
        and isinstance(getattr(value.node, "ctx", ast.Load()), ast.Load)
        and isinstance(value.node, ast.expr)
    )


def one_sided_steps(flow: Flow) -> Iterator[Lead]:
    training, held_out = sides(flow)
    own, other = held_out.inputs - training.inputs, training.inputs - held_out.inputs
    if not own or not other:
        return
    # Where an output is fed back in, as in sampling, the model's own steps lie on the way.
    learnt = {value.node for value in flow.behind_loss if value.look.grad}
    ours, theirs = ([v for v in _steps(side) if v.node not in learnt] for side in (other, own))
    nodes = {value.node for value in own}
    spare = [step for step in theirs if step.node not in {v.node for v in other}]
    missing = []
    for step in (step for step in ours if step.node not in nodes):
        if (twin := next((v for v in spare if _kind(v) == _kind(step)), None)) is None:
            missing.append(step)
            continue
        spare.remove(twin)
        if _literals(twin) != _literals(step) and _kind(step) != "reshape":
            yield _differs(flow, twin, step, Replace(twin.node, _applied([step], _given(twin))))
    turns, reshapes = (
        [v for v in s if _kind(v) == k] for s, k in ((missing, "permute"), (spare, "reshape"))
    )
    for step, twin in zip(turns, reshapes, strict=False):
        missing.remove(step)
        yield _differs(flow, twin, step, Replace(twin.node, _applied([step], _given(twin))))
    missing = [step for step in missing if _kind(step) != "reshape"]
    # A list of transforms that lacks the step is the better place to name.
    if missing and not leads_of(flow, other_transforms):
        yield from _left_out(flow, missing, own)
    for step in spare:
        is_again = any(_kind(v) == _kind(step) and _literals(v) == _literals(step) for v in ours)
        if is_again or _kind(step) in ("flip", "permute") or _kind(step).startswith("log"):
            yield _differs(flow, step, None, Replace(step.node, _given(step)))


def _steps(values: frozenset[Value]) -> list[Value]:
    return [v for v in once_each(results(values)) if _kind(v) and carriers(v) and not _is_drawn(v)]


def _kind(value: Value) -> str:
    node = value.node
    if isinstance(node, ast.BinOp) and value.is_array and value.operands:
        is_by_less = sum(part.shape == value.shape for part in value.operands) == 1
        return _SCALINGS.get(type(node.op), "") if is_by_less else ""
    if any(tree.number(s.step) == -1 for s in tree.find(getattr(node, "slice", None), ast.Slice)):
        return "flip"
    name = tree.called(node) or getattr(node, "attr", "")
    is_library = not (value.made.callee.startswith("__main__") or value.look.kind == "number")
    return _SAME.get(name, name) if is_library and _STEPS.fullmatch(name) else ""


def _is_drawn(value: Value) -> bool:
    """An augmentation is for training alone."""
    data = carriers(value)[0]
    tests = [n.test for n in tree.ancestors(value.node) if isinstance(n, ast.If | ast.IfExp)]
    if is_random(data) or any("rand" in ast.unparse(test) for test in tests):
        return True
    settings = [part for part in value.operands if part is not data]
    near = ancestors(
        settings, lambda v: tree.called(v.node) in STATISTICS or rows_of(v) > rows_of(data)
    )
    here = (v for v in near if tree.scope(v.node) is tree.scope(value.node))
    return any(is_random(v) and v.made.run == value.made.run for v in here)


def _literals(step: Value) -> list[object]:
    data = carriers(step)[0].node
    constants = [c for c in tree.find(step.node, ast.Constant) if not tree.holds(data, c)]
    numbers = [part.look.low for part in step.operands if part.look.kind == "number"]
    direct = [c for c in constants if not any(tree.holds(p.node, c) for p in step.operands)]
    return [*(c.value for c in direct), *numbers]


def _given(step: Value) -> str:
    return tree.text(carriers(step)[0].node)


def _applied(steps: Sequence[Value], code: str) -> str:
    for step in steps:
        data = next(
            (p for p in step.operands if p in carriers(step) or p.is_array), step.operands[0]
        )
        code = substituted(step.node, {data.node: code}).replace(".fit_transform(", ".transform(")
    return code


def _replaced(place: Value, last: Value) -> ast.AST:
    """Where the steps turn a frame into an array, they stand for its own conversion too."""
    holder = tree.parent(place.node)
    if last.look.kind == "frame" or holder is None or place.look.kind != "frame":
        return place.node
    conversions = {"values": holder, "to_numpy": tree.parent(holder)}
    return conversions.get(getattr(holder, "attr", "")) or place.node


def _differs(flow: Flow, step: Value, twin: Value | None, change: Replace) -> Lead:
    trained = f"get {flow.quote(twin.node, 'another step')}" if twin else "do not"
    found = finding(
        "warning",
        "the held-out rows are prepared otherwise than the training rows",
        flow.span(step.node, "the held-out rows are prepared here"),
        flow.span(twin.node if twin else None, "the training rows are prepared here"),
        seen=f"the held-out rows get {flow.quote(step.node)}, and the training rows {trained}",
        help=_PREPARE_ALIKE,
    )
    return lead(found, POSSIBLE, [edit("prepare them as the training rows are", change)])


def _left_out(flow: Flow, missing: list[Value], own: frozenset[Value]) -> Iterator[Lead]:
    # A step inside a helper that only the training calls is done by that call.
    shared = {tree.scope(value.node) for value in own}
    calls = [
        next((c for c in callers_of(flow, step) if tree.scope(c.node) in shared), step)
        for step in missing
    ]
    steps = [call for call in once_each(calls) if call.operands]
    if not steps or not (places := _places(carriers(missing[0])[0], own)):
        return
    place = places[0]
    edits: list[Edit] = [
        edit(
            "prepare them as the training rows are",
            Replace(_replaced(p, steps[-1]), _applied(steps, tree.text(p.node))),
        )
        for p in places[:2]
        if tree.statement(p.node) is tree.statement(place.node)
    ]
    found = finding(
        "warning",
        "a step of the training rows' preparation is missing for the held-out rows",
        flow.span(place.node, "the held-out rows go on without it"),
        flow.span(steps[-1].node, "the training rows get this"),
        seen=f"{flow.quote(steps[-1].node)} is on the training rows' way to the model, and "
        "nothing like it is on that of the held-out rows",
        help=_PREPARE_ALIKE,
    )
    yield lead(found, LIKELY, edits)


def _places(before: Value, own: frozenset[Value]) -> list[Value]:
    """Where the held-out rows last look as the training rows did before a step."""
    like = [
        value
        for value in once_each(own)
        if isinstance(value.node, ast.expr)
        and not isinstance(getattr(value.node, "ctx", None), ast.Store)
        if value.look.kind == before.look.kind
        and sorted(value.shape[1:]) == sorted(before.shape[1:])
        if not any(other.node is value.node for other in trail([before]))
    ]
    early = [value for value in like if not value.made.no_grad and value.made.run == 1]
    return in_order(early or like)[::-1]
