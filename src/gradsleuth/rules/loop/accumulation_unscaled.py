import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.evidence import commonest, cycles, total
from gradsleuth.rules.repairs.loop import (
    BACKWARD,
    differentiated,
    own_call,
    training_of,
    usual_cycle,
)
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, accumulating, needs_ops, observed, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.source.values import origins
from gradsleuth.trace.loop import Objective


def _weights(run: Run, site: int) -> set[float | None]:
    """The factors on the mean losses that one line's backward passes were given."""
    return {seen.event.weight for seen in run.events(Objective) if seen.event.site == site}


def _feels_the_scale(training: Training) -> bool:
    optimizer = training.optimizer
    coupled = any(group.weight_decay and not group.decoupled for group in optimizer.groups)
    return coupled or not optimizer.adaptive


def _is_rescaled(run: Run, training: Training) -> bool:
    return any(seen.event.edited or seen.event.closure for seen in cycles(run, training))


def _plain_sums(run: Run) -> list[Training]:
    found = present(filter(_feels_the_scale, accumulating(run)), "the optimizer cancels the scale")
    return observed(
        (
            training
            for training in found
            if not _is_rescaled(run, training)
            and any(_weights(run, commonest(cycles(run, training)).backward_site))
        ),
        "the scale of the summed gradients is not known",
    )


@rule(
    "fact",
    subject=_plain_sums,
    needs=("gradients", "objective", "dataflow"),
    harms=Harm.TRAINING,
    live=True,
    checklist="gradient sizes",
)
def accumulation_unscaled(run: Run, code: Code) -> Iterator[Finding]:
    """A step applies the sum of several mean losses, so it is that many times too long.

    Under SGD this multiplies the learning rate by the number of micro-batches. Adam cancels the
    scale, unless its weight decay is added to the gradient, which then counts for less.

    Silent where the loss, the gradients or the rate are divided, on a GAN's real and fake passes,
    and under Adam and AdamW without coupled decay.

    ```diff
    - loss.backward()
    + (loss / 4).backward()
      if (i + 1) % 4 == 0:
          optimizer.step()
    ```
    """
    needs_ops(run)
    for training in run.trainings:
        steps = cycles(run, training)
        summed = [seen for seen in steps if seen.event.backwards > 1 and seen.event.one_site]
        if total(summed) < max(MIN_REPEATS, training.steps / 2):
            continue
        if _is_rescaled(run, training) or not _feels_the_scale(training):
            continue
        cycle, optimizer = commonest(summed), training.optimizer
        if _weights(run, cycle.backward_site) != {1.0} or _rate_is_divided(code, training):
            continue
        size, rate = cycle.backwards, training.peak_rate
        effect = f"so the rate of {figure(rate)} acts as {figure(size * rate)}"
        if optimizer.adaptive:
            effect = f"so the weight decay acts {size} times more weakly than set"
        backward = code.at(cycle.backward_site, "each micro-batch adds its whole mean loss")
        loss = code.receiver(backward, "backward", "loss")
        yield finding(
            "warning",
            f"{size} accumulated losses are summed, not averaged",
            backward,
            code.at(cycle.site, "and this applies the sum"),
            seen=f"{optimizer.kind} stepped on the sum of {size} mean losses, {effect}",
            help=f"call `({loss} / {size}).backward()`",
            step=min(seen.first for seen in summed),
            fit=training.id,
            group=size,
        )


def _rate_is_divided(code: Code, training: Training) -> bool:
    rate = code.argument(code.at(training.optimizer.site), 1, "lr")
    return isinstance(rate, ast.BinOp) and isinstance(rate.op, ast.Div)


@accumulation_unscaled.remedy
def _average(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    cycle = usual_cycle(run, training_of(run, found))
    backward = own_call(project, cycle.backward_site, *BACKWARD)
    if backward is None or (loss := differentiated(backward)) is None:
        return
    size = _size(project, backward, project.node(cycle.site), found.evidence["group"])
    yield edit(f"divide each loss by `{size}`", Replace(loss, f"{tree.atom(loss)} / {size}"))


def _size(project: Project, backward: ast.Call, step: ast.AST | None, size: int) -> str:
    """The script's own name for the size of a group, if it has one."""
    guard, loops = tree.enclosing(step, ast.If), tree.loops(backward)
    tests = [guard.test] if guard and loops and tree.holds(loops[0], guard) else []
    for header in tests or [loop.iter for loop in loops[:1] if isinstance(loop, ast.For)]:
        for part in tree.find(header, ast.expr):
            if size in map(tree.number, origins(project, part)):
                return tree.atom(part)
    return str(size)
