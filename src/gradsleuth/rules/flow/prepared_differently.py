from collections.abc import Iterator

from gradsleuth.rules.data.splits import label_mapping_mismatch, train_val_mismatch
from gradsleuth.rules.flow.graph import Flow
from gradsleuth.rules.flow.leads import Lead, flow_rule
from gradsleuth.rules.flow.rows.locating import leads_of, locate, not_taken_by
from gradsleuth.rules.flow.rows.lookups import other_tables
from gradsleuth.rules.flow.rows.refitting import numbered_in_pieces, refitted, renumbered
from gradsleuth.rules.flow.rows.steps import one_sided_steps, other_columns
from gradsleuth.rules.flow.rows.transforms import other_flags, other_transforms
from gradsleuth.rules.rule import Harm, Mending

_PREPARATIONS = (other_columns, other_transforms, refitted, one_sided_steps, other_flags)
locate(train_val_mismatch, *_PREPARATIONS)
locate(label_mapping_mismatch, renumbered, other_tables)


@flow_rule(
    subject=lambda flow: flow.used_as("input", held_out=True),
    absent="no evaluation was seen",
    harms=Harm.VALIDATION,
    explains=("train-val-mismatch", "label-mapping-mismatch"),
    mending=Mending(changes_data=True),
    checklist="training against validation",
)
def prepared_differently(flow: Flow) -> Iterator[Lead]:
    """A held-out row reaches the model as other numbers than it would in training.

    `diagnose` compares the two paths from the source to the model. It looks for other columns; a
    scaler, statistics or a vocabulary that are fitted again, also for each of the tables that are
    joined; a step, a transform or a setting that one side lacks; and augmentation of the held-out
    rows.

    The same columns in another order are reported on sight. The rest is reported only if preparing
    both alike gives a clearly better result.

    ```diff
      x_train = scaler.fit_transform(x_train)
    - x_test = scaler.fit_transform(x_test)
    + x_test = scaler.transform(x_test)
    ```
    """
    leads = leads_of(flow, renumbered, numbered_in_pieces, other_tables, *_PREPARATIONS)
    yield from not_taken_by(flow, leads, train_val_mismatch, label_mapping_mismatch)
