from collections.abc import Iterator

from gradsleuth.rules.experiment.label_noise import label_noise
from gradsleuth.rules.experiment.labels_misaligned import labels_misaligned
from gradsleuth.rules.flow.graph import Flow
from gradsleuth.rules.flow.leads import Lead, flow_rule
from gradsleuth.rules.flow.rows.augmenting import mismatched_blends, one_sided_tokens
from gradsleuth.rules.flow.rows.locating import leads_of, locate, not_taken_by
from gradsleuth.rules.flow.rows.moves import one_sided_moves
from gradsleuth.rules.flow.rows.pairing import unlike_twins
from gradsleuth.rules.flow.rows.reordering import one_sided_orders
from gradsleuth.rules.rule import Mending

_PARTINGS = (one_sided_orders, unlike_twins, one_sided_moves, mismatched_blends, one_sided_tokens)
locate(labels_misaligned, *_PARTINGS)
locate(label_noise, *_PARTINGS)


@flow_rule(
    subject=lambda flow: flow.used_as("labels"),
    absent="no labels were seen",
    explains=("labels-misaligned", "label-noise"),
    mending=Mending(changes_data=True),
)
def labels_parted(flow: Flow) -> Iterator[Lead]:
    """A line does something to the inputs and not to their labels, or the reverse.

    `diagnose` follows both from their source to the loss. It looks for a shuffle, a sort, a filter
    or a merge of one side; files that are listed in another order than their labels; copies that
    are laid out in two ways; a flip that the mask or the coordinates do not follow, or draw anew;
    mixup with crossed weights; and a start token before the words and not before their tags.

    It is reported only if keeping the two together gives a clearly better result.

    ```diff
    - x = x[order]
    + x, y = x[order], y[order]
    ```
    """
    leads = leads_of(flow, *_PARTINGS)
    yield from not_taken_by(flow, leads, labels_misaligned, label_noise)
