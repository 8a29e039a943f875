"""What a reader should know of how far a comparison goes."""

from collections.abc import Iterator

from gradsleuth.compare.measures import is_printed, measured
from gradsleuth.messages.phrases import count, listed
from gradsleuth.report.text import shown_path
from gradsleuth.rerun.comparison import Pair
from gradsleuth.rerun.execution import Execution
from gradsleuth.store.saved import read_manifest
from gradsleuth.trace.models import Load

MAX_SETTINGS = 8


def notes_on(pair: Pair) -> Iterator[str]:
    if place := next(filter(None, map(_resumes_at, reversed(pair))), None):
        yield (
            f"The script loads weights before its first step, at {place}, and saves some too. "
            "If it resumes from a checkpoint that is lying there, both sides start trained: "
            "move the checkpoint away."
        )
    if cut := [side for side in pair if side.halted]:
        option = "--budget" if any(side.cut_off for side in cut) else "--steps"
        steps = count(min(side.result.steps for side in cut), "step")
        yield f"Only the first {steps} were compared. A larger {option} shows more."
    if any("training" in name for name in measured(pair) if not is_printed(name)):
        yield "No held-out rows were seen to be scored, so the figure is that of the training."


def how_they_were_run(pair: Pair) -> Iterator[str]:
    """For two saved runs. Those of the first release recorded neither settings nor a commit."""
    old, new = (read_manifest(side.folder) for side in pair)
    changes = [
        f"`{name}` from {value} to {new.settings[name]}"
        for name, value in old.settings.items()
        if new.settings.get(name, value) != value
    ]
    if changes:
        yield f"The settings differ: {listed(changes, MAX_SETTINGS)}."
    if old.checkout and new.checkout and old.checkout != new.checkout:
        yield (
            f"They ran at the commits {old.checkout} and {new.checkout}. "
            f"`gradsleuth compare --rev {old.checkout.commit[:7]} ...` finds a culprit."
        )


def _resumes_at(execution: Execution) -> str | None:
    run, code = execution.result.main_run, execution.result.code
    loads = [load for load in run.all(Load) if load.matched] if run else []
    for load in loads:
        is_from_disk = not load.step and not load.alias_site
        saves = code.calls("save", "save_file", "save_checkpoint") or (run and run.via(load.site))
        if is_from_disk and saves and (span := code.at(load.site)):
            return f"{shown_path(span.file, execution.result.root)}:{span.line}"
    return None
