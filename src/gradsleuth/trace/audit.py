"""Records by which two executions are set against each other. They hold hashes and statistics."""

from typing import Literal

from msgspec import field

from gradsleuth.trace.base import Part, Record

# In the order in which a step goes through them.
Stage = Literal[
    "weights", "data", "labels", "op", "output", "loss", "gradient", "clipped", "rate", "update"
]


class Labels(Part, frozen=True):
    """Those of one evaluation, without the ones that do not count."""

    count: int
    # Digests of them in their order, and sorted.
    order: int
    bag: int
    # A few projections, which a change of units leaves as they are; and the size of the unit.
    pattern: tuple[float, ...]
    spread: float


class Scored(Record, frozen=True):
    """The last evaluation from one line, with every row of it."""

    site: int
    step: int
    # A 64-bit hash for each row's input, and one for its input and label together.
    rows: bytes
    answers: bytes = b""
    labels: Labels | None = None
    # Of its rows, those that this model had been trained on by then, and that any model had.
    trained: int = 0
    trained_by_any: int = 0
    # The share that lies closer to a training row than chance would have it.
    near: float = 0.0
    # A digest of the outputs, and whether they had been the same before further training.
    outputs: int = 0
    restored: bool = False
    # As in `Rescored`.
    kind: str = ""
    pooled: dict[str, tuple[float, ...]] = field(default_factory=dict)
    by_batch: dict[str, tuple[float, ...]] = field(default_factory=dict)
    # `Made.id`s, from any of this line's evaluations.
    input_ids: tuple[int, ...] = ()
    label_ids: tuple[int, ...] = ()
    output_ids: tuple[int, ...] = ()


class RowHashes(Record, frozen=True):
    """Those of a traced array's first rows, and last that of the whole, which may be one row."""

    value: int
    hashes: bytes


class Mark(Part, frozen=True):
    """The fingerprint of one tensor in one step."""

    stage: Stage
    name: str
    site: int
    digest: int
    # Its count of elements, its root mean square and one projection, which rounding hardly moves.
    count: int
    size: float
    lean: float
    # The places of the marks that it was computed from.
    parents: tuple[int, ...] = ()


class Marks(Record, frozen=True):
    step: int
    marks: tuple[Mark, ...]


class Fingerprints(Record, frozen=True):
    """For each step, a digest of its loss and of the weights that it left."""

    steps: tuple[int, ...]
