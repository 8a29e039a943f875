"""What the experiments found. The library returns these records, and a trace carries them."""

from typing import Literal

from msgspec import field

from gradsleuth.trace.base import Part, Record

Status = Literal["passed", "failed", "inconclusive"]
Pattern = Literal["", "contradicted", "scattered", "displaced", "unrelated"]


class Place(Part, frozen=True):
    """A stretch of the user's source, counted as `ast` does. `end_line` 0 means the whole line."""

    file: str
    line: int
    column: int = 0
    end_line: int = 0
    end_column: int = 0
    # In a trace, its `Site.id`.
    site: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Result(Record, frozen=True, kw_only=True):
    """The part that every experiment reports."""

    status: Status
    # One sentence with the figure, or with the reason why there is none.
    summary: str
    # The line at fault, or the line that made the experiment inconclusive.
    place: Place | None = None
    # In a trace, the `Optimizer.id` of the training that it concerns.
    fit: int = 0

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    def __str__(self) -> str:
        where = f" ({self.place})" if self.place else ""
        return f"{self.status}: {self.summary}{where}"


class WrongFunction(Part, frozen=True):
    """A custom autograd function whose backward is not the derivative of its forward."""

    name: str
    # The position, among the arguments of `apply`, of the tensor whose gradient is wrong.
    argument: int
    error: float
    # The returned gradient over the true one, where a single factor explains the difference.
    factor: float | None
    backward: Place | None
    call: Place | None


class GradientCheck(Result, frozen=True, kw_only=True):
    """The backward pass against float64 finite differences."""

    # The relative error of each parameter tensor that was checked, by name.
    errors: dict[str, float] = field(default_factory=dict)
    wrong: tuple[WrongFunction, ...] = ()
    # Functions that differ from their derivative by design, such as straight-through estimators.
    estimators: tuple[str, ...] = ()


class Overfit(Result, frozen=True, kw_only=True):
    """An attempt to fit one small batch."""

    rows: int | None = None
    steps: int = 0
    rates: tuple[float, ...] = ()
    first_loss: float | None = None
    best_loss: float | None = None
    # The share of the best constant prediction's error that was removed.
    fitted: float | None = None


class Trial(Part, frozen=True):
    """A short training at one rate. A loss is infinite where it diverged."""

    rate: float
    train_loss: float
    held_out_loss: float | None
    # 1 - loss / the sweep's baseline, on held-out batches where there are any.
    skill: float


class RateSweep(Result, frozen=True, kw_only=True):
    """Short trainings from the same weights, at smaller and larger learning rates.

    Rates are those of the optimizer's fastest group. The other groups keep their ratio to it.
    """

    current: float | None = None
    best: float | None = None
    # The ends of the range that works.
    low: float | None = None
    high: float | None = None
    steps: int = 0
    baseline: float | None = None
    trials: tuple[Trial, ...] = ()
    # There was time only for the run's own rate, a tenth of it and ten times it.
    partial: bool = False
    # False if only a big model's last tensors were trained.
    all_weights: bool = True


class Dependence(Result, frozen=True, kw_only=True):
    """What the output does when a part of the input is changed."""

    test: Literal["batch-mixing", "future-leak", "input-ignored"]
    # The argument of the model that was changed.
    input: str = ""
    # The change in outputs that should not move, as a share of the outputs' spread.
    effect: float = 0.0
    # The operation at `place`.
    operation: str = ""
    call: Place | None = None


class LabelAudit(Result, frozen=True, kw_only=True):
    """How well the training labels agree with their inputs."""

    # contradicted: rows are labelled unlike their near neighbours in a consistent reference.
    # scattered: labels disagree as often deep inside a class as at its edge.
    # displaced: masks line up with their images only after a flip or a shift.
    # unrelated: labels agree with their inputs no better than chance. A failure only where
    # validation labels show that the inputs do tell the classes apart.
    pattern: Pattern = ""
    rows: int = 0
    share: float | None = None
    # The worst first. Indices in the dataset if `indexed`, or else places in the order seen.
    suspects: tuple[int, ...] = ()
    indexed: bool = False
    loss: Place | None = None


class Reference(Record, frozen=True, kw_only=True):
    """The best of a few cheap learners, fitted on training rows and scored on held-out ones."""

    # "linear", "neighbours", or "levels" for neighbours by each row's mean and spread alone.
    learner: str
    # "error" is the share of wrong answers. "squared" and "absolute" are mean distances.
    measure: str
    figure: float
    # The figure's standard error, and the figure of the best constant prediction.
    noise: float
    baseline: float
    rows: int
    fit: int = 0
