import ast
from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.repairs.classes import added_to_init
from gradsleuth.rules.rule import NotChecked, finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Change, Edit, Move, Remove, Replace, edit
from gradsleuth.source.names import bound_names, fresh, spell
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import BuiltInForward
from gradsleuth.trace.models import Model

# No fold or trial is this short.
FEW_STEPS = 2


def _trained_models(run: Run) -> list[Model]:
    if run.steps <= MIN_REPEATS:
        raise NotChecked(f"it needs more than {MIN_REPEATS} steps")
    return present(run.models.values(), "no model was seen")


@rule(
    "fact",
    subject=_trained_models,
    needs=("provenance", "inputs"),
    explains=("parameter-not-in-optimizer", "optimizer-recreated"),
    live=True,
    checklist="optimizer's parameters",
)
def model_recreated(run: Run, code: Code) -> Iterator[Finding]:
    """Fresh weights keep replacing trained ones.

    A layer that is built inside `forward` is a new random layer on every call. A model that is
    built inside the epoch loop starts from nothing every epoch.

    Silent on folds, sweeps, ensembles and range tests, which differ in data, settings or seed, or
    train for more than one pass, and on a wrapper that has no weights of its own.

    ```diff
      def forward(self, x):
    -     return nn.Linear(64, 10)(self.body(x))
    +     return self.head(self.body(x))
    ```
    """
    # Layers that one method builds together are one mistake.
    methods = {code.function(code.at(s.event.site)): s for s in run.events(BuiltInForward)[::-1]}
    for seen in methods.values():
        if seen.count >= MIN_REPEATS and seen.last > seen.first:
            yield finding(
                "error",
                f"a new {seen.event.layer} with random weights is built on every forward pass",
                code.at(seen.event.site, "this runs inside `forward`"),
                seen=f"it was built {seen.count:,} times, so it can never learn",
                help="build it once in `__init__`, and keep it as an attribute",
                step=seen.first,
                built=seen.count,
            )
    builds: defaultdict[tuple[int, int], list[Model]] = defaultdict(list)
    for model in run.models.values():
        builds[model.site, model.layout].append(model)
    for (site, _), models in builds.items():
        if site and len(models) >= MIN_REPEATS and _start_over(run, models):
            yield finding(
                "error",
                "the model is built anew inside the training loop",
                code.at(site, "this throws away what has been learnt"),
                seen=f"at least {len(models)} copies were built in turn, "
                "and none was trained for more than one pass over the data",
                help="build the model and its optimizer once, before the loop",
                built=len(models),
            )


def _start_over(run: Run, models: list[Model]) -> bool:
    ids = {model.id for model in models}
    params = [param for param in run.params.values() if param.model in ids]
    # A wrapper that is built around the same weights each time has none of its own.
    if {param.model for param in params} != ids:
        return False
    if any(param.pretrained for param in params) or len({model.seed for model in models}) > 1:
        return False
    # An ensemble keeps its members. A loop's variables keep at most the one before.
    if models[-1].siblings > FEW_STEPS or models[-1].step == models[0].step:
        return False
    trainings = [t for t in run.trainings if any(param.model in ids for param in t.params)]
    if len(trainings) < MIN_REPEATS:
        return models[-1].step - models[0].step < FEW_STEPS * len(models) and any(
            param.reached for param in params
        )
    if len({training.settings for training in trainings}) > 1:
        return False
    if all(training.steps <= FEW_STEPS for training in trainings):
        return True
    fed = [training.inputs for training in trainings[:-1]]
    sketches = {inputs and inputs.sketch for inputs in fed}
    return len(sketches) == 1 and all(i and i.distinct_rows >= 0.9 * i.rows for i in fed)


@model_recreated.remedy
def _build_once(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    built = project.call(found.span)
    if built is None:
        return
    if any(project.call(seen.event.site) is built for seen in run.events(BuiltInForward)):
        yield from _into_init(built)
    elif loops := tree.loops(built):
        lines = _with_dependants(tree.statement(built))
        moves = (Move(line, loops[-1], after=False) for line in lines)
        yield edit("build the model and its optimizer once, before the loop", *moves)


def _with_dependants(first: ast.stmt) -> list[ast.stmt]:
    """The model's statement, and those after it that build its optimizer and scheduler."""
    lines, block = [first], tree.block(first)
    for line in block[block.index(first) + 1 :]:
        if not isinstance(line, ast.Assign | ast.Expr):
            break
        made = filter(None, map(tree.target, lines))
        builds = tree.called(line.value)[:1].isupper() or tree.calls(
            line, "parameters", "to", "apply"
        )
        if builds and any(tree.mentions(line, name) for name in made):
            lines.append(line)
    return lines


def _into_init(layer: ast.Call) -> Iterator[Edit]:
    containers = (
        n for n in tree.ancestors(layer) if tree.called(n) in ("Sequential", "ModuleList")
    )
    whole = [layer, *containers][-1]
    function, code = tree.scope(layer), tree.text(whole)
    local = bound_names(function) - {"self"}
    if any(name.id in local for name in tree.find(whole, ast.Name)):
        if whole is not layer or tree.called(layer) != "Linear" or len(layer.args) < 2:
            return
        code = f"{spell(layer, 'torch.nn.LazyLinear')}({tree.text(layer.args[1])})"
    line = tree.statement(layer)
    named = isinstance(line, ast.Assign) and line.value is whole
    own = tree.target(layer) if named else None
    attribute = f"self.{tree.last_name(own) or fresh(layer, tree.called(layer).lower() + '_layer')}"
    changes: list[Change] = [Replace(whole, attribute)]
    if own is not None:
        uses = tree.mentions(function, own) if isinstance(own, ast.Name) else []
        changes = [Remove(line), *(Replace(use, attribute) for use in uses)]
    if added := added_to_init(layer, f"{attribute} = {code}"):
        yield edit(f"build `{attribute}` once, in `__init__`", *added, *changes)
