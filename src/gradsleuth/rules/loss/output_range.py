from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import mean
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import percent
from gradsleuth.rules.loss.samples import (
    BCE,
    BCE_WITH_LOGITS,
    CROSS_ENTROPY,
    MIN_SAMPLES,
    always,
    ended_at,
    extent,
    losses,
    origin_span,
    samples_by_site,
)
from gradsleuth.rules.repairs.activations import removal
from gradsleuth.rules.repairs.losses import sample_of
from gradsleuth.rules.rule import Harm, finding, rule
from gradsleuth.rules.subjects import needs_ops
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import LossSample

# Noisy targets spill over a sensible range by a little.
UNREACHABLE_SHARE = 0.1
_SQUASHING = {
    CROSS_ENTROPY: ("sigmoid", "tanh", "relu"),
    BCE_WITH_LOGITS: ("tanh", "relu", "softmax", "softplus"),
}


@rule(
    "fact",
    subject=losses("loss"),
    needs=("losses", "dataflow"),
    harms=Harm.TRAINING,
    live=True,
    checklist="outputs and shapes",
)
def output_range(run: Run, code: Code) -> Iterator[Finding]:
    """The model's last activation cannot reach the targets, or squashes the logits.

    A ReLU cannot give a negative target, and a sigmoid cannot give one above 1. Logits that have
    been through a sigmoid or tanh cannot express confidence, so the loss has a floor.

    Silent on a sigmoid decoder for targets in [0, 1], and on logits that are capped widely.

    ```diff
    - model = nn.Sequential(body, nn.Linear(64, 1), nn.ReLU())  # some targets are negative
    + model = nn.Sequential(body, nn.Linear(64, 1))
    ```
    """
    needs_ops(run)
    for sample in always(run, _squashes, *_SQUASHING):
        op = sample.origin.op
        # Rectified class scores can still be told apart, and many such models learn well.
        mild = op == "relu" and sample.name == CROSS_ENTROPY
        harmed = any(
            t.poor(0.7) for t in run.trainings if any(c.site == sample.site for c in t.curves)
        )
        yield finding(
            "note" if mild and not harmed else "warning" if mild else "error",
            f"the logits pass through {op} before the loss",
            origin_span(code, sample, "this limits their range"),
            code.at(sample.site, "and this expects unbounded scores"),
            seen=f"the loss's input ranged {extent(sample.prediction)}{ended_at(run, sample)}",
            help=f"remove the {op} from the scores that go to the loss",
            activation=op,
        )
    for samples in samples_by_site(run):
        last, share = samples[-1], mean([sample.unreachable for sample in samples])
        if (
            last.name in (BCE, *_SQUASHING)
            or len(samples) < MIN_SAMPLES
            or share < UNREACHABLE_SHARE
        ):
            continue
        yield finding(
            "error",
            f"the final {last.origin.op} cannot reach the targets",
            origin_span(code, last, "this limits the output's range"),
            code.at(last.site, "and these targets lie beyond it"),
            seen=f"the targets range {extent(last.target)}, "
            f"and {percent(share)} of them are out of reach",
            help=f"remove the {last.origin.op}, or scale the targets into its range",
            activation=last.origin.op,
            unreachable=share,
        )


def _squashes(sample: LossSample) -> bool:
    return sample.origin.op in _SQUASHING[sample.name]


@output_range.remedy
def _unbounded(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    origin = sample_of(run, found).origin
    yield edit(f"remove the final {origin.op}", *removal(project, origin))
