"""Lists of transforms and flags of datasets that differ, or that do not, between the two sides."""

import ast
import re
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.flow.rows.paths import once_each, sides
from gradsleuth.rules.repairs.pipelines import RANDOM, step_kind, with_steps
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Keyword, Remove, Replace, edit
from gradsleuth.source.values import parameters

_AUGMENTS = re.compile(r"(?i)aug|jitter|^(is_)?train(ing)?$")
_NOT_PREPARATION = re.compile(r"(?i)aug|jitter|train|shuffle|rand|drop|noise|flip|test|val|pin")
# These stand in for a random crop, or are the same step under another name.
_GEOMETRY = re.compile(r"(?i)resize|crop|pad|aug|erasing|flip|noise|blur|cutout|mask")
_HELD_OUT = re.compile(r"(?i)val|test")


def other_transforms(flow: Flow) -> Iterator[Lead]:
    training, held_out = sides(flow)
    lists = [v for node in flow.nodes(ast.List) for v in flow.at(node)[:1] if _is_pipeline(v)]
    own = [v for v in lists if _serves(v, held_out.reach - training.reach)]
    for steps in own:
        node = steps.node
        assert isinstance(node, ast.List)
        if random := [step for step in node.elts if RANDOM.search(step_kind(step))]:
            yield _augmented(flow, random[0], *map(Remove, random))
        for other in (v.node for v in lists if v not in own and isinstance(v.node, ast.List)):
            yield from _compared(flow, node, other)


def _is_pipeline(value: Value) -> bool:
    """A list of things to call, which is handed to something."""
    holder, steps = tree.parent(value.node), getattr(value.node, "elts", [])
    taker = tree.called(tree.parent(holder) if isinstance(holder, ast.keyword) else holder)
    if re.search(r"(?i)compose|pipeline|chain", taker):
        return bool(steps)
    are_functions = not value.operands and all(isinstance(step, ast.Name) for step in steps)
    return bool(steps) and are_functions


def _serves(steps: Value, only_held_out: frozenset[Value]) -> bool:
    return steps in only_held_out or bool(_HELD_OUT.search(tree.last_name(tree.target(steps.node))))


def _compared(flow: Flow, own: ast.List, other: ast.List) -> Iterator[Lead]:
    theirs = {step_kind(step): step for step in own.elts}
    if theirs.keys().isdisjoint(map(step_kind, other.elts)):
        return
    fixed = [
        s
        for s in other.elts
        if not RANDOM.search(step_kind(s)) and not _GEOMETRY.search(step_kind(s))
    ]
    missing = [step for step in fixed if step_kind(step) not in theirs]
    changes: list[tuple[ast.AST, ast.AST, str]] = [
        (theirs[step_kind(step)], step, tree.text(step))
        for step in fixed
        if step not in missing and not tree.same(step, theirs[step_kind(step)])
    ]
    if missing:
        changes.append((own, missing[0], with_steps(own, missing, other)))
    for node, step, code in changes:
        found = finding(
            "warning",
            "the held-out rows go through other transforms than the training rows",
            flow.span(node, "these are the held-out rows'"),
            flow.span(step, "the training rows get this"),
            seen=f"{flow.quote(step, 'a step')} prepares the training rows alone",
            help="give both lists the same steps, apart from the augmentations",
        )
        description = f"give the validation's transforms `{step_kind(step)}` as in training"  # type: ignore[arg-type]
        yield lead(found, LIKELY, [edit(description, Replace(node, code))])


def other_flags(flow: Flow) -> Iterator[Lead]:
    """One helper or class prepares both sides, and is told the wrong thing for the held-out one."""
    training, held_out = sides(flow)
    ours, theirs = (
        once_each(_calls(flow, one.reach - other.reach))
        for one, other in ((training, held_out), (held_out, training))
    )
    for own in theirs:
        call = own.node
        assert isinstance(call, ast.Call)
        twin = next((v.node for v in ours if tree.called(v.node) == tree.called(call)), None)
        if not isinstance(twin, ast.Call) or twin is call:
            continue
        given, trained = _settings(flow, call), _settings(flow, twin)
        for name, setting in given.items():
            other = trained.get(name)
            is_on = getattr(setting, "value", None) is True
            if is_on and _AUGMENTS.search(name) and name != "train":
                yield _augmented(flow, call, _set(call, name, setting, "False"))
            elif isinstance(setting, ast.Name) and tree.same(setting, other):
                yield from _trains_transform(flow, setting)
            elif _are_opposed(setting, other) and not _NOT_PREPARATION.search(name):
                assert other is not None
                found = finding(
                    "warning",
                    "the held-out rows are prepared with another setting than the training rows",
                    flow.span(call, f"`{name}` is {tree.text(setting)} here"),
                    flow.span(twin, f"and {tree.text(other)} here"),
                    seen=f"`{tree.called(call)}` prepares both, and is told two things",
                    help="prepare every split with the same settings",
                )
                same = _set(call, name, setting, tree.text(other))
                yield lead(found, POSSIBLE, [edit(f"pass the training's `{name}`", same)])


def _calls(flow: Flow, values: frozenset[Value]) -> Iterator[Value]:
    for node in flow.nodes(ast.Call):
        for call in flow.at(node)[:2]:
            parts = call.origin.operands if call.origin.look.type == "tuple" else []
            if call in values or any(part.origin in values for part in (call, *parts)):
                yield call


def _settings(flow: Flow, call: ast.Call) -> dict[str, ast.expr]:
    """Its arguments by name, with the defaults of a function of the user's."""
    name, found = tree.called(call), {}
    for function in flow.code.find(ast.FunctionDef):
        owner = getattr(tree.parent(function), "name", "")
        if function.name == name or (function.name, owner) == ("__init__", name):
            names = [one for one in parameters(function) if one not in ("self", "cls")]
            positional = names[: len(names) - len(function.args.kwonlyargs)]
            found = dict(zip(reversed(positional), reversed(function.args.defaults), strict=False))
            found |= dict(zip(positional, call.args, strict=False))
    return found | {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def _are_opposed(one: ast.expr, other: ast.expr | None) -> bool:
    values = [getattr(node, "value", None) for node in (one, other)]
    return all(type(value) is bool for value in values) and values[0] != values[1]


def _set(call: ast.Call, name: str, setting: ast.expr, code: str) -> Change:
    return Replace(setting, code) if tree.holds(call, setting) else Keyword(call, name, code)


def _trains_transform(flow: Flow, setting: ast.Name) -> Iterator[Lead]:
    """The training's transform is passed, while the validation's own lies unused."""
    value = flow.first(setting)
    if value is None or value.look.kind not in ("object", "module") or "train" not in setting.id:
        return
    names = tree.find(tree.file_of(setting).tree, ast.Name)
    wanted = [setting.id.replace("train", word) for word in ("val", "valid", "test", "eval")]
    for name in wanted:
        if sum(node.id == name for node in names) == 1:
            yield _augmented(flow, setting, Replace(setting, name))


def _augmented(flow: Flow, at: ast.AST, *changes: Change) -> Lead:
    found = finding(
        "warning",
        "the held-out rows are augmented",
        flow.span(at, "this is meant for training"),
        seen=f"{flow.quote(at)} distorts the rows that the model is scored on",
        help="augment the training rows only",
    )
    return lead(found, LIKELY, [edit("score the rows as they are", *changes)])
