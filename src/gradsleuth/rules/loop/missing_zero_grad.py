import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.evidence import commonest, cycles, total
from gradsleuth.rules.names import layer_names, optimizer_name
from gradsleuth.rules.repairs.loop import (
    BACKWARD,
    end_of_step,
    loops_around,
    own_call,
    stepped,
    training_of,
    usual_cycle,
    with_parentheses,
)
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, stepped_gradients
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Before, Change, Edit, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Cycle
from gradsleuth.trace.plan import Intervention


@rule(
    "fact",
    subject=stepped_gradients,
    needs=("gradients", "updates by hand"),
    harms=Harm.TRAINING,
    explains=("accumulation-unscaled", "accumulation-remainder"),
    live=True,
    mending=Mending(interventions=(Intervention("clear"),)),
    charts=("gradients", "loss"),
    checklist="gradient sizes",
)
def missing_zero_grad(run: Run, code: Code) -> Iterator[Finding]:
    """A gradient that one step used is added to, and used again.

    `backward` adds to `.grad`. Unless the gradients are cleared, each step applies the running sum
    of all earlier ones, like momentum that never decays. The loss may still fall, so the rule reads
    the gradients' state and not the metric.

    Silent on accumulation, on clearing after the step, by `p.grad = None` or by
    `p.grad.data.zero_()`, and on leftovers that are cleared before a step uses them.

    ```diff
    + optimizer.zero_grad()
      loss.backward()
      optimizer.step()
    ```
    """
    for training in run.trainings:
        stale = [seen for seen in cycles(run, training) if seen.event.stale]
        if total(stale) < MIN_REPEATS:
            continue
        cycle, optimizer = commonest(stale), training.optimizer
        clear = f"call `{optimizer_name(code, optimizer)}.zero_grad()`"
        if optimizer.kind == "by hand":
            clear = "set each weight's `.grad` to None"
        yield finding(
            "error",
            "gradients are not cleared between steps",
            code.at(cycle.backward_site, "this adds to the gradients of the step before"),
            code.at(cycle.site, "and this applies the sum"),
            seen=f"{total(stale):,} of {training.steps:,} steps used gradients "
            "that an earlier step had already applied" + _only(run, code, cycle),
            help=f"{clear} once for every step, before its backward pass",
            step=min(seen.first for seen in stale),
            fit=training.id,
            stale_steps=total(stale),
        )


@missing_zero_grad.remedy
def _clear(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    cycle = usual_cycle(run, training_of(run, found))
    step = own_call(project, cycle.site, "step")
    if step is None:
        yield edit("clear each gradient once it has been applied", *_by_hand(project, cycle))
        return
    call = f"{tree.text(stepped(step))}.zero_grad()"
    yield from with_parentheses(project, "zero_grad")
    if (first := _first_backward_for(step)) is not None:
        yield edit(f"call `{call}` before each backward pass", Before(first, call))
    yield edit(f"call `{call}` after each step", After(end_of_step(step), call))
    if closure := own_call(project, cycle.backward_site, *BACKWARD):
        yield edit(f"call `{call}` before each backward pass", Before(closure, call))


def _first_backward_for(step: ast.Call) -> ast.stmt | None:
    """Among the step's own siblings, and after any step that used an earlier backward pass."""
    block, first = tree.block(step), None
    for statement in reversed(block[: block.index(tree.statement(step))]):
        if first is not None and tree.calls(statement, "step"):
            break
        if tree.calls(statement, *BACKWARD) and not isinstance(statement, ast.FunctionDef):
            first = statement
    return first


def _by_hand(project: Project, cycle: Cycle) -> Iterator[Change]:
    loops = loops_around(project, cycle.backward_site)
    gradients = [node for node in project.find(ast.Attribute) if node.attr == "grad"]
    applied = {tree.statement(node): node for node in gradients if _is_update(tree.statement(node))}
    near = {s: node for s, node in applied.items() if loops and tree.holds(loops[0], s)}
    for statement, gradient in (near or applied).items():
        yield After(statement, f"{tree.text(gradient)} = None")


def _is_update(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        return tree.last_name(statement.targets[0]) == "data"
    in_place = tree.called(getattr(statement, "value", None)) in ("add_", "sub_")
    return isinstance(statement, ast.AugAssign) or in_place


def _only(run: Run, code: Code, cycle: Cycle) -> str:
    """Names a weight that is left out, where the script does clear the others."""
    param = run.params.get(cycle.uncleared)
    return f"; others are cleared, but not {layer_names(run, code, [param])}" if param else ""
