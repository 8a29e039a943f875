"""One execution of the user's command: what set it apart, and what came of it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gradsleuth.judge.result import Result
from gradsleuth.messages.metric_names import Metric
from gradsleuth.trace.plan import Intervention
from gradsleuth.trace.remedies import TrainingBegan, TrainingEnded


@dataclass(frozen=True)
class Change:
    """What sets an execution apart from the script as it is."""

    description: str = ""
    # The new bytes of each edited file, by the user's path. None removes it.
    edits: Mapping[str, bytes | None] = field(default_factory=dict)
    intervention: Intervention | None = None
    # The edits as a report shows them.
    diff: str | None = None
    # Added to the end of the command.
    arguments: tuple[str, ...] = ()
    # New words for some of the command's own, by their position from its end, as in -1.
    words: Mapping[int, str] = field(default_factory=dict)

    def applied_to(self, command: Sequence[str]) -> tuple[str, ...]:
        own = (self.words.get(index, word) for index, word in enumerate(command, -len(command)))
        return (*own, *self.arguments)


@dataclass(frozen=True)
class Execution:
    change: Change
    result: Result
    # Its traces, under the user's paths, and its manifest. They last as long as the executor.
    folder: Path
    stdout: str
    stderr: str
    # Without the experiments, so that it foretells what a re-run costs.
    seconds: float
    halted: bool
    # The clock or the user ended it, and not the script or the limit on steps.
    cut_off: bool
    seed: int = 0
    # The caller gave up on it.
    abandoned: bool = False
    # The printed figure by which the user wants it judged.
    metric: Metric | None = None

    @property
    def output(self) -> str:
        return f"{self.stderr}\n{self.stdout}"

    @property
    def works(self) -> bool:
        """Whether it trained, and then ended well or was halted by us."""
        return self.result.steps > 0 and not self.result.status and not self.abandoned

    @property
    def began(self) -> float:
        """When the training did."""
        times = [record.time for run in self.result.runs for record in run.all(TrainingBegan)]
        return min(times, default=time.time())

    @property
    def training_seconds(self) -> float:
        ends = (record.time for run in self.result.runs for record in run.all(TrainingEnded))
        return max(ends, default=0.0) - self.began

    @property
    def last_error(self) -> str:
        lines = [line for line in self.stderr.splitlines() if line.strip()]
        errors = [line for line in lines if "Error" in line.partition(":")[0]]
        return (errors or lines or [f"status {self.result.status}"])[-1].strip()[:200]
