"""Finds the parts of a training loop in the source, and what things are called there."""

import ast
import re
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.metric_names import direction_of
from gradsleuth.rules.evidence import commonest, cycles
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Change, Edit, Move, Remove, Replace, edit
from gradsleuth.source.names import visible
from gradsleuth.source.project import Project
from gradsleuth.source.values import origins, parameters, passed
from gradsleuth.trace.loop import Cycle
from gradsleuth.trace.measures import LossSample

BACKWARD = ("backward", "manual_backward")
CLIPPING = ("clip_grad_norm_", "clip_grad_value_")
_HELD_OUT_LOSS = re.compile(r"(?i)(val|test|dev|held).*(loss|err|mse|mae)|loss.*(val|test|dev)")


def training_of(run: Run, finding: Finding) -> Training | None:
    return run.training(finding.fit) or run.main_training


def usual_cycle(run: Run, training: Training | None) -> Cycle:
    own = cycles(run, training) if training else []
    return commonest(own) if own else Cycle(0, 0)


def own_call(project: Project, site: int, *names: str) -> ast.Call | None:
    """The call at a site, unless a framework makes it and the site is only its `fit`."""
    call = project.call(site)
    return call if tree.called(call) in names else None


def with_parentheses(project: Project, method: str) -> Iterator[Edit]:
    """For a line such as `optimizer.step`, which names the method and does not call it."""
    for bare in project.find(ast.Attribute):
        if bare.attr == method and tree.stands_alone(bare):
            yield edit(f"call `{method}`, with parentheses", Replace(bare, f"{tree.text(bare)}()"))


def meeting(code: Code, one: int, other: int) -> tuple[ast.AST, ast.AST] | None:
    """The lines that lead to two sites, in the innermost function that leads to both."""
    for first in code.call_stack(one):
        for second in code.call_stack(other):
            if tree.scope(first) is tree.scope(second):
                return first, second
    return None


def loops_around(project: Project, site: int) -> list[tree.Loop]:
    """Innermost first, through the callers too."""
    return [loop for node in project.call_stack(site) for loop in tree.loops(node)]


def loops_after(project: Project, site: int, built: int) -> list[tree.Loop]:
    """The loops around a site, without those over trials, which also hold the site `built`."""
    outer = loops_around(project, built)
    return [loop for loop in loops_around(project, site) if loop not in outer]


def stepped(step: ast.Call) -> ast.expr:
    """`optimizer` in `optimizer.step()` and in `scaler.step(optimizer)`."""
    owner = tree.receiver(step) or step.func
    return step.args[0] if step.args and "scaler" in tree.text(owner).lower() else owner


def differentiated(backward: ast.Call) -> ast.expr | None:
    """`loss` in `loss.backward()`, `scaler.scale(loss).backward()` and `backward(loss)`."""
    loss = backward.args[0] if backward.args else tree.receiver(backward)
    return tree.argument(loss, 0) if tree.called(loss) == "scale" else loss


def latest_loss(run: Run, project: Project, before: ast.AST) -> ast.Name | None:
    """The last variable to be given a loss, up to a node in the same function."""
    nodes = [node for sample in run.all(LossSample) for node in project.call_stack(sample.site)]
    measured = [tree.target(node) for node in nodes]
    stores = [
        name
        for name in tree.find([tree.scope(before), *tree.loops(before)[:1]][-1], ast.Name)
        if isinstance(name.ctx, ast.Store) and isinstance(tree.statement(name), ast.Assign)
        if name in measured or name.id in ("loss", "cost")
        if tree.start(name) < tree.end(before)
    ]
    return stores[-1] if stores else None


def end_of_step(step: ast.AST) -> ast.stmt:
    """The step's statement, or the scaler's `update()` that follows it."""
    block, own = tree.block(step), tree.statement(step)
    following = block[block.index(own) + 1 :][:1]
    updates = [s for s in following if tree.called(getattr(s, "value", None)) == "update"]
    return updates[0] if updates else own


