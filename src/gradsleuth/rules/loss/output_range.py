from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.skill import mean
from gradsleuth.analysis.training import MIN_STEPS_TO_JUDGE, Training
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import percent
from gradsleuth.rules.loss.samples import (
    BCE,
    BCE_WITH_LOGITS,
    BINARY_BY_HAND,
    CLASSES_BY_HAND,
    CROSS_ENTROPY,
    MIN_SAMPLES,
    NLL,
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
from gradsleuth.trace.measures import LossSample, Origin

# Noisy targets spill over a sensible range by a little.
UNREACHABLE_SHARE = 0.1
_RECTIFIERS = ("relu", "relu6", "gelu", "silu", "elu", "softplus")
_SQUASHING = (*_RECTIFIERS, "sigmoid", "tanh")
_OVER_CLASSES = (CROSS_ENTROPY, NLL, CLASSES_BY_HAND)
_BINARY = (BCE_WITH_LOGITS, BCE, BINARY_BY_HAND)
# A row whose own class is cut off at zero gets no gradient, and stays wrong. A model that ends with
# fewer mistakes than this in training has few such rows.
STUCK_ERROR = 0.05
UNHARMED_SKILL = 0.7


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
    been through a sigmoid or tanh cannot express confidence, so the loss has a floor. After a
    ReLU, a class whose score is negative gets no gradient; that is a note while the model learns
    well. The same holds just before a `log_softmax`, or before the sigmoid of a binary loss.

    Silent on a sigmoid decoder for targets in [0, 1], and on logits that are capped widely.

    ```diff
    - model = nn.Sequential(body, nn.Linear(64, 1), nn.ReLU())  # some targets are negative
    + model = nn.Sequential(body, nn.Linear(64, 1))
    ```
    """
    needs_ops(run)
    for sample in always(run, lambda s: _squashing(s) is not None, *_OVER_CLASSES, *_BINARY):
        origin = _squashing(sample) or sample.origin
        op = origin.op
        # Rectified class scores can still be told apart, and many such models learn well.
        mild = op in _RECTIFIERS and sample.name in _OVER_CLASSES
        yield finding(
            "error" if not mild else "warning" if _is_harmed(run, sample) else "note",
            f"the logits pass through {op} before the loss",
            code.at(origin.layer_site or origin.site, "this limits their range"),
            code.at(sample.site, "and this expects unbounded scores"),
            seen=f"the loss's input ranged {extent(sample.prediction)}{ended_at(run, sample)}",
            help=f"remove the {op} from the scores that go to the loss",
            activation=op,
        )
    for samples in samples_by_site(run):
        last, share = samples[-1], mean([sample.unreachable for sample in samples])
        if (
            last.name in (*_OVER_CLASSES, *_BINARY)
            or len(samples) < MIN_SAMPLES
            or share < UNREACHABLE_SHARE
            # A policy's noisy actions are set against its mean, and are no targets.
            or (last.name.endswith("by hand") and not any(t.gauge for t in run.trainings))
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


def _squashing(sample: LossSample) -> Origin | None:
    """What limits the logits: those that the loss is given, or those of the softmax before it."""
    origin = sample.origin
    takes_logits = sample.name in (CROSS_ENTROPY, BCE_WITH_LOGITS)
    if not takes_logits or origin.op == "log_softmax":
        # A softmax before a binary loss has the range that it needs.
        fitting = ("softmax" in origin.op) == (sample.name in _OVER_CLASSES)
        if origin.scores is None or not fitting:
            return None
        origin = origin.scores
    limits = (*_SQUASHING, "softmax") if sample.name == BCE_WITH_LOGITS else _SQUASHING
    return origin if origin.op in limits else None


def _is_harmed(run: Run, sample: LossSample) -> bool:
    return any(
        training.poor(UNHARMED_SKILL)
        or (training.steps >= MIN_STEPS_TO_JUDGE and (curve.final_error or 0) > STUCK_ERROR)
        for training in run.trainings
        for curve in training.curves
        if curve.site == sample.site and training.gauge and not _validates_well(training)
    )


def _validates_well(training: Training) -> bool:
    """Heavy dropout makes mistakes in training that the model does not make."""
    last = training.last_validation
    return last is not None and last.error is not None and last.error <= STUCK_ERROR


@output_range.minor_remedy
def _unbounded(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    sample = sample_of(run, found)
    origin = sample.origin if "unreachable" in found.evidence else _squashing(sample)
    if origin is not None:
        yield edit(f"remove the final {origin.op}", *removal(project, origin))
