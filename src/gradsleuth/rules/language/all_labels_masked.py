from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding, Severity
from gradsleuth.rules.advice import TRAINER, Advice
from gradsleuth.rules.loss.samples import CROSS_ENTROPY, NLL, losses
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.rules.subjects import present
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import LossSample, Score
from gradsleuth.trace.stacks import EmptyLabels

# Below this share, empty batches whose loss is 0 waste little.
WASTEFUL_SHARE = 0.1
# The first batch or two say little about the share.
MIN_BATCHES = 8


def _masked_labels(run: Run) -> list[LossSample]:
    samples = losses("loss over class labels", CROSS_ENTROPY, NLL)(run)
    partly = {s.site for s in run.all(Score) if s.rows and s.count % s.rows}
    masked = (s for s in samples if s.target.low < 0 or s.site in partly)
    return present(masked, "no label was seen to be masked")


@rule(
    "fact",
    subject=_masked_labels,
    needs=("loss", "empty labels"),
    harms=Harm.STALL,
    explains=("non-finite",),
    mending=Mending(changes_loss=True),
    advice=(
        Advice(
            TRAINER,
            "{}; Trainer's log leaves such steps out unless `logging_nan_inf_filter=False`",
            at=("data_collator", "train_dataset"),
            always=True,
        ),
    ),
    checklist="loss and target format",
)
def all_labels_masked(run: Run, code: Code) -> Iterator[Finding]:
    """Whole batches have no label that counts.

    When every label equals `ignore_index`, a mean loss is NaN and a summed one is 0. Either way
    the batch teaches nothing, and Trainer's log hides the NaN. The usual causes are a length limit
    that cuts off the answer of a prompt-masked example, and an answer marker that the tokenizer
    spells differently in context, so that it is never found.

    Masking the prompt is no fault, and nor is an empty term in a loss that has others.

    ```diff
    - ids = tokenizer(prompt + answer, truncation=True, max_length=32).input_ids
    + ids = tokenizer(prompt + answer, truncation=True, max_length=512).input_ids
      labels = [-100] * prompt_length + ids[prompt_length:]
    ```
    """
    for labels in run.all(EmptyLabels):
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
