"""The result as SARIF 2.1.0, for code scanning."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gradsleuth import __version__
from gradsleuth.findings import Finding, Span
from gradsleuth.judge.result import Result
from gradsleuth.report.diagnostic import remarks
from gradsleuth.report.places import in_files, place_of, repository_root, script_of
from gradsleuth.report.text import printable
from gradsleuth.trace.cells import split_cell

SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_BASE = "SRCROOT"


def render_sarif(result: Result, pages: Mapping[str, str]) -> str:
    """`pages` holds each rule's manual page."""
    root = repository_root(result)
    names = list(dict.fromkeys(finding.rule for finding in result.findings))
    rules = [_rule(name, pages.get(name, name)) for name in names]
    invocation = {
        # Having seen no training is not a clean result.
        "executionSuccessful": bool(result.steps or result.findings),
        "toolExecutionNotifications": [
            {"level": "warning", "message": _message(problem)} for problem in result.problems
        ],
    }
    run = {
        "tool": {"driver": {"name": "gradsleuth", "version": __version__, "rules": rules}},
        "invocations": [invocation],
        "originalUriBaseIds": {_BASE: {"uri": Path(root).as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": [
            {"ruleIndex": names.index(finding.rule), **_result(finding, result, root)}
            for finding in in_files(result)
        ],
    }
    return json.dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(name: str, page: str) -> dict[str, Any]:
    summary = {"text": page.partition("\n\n")[0].replace("\n", " ")}
    return {
        "id": name,
        "shortDescription": summary,
        "fullDescription": summary,
        "help": {"text": page, "markdown": page},
    }


def _result(finding: Finding, result: Result, root: str) -> dict[str, Any]:
    lines = [finding.message, *(f"{label}: {text}" for label, text in remarks(finding))]
    span = finding.span
    # GitHub drops a result that has no place. A command such as `-m train` names no script.
    if span is None and (script := script_of(result) or next(iter(result.code.texts), None)):
        span = Span(os.path.normpath(os.path.join(result.root, split_cell(script)[0])), 1)
    elif span is not None and (cell := split_cell(span.file)[1]) is not None:
        lines[0] = f"cell {cell}, line {span.line}: {lines[0]}"
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": _message(*lines),
        "locations": [_location(span, result, root)] if span else [],
        "relatedLocations": [
            {"id": number, **_location(related, result, root)}
            for number, related in enumerate(finding.related, 1)
        ],
        "properties": {"verdict": finding.verdict},
    }


def _location(span: Span, result: Result, root: str) -> dict[str, Any]:
    place, label = place_of(span, result, root), span.label
    path = Path(place.path)
    artifact = {"uri": path.as_uri()} if path.is_absolute() else _relative(path)
    physical: dict[str, Any] = {"artifactLocation": artifact}
    if place.cell is None:
        physical["region"] = {
            "startLine": place.line,
            "startColumn": place.column,
            "endLine": place.end_line,
            "endColumn": place.end_column,
        }
    else:
        # A region counts the lines of the notebook's JSON, and GitHub refuses a result without one.
        physical["region"] = {"startLine": 1}
        label = f"cell {place.cell}, line {place.line}: {label}".removesuffix(": ")
    return {"physicalLocation": physical, **({"message": _message(label)} if label else {})}


def _relative(path: Path) -> dict[str, str]:
    return {"uri": quote(os.fsencode(path.as_posix())), "uriBaseId": _BASE}


def _message(*lines: str) -> dict[str, str]:
    """Even in SARIF's plain text, `{0}` is a placeholder and `[a](b)` is a link."""
    text = "\n".join(map(printable, lines))
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}
