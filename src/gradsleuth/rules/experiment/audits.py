"""What the two rules on labels share."""

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.experiment.results import at, failures, held_out_skill, proven
from gradsleuth.rules.rule import finding
from gradsleuth.source.code import Code
from gradsleuth.trace.experiments import LabelAudit

# With 12% of its labels wrong, no model gets this far without memorising them.
LEARNT_SKILL = 0.75
SHOWN = 8


def wrong_labels(run: Run) -> list[LabelAudit]:
    """The failed audits, but for those that the model's own success refutes."""
    return [audit for audit in failures(run, LabelAudit) if not _learnt_anyway(run, audit)]


def label_finding(code: Code, audit: LabelAudit, message: str, advice: str) -> Finding:
    order = "by index in the dataset" if audit.indexed else "in the order first seen"
    suspects = ", ".join(map(str, audit.suspects[:SHOWN]))
    found = finding(
        "warning",
        message,
        at(code, audit.loss, "they are trained on here"),
        seen=f"{audit.summary}; the likeliest, {order}, are rows {suspects}",
        help=advice,
        fit=audit.fit,
        share=audit.share,
        rows=audit.rows,
        suspects=list(audit.suspects),
        indexed=audit.indexed,
    )
    return proven(found, "estimated share of wrong labels", audit.share or 0.0)


def _learnt_anyway(run: Run, audit: LabelAudit) -> bool:
    """The model may see in the inputs what a comparison of raw values cannot."""
    training = run.training(audit.fit)
    if training is None or training.skill is None or not training.skill >= LEARNT_SKILL:
        return False
    held_out = held_out_skill(training)
    if held_out is None:
        return audit.pattern in ("scattered", "displaced")
    return held_out >= LEARNT_SKILL
