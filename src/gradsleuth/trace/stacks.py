"""Records about language models and about jobs of several processes."""

from gradsleuth.trace.base import Part, Record


class Endings(Part, frozen=True):
    """Where runs of counted labels stop, and the token that most often comes next."""

    token: int
    # The model's config, or a constant of the script's, names it as the end token.
    declared: bool
    stops: int
    at_token: int
    # Of those, how many the attention mask counts as text. None where no mask was seen.
    attended: int | None
    # The stops whose last counted label is the most common such label.
    alike: int
    # It, or another declared end token, was a counted label somewhere.
    learnt: bool
    # The latest places where a text gives way to that token, and those where it was not predicted.
    ends: int = 0
    missed: int = 0


class Tokens(Record, frozen=True):
    """How one loss's labels line up with the model's input tokens. Each replaces the last."""

    site: int
    call_site: int
    batches: int
    # Counted labels at positions that can tell the next token from the one after it.
    compared: int
    one_ahead: int
    two_ahead: int
    # Batches whose labels were cut or moved by one position on their way into the loss.
    moved: int
    endings: Endings | None = None


class EmptyLabels(Record, frozen=True):
    """Backward passes on a loss that ignored every label. Each replaces the last."""

    site: int
    step: int
    empty: int
    batches: int
    ignore_index: int
    # The loss was NaN, and not 0.
    nan: bool


class Job(Record, frozen=True):
    """Equal in the processes that train together, as far as their environment tells."""

    name: str


class Replication(Record, frozen=True):
    """How one optimizer's weights are meant to be kept alike. Each replaces the last."""

    fit: int
    # "ddp", "sharded", or "" where nothing of torch's looks after them.
    scheme: str
    # The lowest rank of those that hold the same weights and are meant to see different data.
    # None where that cannot be told.
    leader: int | None
    wrapper_site: int = 0
    # A communication hook decides what is averaged, and when.
    hooked: bool = False
    # The latest training pass that went around the wrapper, or ran under `no_sync` before a step.
    bypass_site: int = 0
    no_sync_site: int = 0
    # Trained parameters that no wrapper averages, and whether they belong to the wrapped model.
    outside: tuple[int, ...] = ()
    replaced: bool = False


class Fingerprint(Record, frozen=True):
    """Checksums of one optimizer's weights just before a step, and of that step's first batch."""

    fit: int
    step: int
    # A sum and a sum of sizes: of the weights that a wrapper averages, and of the others.
    inside: tuple[float, ...] = ()
    outside: tuple[float, ...] = ()
    batch: int | None = None
    site: int = 0


class Shard(Record, frozen=True):
    """A DistributedSampler whose batches were trained on. Each replaces the last."""

    loader: int
    rank: int
    replicas: int
    shuffle: bool
    # What seeded the first epoch's order.
    seed: int
    epochs: int
    # Epochs that were seeded as the one before.
    repeats: int
    loop_site: int
