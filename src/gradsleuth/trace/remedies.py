"""What an execution by `diagnose` reports besides the usual records."""

from gradsleuth.trace.base import Record


class FinalScore(Record, frozen=True):
    """The model on batches kept from one line's evaluation, at the step where we cut the run."""

    site: int
    count: int
    loss: float
    baseline: float
    error: float | None = None


class ProcessGroup(Record, frozen=True):
    """The script uses `torch.distributed`, which needs sockets even for one rank."""


class TrainingBegan(Record, frozen=True):
    """The time of the first weight update. Files from before it hold nothing that was learnt."""

    time: float


class PlannedSteps(Record, frozen=True):
    """The weight updates that the framework which runs the loop means to make."""

    steps: int


class EpochLength(Record, frozen=True):
    """The batches of the loader that the training began with, asked for once we have halted it."""

    batches: int


class TrainingEnded(Record, frozen=True):
    """The time at which the script ended or was halted. The experiments come after it."""

    time: float
