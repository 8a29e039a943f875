import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import count
from gradsleuth.rules.evidence import MIN_REPEATS
from gradsleuth.rules.names import layer_names, optimizer_name
from gradsleuth.rules.repairs.loop import model_called, name_at, own_call, stepped, usual_cycle
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Before, Edit, Remove, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.source.values import assignments, origins
from gradsleuth.trace.models import Param


def left_out(run: Run) -> list[Param]:
    """Weights that keep getting gradients, never change, and belong to no optimizer."""
    return [
        param
        for param in run.params.values()
        if param.trainable
        and param.reached >= MIN_REPEATS
        and not param.changed
        and param.id not in run.holders
    ]


@rule("parameters", "provenance")
def parameter_not_in_optimizer(run: Run, code: Code) -> Iterator[Finding]:
    """Weights get gradients on every step, but no optimizer holds them.

    They were left out when the optimizer was built, or the layer or the whole model was replaced
    afterwards, so that the optimizer holds the old tensors.

    Silent on averaged copies, on groups that are added later and on several optimizers. A loaded or
    already trained backbone under a new head is a note.
    """
    trainings = [t for t in run.trainings if t.optimizer.kind != "by hand"]
    by_model: defaultdict[int, list[Param]] = defaultdict(list)
    for param in left_out(run) if trainings else ():
        by_model[param.model].append(param)
    for params in by_model.values():
        training = max(
            trainings, key=lambda t: (any(p.model == params[0].model for p in t.params), t.steps)
        )
        # An input that is being optimised leaves the whole network as a fixed function.
        if not any(param.model for param in training.params) and any(
            p.changed for p in training.params
        ):
            continue
        fresh = [param for param in params if not param.pretrained]
        shapes = {param.shape for param in params}
        stale = [
            p for p in training.params if not p.reached and not p.changed and p.shape in shapes
        ]
        nothing_learns = not any(param.changed for param in training.params)
        name, layers = (
            code.assigned(
                code.at(training.optimizer.site), optimizer_name(code, training.optimizer)
            ),
            layer_names(run, code, fresh or params),
        )
        copies = f"; it holds {count(len(stale), 'other tensor')} of the same shape, unused" * bool(
            stale
        )
        yield finding(
            "error" if fresh or nothing_learns else "note",
            f"`{name}` does not hold the weights of {layers}",
            code.at(
                training.optimizer.site or training.optimizer.step_site, "they are not among these"
            ),
            code.at((fresh or params)[0].site, "they are made here"),
            seen=f"{count(len(fresh or params), 'tensor')} got gradients "
            f"and did not change in {count(training.steps, 'step')}{copies}",
            help=f"build `{name}` after the model is final, "
            "from all the parameters that should learn"
            if fresh or nothing_learns
            else "if they are meant to stay fixed, "
            "`requires_grad_(False)` saves their gradients' cost",
            parameters=[param.name for param in params[:8]],
        )


@parameter_not_in_optimizer.remedy
def _hold_them(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    built, params = project.call(found.span), left_out(run)
    sources = origins(project, tree.argument(built, 0, "params"))
    held = next((s for s in sources if not isinstance(s, ast.Name | ast.Attribute)), None)
    if built is None or held is None:
        return
    models = [model for model in run.models.values() if any(p.model == model.id for p in params)]
    called = [model_called(project.call(model.call_site)) for model in models]
    made = [n for p in params for n in project.stack(p.site) if tree.scope(n) is tree.scope(built)]
    names = _known(project, built, called) or _known(project, built, map(tree.target, made))
    made += [store for name in names for store in assignments(tree.scope(built), name)]
    last = max([built, *made], key=tree.start)
    if names:
        code, line = _with_all(run, held, names), tree.statement(built)
        description = f"build the optimizer from the parameters of `{names[0]}`"
        if tree.holds(line, last):
            yield edit(description, Replace(held, code))
        elif tree.parent(built) is line:
            rebuilt = tree.text(line).replace(tree.text(held), code)
            yield edit(f"{description}, once it is final", Remove(line), After(last, rebuilt))
    yield from _rebuilt_for_use(run, project, built, called)


def _known(project: Project, near: ast.AST, names: Iterable[ast.expr | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, (name_at(project, near, name) for name in names))))


def _with_all(run: Run, held: ast.expr, models: list[str]) -> str:
    """The optimizer's first argument, with these models' parameters in it."""
    owners = [tree.text(call.func) for call in tree.calls(held, "parameters")]
    wanted = [f"{model}.parameters()" for model in models]
    stale = not any(param.reached for training in run.trainings for param in training.params)
    prefixes = tuple(model + sign for model in models for sign in ".[")
    if stale or any(owner.startswith(prefixes) for owner in owners):
        return " + ".join(f"list({each})" for each in wanted) if wanted[1:] else wanted[0]
    return _joined(held, wanted)


def _joined(held: ast.expr, more: list[str]) -> str:
    if isinstance(held, ast.List) and held.elts:
        grouped = isinstance(held.elts[0], ast.Dict)
        added = (f'{{"params": {each}}}' if grouped else f"*{each}" for each in more)
        return f"[{', '.join([*map(tree.text, held.elts), *added])}]"
    is_list = isinstance(held, ast.BinOp | ast.ListComp) or tree.called(held) == "list"
    first = tree.text(held) if is_list else f"list({tree.text(held)})"
    return " + ".join([first, *(f"list({each})" for each in more)])


def _rebuilt_for_use(
    run: Run, project: Project, built: ast.Call, models: list[ast.expr | None]
) -> Iterator[Edit]:
    """Where the optimizer travels with a copy of its model, build it for the copy that trains."""
    step = own_call(project, usual_cycle(run, run.main_training).site, "step")
    loops, given = tree.loops(step), tree.argument(built, 0, "params")
    model = name_at(project, step, models[0]) if step and models else None
    if step is not None and loops and model and given is not None:
        optimizer = tree.text(built).replace(tree.text(given), f"{model}.parameters()")
        line = f"{tree.text(stepped(step))} = {optimizer}"
        yield edit(f"build the optimizer for `{model}` before training", Before(loops[-1], line))
