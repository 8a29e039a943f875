"""The result as strict JSON."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from gradsleuth.findings import Finding, Hypothesis, Proof, Span
from gradsleuth.judge.result import Result
from gradsleuth.report import comparison
from gradsleuth.report.places import place_of
from gradsleuth.trace.base import FORMAT

_UNPROVEN = {"severity": "note"}


def render_json(result: Result, **further: object) -> str:
    document = {
        "format": FORMAT,
        "steps": result.steps,
        "findings": [_finding(finding, result) for finding in result.findings],
        "suspicions": [_finding(lead, result) | _UNPROVEN for lead in result.suspicions],
        "health": {**asdict(result.health), "unexplained": result.unexplained or None},
        "checks": {name: check.status for name, check in result.checks.items()},
        "skipped": {n: c.reason for n, c in result.checks.items() if c.status == "skipped"},
        "not_applicable": [name for name, check in result.checks.items() if not check.applies],
        "hidden": result.hidden,
        "problems": result.problems,
        "status": result.status,
        "ending": result.ending,
    }
    if result.checklist:
        document["checklist"] = [asdict(item) for item in result.checklist]
    if result.held_back:
        document["held_back"] = result.held_back
    if result.fix is not None:
        document["fix"] = result.fix
    if result.hypotheses is not None:
        document["hypotheses"] = [_hypothesis(one, result) for one in result.hypotheses]
    if result.comparison is not None:
        document["comparison"] = comparison.document(result)
    return json.dumps(_strict(document | further), indent=2, allow_nan=False) + "\n"


def _finding(finding: Finding, result: Result) -> dict[str, Any]:
    document = {
        "rule": finding.rule,
        "severity": finding.severity,
        "message": finding.message,
        **_place(finding.span, result),
        "related": [_place(span, result) for span in finding.related],
        "seen": finding.seen,
        "evidence": finding.evidence,
        "explains": finding.explains,
        "help": finding.help,
        "step": finding.step + 1,
        "ranks": finding.ranks,
        "verdict": finding.verdict,
    }
    return document | _proof(finding.proof)


def _hypothesis(one: Hypothesis, result: Result) -> dict[str, Any]:
    place = _place(next(iter(one.spans), None), result)
    told = {name: getattr(one, name) for name in ("verdict", "why", "tuning", "round")}
    where: dict[str, Any] = {key: place[key] for key in ("file", "cell", "line") if key in place}
    return {"reason": one.reason, "diff": one.diff, **where, **told, **_proof(one.proof)}


def _proof(proof: Proof | None) -> dict[str, Any]:
    if proof is None:
        return {}
    fields = asdict(replace(proof, curves=None))
    return {"proof": {key: value for key, value in fields.items() if value is not None}}


def _place(span: Span | None, result: Result) -> dict[str, Any]:
    if span is None:
        return {"file": None, "line": None, "column": None, "label": ""}
    place = place_of(span, result)
    return {
        "file": place.path,
        **({} if place.cell is None else {"cell": place.cell}),
        "line": place.line,
        "column": place.column,
        "label": span.label,
    }


def _strict(value: Any) -> Any:
    """JSON has no NaN or Inf, and null would erase the evidence, so they become text."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return value
