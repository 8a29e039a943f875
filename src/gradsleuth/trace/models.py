"""Records about models, their parameters and their optimizers."""

from gradsleuth.trace.base import Count, Part, Record


class Stray(Part, frozen=True):
    """A plain attribute that holds tensors or modules which torch does not know of."""

    attribute: str
    # "tensor", "parameters" or "modules".
    kind: str
    owner: str
    site: int
    params: tuple[int, ...] = ()


class Model(Record, frozen=True):
    id: int
    kind: str
    site: int
    call_site: int
    step: int
    # A hash of the parameters' names and shapes: equal for two builds of one architecture.
    layout: int = 0
    seed: int = 0
    strays: tuple[Stray, ...] = ()
    # Compiled or scripted, so that its inside cannot be seen.
    opaque: bool = False
    # How many models of the same layout from the same line were still alive when it first ran.
    siblings: int = 0
    # For a copy of a trained model: where it has a BatchNorm whose statistics were left behind.
    blank_norm_site: int = 0
    # It ran a Dropout or a BatchNorm, so that train mode and eval mode differ.
    modal: bool = False


class Param(Record, frozen=True):
    """A trainable or frozen tensor, and all that is known of its use. Each replaces the last."""

    id: int
    model: int
    name: str
    shape: tuple[Count, ...]
    dtype: str
    layer: str = ""
    site: int = 0
    init_site: int = 0
    trainable: bool = True
    # Loaded from a checkpoint, or copied from weights that had been trained.
    pretrained: bool = False
    # One of several alternatives in a ModuleList or ModuleDict, or the original of a deep copy.
    optional: bool = False
    # Counts over the closely watched backward passes that followed a run of its model.
    looks: int = 0
    ran: int = 0
    reached: int = 0
    changed: bool = False
    # Whether its units were all alike when last looked at, and at which step that was.
    symmetric: bool = False
    symmetric_step: int = 0
    cut: str = ""
    cut_site: int = 0
    # The last two closely watched steps whose loss depended on it.
    reached_at: tuple[int, ...] = ()
    # The step by which it was trainable again, after steps in which it was frozen.
    unfrozen_step: int = 0


class Group(Part, frozen=True):
    lr: float
    params: tuple[int, ...]
    weight_decay: float = 0.0
    momentum: float = 0.0
    eps: float = 0.0
    decoupled: bool = False


class Optimizer(Record, frozen=True):
    """One training run: an optimizer, or updates written by hand. Each replaces the last."""

    id: int
    kind: str
    site: int
    groups: tuple[Group, ...]
    step_site: int = 0
    steps: int = 0
    built_step: int = 0
    first_step: int = 0
    last_step: int = 0
    adaptive: bool = False
    stateful: bool = False
    # Stepped from a hook during backward.
    hooked: bool = False
    # How often the same line replaced it with a blank one, with the weights left as they were.
    rebuilt: int = 0
    # The weights had been trained before it was built.
    continues: bool = False
    zero_grad_site: int = 0
    skipped: int = 0
    # The largest rate that its constructor was given.
    built_lr: float = 0.0


class Update(Record, frozen=True):
    """One optimizer step, measured per parameter. All sizes are root mean squares."""

    fit: int
    fit_step: int
    params: tuple[int, ...]
    gradient: tuple[float | None, ...]
    weight: tuple[float, ...]
    update: tuple[float, ...]
    # The distance from the weights as this optimizer first found them.
    moved: tuple[float, ...]
    # The weights before the step.
    before: tuple[float, ...] = ()
    # Of the sampled 16-bit weights that had a gradient, the share that the step left unchanged.
    rounded_away: float = 0.0

    def __post_init__(self) -> None:
        columns = (self.gradient, self.weight, self.update, self.moved, self.before or self.params)
        if any(len(column) != len(self.params) for column in columns):
            raise ValueError("an update does not have one figure for each parameter")


class Load(Record, frozen=True):
    """A `load_state_dict` call that the user's code made."""

    site: int
    step: int
    module: int
    strict: bool
    offered: int
    wanted: int
    matched: int
    unexpected: str = ""
    missing: str = ""
    # It was given the model's own live tensors: where and when `state_dict` had handed them out.
    alias_site: int = 0
    alias_step: int = 0
    # Other weights had been loaded into the model since, and so into those tensors.
    alias_refilled: bool = False


class Overwritten(Record, frozen=True):
    """Every weight matrix that a load filled was initialised again, before any training."""

    site: int
    load_site: int
    step: int
    matrices: int
