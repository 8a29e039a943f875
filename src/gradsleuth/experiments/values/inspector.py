"""Those who look at the live values, for what a description cannot tell."""

from collections.abc import Callable
from typing import ClassVar

from gradsleuth.experiments.values.lineage import Lineage, Operation
from gradsleuth.probe.data.batches import Batch
from gradsleuth.probe.events import Call, Forward
from gradsleuth.probe.state import Probe
from gradsleuth.trace.base import Record


class Inspector:
    """Writes records that name values by `Made.id`. An exception switches it off, and only it."""

    # That by which rules say that they need it.
    name: ClassVar[str] = ""

    def __init__(self, probe: Probe, lineage: Lineage, write: Callable[[Record], None]) -> None:
        self.probe, self.lineage, self.write = probe, lineage, write

    def on_operation(self, operation: Operation) -> None:
        """In a loader's workers too. Its own use of torch is hidden from the probe."""

    def after_forward(self, forward: Forward, call: Call) -> None: ...

    def on_labelled(self, batch: Batch) -> None: ...

    def on_finish(self) -> None:
        """The script has ended, or is being halted. Nothing is traced any more."""
