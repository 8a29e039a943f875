import ast
from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count
from gradsleuth.rules.names import layer_names
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, needs_ops, weights
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.models import Param

# A model that learns this well without the layer has not been harmed by its absence.
UNHARMED_SKILL = 0.8


@rule(
    "fact",
    subject=weights,
    needs=("parameters", "dataflow"),
    explains=("input-ignored",),
    charts=("gradients", "loss"),
    checklist="gradients exist",
)
def unused_parameter(run: Run, code: Code) -> Iterator[Finding]:
    """A trainable layer never takes part in the loss.

    `forward` does not call it, or drops its result. Often another layer is called twice in its
    place. It is a warning where the model also learns poorly, and otherwise a note.

    Silent on frozen parameters, and on experts and heads that take turns.

    ```diff
      x = self.fc1(x).relu()
    - x = self.fc1(x).relu()
    + x = self.fc2(x).relu()
    ```
    """
    needs_ops(run)
    trained = {param.model for param in run.params.values() if param.reached and param.changed}
    unused: defaultdict[int, list[Param]] = defaultdict(list)
    for param in run.params.values():
        idle = not (param.reached or param.changed or param.cut) and param.looks >= MIN_REPEATS
        if idle and param.trainable and param.model in trained and param.id in run.holders:
            unused[param.model].append(param)
    for params in unused.values():
        own = [param for param in params if not run.via(param.site) and not param.pretrained]
        if not own:
            continue
        training = run.training(run.holders[own[0].id][-1].id)
        harmed = training is not None and training.poor(UNHARMED_SKILL)
        dropped = all(param.ran for param in own)
        state, fate = "is never used", "took no part in the forward pass"
        if dropped:
            state, fate = "never reaches the loss", "ran, but the result was dropped"
        yield finding(
            "warning" if harmed and not all(param.optional for param in own) else "note",
            f"{layer_names(run, code, own)} {state}",
            code.at(
                own[0].site or run.holders[own[0].id][-1].site, "this is given to the optimizer"
            ),
            seen=f"{count(len(own), 'trainable tensor')} "
            f"{fate}, "
            f"and got no gradient in {count(run.steps, 'step')}",
            help="use it in `forward`, or remove it",
            parameters=[param.name for param in own[:8]],
        )


@unused_parameter.minor_remedy
def _use_it(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    """Only for the slip of calling one layer twice, in place of its neighbour of the same shape."""
    built = project.call(found.span)
    idle, owner = tree.target(built), tree.enclosing(built, ast.ClassDef)
    if not isinstance(idle, ast.Attribute) or owner is None or tree.mentions(owner, idle):
        return
    for other in tree.calls(owner, tree.called(built)):
        twin = tree.target(other)
        uses = sorted(
            tree.mentions(owner, twin) if twin else [], key=lambda u: tree.end(tree.parent(u))
        )
        if len(uses) > 1 and other is not built:
            use = uses[-1] if tree.start(other) < tree.start(built) else uses[0]
            description = f"call `{tree.text(idle)}` in place of a repeat of `{tree.text(use)}`"
            yield edit(description, Replace(use, tree.text(idle)))
