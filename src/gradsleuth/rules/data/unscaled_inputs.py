import ast
import re
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import figure, listed
from gradsleuth.rules.advice import STABLE_BASELINES, TRAINER, Advice
from gradsleuth.rules.evidence import outcome
from gradsleuth.rules.names import data_span, one_layer
from gradsleuth.rules.repairs.data import arrays, model_calls
from gradsleuth.rules.repairs.loop import training_of
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.rules.subjects import harmed, judged_trainings, needs_ops, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Change, Edit, Replace, edit
from gradsleuth.source.names import fresh, spell
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import Features
from gradsleuth.trace.plan import Intervention

# Default inits expect features of size 1. Small integers, up to 16 or so, still train well.
LARGE = 30.0
# Sparse pixels and one-hot columns stay within a factor of about 20 of the typical spread.
UNEQUAL = 200.0
UNHARMED_SKILL = 0.7
# Pixels that were divided by 255 twice are this small, and the run stalls on them.
TINY = 0.01
STALLED_SKILL = 0.3


def _measured_features(run: Run) -> list[Features]:
    own = {param.id for training in judged_trainings(run) for param in training.params}
    found = (features for features in run.all(Features) if features.param in own)
    return present(found, "no floating-point data was seen to enter a weighted layer")


@rule(
    "fact",
    subject=_measured_features,
    needs=("layers", "losses", "dataflow"),
    explains=("init-too-large", "init-too-small"),
    mending=Mending(safe=False, inferred=True, interventions=(Intervention("standardise"),)),
    advice=(
        Advice(TRAINER, at=("train_dataset",)),
        Advice(
            STABLE_BASELINES, "wrap the vectorised environment: `VecNormalize(env)`", always=True
        ),
    ),
    charts=("activations", "loss"),
    checklist="input scale",
)
def unscaled_inputs(run: Run, code: Code) -> Iterator[Finding]:
    """Features reach the first layer on a huge, tiny or very unequal scale, and learning suffers.

    The largest column swamps the others, and sets a limit on the rate at which they are too small
    to learn.

    Silent on ids and time steps that go to an embedding, on models that standardise inside, and on
    any run that learns.

    ```diff
    + x = (x - x_train.mean(0)) / x_train.std(0)
      logits = model(x)
    ```
    """
    needs_ops(run)
    for training in harmed(run, UNHARMED_SKILL, min_steps=1):
        own = {param.id for param in training.params}
        for features in run.all(Features):
            seen = _misfit(features, training) if features.param in own else ""
            if not seen:
                continue
            yield finding(
                "warning",
                f"the inputs of {one_layer(run, features.param)} are not scaled",
                code.at(features.site, "raw features go in here"),
                data_span(code, training, "from this data"),
                seen=f"{seen}; {outcome(training)}",
                help="subtract each feature's training mean and divide by its standard deviation, "
                "for validation too",
                step=training.optimizer.first_step,
                fit=training.id,
                columns=[column for column, _ in _large(features)],
            )


def _large(features: Features) -> list[tuple[int, float]]:
    limit = min(LARGE, max(UNEQUAL * features.typical_spread, 1.0))
    columns = zip(features.columns, features.sizes, strict=True)
    return [(column, size) for column, size in columns if size > limit]


def _misfit(features: Features, training: Training) -> str:
    """What is wrong with the features' scale; empty if nothing is."""
    large, typical = _large(features), figure(features.typical_spread)
    tiny = 0 < max(features.sizes) < TINY and training.poor(STALLED_SKILL)
    if tiny or (large and features.typical_spread > LARGE / 3):
        return f"a typical feature varies by about {typical}"
    if not large or not features.typical_spread:
        return ""
    columns = listed(f"{column} (about {figure(size)})" for column, size in large)
    start = f"column {columns} stands" if len(large) == 1 else f"columns {columns} stand"
    return f"of {features.count} features, {start} beside a typical spread of {typical}"


@unscaled_inputs.remedy
def _scale(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    training = training_of(run, found)
    if training is None or training.inputs is None:
        return
    summary, site = training.inputs.summary, training.inputs.site
    stores = arrays(project, tree.argument(project.call(site), 0))
    calls = list(model_calls(run, project, site))
    is_picture = summary.low >= 0 and 128 < summary.high <= 255
    if is_picture:
        scaled = (Replace(call.args[0], f"{tree.atom(call.args[0])} / 255") for call in calls)
        yield edit("scale the pixels to [0, 1]", *scaled)
    if 0 < summary.std < TINY:
        factor = f"{1 / summary.std:.2g}"
        grown = (Replace(c.args[0], f"{tree.atom(c.args[0])} * {float(factor):g}") for c in calls)
        yield edit("scale the inputs up to a spread of 1", *grown)
    axis = "0" if len(summary.shape) == 2 else ""
    splits = [s for s in stores if tree.calls(tree.statement(s), "train_test_split")]
    for store in splits[-1:]:
        names = getattr(tree.parent(store), "elts", [])[:2]
        yield edit("standardise the inputs by the training set", _standardised(names, axis))
    for store in stores[::-1][:2]:
        names = getattr(tree.parent(store), "elts", [])
        held_out = [
            n for n in names if re.fullmatch(f"{store.id[0]}\\w*(val|test)\\w*", tree.text(n))
        ]
        yield edit(f"standardise `{store.id}`", _standardised([store, *held_out], axis))
    for features in run.all(Features)[:1] if len(summary.shape) == 2 else ():
        first = project.call(run.params[features.param].site)
        if first is not None and tree.called(whole := tree.parent(first)) == "Sequential":
            assert whole is not None
            norm = f"{spell(first, 'torch.nn.BatchNorm1d')}({features.count}, affine=False)"
            code = tree.text(whole).replace(tree.text(first), f"{norm}, {tree.text(first)}", 1)
            yield edit("standardise inside the model, with BatchNorm", Replace(whole, code))


def _standardised(names: list[ast.expr], axis: str) -> Change:
    """In words that NumPy, pandas and torch all understand. A constant column is divided by 1."""
    first = tree.text(names[0])
    mean, std = fresh(names[0], "mean", "input_mean"), fresh(names[0], "std", "input_std")
    lines = [f"{mean}, {std} = {first}.mean({axis}), {first}.std({axis})", f"{std} += {std} == 0"]
    lines += [f"{name} = ({name} - {mean}) / {std}" for name in map(tree.text, names)]
    return After(names[0], "\n".join(lines))
