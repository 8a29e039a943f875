"""Moves a finding about a value from the line where that acts to the place where it was set.

A rule's best edit knows the place, so the finding and the patch agree, and no rule declares it.
"""

import ast
import contextlib
import re
from collections.abc import Iterable
from dataclasses import replace

from gradsleuth.analysis.run import Run
from gradsleuth.findings import COMMAND_LINE, Finding, Span
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.remedies import edits_of
from gradsleuth.source import tree
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import Change, Replace, SetValue
from gradsleuth.source.outside import on_command_line
from gradsleuth.source.project import Project
from gradsleuth.source.settings import is_declared, reaches
from gradsleuth.source.values import ingredients

LABEL = "set here"
_DECLARES = re.compile(r"add_argument|[oO]ption\(|dataclass")


def placed(finding: Finding, run: Run, code: Code) -> Finding:
    """A symptom stays where it was seen, since its edit is only a guess at the cause."""
    told = code.settings
    is_plain = len(code.texts) == 1 and not any(map(_DECLARES.search, code.texts.values()))
    if is_plain and not (told.arguments or told.files or told.modules):
        return finding
    if finding.span is None or catalogue()[finding.rule].stage == "symptom":
        return finding
    # Source can take any form, and one that trips an edit up must not cost the user the finding.
    with contextlib.suppress(Exception):
        project = Project(code, only_saved=True)
        [change] = next(edits_of(finding, run, project)).changes
        if span := _place(change, finding.span, project):
            related = (finding.span, *finding.related)
            return replace(finding, span=replace(span, label=LABEL), related=related, moved=True)
    return finding


def _place(change: Change, acting: Span, project: Project) -> Span | None:
    node = project.node(acting)
    marked = node if isinstance(node, ast.expr) else getattr(node, "value", None)
    if isinstance(change, SetValue):
        is_clear = not change.has_rivals and reaches(project, change.given, marked)
        return change.given.span if is_clear else None
    if not isinstance(change, Replace) or not isinstance(change.node, ast.Constant):
        return None
    path = tree.file_of(change.node).path
    is_away = is_declared(change.node) or path not in (acting.file, project.settings.script)
    is_source = change.node is not marked and change.node in ingredients(project, marked)
    return span_of(path, change.node) if is_away and is_source else None


def texts_of(findings: Iterable[Finding], code: Code) -> dict[str, str]:
    """What a report needs to show those places. Of the arguments, that is only the marked ones."""
    told, marked = code.settings, {f.line for f in findings if f.file == COMMAND_LINE}
    lines = [""] * len(told.arguments)
    for given in on_command_line(told.arguments):
        if given.span and given.span.line in marked:
            lines[given.span.line - 1] = given.lead + given.value
    texts = {file.path: file.text for file in told.files}
    return texts | {m.path: m.text for m in told.modules} | {COMMAND_LINE: "\n".join(lines)}
