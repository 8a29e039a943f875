import ast
from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import count
from gradsleuth.rules.evidence import MIN_REPEATS
from gradsleuth.rules.names import layer_names, optimizer_name
from gradsleuth.rules.repairs.loop import model_called, name_at, own_call, stepped, usual_cycle
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Before, Change, Edit, Remove, Replace, edit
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
            optimizer_name(code, training.optimizer),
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
    given = tree.argument(built, 0, "params")
    if built is None or given is None:
        return
    models = [run.models[id] for id in dict.fromkeys(p.model for p in params) if id in run.models]
    called = [model_called(project.call(model.call_site)) for model in models]
    made = [tree.target(node) for model in models for node in project.stack(model.site)[-1:]]
    names = list(dict.fromkeys(filter(None, (name_at(project, built, n) for n in called or made))))
    names = names or list(filter(None, (name_at(project, built, name) for name in made)))
    lists = [o for o in origins(project, given) if not isinstance(o, ast.Name | ast.Attribute)]
    held = [
        tree.text(owner)
        for o in lists
        for c in tree.calls(o, "parameters")
        if (owner := tree.receiver(c))
    ]
    training = run.main_training
    stale = training is not None and not any(param.reached for param in training.params)
    places = [
        n for p in params for n in project.stack(p.site) if tree.scope(n) is tree.scope(built)
    ]
    places += [store for name in names for store in assignments(tree.scope(built), name)]
    late = [place for place in places if tree.start(place) > tree.end(built)]
    is_own_line = tree.parent(built) is tree.statement(built)
    for source in lists[:1] if names and (is_own_line or not late) else ():
        wanted = [f"{name}.parameters()" for name in names]
        changes: list[Change] = []
        if stale or any(owner.startswith((f"{n}.", f"{n}[")) for owner in held for n in names):
            changes = [
                Replace(
                    source, " + ".join(f"list({w})" for w in wanted) if wanted[1:] else wanted[0]
                )
            ]
        elif not set(names) & set(held):
            changes = [Replace(source, _joined(source, wanted))]
        if late:
            line = tree.text(tree.statement(built))
            for change in changes:
                line = line.replace(tree.text(source), getattr(change, "code", ""))
            changes = [Remove(tree.statement(built)), After(max(late, key=tree.start), line)]
        yield edit(f"build the optimizer from the parameters of `{names[0]}` too", *changes)
    yield from _rebuilt_for_use(run, project, built, called)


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
