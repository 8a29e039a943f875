"""What heads a report, on the page and in a notebook."""

from dataclasses import dataclass

from gradsleuth.findings import SEVERITIES, Span
from gradsleuth.judge.result import Result
from gradsleuth.report.places import script_of
from gradsleuth.report.terminal import checks_line, findings_line, next_step
from gradsleuth.trace.process import Crash


@dataclass(frozen=True)
class Overview:
    script: str
    headline: str
    checks: str
    # A severity, "passed", or "unknown" where there is no finding and yet no clean result.
    tone: str
    crash: Crash | None
    crash_span: Span | None


def overview(result: Result) -> Overview:
    run = next((run for run in result.runs if run.crash), None)
    crash = run.crash if run else None
    site = run.sites.get(crash.site) if run and crash else None
    worst = next((level for level in SEVERITIES if result.reaches(level)), None)
    clean = result.steps and result.ending in ("exit", "stop") and not result.status
    return Overview(
        script=script_of(result) or "",
        headline=findings_line(result) if result.steps or worst else "No training was seen.",
        checks=f"{checks_line(result)} {next_step(result)}".strip()
        if result.steps or worst
        else "",
        tone="error"
        if crash
        else worst or ("passed" if clean and not result.unexplained else "unknown"),
        crash=crash,
        crash_span=Span(site.file, site.line, site.column, site.end_line, site.end_column)
        if site
        else None,
    )
