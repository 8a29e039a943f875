"""Records about the training loop: counted patterns, the loss and the learning rate."""

from gradsleuth.trace.base import Count, Record


class Cycle(Record, frozen=True):
    """What led up to one optimizer step."""

    fit: int
    site: int
    # The backward passes whose gradients it used: how many, and where the last was called.
    backwards: int = 0
    backward_site: int = 0
    one_site: bool = True
    fresh: bool = True
    # It used gradients that an earlier step had used.
    stale: bool = False
    # Where only some were: one of their parameters.
    uncleared: int = 0
    # Backward passes that were cleared before any step used them.
    discarded: int = 0
    discarded_site: int = 0
    clear_site: int = 0
    # The gradients were rescaled or replaced between backward and the step.
    edited: bool = False
    # The cleared backward was on the very batch that the step then used, as in SAM.
    same_batch: bool = False
    # Its forward and backward passes ran inside the step.
    closure: bool = False
    # The last backward before it that did not reach this optimizer's parameters.
    missed_site: int = 0


class EvalModeStep(Record, frozen=True):
    """A step used gradients of a model whose Dropout or BatchNorm layers were all switched off."""

    fit: int
    model: int
    site: int
    eval_site: int
    layers: str
    # Every model in the step was in eval mode.
    whole: bool
    # The model has been evaluated since the `eval()` call.
    after_evaluation: bool


class Clip(Record, frozen=True):
    site: int
    # "on time", "before backward", "between backwards", "after step", "scaled" or "empty".
    timing: str
    # The optimizer step that followed, and whether a timely clip came before it as well.
    step_site: int = 0
    covered: bool = False


class Objective(Record, frozen=True):
    """How the tensor given to backward was made."""

    site: int
    # The largest factor on a mean over the batch, and None where there is no such term.
    weight: float | None = None
    # It has a term that is neither a known supervised loss nor a penalty on the weights.
    other_terms: bool = False
    # A model's own output went into the targets.
    moving_targets: bool = False


class ConstantTerm(Record, frozen=True):
    """Something made from a model's output was added into its loss, but has no graph."""

    site: int
    backward_site: int
    # The op that has no gradient; empty for a derivative that was taken without `create_graph`.
    op: str = ""


class RawDivergence(Record, frozen=True):
    """`kl_div` was given a distribution as its target, and an input with positive values."""

    site: int
    origin_site: int
    probabilities: bool


class Pass(Record, frozen=True):
    """A forward pass that no backward used."""

    site: int
    model: int
    grad: bool
    training: bool


class Traversal(Record, frozen=True):
    """A step's backward went through a model. Counted only beside another optimizer."""

    fit: int
    model: int


class LearntFrom(Record, frozen=True):
    """A watched step learnt from the pass at a site, on a loader's batch or on none."""

    fit: int
    site: int
    loader: int
    step_site: int
    backward_site: int
    # Loaders that one line builds and one loop reads share a record. This counts those before it.
    sibling: int = 0


class Softmax(Record, frozen=True):
    site: int
    layer_site: int
    trivial: bool
    dim: int
    shape: tuple[int, ...] = ()


class AttentionDropout(Record, frozen=True):
    """In training, units were dropped by something that cannot be watched in eval mode."""

    site: int
    # By a mask that the script draws or by `torch.dropout`, and not inside attention.
    by_hand: bool = False


class BuiltInForward(Record, frozen=True):
    site: int
    layer: str
    call_site: int


class Saved(Record, frozen=True):
    """A model's weights were read out or copied, as for a checkpoint."""


class Autocast(Record, frozen=True):
    site: int
    device: str
    dtype: str
    # Whether the hardware has instructions for this dtype; None where we cannot tell.
    native: bool | None
    scaled: bool


Event = (
    Cycle
    | EvalModeStep
    | Clip
    | Objective
    | ConstantTerm
    | RawDivergence
    | Pass
    | Traversal
    | LearntFrom
    | Softmax
    | AttentionDropout
    | BuiltInForward
    | Saved
    | Autocast
)


class Tally(Record, frozen=True):
    """How often an event has happened, and between which steps. Each replaces the last."""

    event: Event
    count: int
    first: int
    last: int


class Window(Record, frozen=True):
    """The loss over consecutive steps of one optimizer. Windows widen as the run grows."""

    fit: int
    start: Count
    steps: Count
    step: int
    loss: float
    low: float
    high: float
    # Per parameter group, at the window's last step.
    lr: tuple[float, ...] = ()
    # The batch within its epoch that had the highest loss, where a loader counts them.
    high_batch: int = -1


class Retained(Record, frozen=True):
    """The most autograd graphs from one line that were alive at once. Each replaces the last."""

    site: int
    step: int
    # Graphs that no backward went through, and the bytes of activations that one holds.
    unused: int = 0
    bytes_each: int = 0
    # Graphs that backward had emptied, from as many different steps.
    spent: int = 0
    ever_used: bool = False
    loss_site: int = 0


class Scheduler(Record, frozen=True):
    """Each replaces the last."""

    id: int
    fit: int
    kind: str
    site: int
    built_step: int
    base_lr: float
    step_site: int = 0
    calls: int = 0
    position: float = 0.0
    # Calls until the schedule ends, and until it first changes the rate; 0 where it does not say.
    horizon: int = 0
    first_change: int = 0
    # Driven by another scheduler, or followed by one on the same optimizer.
    nested: bool = False
    mode: str = ""


class PlateauStep(Record, frozen=True):
    scheduler: int
    step: int
    metric: float
    is_train_loss: bool
    cut: bool


class NonFinite(Record, frozen=True):
    """The first NaN or Inf that reached the loss or the weights."""

    step: int
    # "data", "forward", "backward", "step", or "unknown" where it was only noticed later.
    phase: str
    site: int
    value: str = "nan"
    op: str = ""
    fit: int = 0
    batch: int = -1
    loader: int = 0
    # For data: "inputs" or "targets", the columns, and the rows within the batch.
    role: str = ""
    columns: tuple[int, ...] = ()
    rows: tuple[int, ...] = ()
    param: int = 0
    # For data that was finite until an op of the script's: that op's line. `op` names it.
    origin_site: int = 0
    # From a replay: the numbers of those rows in the data set.
    items: tuple[int, ...] = ()
