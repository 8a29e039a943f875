"""Edits to show beside the findings that no re-run has tested."""

from gradsleuth.findings import Finding
from gradsleuth.judge.apply import code_of
from gradsleuth.judge.result import Result
from gradsleuth.report.diffs import diff_text
from gradsleuth.rules.remedies import patches_for
from gradsleuth.source.project import Project


def suggested_diffs(result: Result) -> list[str]:
    """One for each finding: its likeliest edit, or empty text."""
    return [_suggestion(finding, result) for finding in result.findings]


def _suggestion(finding: Finding, result: Result) -> str:
    run = result.main_run
    # `fix` has tried every edit, so one that it left out did not hold up.
    if run is None or result.fix is not None or (finding.proof and finding.proof.change):
        return ""
    patches = patches_for(finding, run, Project(code_of(run), command=result.command))
    return diff_text(patches[0], result.root) if patches else ""
