"""From a finding to the patches that might mend it."""

import ast
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.source import tree
from gradsleuth.source.edits import CannotEdit, Change, Edit
from gradsleuth.source.names import full_name
from gradsleuth.source.patch import Patch, patch_of
from gradsleuth.source.project import Project
from gradsleuth.source.settings import respecting

# Each candidate may cost an execution of the script.
MAX_CANDIDATES = 6


def patches_for(finding: Finding, run: Run, project: Project) -> list[Patch]:
    """Untested candidates, best first."""
    return list(each_patch(finding, run, project))


def each_patch(finding: Finding, run: Run, project: Project) -> Iterator[Patch]:
    # Source can take any form, and one that trips an edit up must not cost the user the diagnosis.
    with contextlib.suppress(Exception):
        yield from islice(propose(finding, run, project), MAX_CANDIDATES)


def propose(finding: Finding, run: Run, project: Project) -> Iterator[Patch]:
    seen, declined = [], False
    for edit in edits_of(finding, run, project):
        try:
            patch = patch_of(edit, project)
        except CannotEdit:
            continue
        # After the right edit has been declined, the next best would only work around it.
        if (patch.texts, patch.words) not in seen and not declined:
            seen.append((patch.texts, patch.words))
            declined = bool(patch.declined)
            yield patch


def edits_of(finding: Finding, run: Run, project: Project) -> Iterator[Edit]:
    rule = catalogue()[finding.rule]
    for remedy in rule.minor_remedies if finding.severity == "note" else rule.remedies:
        for edit in remedy(finding.as_found, run, project):
            yield _narrowed(edit, run, project)


def _narrowed(edit: Edit, run: Run, project: Project) -> Edit:
    """A remedy may match all over a project, and no trial can vouch for a model that never ran."""
    tested = [change for change in edit.changes if not _is_in_unused_model(change, run)]
    return replace(edit, changes=tuple(respecting(project, c) for c in tested or edit.changes))


def _is_in_unused_model(change: Change, run: Run) -> bool:
    owner = tree.enclosing(getattr(change, "node", None), ast.ClassDef)
    if owner is None:
        return False
    # Building a layer leaves a site.
    builds_layers = any(
        full_name(call.func).removeprefix("torch.nn.") == tree.called(call)
        and getattr(tree.scope(call), "name", "") == "__init__"
        for call in tree.find(owner, ast.Call)
        if tree.called(call) not in ("", "Parameter", "Buffer")
    )
    path, lines = tree.file_of(owner).path, range(owner.lineno, tree.end(owner)[0] + 1)
    return builds_layers and not any(s.file == path and s.line in lines for s in run.sites.values())
