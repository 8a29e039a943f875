import ast
import statistics
from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training, validation_skill
from gradsleuth.findings import Finding, Span
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.names import model_name
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import judged, needs_ops, observed, present
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import After, Edit, Replace, edit
from gradsleuth.source.names import fresh, spell
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import Evaluation

# In units of the layer's own output variance, beyond what the batch's size explains.
MIN_GAP = 0.3
# A batch of n values per channel differs from its population by about this much over n.
SAMPLING_GAP = 3.0
# Validation must be this much less skilful than training, and have twice its loss.
MIN_SKILL_LOST = 0.1
MIN_LOSS_RATIO = 2.0


def _eval_mode_skill(training: Training) -> float | None:
    last = training.last_validation
    return validation_skill(last) if last and not last.training else None


def _validated_norms(run: Run) -> list[Training]:
    normed = {t.id for t in run.trainings if any(sample.norms for sample in t.activations)}
    present(normed, "no BatchNorm was seen")
    found = (t for t, _ in judged(run) if t.id in normed and _eval_mode_skill(t) is not None)
    return observed(found, "no late validation in eval mode was scored")


@rule(
    "mechanism",
    subject=_validated_norms,
    needs=("layers", "evaluations", "losses", "dataflow"),
    harms=Harm.VALIDATION,
    mending=Mending(safe=False),
    checklist="training against validation",
)
def batchnorm_stats_mismatch(run: Run, code: Code) -> Iterator[Finding]:
    """BatchNorm's running statistics cannot stand in for those of the training batches.

    The model works in train mode and fails in eval mode. Either each batch comes from one group,
    such as one recording or one class, or the momentum is so small that the averages lag. Or
    the evaluated model is a copy, such as a moving average, that got only the parameters.

    Silent on the ordinary lag early in training, and where validation does not suffer.

    ```diff
    - norm = nn.BatchNorm1d(64, momentum=0.0001)
    + norm = nn.BatchNorm1d(64)
    ```
    """
    if blank := list(_left_behind(run, code)):
        yield from blank
        return
    needs_ops(run)
    for training, curve in judged(run):
        last, skill = training.last_validation, _eval_mode_skill(training)
        # Either skill is NaN in a run that has been lost, which says nothing of BatchNorm.
        if skill is None or not curve.final - skill >= MIN_SKILL_LOST:
            continue
        if 1 - skill < MIN_LOSS_RATIO * (1 - curve.final):
            continue
        gaps = defaultdict(list)
        for sample in (a for a in training.activations if 3 * a.fit_step >= training.steps):
            for norm in sample.norms:
                gaps[norm.layer_site, norm.site].append(norm.gap - SAMPLING_GAP / norm.count)
        typical = {sites: statistics.median(values) for sites, values in gaps.items()}
        if not typical or max(typical.values()) < MIN_GAP:
            continue
        (built, called), gap = max(typical.items(), key=lambda item: item[1])
        assert last is not None and last.loss is not None
        yield finding(
            "warning",
            "BatchNorm's running statistics do not match the training batches",
            code.at(built, "this normalises one way in training and another in eval"),
            code.at(called, "the batches pass through here"),
            seen=f"late in training they still moved its output by {figure(gap**0.5)} standard "
            f"deviations; the loss is {figure(curve.final_loss)} in training "
            f"and {figure(last.loss)} in validation",
            help="mix each batch across the whole data set, and keep `momentum` near 0.1; "
            "or use LayerNorm or GroupNorm",
            fit=training.id,
            gap=gap,
        )


def _left_behind(run: Run, code: Code) -> Iterator[Finding]:
    used = [e for e in run.all(Evaluation) if e.use in ("scored", "read") and not e.training]
    for last in {evaluation.model: evaluation for evaluation in used}.values():
        if site := run.models[last.model].blank_norm_site:
            name = model_name(run, code, last.model, last.site)
            yield finding(
                "warning",
                f"`{name}` has the trained weights, but not BatchNorm's running statistics",
                _averaging(code),
                code.at(last.site, "it is evaluated here"),
                code.at(site, "this still takes its input to have mean 0 and variance 1"),
                seen=f"after step {last.step:,} they were as first built, "
                "while those of the trained model had moved",
                help=f"copy the `buffers()` into `{name}` along with the `parameters()`, "
                "or call `torch.optim.swa_utils.update_bn` before evaluating",
                step=last.step,
                left_behind=True,
            )


def _averaging(code: Code) -> Span | None:
    """The one loop that pairs two models' parameters."""
    pairs = (loop.iter for loop in code.find(ast.For))
    found = [one for one in pairs if len(tree.calls(one, "parameters", "named_parameters")) == 2]
    label = "this leaves out the buffers"
    return span_of(tree.file_of(found[0]).path, found[0], label) if len(found) == 1 else None


@batchnorm_stats_mismatch.remedy
def _match_the_batches(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if found.evidence.get("left_behind"):
        yield from _copy_buffers(project)
        return
    layers = project.calls("BatchNorm1d", "BatchNorm2d", "BatchNorm3d")
    momenta = list(filter(None, (tree.argument(layer, 2, "momentum") for layer in layers)))
    yield edit("use torch's usual `momentum` of 0.1", *(Replace(m, "0.1") for m in momenta))
    groups = (
        Replace(layer, f"{spell(layer, 'torch.nn.GroupNorm')}(1, {tree.text(width)})")
        for layer in layers
        if (width := tree.argument(layer, 0, "num_features")) is not None
    )
    yield edit("normalise each row by itself, with GroupNorm", *groups)


def _copy_buffers(project: Project) -> Iterator[Edit]:
    """After a loop that pairs two models' parameters. Which of them is the copy, a trial shows."""
    for loop in project.find(ast.For):
        models = [tree.receiver(call) for call in tree.calls(loop.iter, "parameters")]
        names = [tree.text(model) for model in models if model is not None]
        kept, live = fresh(loop, "kept_buffer"), fresh(loop, "live_buffer")
        for copy, source in (names, names[::-1]) if len(names) == 2 else ():
            code = (
                f"for {kept}, {live} in zip({copy}.buffers(), {source}.buffers()):\n"
                f"    {kept}.copy_({live})"
            )
            yield edit(f"copy the buffers of `{source}` into `{copy}` too", After(loop, code))
