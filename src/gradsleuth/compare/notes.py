"""What a reader should know of how far a comparison goes."""

import ast
from collections.abc import Iterator

from gradsleuth.compare.measures import is_printed, measured
from gradsleuth.judge.apply import code_of
from gradsleuth.messages.phrases import count, listed
from gradsleuth.report.text import shown_path
from gradsleuth.rerun.comparison import Pair
from gradsleuth.rerun.execution import Execution
from gradsleuth.source import tree
from gradsleuth.source.code import span_of
from gradsleuth.store.saved import read_manifest
from gradsleuth.trace.models import Load

MAX_SETTINGS = 8
_SAVES = ("save", "save_file", "save_checkpoint")
_RESUMES = ("ckpt_path", "resume_from_checkpoint")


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
    if (run := execution.result.main_run) is None:
        return None
    code = code_of(run)
    loads = [load for load in run.all(Load) if load.matched and not load.step]
    spans = [code.at(load.site) for load in loads] if code.calls(*_SAVES) else []
    # A framework loads and saves for itself.
    asked = (keyword for keyword in code.find(ast.keyword) if keyword.arg in _RESUMES)
    spans += [span_of(tree.file_of(keyword).path, keyword) for keyword in asked if loads]
    span = next(filter(None, spans), None)
    return f"{shown_path(span.file, execution.result.root)}:{span.line}" if span else None
