"""The whole report as one HTML file that needs no network."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import msgspec
from markupsafe import Markup

from gradsleuth import __version__
from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Finding, Proof
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count
from gradsleuth.report import comparison, health
from gradsleuth.report.diagnostic import location, why_suspected
from gradsleuth.report.html.figures import Figure
from gradsleuth.report.html.layer_charts import layer_charts
from gradsleuth.report.html.overview import overview
from gradsleuth.report.html.run_charts import loss_chart, proof_chart, rate_chart, sweep_chart
from gradsleuth.report.html.templating import asset, render
from gradsleuth.report.hypotheses import outcome
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.trace.experiments import Overfit, RateSweep

# Enough for a GAN or an actor and its critics. A search over settings may have hundreds.
MAX_TRAININGS = 4
_TONES = {"better": "passed", "same": "note", "worse": "error"}


@dataclass(frozen=True)
class Section:
    """One optimizer's part of the page. Charts are given by their place in the page's list."""

    fit: int
    title: str
    facts: Sequence[tuple[str, ...]]
    charts: dict[str, int]
    overfit: Overfit | None


@dataclass(frozen=True)
class Card:
    finding: Finding
    diff: str
    # Whether a re-run had this very edit.
    tried: bool
    charts: Sequence[int]


def render_page(result: Result, suggestions: Sequence[str]) -> str:
    """`suggestions` holds an untested diff, or empty text, for each finding."""
    figures: list[Figure] = []
    run = result.main_run
    sections = [_section(run, t, result, figures) for t in _shown(run, result)] if run else []
    cards = [
        _card(finding, suggestion, sections, figures)
        for finding, suggestion in zip(result.findings, suggestions, strict=True)
    ]
    compared = _compared(result, figures)
    scripts = _scripts() if figures else []
    return render(
        "page.html",
        result=result,
        overview=overview(result),
        compared=compared,
        cards=cards,
        suspicions=[
            (location(lead.span, result) if lead.span else "", lead.message, why_suspected(lead))
            for lead in result.suspicions
        ],
        hypotheses=[(one, outcome(one)) for one in result.hypotheses or ()],
        sections=sections,
        left_out=len(run.trainings) - len(sections) if run else 0,
        figures=figures,
        # Nothing in the data may look like a tag to the browser.
        data=Markup(msgspec.json.encode(figures).decode().replace("<", "\\u003c")),
        scripts=scripts,
        allowed=" ".join(map(_hash, scripts)) or "'none'",
        version=__version__,
    )


def _compared(result: Result, figures: list[Figure]) -> dict[str, object] | None:
    if (compared := result.comparison) is None:
        return None
    if compared.curves is not None:
        figures.append(proof_chart(compared.curves, ("before", "after")))
    return {
        "verdict": compared.verdict,
        "tone": _TONES.get(compared.verdict, "unknown"),
        "headline": comparison.headline(compared),
        "figures": list(comparison.figure_rows(compared)),
        "remarks": list(comparison.remarks(result)),
        "culprit": list(comparison.culprit_rows(compared.culprit, result))
        if compared.culprit
        else [],
        "chart": None if compared.curves is None else len(figures) - 1,
    }


def _shown(run: Run, result: Result) -> list[Training]:
    """Those with findings, and then the longest."""
    blamed = {finding.fit for finding in result.findings}
    ranked = sorted(run.trainings, key=lambda t: (t.id not in blamed, -t.steps, -t.id))
    return ranked[:MAX_TRAININGS]


def _charts(finding: Finding) -> tuple[str, ...]:
    return catalogue()[finding.rule].charts


def _section(run: Run, training: Training, result: Result, figures: list[Figure]) -> Section:
    findings = [finding for finding in result.findings if finding.fit in (None, training.id)]
    sweep = next((r for r in run.all(RateSweep) if r.fit == training.id), None)
    drawn = {
        "loss": loss_chart(training, findings),
        "rate": rate_chart(training, [f for f in findings if "rate" in _charts(f)]),
        **layer_charts(run, training),
        "sweep": sweep_chart(sweep) if sweep else None,
    }
    charts = {}
    for name, figure in drawn.items():
        if figure is not None:
            charts[name] = len(figures)
            figures.append(figure)
    title = "The run"
    if len(run.trainings) > 1:
        number = [other.id for other in run.trainings].index(training.id) + 1
        title = f"Optimizer {number} of {len(run.trainings)}, {count(training.steps, 'step')}"
    facts = [*health.summary(run, training), ("size", health.parameter_totals(run, training))]
    overfit = next((r for r in run.all(Overfit) if r.fit == training.id), None)
    return Section(training.id, title, facts, charts, overfit)


def _card(
    finding: Finding, suggestion: str, sections: Sequence[Section], figures: list[Figure]
) -> Card:
    section = next((s for s in sections if finding.fit in (None, s.fit)), None)
    drawn = section.charts if section else {}
    names = [name for name in _charts(finding) if name in drawn][:1]
    charts = [drawn[name] for name in names]
    proof = finding.proof or Proof("")
    if finding.verdict == "confirmed" and proof.curves and _charts(finding):
        # The two curves say all that the loss alone would.
        charts = [*([] if names == ["loss"] else charts), len(figures)]
        figures.append(proof_chart(proof.curves))
    return Card(finding, proof.diff or suggestion, bool(proof.diff), charts)


def _scripts() -> list[Markup]:
    """Of chartkick we use only its copy of Chart.js, which carries its own licence notices."""
    library = files("chartkick").joinpath("django/static/chartkick/Chart.bundle.js")
    return [Markup(library.read_text(encoding="utf-8")), asset("charts.js")]


def _hash(script: str) -> str:
    """The page's policy lets only our own scripts run, should any text ever escape."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
