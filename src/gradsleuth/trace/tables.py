"""What the values of the user's tables show of their rows. They hold names and counts alone."""

from gradsleuth.trace.base import Record


class Grouping(Record, frozen=True):
    """A column, or an array, whose every value stands in several rows."""

    value: int
    # Empty for an array.
    column: str
    groups: int
    rows: int
    # The columns, or the `Made.id`s of the arrays, that are the same throughout each group.
    fixes: tuple[str, ...] = ()
    # The rows of each group stand together.
    in_runs: bool = False


class Declared(Record, frozen=True):
    """The columns that the user's settings name."""

    groups: str = ""
    time: str = ""


class Windows(Record, frozen=True):
    """A table in which each row is mostly the one before it, moved on."""

    value: int
    shared: float


class LabelAmongInputs(Record, frozen=True):
    """One element of each row of the model's input is that row's label, but for its scale."""

    # Counted in the flattened row.
    place: int
    rows: int
    # It is the last element, or belongs to the last step of a sequence.
    is_last: bool = False
