from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import count, figure
from gradsleuth.rules.evidence import harmed, outcome
from gradsleuth.rules.names import data_span
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code

# Values per channel below which BatchNorm's statistics are mostly noise.
FEW_VALUES = 4
FEW_ROWS = 2
POOR_SKILL = 0.5
# Noise at a fitting rate leaves a run above chance. Below this it has been driven off.
RUINED_SKILL = 0.0


@rule("inputs", "layers", "losses")
def batch_too_small(run: Run, code: Code) -> Iterator[Finding]:
    """Each step sees so few rows that its gradient, or BatchNorm's statistics, are mostly noise.

    Silent on accumulation, on single images whose pixels are many targets, and on any run that
    learns. For the opposite, too few updates, see `lr-too-low`.
    """
    for training in harmed(run, POOR_SKILL):
        curve = training.curve
        if curve is None or training.inputs is None:
            continue
        norms = [norm for sample in training.activations[:1] for norm in sample.norms]
        rows = training.inputs.batch_rows
        targets = max(score.count for score in curve.scores) * training.accumulation
        starved = [norm for norm in norms if norm.count <= FEW_VALUES and norm.rows == rows]
        if starved:
            seen = f"BatchNorm takes its statistics from {count(starved[0].count, 'value')} per channel"
            remedy = "use a batch of 32 or more, or LayerNorm or GroupNorm"
        elif (
            targets <= FEW_ROWS
            and training.poor(RUINED_SKILL)
            and curve.final_loss > curve.first_loss
        ):
            seen = f"each step rests on {count(targets, 'target')}, at a rate of {figure(training.peak_rate)}"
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
