from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.rules.evidence import MIN_REPEATS
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.loop import BuiltInForward
from gradsleuth.trace.models import Model

# No fold or trial is this short.
FEW_STEPS = 2


@rule("provenance", "inputs", live=True)
def model_recreated(run: Run, code: Code) -> Iterator[Finding]:
    """Fresh weights keep replacing trained ones.

    A layer that is built inside `forward` is a new random layer on every call. A model that is
    built inside the epoch loop starts from nothing every epoch.

    Silent on folds, sweeps, ensembles and range tests, which differ in data, settings or seed, or
    train for more than one pass.
    """
    for seen in run.events(BuiltInForward):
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
    if len({_settings(training) for training in trainings}) > 1:
        return False
    if all(training.steps <= FEW_STEPS for training in trainings):
        return True
    fed = [training.inputs for training in trainings[:-1]]
    sketches = {inputs and inputs.sketch for inputs in fed}
    return len(sketches) == 1 and all(i and i.distinct_rows >= 0.9 * i.rows for i in fed)


def _settings(training: Training) -> tuple[object, ...]:
    groups = [(g.lr, g.momentum, g.weight_decay) for g in training.optimizer.groups]
    return training.optimizer.kind, *groups, training.inputs and training.inputs.batch_rows
