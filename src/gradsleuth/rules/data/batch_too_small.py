import ast
import statistics
from collections.abc import Iterator

from gradsleuth.analysis.depth import update_sizes
from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count, figure
from gradsleuth.rules.advice import SKORCH, TRAINER, Advice
from gradsleuth.rules.evidence import outcome
from gradsleuth.rules.names import data_span
from gradsleuth.rules.repairs.loop import loops_around, training_of
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import judged, judged_with
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Keyword, edit
from gradsleuth.source.project import Project
from gradsleuth.source.settings import changes_to, setting
from gradsleuth.source.values import entries

# Values per channel below which BatchNorm's statistics are mostly noise.
FEW_VALUES = 4
FEW_ROWS = 2
POOR_SKILL = 0.5
# A row or two should not move the weights by this share of their size, late in a run.
NOISY_UPDATE = 0.03
SIZES = (32, 64)


@rule(
    "mechanism",
    subject=judged_with(lambda training: training.inputs, "no batch of inputs was seen"),
    needs=("inputs", "layers", "losses"),
    harms=Harm.TRAINING,
    explains=("lr-too-high", "batchnorm-stats-mismatch"),
    mending=Mending(safe=False, inferred=True),
    advice=(
        Advice(TRAINER, "raise `per_device_train_batch_size`", at=("per_device_train_batch_size",)),
        Advice(SKORCH, "raise the net's `batch_size`", at=("batch_size",)),
    ),
)
def batch_too_small(run: Run, code: Code) -> Iterator[Finding]:
    """Each step sees so few rows that its gradient, or BatchNorm's statistics, are mostly noise.

    Silent on accumulation, on single images whose pixels are many targets, and on any run that
    learns. For the opposite, too few updates, see `lr-too-low`.

    ```diff
    - loader = DataLoader(data, batch_size=2, shuffle=True)
    + loader = DataLoader(data, batch_size=64, shuffle=True)
    ```
    """
    for training, curve in judged(run):
        # Tiny batches make the skill itself noisy, so no margin is asked of it here.
        if not curve.final < POOR_SKILL or training.inputs is None:
            continue
        norms = [norm for sample in training.activations[:1] for norm in sample.norms]
        rows = training.inputs.batch_rows
        targets = max(score.count for score in curve.scores) * training.accumulation
        starved = [norm for norm in norms if norm.count <= FEW_VALUES and norm.rows == rows]
        late = [size for step, size in update_sizes(run, training) if 4 * step >= training.steps]
        if starved:
            seen = (
                "BatchNorm takes its statistics from "
                f"{count(starved[0].count, 'value')} per channel"
            )
            remedy = "use a batch of 32 or more, or LayerNorm or GroupNorm"
        elif targets <= FEW_ROWS and late and statistics.median(late) > NOISY_UPDATE:
            seen = (
                f"each step rests on {count(targets, 'target')}, "
                f"at a rate of {figure(training.peak_rate)}"
            )
            remedy = "use a batch of 32 or more, accumulate gradients, or lower the rate to match"
        else:
            continue
        yield finding(
            "warning",
            f"a batch of {count(rows, 'row')} is too small",
            data_span(code, training, "the batches come from here"),
            code.at(starved[0].layer_site if starved else 0, "and are normalised here"),
            seen=f"{seen}; {outcome(training)}",
            help=remedy,
            step=training.optimizer.first_step,
            fit=training.id,
            rows=rows,
        )


@batch_too_small.remedy
def _larger_batches(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    training, rows = training_of(run, found), found.evidence["rows"]
    if training is None or training.inputs is None:
        return
    loader = project.call(training.loader.site) if training.loader else None
    nodes = setting(project, loader, 1, "batch_size")
    for key in ("batch_size", "per_device_train_batch_size"):
        nodes += entries(project, key)
    nodes += _sizes_by_hand(project, training.inputs.site)
    for size in SIZES:
        change = next(changes_to(project, nodes, rows, size), None)
        if tree.called(loader) == "DataLoader" and tree.argument(loader, 1, "batch_size") is None:
            assert loader is not None
            change = Keyword(loader, "batch_size", str(size))
        if change is not None:
            yield edit(f"use batches of {size}", change)


def _sizes_by_hand(project: Project, site: int) -> Iterator[ast.expr]:
    """The size in `rows.split(size)`, `range(0, n, size)`, `randint(n, (size,))` and `[:size]`."""
    loops = loops_around(project, site)
    for call in tree.find(loops[0] if loops else None, ast.Call):
        if tree.called(call) in ("split", "choice", "sample", "randint") and call.args:
            size = tree.argument(call, len(call.args) - 1, "size")
            yield from filter(None, size.elts if isinstance(size, ast.Tuple) else [size])
        elif tree.called(call) == "range":
            yield from call.args[2:]
    for part in tree.find(loops[0] if loops else None, ast.Slice):
        if part.lower is None and part.upper is not None:
            yield part.upper
