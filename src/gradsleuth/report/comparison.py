"""A comparison in words and figures, for the terminal, the page and the JSON."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from gradsleuth.findings import Span
from gradsleuth.judge.compared import Compared, Culprit, Difference, Divergence, Part
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count, figure
from gradsleuth.report.places import place_of

Row = tuple[str, str]
_WAYS = ("better", "worse")


def _number(value: float, difference: Difference) -> str:
    return f"{figure(100 * value)}%" if difference.is_share else figure(value)


def _spread(values: Sequence[float]) -> float | None:
    is_finite = all(abs(value) < float("inf") for value in values)
    return statistics.stdev(values) if len(values) > 1 and is_finite else None


def _side(values: Sequence[float], difference: Difference) -> str:
    mean, spread = _number(sum(values) / len(values), difference), _spread(values)
    return mean if spread is None else f"{mean} ± {_number(float(f'{spread:.2g}'), difference)}"


def headline(compared: Compared) -> str:
    """What follows the verdict."""
    if compared.verdict == "not-comparable":
        return compared.reason or "the change alters what is measured"
    if compared.identical:
        return "the two runs are bit-identical"
    if not compared.differences:
        return compared.reason or "the two runs do not differ"
    first = compared.differences[0]
    before, after = (_number(mean, first) for mean in first.means)
    if compared.verdict in _WAYS:
        return f"{first.measure} goes from {before} to {after}"
    ending = "which a seed could do" if compared.verdict == "same" else "which may be chance"
    return f"{first.measure} is {before} before and {after} after, {ending}"


def figure_rows(compared: Compared) -> Iterator[tuple[str, ...]]:
    if compared.differences:
        yield "", "before", "after", "seeds"
    for one in compared.differences:
        yield one.measure, _side(one.before, one), _side(one.after, one), str(len(one.before))


def where(span: Span | None, result: Result) -> str:
    if span is None:
        return ""
    place = place_of(span, result)
    return f"{place.path}{'' if place.cell is None else f', cell {place.cell}'}:{place.line}"


def _at(span: Span | None, result: Result) -> str:
    return f" ({where(span, result)})" if span else ""


def remarks(result: Result) -> Iterator[Row]:
    """All but the figures and the culprit."""
    compared = result.comparison
    assert compared is not None
    yield "before", compared.sides[0]
    yield "after", compared.sides[1]
    for one in compared.tampering:
        yield "altered", f"with the change, {one.text}{_at(one.span, result)}"
    yield from _on_the_figures(compared)
    if (first := compared.divergence) is not None:
        rounding = ", by no more than rounding" * first.rounding
        yield (
            "first differs",
            f"step {first.step:,}, {first.what}{_at(first.span, result)}{rounding}",
        )
    if (chance := compared.chance) is not None:
        parting = f"step {chance.step:,}, in the {chance.what}{_at(chance.span, result)}"
        yield "chance", f"the script does not repeat itself: two executions part at {parting}"
    for label, findings in (("came", compared.came), ("went", compared.went)):
        for finding in findings:
            place = _at(finding.span, result) if label == "came" else ""
            yield label, f"{finding.severity}[{finding.rule}]: {finding.message}{place}"
    yield from (("note", note) for note in compared.notes)


def _on_the_figures(compared: Compared) -> Iterator[Row]:
    if not compared.differences or compared.verdict == "not-comparable":
        return
    first, *rest = compared.differences
    for other in rest:
        if first.outcome in _WAYS and other.outcome not in (first.outcome, "inconclusive"):
            how = "the same" if other.outcome == "same" else other.outcome
            yield "disagrees", f"{other.measure} is {how}"
    if first.resolution is not None:
        seeds, least = count(len(first.before), "seed"), _number(first.resolution, first)
        yield "could see", f"{seeds} would show a difference of about {least} in {first.measure}"
    if compared.reason:
        yield "unsettled", compared.reason


def culprit_rows(culprit: Culprit, result: Result) -> Iterator[tuple[str, str, str]]:
    """A label, a text, and the change as a diff or nothing."""
    compared = result.comparison
    assert compared is not None

    def row(label: str, part: Part, more: str = "") -> tuple[str, str, str]:
        if part.span is None:
            return label, f"`{part.text}`{more}", ""
        return label, f"{where(part.span, result)}{more}", part.text

    commit = f", in commit {culprit.commit[:10]}: {culprit.subject}" if culprit.commit else ""
    yield row("culprit", culprit.part, commit)
    for part in culprit.also:
        yield row("and", part, ", which must be taken back with it")
    for part in culprit.needs:
        yield row("together with", part, ", without which it does no harm")
    if culprit.reverted is not None:
        first, which = compared.differences[0], "those" if culprit.also else "that"
        back = _number(culprit.reverted, first)
        yield "confirmed", f"with only {which} taken back, {first.measure} is {back}", ""
    yield from (("note", caveat, "") for caveat in culprit.caveats)


def document(result: Result) -> dict[str, Any]:
    compared = result.comparison
    assert compared is not None

    def place(span: Span | None) -> dict[str, Any]:
        found = place_of(span, result) if span else None
        cell = {} if found is None or found.cell is None else {"cell": found.cell}
        return {"file": found and found.path, **cell, "line": found and found.line}

    def parting(one: Divergence | None) -> dict[str, Any] | None:
        if one is None:
            return None
        return {"step": one.step, "what": one.what, **place(one.span), "rounding": one.rounding}

    def part(one: Part) -> dict[str, Any]:
        return {**place(one.span), "change": one.text}

    first, culprit = next(iter(compared.differences), None), compared.culprit
    return {
        "verdict": compared.verdict,
        "measure": first and first.measure,
        "before": first and first.means[0],
        "after": first and first.means[1],
        "divergence": parting(compared.divergence),
        "culprit": culprit
        and {
            **part(culprit.part),
            "commit": culprit.commit,
            "reverted": culprit.reverted,
            "also": list(map(part, culprit.also)),
            "needs": list(map(part, culprit.needs)),
        },
        "summary": headline(compared),
        "measures": [
            {
                "measure": one.measure,
                "outcome": one.outcome,
                "before": one.before,
                "after": one.after,
                "resolution": one.resolution,
            }
            for one in compared.differences
        ],
        "altered": [
            {"kind": t.kind, "message": t.text, **place(t.span)} for t in compared.tampering
        ],
        "chance": parting(compared.chance),
        "crashed": compared.crashed,
        "came": [finding.rule for finding in compared.came],
        "went": [finding.rule for finding in compared.went],
        "notes": [*compared.notes, *(culprit.caveats if culprit else ())],
    }
