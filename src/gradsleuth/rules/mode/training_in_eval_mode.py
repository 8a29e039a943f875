import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.advice import LIGHTNING, Advice
from gradsleuth.rules.names import model_name
from gradsleuth.rules.repairs.loop import meeting, model_called, name_at, own_call
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, long_enough, models_with_modes, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Before, Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import EvalModeStep
from gradsleuth.trace.models import Model


def _trained_with_modes(run: Run) -> list[Model]:
    trained = {param.model for training in long_enough(run) for param in training.params}
    found = (model for model in models_with_modes(run) if model.id in trained)
    return present(found, "the trained model has no Dropout or BatchNorm")


@rule(
    "fact",
    subject=_trained_with_modes,
    needs=("modes", "graphs", "functional dropout"),
    harms=Harm.TRAINING | Harm.VALIDATION,
    live=True,
    advice=(
        Advice(
            LIGHTNING,
            "call `.train()` on the model before `fit`: Lightning leaves each module in the "
            "mode that it finds, and `from_pretrained` gives one in eval mode",
            always=True,
        ),
    ),
)
def training_in_eval_mode(run: Run, code: Code) -> Iterator[Finding]:
    """The model is trained while in eval mode, so Dropout is off and BatchNorm is frozen.

    Usually validation called `eval()`, and nothing called `train()` afterwards.

    Silent on frozen parts that are kept in eval mode, on teachers, on attacks, and on optimising
    an input.

    ```diff
      for epoch in range(epochs):
    +     model.train()
          train(model)
          model.eval()
          validate(model)
    ```
    """
    events = [s for s in run.events(EvalModeStep) if s.event.whole or s.event.after_evaluation]
    for site in dict.fromkeys(seen.event.site for seen in events):
        own = [seen for seen in events if seen.event.site == site]
        steps, event = sum(seen.count for seen in own), max(own, key=lambda s: s.count).event
        if steps < MIN_REPEATS:
            continue
        first = min(seen.first for seen in own)
        yield finding(
            "error",
            f"the model is trained in eval mode, with {event.layers} switched off",
            code.at(site, "this training pass runs in eval mode"),
            code.at(event.eval_site, "since this call"),
            seen=f"{steps:,} of {run.steps:,} steps were taken in eval mode, "
            f"from step {first + 1:,} on",
            help=f"call `{model_name(run, code, event.model, site)}.train()` before training"
            + (", and again after each evaluation" if event.after_evaluation else ""),
            step=first,
            fit=event.fit,
            steps=steps,
        )


@training_in_eval_mode.remedy
def _train_mode(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    for seen in run.events(EvalModeStep):
        event, stack = seen.event, project.call_stack(seen.event.site)
        if project.node(found.span) not in stack[:1]:
            continue
        switched = tree.receiver(own_call(project, event.eval_site, "eval", "train"))
        for node in stack:
            loops = tree.loops(node)
            model = name_at(project, node, switched) or name_at(project, node, model_called(node))
            pair = meeting(project, event.eval_site, event.site)
            if model is None or not (loops or node is stack[-1]):
                continue
            code = f"{model}.train()"
            if loops and not (pair and tree.holds(loops[0], pair[0])):
                yield edit(f"call `{code}` before training", Before(loops[0], code))
            yield edit(
                f"call `{code}` before each training pass", Before(_outside_with(node), code)
            )
        if switched is not None and (line := project.node(event.eval_site)):
            code = f"{tree.text(switched)}.train()"
            yield edit(f"call `{code}` in place of this `eval()`", Replace(line, code))


def _outside_with(node: ast.AST) -> ast.AST:
    line: ast.AST = tree.statement(node)
    while isinstance(holder := tree.parent(line), ast.With):
        line = holder
    return line
