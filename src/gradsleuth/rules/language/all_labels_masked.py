from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Severity
from gradsleuth.rules.loss.samples import CROSS_ENTROPY, NLL
from gradsleuth.rules.rule import NotChecked, finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import LossSample
from gradsleuth.trace.stacks import EmptyLabels

# Below this share, empty batches whose loss is 0 waste little.
WASTEFUL_SHARE = 0.1
# The first batch or two say little about the share.
MIN_BATCHES = 8


@rule("loss", "empty labels")
def all_labels_masked(run: Run, code: Code) -> Iterator[Finding]:
    """Whole batches have no label that counts.

    When every label equals `ignore_index`, a mean loss is NaN and a summed one is 0. Either way
    the batch teaches nothing, and Trainer's log hides the NaN. The usual causes are a length limit
    that cuts off the answer of a prompt-masked example, and an answer marker that the tokenizer
    spells differently in context, so that it is never found.

    Masking the prompt is no fault, and nor is an empty term in a loss that has others.
    """
    found = run.all(EmptyLabels)
    if not found and not any(sample.name in (CROSS_ENTROPY, NLL) for sample in run.all(LossSample)):
        raise NotChecked("no loss over class labels was seen")
    for labels in found:
        share = labels.empty / max(labels.batches, MIN_BATCHES)
        severity: Severity = "warning" if labels.nan or share >= WASTEFUL_SHARE else "note"
        yield finding(
            "error" if labels.empty == labels.batches else severity,
            f"every label of a batch is masked, so its loss is {'NaN' if labels.nan else '0'}",
            code.at(labels.site, f"all labels are {labels.ignore_index} here"),
            seen=f"{labels.empty:,} of {labels.batches:,} batches had no label that counts",
            help=(
                "see what masks the labels: raise the length limit if it cuts off the answers, "
                "and drop the examples that have no label left"
            ),
            step=labels.step,
            empty=labels.empty,
            batches=labels.batches,
        )
