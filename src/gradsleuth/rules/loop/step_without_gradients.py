from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.advice import LIGHTNING, Advice
from gradsleuth.rules.evidence import commonest, cycles, total
from gradsleuth.rules.names import optimizer_name
from gradsleuth.rules.repairs.loop import (
    latest_loss,
    meeting,
    own_call,
    training_of,
    usual_cycle,
    with_parentheses,
)
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, stepped_gradients
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Before, Edit, Move, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Cycle

# An optimizer for one of several alternating heads is rightly idle on many steps, but not on all.
EMPTY_SHARE = 0.95
_CHANGED_IN_PLACE = "modified by an inplace operation"


@rule(
    "fact",
    subject=stepped_gradients,
    needs=("gradients",),
    explains=("missing-step", "gradients-discarded", "clipping-ineffective"),
    live=True,
    advice=(Advice(LIGHTNING, "return the loss from `training_step`", at=("training_step",)),),
    checklist="gradients exist",
)
def step_without_gradients(run: Run, code: Code) -> Iterator[Finding]:
    """The optimizer steps when there is no fresh gradient to apply.

    Either `backward` is never called, or the step comes before it. After a `zero_grad` such a step
    moves the weights by exactly nothing, and gives no warning. A step between a forward pass and
    its backward makes torch raise an error about an in-place operation, which this rule explains.

    Silent on closures, as under LBFGS and Lightning, and on steps that GradScaler skips.

    ```diff
      optimizer.zero_grad()
    + loss.backward()
      optimizer.step()
    ```
    """
    yield from _crashed(run, code)
    for training in run.trainings:
        empty = [seen for seen in cycles(run, training) if not seen.event.fresh]
        if total(empty) < max(MIN_REPEATS, EMPTY_SHARE * training.steps):
            continue
        cycle, name = commonest(empty), optimizer_name(code, training.optimizer)
        if cycle.discarded and not comes_after_step(code, cycle):
            continue
        if cycle.discarded:
            backward = code.at(cycle.discarded_site, "the gradients are computed only here")
            remedy = f"call `{name}.step()` after the backward pass"
        else:
            backward = code.at(cycle.missed_site, "this reaches none of its parameters")
            remedy = f"call `backward()` on the loss before `{name}.step()`"
            if cycle.missed_site:
                remedy = f"give `{name}` the parameters that the loss depends on"
        yield finding(
            "error",
            f"`{name}` steps with no gradients to apply",
            code.at(cycle.site, "there is no fresh gradient here"),
            backward,
            seen=f"{total(empty):,} of {training.steps:,} steps had no fresh gradient",
            help=remedy,
            step=min(seen.first for seen in empty),
            fit=training.id,
            empty_steps=total(empty),
        )


def comes_after_step(code: Code, cycle: Cycle) -> bool:
    """Whether the script has the cleared backward after the step, and not before it."""
    for step in code.stack(cycle.site):
        function = code.function(step)
        for backward in code.stack(cycle.discarded_site):
            if backward.file == step.file and code.function(backward) is function:
                return backward.line > step.line
    return False


def _crashed(run: Run, code: Code) -> Iterator[Finding]:
    crash = run.crash
    if crash is None or _CHANGED_IN_PLACE not in crash.message or not crash.step_site:
        return
    if not crash.stepped_since_forward:
        return
    name = code.receiver(code.at(crash.step_site), "step", "optimizer")
    yield finding(
        "error",
        "the weights were updated between a forward pass and its backward",
        code.at(crash.step_site, "this changes the weights in place"),
        code.at(crash.site, "but this still needs them as they were"),
        seen="backward raised because a weight that the forward pass had used has since changed",
        help=f"call `{name}.step()` after the backward pass; "
        "if the loss reuses an output from before an earlier step, compute it afresh or detach it",
        step=crash.step,
        crashed=True,
    )


@step_without_gradients.remedy
def _step_after_backward(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    cycle = usual_cycle(run, training_of(run, found))
    sites = (cycle.site, cycle.discarded_site)
    if found.evidence.get("crashed") and run.crash is not None:
        sites = (run.crash.step_site, run.crash.site)
    if pair := meeting(project, *sites):
        yield edit("take the step after the backward pass", Move(*pair))
        return
    step = own_call(project, sites[0], "step")
    if step is None or cycle.missed_site:
        return
    yield from with_parentheses(project, "backward")
    if (loss := latest_loss(run, project, step)) is not None:
        call = f"{loss.id}.backward()"
        yield edit(f"call `{call}` before the step", Before(step, call))
