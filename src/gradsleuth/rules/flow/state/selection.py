"""The choice of the best epoch or trial."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.messages.metric_names import direction_of
from gradsleuth.messages.phrases import count
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, Lead, lead
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.scoring.figures import figures_of
from gradsleuth.rules.flow.scoring.steps import words
from gradsleuth.rules.flow.state.objects import stores_of
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Before, Change, Move, Replace, edit
from gradsleuth.source.names import visible

_SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_OPPOSITES = {"max": "min", "min": "max", "argmax": "argmin", "argmin": "argmax"}
# Fewer evaluations leave little to choose from.
MIN_EVALUATIONS = 3


@dataclass(frozen=True)
class Choice:
    """A comparison of the latest figure with the best so far."""

    test: ast.Compare
    latest: Value
    best: ast.expr
    # What runs when the latest is taken for the better one; nothing if the answer is only stored.
    keeping: list[ast.stmt]
    keeps_higher: bool


def choices_of(flow: Flow) -> list[Choice]:
    return list(filter(None, (_choice(flow, test) for test in flow.nodes(ast.Compare))))


def wrong_choices(flow: Flow) -> Iterator[Lead]:
    for choice in choices_of(flow):
        is_higher_better = _direction(flow, choice.latest)
        if is_higher_better is not None and is_higher_better != choice.keeps_higher:
            yield _inverted(flow, choice)
        elif choice.keeping:
            yield from _stuck(flow, choice) or _by_the_training(flow, choice)
    yield from _wrong_extremes(flow)


def _choice(flow: Flow, test: ast.Compare) -> Choice | None:
    value, above = flow.at(test)[-1], tree.parent(test)
    if type(test.ops[0]) not in _SIGNS or len(test.ops) > 1 or flow.runs(test) < MIN_EVALUATIONS:
        return None
    while isinstance(above, ast.BoolOp | ast.IfExp):
        above = tree.parent(above)
    sides = (test.left, test.comparators[0])
    for new, old in (sides, sides[::-1]):
        best = old.left if isinstance(old, ast.BinOp) and operation(old) in ("Add", "Sub") else old
        latest = value.operand(new)
        if latest is None or latest.shape or not isinstance(best, ast.Name | ast.Attribute):
            continue
        is_higher = isinstance(test.ops[0], ast.Gt | ast.GtE) == (new is test.left)
        is_named = "best" in words(best) and "best" not in words(new)
        if isinstance(above, ast.If):
            for branch, sense in ((above.body, is_higher), (above.orelse, not is_higher)):
                is_updated = any(_stores(one, best) for one in branch)
                if (is_named and is_updated) or (_saves(branch) and (is_named or is_updated)):
                    return Choice(test, latest, best, branch, sense)
        elif is_named and words(tree.target(test)) & {"best", "improved", "better"}:
            return Choice(test, latest, best, [], is_higher)
    return None


def _stores(root: ast.AST, name: ast.expr) -> list[ast.expr]:
    found = (node for node in tree.find(root, type(name)) if tree.same(node, name))
    return [node for node in found if isinstance(getattr(node, "ctx", None), ast.Store)]


def _saves(branch: list[ast.stmt]) -> bool:
    names = [tree.called(call) for one in branch for call in tree.find(one, ast.Call)]
    keeps = any("save" in name or name in ("state_dict", "deepcopy") for name in names)
    return keeps and not any("load" in name for name in names)


def _direction(flow: Flow, value: Value) -> bool | None:
    """By all the names that a figure goes under, if they agree."""
    sign, found = True, set[bool]()
    while True:
        names = [f.name for f in figures_of(flow) if any(v.origin is value for v in f.shown)]
        node = value.node
        names += [
            tree.last_name(node),
            getattr(node, "arg", ""),
            *words(getattr(node, "slice", None)),
        ]
        found |= {way == sign for name in names if (way := direction_of(name)) is not None}
        if value.is_read or (isinstance(node, ast.Name) and value.sources):
            if not value.sources or value.sources[0].shape:
                break
            value = value.sources[0]
        elif operation(node) in ("item", "float", "USub") and value.operands:
            value, sign = value.operands[0], sign != (operation(node) == "USub")
        else:
            break
    return found.pop() if len(found) == 1 else None


def _start(choice: Choice) -> ast.expr | None:
    """The constant with which the best so far begins."""
    owner = tree.enclosing(choice.test, ast.ClassDef) or tree.file_of(choice.test).tree
    home = tree.scope(choice.test) if isinstance(choice.best, ast.Name) else owner
    for store in _stores(home, choice.best):
        own, left = tree.statement(store), tree.parent(store)
        value: ast.expr | None = getattr(own, "value", None)
        if isinstance(left, ast.Tuple) and isinstance(value, ast.Tuple):
            value = value.elts[left.elts.index(store)]
        if value is not None and (tree.number(value) is not None or "inf" in words(value)):
            return value
    return None


def _worst(is_higher_better: bool) -> str:
    return f'float("{"-" * is_higher_better}inf")'


def _inverted(flow: Flow, choice: Choice) -> Lead:
    test, name = choice.test, flow.quote(choice.latest.node, "the figure")
    left, right = tree.text(test.left), tree.text(test.comparators[0])
    sign = _SIGNS[type(test.ops[0])].translate(str.maketrans("<>", "><"))
    changes: list[Change] = [Replace(test, f"{left} {sign} {right}")]
    if (start := _start(choice)) is not None:
        changes.append(Replace(start, _worst(not choice.keeps_higher)))
    kept, better = ("highest", "lower") if choice.keeps_higher else ("lowest", "higher")
    found = finding(
        "error",
        "the worst epoch is kept as the best",
        flow.span(test, f"this keeps the {kept} {name}"),
        seen=f"by its name, {name} is better when it is {better}",
        help="turn the comparison round, and start from the other end",
    )
    return lead(found, CERTAIN, [edit("keep the best", *changes)])


def _stuck(flow: Flow, choice: Choice) -> list[Lead]:
    """The comparison is true every time or never, whatever the figure does."""
    test, best, start = choice.test, choice.best, _start(choice)
    if start is None:
        return []
    name, loops = tree.text(best), tree.loops(test)
    home = loops[0] if loops else tree.scope(test)
    passed, first = flow.runs(choice.keeping[0]), tree.statement(start)
    is_always = passed == flow.runs(test)
    place: ast.AST = test
    if is_always and loops and first in loops[0].body:
        place, label, change = first, "this forgets the best so far", Move(first, home, after=False)
        help_, fix = f"set `{name}` once, before the loop", edit("set it once", change)
    elif is_always and not _stores(home, best) and len(stores_of(flow, best)) == 1:
        label, help_ = f"`{name}` is never updated", f"set `{name}` when the figure improves"
        update = f"{name} = {tree.text(choice.latest.node)}"
        fix = edit("remember the best so far", Before(choice.keeping[0], update))
    elif not passed and (early := _updated_before(choice)) is not None:
        place, label = early, f"`{name}` has the latest figure already, which cannot beat itself"
        help_ = "update the best so far after the comparison"
        fix = edit(help_, Move(early, test))
    elif not passed and tree.number(start) == 0 and (choice.latest.look.mean or 0) != 0:
        if len(stores_of(flow, best)) > 1 + sum(len(_stores(s, best)) for s in choice.keeping):
            return []
        place, label, help_ = start, "no figure ever beats this", "start from the worst value"
        fix = edit(help_, Replace(start, _worst(choice.keeps_higher)))
    else:
        return []
    found = finding(
        "error",
        f"{'the last epoch' if passed else 'no epoch'} is kept, and not the best",
        flow.span(place, label),
        flow.span(test, "it is compared here"),
        seen=f"the comparison held for {passed:,} of {count(flow.runs(test), 'evaluation')}",
        help=help_,
    )
    return [lead(found, CERTAIN, [fix])]


def _updated_before(choice: Choice) -> ast.stmt | None:
    above = [one for one in tree.block(choice.test) if one.lineno < choice.test.lineno]
    updates = (s for s in above if _stores(s, choice.best) and tree.mentions(s, choice.latest.node))
    return next(updates, None)


def _by_the_training(flow: Flow, choice: Choice) -> Iterator[Lead]:
    figures, node = figures_of(flow), choice.latest.node
    if not figures or choice.latest in figures[0].derived or not tree.loops(choice.test):
        return
    loop = tree.loops(choice.test)[0]
    names = (
        n for f in figures for n in f.latest if isinstance(n, ast.Name) and tree.holds(loop, n)
    )
    for other in names:
        is_alike = direction_of(other.id) == choice.keeps_higher and visible(node, other)
        if is_alike and not flow.at(other)[0].shape:
            uses = [node, *(n for one in choice.keeping for n in tree.mentions(one, node))]
            found = finding(
                "warning",
                "the best epoch is chosen by a figure of the training",
                flow.span(node, "this does not come from held-out rows"),
                seen=f"`{other.id}` is computed in the same loop",
                help=f"choose by `{other.id}`",
            )
            changes = (Replace(use, other.id) for use in uses)
            yield lead(found, LIKELY, [edit(f"choose by `{other.id}`", *changes)])
            return


def _wrong_extremes(flow: Flow) -> Iterator[Lead]:
    for call in flow.calls(*_OPPOSITES):
        name = tree.called(call)
        given = (w.removesuffix("es" if w.endswith("sses") else "s") for w in words(call))
        ways = {direction_of(word) for word in (*given, *words(call))} - {None}
        if "best" in words(tree.target(call)) and ways == {name.endswith("min")}:
            found = finding(
                "error",
                "the worst is chosen as the best",
                flow.span(call, f"this takes the {'lowest' if 'min' in name else 'highest'}"),
                seen="by its name, the figure is better the other way",
                help=f"use `{_OPPOSITES[name]}`",
            )
            code = re.sub(rf"\b{name}\(", f"{_OPPOSITES[name]}(", tree.text(call), count=1)
            yield lead(found, LIKELY, [edit(f"use `{_OPPOSITES[name]}`", Replace(call, code))])