def with_guard(node: ast.AST) -> ast.stmt:
    """A statement, together with an `if` that holds nothing else."""
    own = tree.statement(node)
    guard = tree.parent(own)
    return guard if isinstance(guard, ast.If) and guard.body == [own] and not guard.orelse else own


def name_at(project: Project, near: ast.AST, name: ast.expr | None) -> str | None:
    """What an object, named somewhere else, is called at a node."""
    if name is None:
        return None
    function = tree.scope(near)
    for parameter in parameters(function) if isinstance(function, ast.FunctionDef) else ():
        assert isinstance(function, ast.FunctionDef)
        given = [o for v in passed(project, function, parameter) for o in origins(project, v)]
        if any(tree.same(value, name) for value in given):
            return parameter
    known = (o for o in origins(project, name) if isinstance(o, ast.Name | ast.Attribute))
    return next((tree.text(other) for other in known if visible(near, other)), None)


def carry_after(project: Project, call: ast.Call, anchor: ast.AST) -> list[Change]:
    """Move a method call, into another function too if its object is known there."""
    moved = with_guard(call)
    if tree.scope(call) is tree.scope(tree.statement(anchor)):
        return [Move(moved, anchor)]
    name = name_at(project, tree.statement(anchor), tree.receiver(call))
    return [Remove(moved), After(anchor, f"{name}.{tree.called(call)}()")] if name else []


def model_called(node: ast.AST | None) -> ast.expr | None:
    """`model` in `model(x)` and in `model.predict(x)`."""
    if not isinstance(node, ast.Call):
        return None
    is_method = tree.called(node) in ("forward", "predict", "generate", "encode", "decode")
    return tree.receiver(node) if is_method else node.func


def held_out_loss(
    project: Project, training: Training, loop: ast.AST
) -> tuple[str, ast.stmt] | None:
    """What holds the validation loss within a loop, and the statement after which it does."""
    stores = [n for n in tree.find(loop, ast.Name) if isinstance(n.ctx, ast.Store)]
    named = [store for store in stores if _HELD_OUT_LOSS.search(store.id)]
    if named:
        return named[-1].id, _settled(named[-1], loop)
    for evaluation in training.validation_series[-1:]:
        for node in reversed(project.call_stack(evaluation.loss_site or evaluation.site)):
            own = tree.statement(node)
            if not tree.holds(loop, node):
                continue
            name = own.target if isinstance(own, ast.AugAssign) else tree.target(node)
            if isinstance(name, ast.Name | ast.Attribute):
                is_score = direction_of(tree.last_name(name))
                return None if is_score else (tree.text(name), _settled(own, loop))
            history = tree.receiver(getattr(own, "value", None))
            if history is not None and tree.calls(own, "append") and tree.loops(own)[0] is loop:
                return f"{tree.text(history)}[-1]", _settled(own, loop)
    return None


def _settled(node: ast.AST, loop: ast.AST) -> ast.stmt:
    """Past the inner loops and `with` blocks around a node, but within any `if`."""
    found = tree.statement(node)
    for outer in tree.ancestors(found):
        if outer is loop:
            break
        if isinstance(outer, ast.With | ast.For | ast.While):
            found = outer
    return found


def passes(loop: tree.Loop) -> str | None:
    """An expression for how many times a loop's body runs."""
    source = loop.iter if isinstance(loop, ast.For) else None
    while isinstance(source, ast.Call) and tree.called(source) in ("enumerate", "tqdm"):
        source = tree.argument(source, 0, "iterable")
    if isinstance(source, ast.Call) and tree.called(source) in ("range", "trange"):
        first, last = source.args[0], source.args[-1]
        if len(source.args) == 1 or (len(source.args) == 2 and tree.number(first) == 0):
            return tree.atom(last)
        counts_from_one = len(source.args) == 2 and tree.number(first) == 1
        if counts_from_one and isinstance(last, ast.BinOp) and tree.number(last.right) == 1:
            return tree.atom(last.left)
    return f"len({tree.text(source)})" if source is not None else None
