import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count
from gradsleuth.rules.advice import LIGHTNING, STABLE_BASELINES, Advice
from gradsleuth.rules.names import optimizer_name
from gradsleuth.rules.repairs.loop import (
    BACKWARD,
    CLIPPING,
    latest_loss,
    name_at,
    own_call,
    with_parentheses,
)
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.rules.subjects import observed
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import After, Change, Edit, Remove, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Objective, Pass
from gradsleuth.trace.models import Optimizer, Param

# Fewer passes may be a dry run, or the first group of an accumulation.
MIN_PASSES = 16
_JUMPS = (ast.Break, ast.Continue, ast.Return)


def _moved(run: Run) -> list[Param]:
    return observed((p for p in run.params.values() if p.changed), "no weight was seen to change")


@rule(
    "fact",
    subject=_moved,
    needs=("parameters", "updates by hand", "graphs", "provenance"),
    harms=Harm.TRAINING,
    explains=(
        "evaluating-untrained-model",
        "init-too-small",
        "symmetric-init",
        "scheduler-never-stepped",
        "lr-collapsed",
        "graph-retained",
    ),
    spills_over=True,
    advice=(
        Advice(LIGHTNING, "return the loss from `training_step`", at=("training_step",)),
        Advice(
            STABLE_BASELINES,
            "learn for more steps than `learning_starts`",
            at=("learning_starts",),
            always=True,
        ),
    ),
    checklist="optimizer's parameters",
)
def missing_step(run: Run, code: Code) -> Iterator[Finding]:
    """There is an optimizer or a training loop, but the weights never change.

    The step is missing, is never reached, is always skipped, or has a rate of zero. The rule
    compares the weights' values, so it does not matter how they are meant to be updated.

    Silent on updates written by hand or made inside hooks, and on a run that only evaluates a
    checkpoint but builds an optimizer on the way.

    ```diff
      loss.backward()
    + optimizer.step()
    ```
    """
    for optimizer in run.optimizers.values():
        ids = [param for group in optimizer.groups for param in group.params]
        params = [run.params[i] for i in ids if i in run.params and run.params[i].trainable]
        if params and not any(param.changed for param in params) and not optimizer.hooked:
            yield from _idle(run, code, optimizer, params)
    if not run.optimizers and not run.steps and _looped(run):
        fresh = [p for p in run.params.values() if p.reached and not p.pretrained]
        losses = [seen.event.site for seen in run.events(Objective)]
        if fresh and losses and not any(param.changed for param in fresh):
            yield finding(
                "error",
                "gradients are computed, but the weights are never updated",
                code.at(losses[-1], "nothing applies these gradients"),
                seen=f"no weight changed in {run.progress.backwards:,} backward passes",
                help="update the weights in place, under `torch.no_grad()`, or use an optimizer",
            )


def _looped(run: Run) -> bool:
    return run.progress.backwards >= MIN_PASSES and run.complete


def _idle(run: Run, code: Code, optimizer: Optimizer, params: list[Param]) -> Iterator[Finding]:
    name, models = optimizer_name(code, optimizer), {param.model for param in params}
    built = code.at(optimizer.site, "this optimizer never steps")
    reached = any(param.reached for param in params)
    passes = [s for s in run.events(Pass) if s.event.model in models]
    forwards = sum(seen.count for seen in passes)
    meant = forwards >= MIN_PASSES and _meant_to_train(params, optimizer)
    if optimizer.steps >= MIN_PASSES and reached and not any(g.lr for g in optimizer.groups):
        spans = [code.at(optimizer.site, "its learning rate is 0")]
        seen, remedy = f"{optimizer.steps:,} steps changed no weight", "set a rate above 0"
    elif optimizer.steps or not run.complete:
        return
    elif optimizer.skipped >= MIN_PASSES:
        spans = [built]
        seen = (
            f"GradScaler skipped all {optimizer.skipped:,} steps for gradients that were not finite"
        )
        remedy = "look for an overflow in the float16 forward pass, or use bfloat16"
    elif reached and _looped(run) and not (run.steps and all(p.pretrained for p in params)):
        sites = [s.event.site for s in run.events(Objective)]
        spans = [code.at(sites[0], "nothing applies these gradients"), built] if sites else [built]
        spans = spans[::-1] if run.steps else spans
        seen = (
            "its weights got gradients, "
            f"and were unchanged after {run.progress.backwards:,} backward passes"
        )
        remedy = f"call `{name}.step()` after the backward pass"
    elif not run.progress.backwards and (jump := _jump_past_backward(code, meant)):
        spans = [span_of(tree.file_of(jump).path, jump, "this comes before `backward`"), built]
        seen = "the script ran to its end, and backward was never called"
        remedy = f"make sure that the loop gets past this line, to `backward()` and `{name}.step()`"
    elif meant and not run.progress.backwards:
        spans = [built, code.at(passes[0].event.site, "the model runs here")]
        seen = f"the model ran {count(forwards, 'time')}, and backward was never called"
        remedy = f"make sure that the loop reaches `backward()` and `{name}.step()`"
    else:
        return
    yield finding(
        "error",
        f"the weights of `{name}` never change",
        *spans,
        seen=seen,
        help=remedy,
        fit=optimizer.id,
    )


