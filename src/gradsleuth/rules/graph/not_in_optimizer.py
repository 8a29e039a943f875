import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding, Severity
from gradsleuth.messages.phrases import count
from gradsleuth.rules.advice import LIGHTNING, Advice
from gradsleuth.rules.names import layer_names, optimizer_name
from gradsleuth.rules.repairs.loop import model_called, name_at, own_call, stepped, usual_cycle
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, present, weights
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Before, Edit, Move, Remove, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.source.values import assignments, origins
from gradsleuth.trace.models import Param


def left_out(run: Run) -> list[Param]:
    """Weights that keep getting gradients, and that no optimizer holds or nothing changes."""
    return [
        param
        for param in run.params.values()
        if param.trainable
        and param.reached >= MIN_REPEATS
        and (_unfrozen_in_vain(run, param) or not (param.changed or param.id in run.holders))
    ]


def _unfrozen_in_vain(run: Run, param: Param) -> bool:
    """Whether it was unfrozen, and any optimizer that holds it belongs to an earlier stage."""
    if len(param.reached_at) < 2 or not 0 < param.unfrozen_step <= param.reached_at[0]:
        return False
    holders = run.holders.get(param.id, [])
    stages = [t.optimizer.built_step for t in run.trainings if _under_way(t, param)]
    return bool(holders or not param.changed) and all(
        holder.steps and holder.last_step <= max(stages, default=0) for holder in holders
    )


def _under_way(training: Training, param: Param) -> bool:
    optimizer = training.optimizer
    return any(optimizer.first_step <= at < optimizer.last_step for at in param.reached_at[-1:])


def _optimised(run: Run) -> list[Param]:
    built = (training for training in run.trainings if training.optimizer.kind != "by hand")
    present(built, "the weights are updated by hand")
    return weights(run)


@rule(
    "fact",
    subject=_optimised,
    needs=("parameters", "provenance", "latecomers"),
    explains=("step-without-gradients",),
    advice=(
        Advice(
            LIGHTNING, "in `configure_optimizers`, {}", at=("configure_optimizers",), always=True
        ),
    ),
    checklist="optimizer's parameters",
)
def parameter_not_in_optimizer(run: Run, code: Code) -> Iterator[Finding]:
    """Weights get gradients on every step, but no optimizer holds them.

    They were left out when the optimizer was built, or were frozen then and are unfrozen later. Or
    the layer or the whole model was replaced afterwards, and the optimizer holds the old tensors.

    Silent on averaged copies, on groups that are added later and on several optimizers. A loaded or
    already trained backbone under a new head is a note.

    ```diff
    - optimizer = Adam(model.parameters())
      model.fc = nn.Linear(512, 10)
    + optimizer = Adam(model.parameters())
    ```
    """
    trainings = [t for t in run.trainings if t.optimizer.kind != "by hand"]
    by_model: defaultdict[int, list[Param]] = defaultdict(list)
    for param in left_out(run) if trainings else ():
        by_model[param.model].append(param)
    for params in by_model.values():
        first = params[0]
        training = max(
            trainings,
            key=lambda t: (
                _under_way(t, first),
                any(p.model == first.model for p in t.params),
                t.steps,
            ),
        )
        # An input that is being optimised leaves the whole network as a fixed function.
        if any(p.model for p in training.params) or not any(p.changed for p in training.params):
            yield _not_held(run, code, training, params)


