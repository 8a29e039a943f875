"""The remedies to try for a finding: its edits, and failing those an intervention."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.judge.apply import code_of
from gradsleuth.judge.result import Result
from gradsleuth.launch.notebook_file import with_cell_edited
from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.phrases import figure
from gradsleuth.report.diffs import diff_text
from gradsleuth.rerun.execution import Change
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.remedies import each_patch
from gradsleuth.source.files import encode_like
from gradsleuth.source.patch import Patch
from gradsleuth.source.project import Project
from gradsleuth.trace.cells import split_cell
from gradsleuth.trace.experiments import RateSweep
from gradsleuth.trace.plan import Intervention

# Each costs an execution, and the best comes first.
MAX_EDITS = 3
_DESCRIPTIONS = {
    "rate": "multiply the learning rate by {}",
    "decay": "multiply the weight decay by {}",
    "clip": "clip the gradients' norm to {}",
    "clear": "clear the gradients after each step",
    "standardise": "standardise the inputs",
    "fill": "replace NaN and Inf in the inputs by 0",
}


def edits_for(finding: Finding, result: Result) -> Iterator[tuple[Patch, Change]]:
    if (run := result.run_of(finding)) is None:
        return
    for patch in each_patch(finding, run, Project(code_of(run), command=result.command)):
        try:
            change = replace(change_of(patch), diff=diff_text(patch, result.root))
        except (OSError, UnicodeError, UsageError):
            continue
        if not patch.declined:
            yield patch, change


def changes_for(finding: Finding, result: Result) -> Iterator[Change]:
    if (run := result.run_of(finding)) is None:
        return
    yield from (change for _, change in islice(edits_for(finding, result), MAX_EDITS))
    for intervention in dict.fromkeys(_interventions(finding, run)):
        description = _DESCRIPTIONS[intervention.kind].format(figure(intervention.factor))
        yield Change(description, intervention=intervention)


def _interventions(finding: Finding, run: Run) -> Iterator[Intervention]:
    """The rule's own. Before its rate comes the sweep's, if that lies the same way."""
    swept = [float(f"{s.best / s.current:.1g}") for s in run.all(RateSweep) if s.best and s.current]
    for intervention in catalogue()[finding.rule].mending.interventions:
        for factor in swept if intervention.kind == "rate" else ():
            if (factor - 1) * (intervention.factor - 1) > 0:
                yield Intervention("rate", factor)
        yield intervention


def change_of(patch: Patch) -> Change:
    words = {index: new for index, (_, new) in patch.words.items()}
    return Change(patch.description, edited_files(patch), words=words)


def edited_files(patch: Patch) -> dict[str, bytes]:
    edits: dict[str, bytes] = {}
    for file, text in patch.texts.items():
        path, cell = split_cell(file)
        if cell is None:
            edits[path] = encode_like(path, text)
        else:
            data = edits.get(path) or Path(path).read_bytes()
            edits[path] = with_cell_edited(data, cell, patch.before[file], text)
    return edits