def _jump_past_backward(code: Code, guarded_too: bool) -> ast.stmt | None:
    """The one `break`, `continue` or `return` that can keep a loop from its backward pass."""
    earlier = [
        line
        for call in code.calls(*BACKWARD)
        for holder in tree.ancestors(call)
        if isinstance(holder, ast.stmt) and tree.loops(holder)
        for line in tree.block(holder)[: tree.block(holder).index(holder)]
    ]
    jumps: list[ast.stmt] = [line for line in earlier if isinstance(line, _JUMPS)]
    if not jumps and guarded_too:
        jumps = [g for g in earlier if isinstance(g, ast.If) and isinstance(g.body[-1], _JUMPS)]
    return jumps[0] if len(set(jumps)) == 1 else None


def _meant_to_train(params: list[Param], optimizer: Optimizer) -> bool:
    return bool(optimizer.zero_grad_site) or not any(param.pretrained for param in params)


@missing_step.remedy
def _take_the_step(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    optimizer = run.optimizers.get(found.fit or 0)
    if optimizer is None:
        yield edit("update the weights in place", *_in_place(project))
        return
    if isinstance(jump := project.node(found.span), _JUMPS):
        yield edit(f"remove the `{tree.text(jump)}`", Remove(jump))
    yield from with_parentheses(project, "step")
    clear = own_call(project, optimizer.zero_grad_site, "zero_grad")
    names = [tree.target(node) for node in project.call_stack(optimizer.site)] + [
        tree.receiver(clear)
    ]
    backwards = [own_call(project, s.event.site, *BACKWARD) for s in run.events(Objective)]
    for backward in filter(None, backwards[::-1]):
        name = next(filter(None, (name_at(project, backward, n) for n in names)), None)
        clips = tree.calls(tree.parent(tree.statement(backward)), *CLIPPING)
        last = max([backward, *clips], key=tree.start)
        if name is not None:
            code, scaled = f"{name}.step()", tree.receiver(backward)
            if tree.called(scaled) == "scale" and (scaler := tree.receiver(scaled)):
                code = f"{tree.text(scaler)}.step({name})"
            description = f"call `{code}` after the backward pass"
            if tree.called(scaled) == "scale" and not project.calls("update"):
                code += f"\n{code.partition('.step(')[0]}.update()"
            yield edit(description, After(last, code))
    if not backwards and clear is not None and not project.calls(*BACKWARD):
        loss = latest_loss(run, project, tree.block(clear)[-1])
        name = name_at(project, clear, tree.receiver(clear))
        if loss is not None and name is not None:
            code = f"{loss.id}.backward()\n{name}.step()"
            last_line = max(loss, clear, key=tree.start)
            yield edit("run the backward pass, and take the step", After(last_line, code))


def _in_place(project: Project) -> Iterator[Change]:
    """`w = w - lr * w.grad` makes a new tensor, and leaves the weight as it was."""
    for line in project.find(ast.Assign):
        value, name = line.value, line.targets[0]
        if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Sub):
            uses_gradient = any(part.attr == "grad" for part in tree.find(value, ast.Attribute))
            if uses_gradient and tree.same(name, value.left):
                yield Replace(line, f"{tree.text(name)} -= {tree.text(value.right)}")
