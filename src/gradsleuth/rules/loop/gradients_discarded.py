import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count
from gradsleuth.rules.evidence import commonest, cycles, total
from gradsleuth.rules.loop.step_without_gradients import comes_after_step
from gradsleuth.rules.repairs.loop import (
    differentiated,
    end_of_step,
    meeting,
    training_of,
    usual_cycle,
)
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, stepped_gradients
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Move, Remove, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Cycle, Pass

# Rarer losses are an epoch's remainder, or batches that the script skips on purpose.
STEP_SHARE = 0.8


@rule(
    "fact",
    subject=stepped_gradients,
    needs=("gradients", "zero_grad", "scaler"),
    explains=("missing-step", "accumulation-remainder"),
    live=True,
    checklist="gradients exist",
)
def gradients_discarded(run: Run, code: Code) -> Iterator[Finding]:
    """Gradients are cleared between backward and the step that should use them.

    With `zero_grad` just before the step, nothing is learnt. With `zero_grad` on every micro-batch
    of an accumulating loop, only the last of each group counts. So does only an epoch's last batch,
    where `backward` stands after the loop over them.

    Silent on passes that are cleared on purpose, as in SAM, GANs and adversarial training.

    ```diff
      loss.backward()
    - optimizer.zero_grad()
      optimizer.step()
    + optimizer.zero_grad()
    ```
    """
    for training in run.trainings:
        yield from _only_last_batch(run, code, training)
        lost = [
            seen
            for seen in cycles(run, training)
            if seen.event.discarded >= max(seen.event.backwards, 1)
            and not (seen.event.edited or seen.event.same_batch)
        ]
        if total(lost) < max(MIN_REPEATS, STEP_SHARE * training.steps):
            continue
        cycle = commonest(lost)
        if not cycle.fresh and comes_after_step(code, cycle):
            continue
        clear = code.at(cycle.clear_site, "this clears them")
        call = code.quote(clear, code.call(clear), "the clearing")
        passes = count(cycle.discarded + cycle.backwards, "backward pass", "backward passes")
        yield finding(
            "error",
            "gradients are cleared before the step that should use them",
            clear,
            code.at(cycle.discarded_site, "gradients are computed here"),
            code.at(cycle.site, "and never reach this step"),
            seen=f"in {total(lost):,} of {training.steps:,} steps, "
            f"{cycle.discarded} of {passes} "
            "had been cleared",
            help=f"move `{call}` to just after the step",
            step=min(seen.first for seen in lost),
            fit=training.id,
            discarded_per_step=cycle.discarded,
        )


def _only_last_batch(run: Run, code: Code, training: Training) -> Iterator[Finding]:
    site, cycle = training.inputs.site if training.inputs else 0, usual_cycle(run, training)
    unused = sum(s.count for s in run.events(Pass) if s.event.site == site and s.event.grad)
    pair = meeting(code, site, cycle.backward_site)
    if pair is None or unused < max(2 * training.steps, MIN_REPEATS) or training.unsupervised:
        return
    loops = [loop for loop in tree.loops(pair[0]) if not tree.holds(loop, pair[1])]
    loss = differentiated(pair[1]) if isinstance(pair[1], ast.Call) else None
    lines = tree.find(loops[0], ast.Assign) if loops else []
    if any(tree.same(line.targets[0], loss) for line in lines):
        yield finding(
            "error",
            "only the last batch of each pass is learnt from",
            code.at(cycle.backward_site, "this runs after the loop over the batches"),
            code.at(site, "and this runs for each"),
            seen=f"{unused:,} losses were dropped, beside {count(training.steps, 'step')}",
            help="indent the backward pass and the step, so that they run for each batch",
            step=training.optimizer.first_step,
            fit=training.id,
            outside_loop=True,
        )


@gradients_discarded.remedy
def _clear_after_the_step(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    cycle = usual_cycle(run, training_of(run, found))
    if found.evidence.get("outside_loop"):
        yield from _into_the_loop(project, project.node(found.related[0]), cycle)
    elif pair := meeting(project, cycle.clear_site, cycle.site):
        clear, step = pair
        later = tree.calls(tree.parent(tree.statement(step)), "zero_grad")
        if any(tree.start(call) > tree.start(step) for call in later):
            yield edit("clear the gradients only after the step", Remove(tree.statement(clear)))
        yield edit("clear the gradients just after the step", Move(clear, end_of_step(step)))


def _into_the_loop(project: Project, forward: ast.AST | None, cycle: Cycle) -> Iterator[Edit]:
    pair = meeting(project, cycle.backward_site, cycle.site)
    for loop in tree.loops(forward)[:1] if pair else ():
        assert pair is not None
        after = [line for line in tree.block(loop) if tree.start(line) > tree.start(loop)]
        lines = [line for line in after if tree.start(line) <= tree.start(end_of_step(pair[1]))]
        moves = (Move(line, loop.body[-1]) for line in lines)
        yield edit("run the backward pass and the step for each batch", *moves)
