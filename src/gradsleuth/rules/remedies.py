"""From a finding to the patches that might mend it."""

import contextlib
from collections.abc import Iterator, Mapping

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.source.code import Code
from gradsleuth.source.edits import CannotEdit
from gradsleuth.source.patch import Patch, patch_of
from gradsleuth.source.project import Project

# Each candidate may cost an execution of the script.
MAX_CANDIDATES = 6


def patches_for(
    finding: Finding, run: Run, code: Code, edited: Mapping[str, str] | None = None
) -> list[Patch]:
    """Untested candidates, best first. `edited` holds texts that the run saw in place of files."""
    patches: list[Patch] = []
    # Source can take any form, and one that trips an edit up must not cost the user the diagnosis.
    with contextlib.suppress(Exception):
        for patch in propose(finding, run, Project(code, edited)):
            patches.append(patch)
            if len(patches) == MAX_CANDIDATES:
                break
    return patches


def propose(finding: Finding, run: Run, project: Project) -> Iterator[Patch]:
    seen, rule = [], catalogue()[finding.rule]
    for remedy in rule.minor_remedies if finding.severity == "note" else rule.remedies:
        for edit in remedy(finding, run, project):
            try:
                patch = patch_of(edit)
            except CannotEdit:
                continue
            if patch.texts not in seen:
                seen.append(patch.texts)
                yield patch