def _not_held(run: Run, code: Code, training: Training, params: list[Param]) -> Finding:
    optimizer, replaced = training.optimizer, _replaced(run, training, params[0])
    name = code.assigned(code.at(optimizer.site), optimizer_name(code, optimizer))
    fresh = [param for param in params if not (param.pretrained or param.changed)]
    unfrozen = [param for param in params if param.unfrozen_step]
    meant, severity = fresh or unfrozen or params, _severity(training, params, replaced)
    since = max(optimizer.first_step, meant[0].unfrozen_step, replaced)
    seen = (
        f"{count(len(meant), 'tensor')} got gradients "
        f"and did not change in {count(min(optimizer.last_step - since, training.steps), 'step')}"
    )
    advice = f"build `{name}` after the model is final, from all the parameters that should learn"
    shapes = {param.shape for param in params}
    if replaced:
        seen += f"; it still holds those of the model that ran until step {replaced:,}"
        advice = f"load the weights into the model that `{name}` holds, or build a new optimizer"
    elif meant[0].unfrozen_step:
        seen += ", after they were unfrozen"
        advice = f"give `{name}` the frozen parameters too, or call `add_param_group` on unfreezing"
    elif stale := [
        p for p in training.params if not (p.reached or p.changed) and p.shape in shapes
    ]:
        seen += f"; it holds {count(len(stale), 'other tensor')} of the same shape, unused"
    if severity == "note":
        advice = (
            "if they are meant to stay fixed, `requires_grad_(False)` saves their gradients' cost"
        )
    return finding(
        severity,
        f"`{name}` does not hold the weights of {layer_names(run, code, meant)}",
        code.at(optimizer.site or optimizer.step_site, "they are not among these"),
        code.at(meant[0].site, "they are made here"),
        seen=seen,
        help=advice,
        step=max(meant[0].unfrozen_step, replaced),
        parameters=[param.name for param in params[:8]],
    )


def _severity(training: Training, params: list[Param], replaced: int) -> Severity:
    nothing_learns = replaced or not any(param.changed for param in training.params)
    if nothing_learns or not all(param.pretrained or param.changed for param in params):
        return "error"
    return "warning" if any(param.unfrozen_step for param in params) else "note"


def _replaced(run: Run, training: Training, param: Param) -> int:
    """The step from which this parameter's model ran in place of the one that was trained."""
    start = run.models[param.model].step if param.model in run.models else 0
    last_used = max((at for held in training.params for at in held.reached_at), default=start)
    return start if last_used < start and _under_way(training, param) else 0


@parameter_not_in_optimizer.remedy
def _hold_them(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    built, params = project.call(found.span), left_out(run)
    sources = origins(project, tree.argument(built, 0, "params"))
    held = next((s for s in sources if not isinstance(s, ast.Name | ast.Attribute)), None)
    if built is None or held is None:
        return
    models = [model for model in run.models.values() if any(p.model == model.id for p in params)]
    called = [model_called(project.call(model.call_site)) for model in models]
    made = [
        n for p in params for n in project.call_stack(p.site) if tree.scope(n) is tree.scope(built)
    ]
    names = _known(project, built, called) or _known(project, built, map(tree.target, made))
    made += [store for name in names for store in assignments(tree.scope(built), name)]
    last = max([built, *made], key=tree.start)
    if names:
        own = [t for t in run.trainings if project.call(t.optimizer.site) is built]
        code, line = _with_all(own or run.trainings, held, names), tree.statement(built)
        description = f"give the optimizer the parameters of `{names[0]}`"
        rebuilt = tree.text(line).replace(tree.text(held), code)
        if any(_replaced(run, training, params[0]) for training in own):
            yield edit(f"build a new optimizer for the new `{names[0]}`", After(last, rebuilt))
        elif tree.holds(line, last):
            yield edit(description, Replace(held, code))
        elif tree.parent(built) is line:
            # Its groups name the new layer already, and have rates of their own.
            if (
                (layer := tree.target(last))
                and tree.find(held, ast.Dict)
                and tree.mentions(held, layer)
            ):
                yield edit("build the optimizer once the model is final", Move(line, last))
            yield edit(f"{description}, once it is final", Remove(line), After(last, rebuilt))
    yield from _rebuilt_for_use(run, project, built, called)


def _known(project: Project, near: ast.AST, names: Iterable[ast.expr | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, (name_at(project, near, name) for name in names))))


def _with_all(trainings: list[Training], held: ast.expr, models: list[str]) -> str:
    """The optimizer's first argument, with these models' parameters in it."""
    owners = [tree.text(call.func) for call in tree.calls(held, "parameters")]
    wanted = [f"{model}.parameters()" for model in models]
    stale = not any(param.reached for training in trainings for param in training.params)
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
