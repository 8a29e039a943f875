"""The remedies to try for a finding: its edits, and failing those an intervention."""

from collections.abc import Iterator
from pathlib import Path

from gradsleuth.errors import UsageError
from gradsleuth.findings import Finding
from gradsleuth.judge.apply import code_of
from gradsleuth.judge.result import Result
from gradsleuth.launch.notebook_file import with_cell_edited
from gradsleuth.phrases import figure
from gradsleuth.report.diffs import diff_text
from gradsleuth.rerun.execution import Change
from gradsleuth.rules.remedies import patches_for
from gradsleuth.source.files import encode_like
from gradsleuth.source.patch import Patch
from gradsleuth.trace.cells import split_cell
from gradsleuth.trace.experiments import RateSweep
from gradsleuth.trace.plan import Intervention

# Each costs an execution, and the best comes first.
MAX_EDITS = 3
_CLIP = Change("clip the gradients' norm to 1", intervention=Intervention("clip"))
_RATE_FACTORS = {
    "lr-too-high": (0.1, 0.01),
    "lr-too-low": (10.0, 100.0),
    "exploding-gradients": (0.1,),
}
_INTERVENTIONS = {
    "exploding-gradients": _CLIP,
    "clipping-ineffective": _CLIP,
    "loss-spike": _CLIP,
    "missing-zero-grad": Change(
        "clear the gradients after each step", intervention=Intervention("clear")
    ),
    "non-finite-data": Change(
        "replace NaN and Inf in the inputs by 0", intervention=Intervention("fill")
    ),
    "unscaled-inputs": Change("standardise the inputs", intervention=Intervention("standardise")),
    "weight-decay-too-high": Change(
        "divide the weight decay by 100", intervention=Intervention("decay", 0.01)
    ),
}


def changes_for(finding: Finding, result: Result) -> Iterator[Change]:
    if (run := result.main_run) is None:
        return
    for patch in patches_for(finding, run, code_of(run))[:MAX_EDITS]:
        try:
            edits = edited_files(patch)
        except (OSError, UnicodeError, UsageError):
            continue
        yield Change(patch.description, edits, diff=diff_text(patch, result.root))
    if finding.rule in _INTERVENTIONS:
        yield _INTERVENTIONS[finding.rule]
    factors = _RATE_FACTORS.get(finding.rule, ())
    for sweep in run.all(RateSweep) if factors else ():
        if sweep.best and sweep.current and (sweep.best / sweep.current > 1) == (factors[0] > 1):
            factors = (sweep.best / sweep.current, *factors)
    for factor in dict.fromkeys(float(f"{factor:.1g}") for factor in factors):
        if factor != 1:
            description = f"multiply the learning rate by {figure(factor)}"
            yield Change(description, intervention=Intervention("rate", factor))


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
