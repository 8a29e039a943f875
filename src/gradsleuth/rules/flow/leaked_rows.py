from collections.abc import Iterator

from gradsleuth.rules.data.splits import train_val_overlap
from gradsleuth.rules.flow.graph import Flow
from gradsleuth.rules.flow.leads import Lead, flow_rule
from gradsleuth.rules.flow.rows.copies import became_one, copies_on_both_sides, mirrored_pairs
from gradsleuth.rules.flow.rows.foresight import (
    features_that_see_ahead,
    row_numbers,
    smoothed_from_both_sides,
)
from gradsleuth.rules.flow.rows.links import held_out_links_in_the_graph
from gradsleuth.rules.flow.rows.locating import findings_of, leads_of, locate
from gradsleuth.rules.flow.rows.paths import sides
from gradsleuth.rules.flow.rows.peeking import reads_all_labels
from gradsleuth.rules.flow.rows.relatives import (
    groups_on_both_sides,
    times_on_both_sides,
    unknown_columns,
    windows_on_both_sides,
)
from gradsleuth.rules.flow.rows.splitting import random_split
from gradsleuth.rules.flow.rows.windows import label_among_inputs
from gradsleuth.rules.rule import Harm, Mending, NotChecked

_HONEST = Mending(safe=False, flatters=True, changes_data=True)
locate(train_val_overlap, became_one)


@flow_rule(
    subject=lambda flow: list(filter(None, [random_split(flow)])),
    absent="no rows were seen to be split at random",
    needs=("tables",),
    harms=Harm.NONE,
    mending=_HONEST,
    checklist="training against validation",
)
def related_rows_split(flow: Flow) -> Iterator[Lead]:
    """Rows that belong together are split at random, so the held-out figure is too good.

    They are the rows of one patient or recording, copies that were made to augment the data, the
    two directions of an edge, or windows of one series that overlap. A table that is joined to
    copies of itself is reported on sight, and so is a random split where the settings name a column
    as `groups` or `time`. The rest is reported only if keeping such rows on one side clearly moves
    the figure.

    Without that setting, a group is a column or an array, no feature itself, that is named after a
    person or that fixes the label. Silent on the users of a recommender, which are features.

    ```diff
    - train, val = next(ShuffleSplit().split(visits))
    + train, val = next(GroupShuffleSplit().split(visits, groups=visits["patient"]))
    ```
    """
    mechanisms = copies_on_both_sides, groups_on_both_sides, windows_on_both_sides
    leads = leads_of(flow, *mechanisms, times_on_both_sides, mirrored_pairs)
    if leads and not findings_of(flow, train_val_overlap):
        yield leads[0]
    elif not leads and (unknown := unknown_columns(flow)):
        raise NotChecked(f"the settings name `{unknown[0]}`, and no such column was seen")


@flow_rule(
    subject=lambda flow: sides(flow)[0].labels,
    absent="no labels were seen",
    needs=("tables",),
    harms=Harm.NONE,
    mending=_HONEST,
    checklist="training against validation",
)
def label_leak(flow: Flow) -> Iterator[Lead]:
    """The inputs have been told the labels that they are to predict.

    Reported on sight: features that are selected, encoded or filled in by the labels of all rows;
    the target column among the features; and a window that holds its own target.
    Reported if removing it clearly moves the figure: a column that is computed from the target, or
    from its later rows, as by a centred or unshifted window, `shift(-1)` or `bfill`; one that
    numbers the rows; and a graph that is built from the held-out links too.

    Silent on a scaler that is fitted on all rows, and on synthetic features that are drawn around
    their labels.

    ```diff
    - panel = pick_features(x, y)
    + panel = pick_features(x[train], y[train])
    ```
    """
    ahead = features_that_see_ahead, smoothed_from_both_sides, row_numbers
    told = label_among_inputs, reads_all_labels, held_out_links_in_the_graph
    yield from leads_of(flow, *told, *ahead)[:1]
