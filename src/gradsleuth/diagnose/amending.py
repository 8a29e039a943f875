"""Puts what a replay has shown into the trace of the run that it was of, and into words."""

import difflib

from msgspec.structs import replace

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.store import Store
from gradsleuth.report.text import shown_path
from gradsleuth.rerun.execution import Execution
from gradsleuth.rules.evidence import which_rows
from gradsleuth.trace.base import Record
from gradsleuth.trace.late import Replayed
from gradsleuth.trace.loop import NonFinite
from gradsleuth.trace.process import Site, SourceFile


def amended(
    records: list[Record], step: int, replay: Execution, how: str
) -> tuple[list[Record], str]:
    """The trace with the outcome of the replay of one of its steps, and a sentence about that."""
    outcomes = [(run, record) for run in replay.result.runs for record in run.all(Replayed)]
    if not outcomes or outcomes[0][1].failure:
        why = outcomes[0][1].failure if outcomes else _why_none(replay)
        return records, f"Step {step + 1:,} could not be replayed {how}: {why}."
    (run, found), saved_run = outcomes[0], Run(Store(records))
    site, added = run.sites.get(found.site), list[Record]()
    said = f"Step {step + 1:,} was replayed {how}: {_account(found, site, replay.result.root)}."
    found = replace(found, step=step, site=_site_in(saved_run, run, site, added))
    if found.trouble != "spike" and found.phase != "weights":
        for first in saved_run.all(NonFinite)[:1]:
            records = [_exact(first, found) if record == first else record for record in records]
    return [*records, *added, found], said


def _exact(first: NonFinite, found: Replayed) -> NonFinite:
    exact = replace(first, phase=found.phase, op=found.op, role=found.role, origin_site=0)
    exact = replace(exact, rows=found.rows or first.rows, items=found.items)
    if found.phase == "data" and found.op:
        return replace(exact, origin_site=found.site)
    if found.phase == first.phase == "data":
        return exact
    return replace(exact, site=found.site or first.site)


def _why_none(replay: Execution) -> str:
    if replay.cut_off:
        return "the time ran out (--budget gives more)"
    if replay.result.status:
        return f"the script failed with {replay.last_error}"
    errors = (failure.error for run in replay.result.runs for failure in run.failures.values())
    return next(errors, "the script made too few steps")


def _account(found: Replayed, site: Site | None, root: str) -> str:
    place = f" at {shown_path(site.file, root)}:{site.line}" if site else ""
    rows = which_rows(found.rows, found.items)
    if found.trouble == "spike":
        if not rows:
            return "no few rows make its loss, so the whole batch is odd, or the weights were hurt"
        source = f"`{found.op}`" if found.op else "the data"
        where = f"; the odd values first show in {source}{place}" if found.phase else ""
        return f"{found.share:.0%} of its loss comes from {rows}{where}"
    if found.phase == "weights":
        return "the weights were not finite before it began"
    maker = f"{'the gradient of ' * (found.phase == 'backward')}`{found.op}`"
    what = f"{maker}{place} makes" if found.op else f"the data that is used{place} holds"
    return f"{what} the first value that is not finite{rows and f', in {rows}'}"


def _site_in(saved_run: Run, replay: Run, site: Site | None, added: list[Record]) -> int:
    """The same place in the source as the saved run has it, which may have been edited since."""
    texts = {source.path: source.text for source in replay.all(SourceFile)}
    if site is None or site.file not in texts:
        return 0
    old = {source.path: source.text for source in saved_run.all(SourceFile)}
    if site.file not in old:
        added.append(SourceFile(site.file, texts[site.file]))
    edited, ran = texts[site.file].split("\n"), (texts | old)[site.file].split("\n")
    for now, then, size in difflib.SequenceMatcher(None, edited, ran, False).get_matching_blocks():
        if now < site.line <= now + size:
            number, shift = max(saved_run.sites, default=0) + 1, then - now
            end = site.end_line and site.end_line + shift
            added.append(replace(site, id=number, line=site.line + shift, end_line=end, caller=0))
            return number
    return 0
