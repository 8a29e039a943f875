"""Records of statistics taken on sampled steps. None holds a training example."""

from msgspec import field

from gradsleuth.trace.base import Part, Record

# Counts per class are written only up to this many.
FEW_CLASSES = 32
# With this share of some rows trained on, the script is scoring its training set.
TRAINED_SHARE = 0.9


class Summary(Part, frozen=True):
    shape: tuple[int, ...]
    dtype: str
    low: float = 0.0
    high: float = 0.0
    mean: float = 0.0
    std: float = 0.0
    non_finite: int = 0


class Origin(Part, frozen=True):
    """The op that made a tensor, looking through reshapes, casts and dropout."""

    op: str = ""
    site: int = 0
    # Where the layer that ran the op was built, if it is one of torch's own.
    layer_site: int = 0
    dim: int | None = None
    shape: tuple[int, ...] = ()
    # The last reshape on the way that reordered nothing, though the class axis moved.
    scrambled_site: int = 0
    # Its input had been through the same squashing already.
    twice: bool = False
    # Nothing but casts stood between that op and the tensor.
    direct: bool = False
    # For a softmax or a sigmoid: what made the scores that it was given.
    scores: "Origin | None" = None


class LossSample(Record, frozen=True):
    """What one call of a loss was given."""

    site: int
    step: int
    # torch's name for it; "by hand" for one that the script spells out.
    name: str
    prediction: Summary
    target: Summary
    origin: Origin = Origin()
    built_site: int = 0
    raised: bool = False
    # The axes along which the prediction sums to 1, or its logsumexp is 0.
    probability_axes: tuple[int, ...] = ()
    log_probability_axes: tuple[int, ...] = ()
    # The axes along which floating-point targets sum to 1, and the range of their class sums.
    target_axes: tuple[int, ...] = ()
    target_sums: tuple[float, ...] = ()
    whole_targets: bool = False
    # The share of class labels that are negative or beyond the last class.
    out_of_range: float = 0.0
    # The share of sigmoid outputs that are saturated on the wrong side.
    saturated_wrong: float = 0.0
    # The share of targets beyond the range of the op that made the prediction.
    unreachable: float = 0.0
    # For a broadcast: the prediction is its second operand, and the shape that its result met next.
    swapped: bool = False
    met: tuple[int, ...] = ()
    # The targets were filled with one value in this very step, as by `zeros_like`.
    filled: bool = False


class Score(Record, frozen=True):
    """One training batch under our own measure, before the model learnt from it."""

    fit: int
    fit_step: int
    site: int
    # "classes", "binary", "squared" or "absolute".
    kind: str
    count: int
    loss: float
    # The loss of the best constant prediction on the same targets.
    baseline: float
    rows: int = 0
    classes: int = 0
    error: float | None = None
    # How much predictions vary between rows, against how much targets do.
    spread: float | None = None
    # The chance that two labels are equal: within this batch, and over all batches so far.
    agreement: float | None = None
    chance_agreement: float | None = None
    # Per class, for few classes and one label per row.
    labels: tuple[int, ...] = ()
    predicted: tuple[int, ...] = ()
    weighted: bool = False


class Layer(Part, frozen=True):
    """A weighted op's output on one batch, and what the activation after it did."""

    param: int
    op: str
    site: int
    rows: int
    # The standard deviation of each unit across the rows, as a root mean square over units.
    spread_in: float
    spread: float
    size: float
    normalised: bool = False
    activation: str = ""
    activation_site: int = 0
    dead: float = 0.0
    saturated: float = 0.0
    # The typical non-zero gradient at a float16 output.
    half_gradient: float | None = None
    # Of the output after its activation: 5%, 25%, 50%, 75% and 95%.
    quantiles: tuple[float, ...] = ()


class Norm(Part, frozen=True):
    """A BatchNorm layer on one training batch."""

    site: int
    layer_site: int
    # Values per channel, and rows.
    count: int
    rows: int
    # How far running statistics would move the output, as a mean square in its own units.
    gap: float


class Activations(Record, frozen=True):
    fit: int
    fit_step: int
    layers: tuple[Layer, ...]
    norms: tuple[Norm, ...] = ()


class Features(Record, frozen=True):
    """The scale of the data that reaches a first weighted layer. Each replaces the last."""

    param: int
    site: int
    rows: int
    count: int
    typical_spread: float
    # The columns of greatest size: their indices, root mean squares and standard deviations.
    columns: tuple[int, ...]
    sizes: tuple[float, ...]
    spreads: tuple[float, ...]


class Inputs(Record, frozen=True):
    """What one training run was fed. Each replaces the last."""

    fit: int
    site: int
    loader: int
    summary: Summary
    batch_rows: int
    rows: int = 0
    distinct_rows: int = 0
    # Rows began to repeat as in a second epoch, so that `distinct_rows` is the whole set.
    whole: bool = False
    # Roughly the entropy of a row: low for small discrete inputs, which coincide by chance.
    bits: float = 0.0
    # The smallest row hashes, by which two sets of rows can be compared.
    sketch: tuple[int, ...] = ()


class Evaluation(Record, frozen=True):
    """Consecutive forward passes from one place that no backward used."""

    model: int
    site: int
    step: int
    fit: int = 0
    fit_step: int = 0
    loader: int = 0
    batches: int = 0
    training: bool = False
    # Mode-dependent layers that were active.
    dropout: bool = False
    batch_norm: bool = False
    # Of several models that the rows went through, the call of the one in which they were.
    active_site: int = 0
    functional_dropout_site: int = 0
    # The forward pass drew random numbers.
    random: bool = False
    # What became of the output: "scored", "read", "sampled", "trained on" or "".
    use: str = field(default="", name="fate")
    # One input went through several times.
    repeated: bool = False
    first_input: int = 0
    # For a model that was neither trained nor loaded: a trained one of the same layout whose
    # weights it does not share.
    unlike: int = 0
    inputs: Summary | None = None
    # The inputs that the same module was given in training.
    training_inputs: Summary | None = None
    rows: int = 0
    trained_rows: int = 0
    # The script's own loss, and then our measure as in `Score`.
    script_loss: float | None = None
    loss_site: int = 0
    count: int = 0
    loss: float | None = None
    baseline: float | None = None
    error: float | None = None
    # The error after renaming each predicted class to the label that it most often meets.
    renamed_error: float | None = None
    labels: tuple[int, ...] = ()
    predicted: tuple[int, ...] = ()
    # The output was seen to meet labels, though perhaps in a way that gave us no figure.
    labelled: bool = False


class Loader(Record, frozen=True):
    """Each replaces the last."""

    id: int
    site: int
    batch_size: int = 0
    length: int = 0
    sampler: str = ""
    workers: int = 0
    pin_memory: bool = False
    epochs: int = 0
    batches: int = 0
    # Seconds waited for batches, from a batch to the forward pass, and for whole iterations.
    waited: float = 0.0
    handover: float = 0.0
    elapsed: float = 0.0
    device: str = ""
