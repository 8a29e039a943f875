"""What `inspect` shows, as one HTML file that needs no network and runs no script."""

from gradsleuth import __version__
from gradsleuth.inspection.whole import Inspection
from gradsleuth.report import annotated, batches, health
from gradsleuth.report.html.overview import overview
from gradsleuth.report.html.templating import render
from gradsleuth.report.inspection import headline
from gradsleuth.report.pictures import data_url, shared_scale
from gradsleuth.report.text import shown_path


def render_inspection_page(inspection: Inspection, verbose: bool = False) -> str:
    result = inspection.result
    files = annotated.by_file(inspection.lines, verbose)
    return render(
        "inspection.html",
        result=result,
        overview=overview(result),
        headline=headline(result),
        gaps=inspection.gaps,
        facts=list(health.summary(*result.final)) if result.final else [],
        batches=inspection.batches,
        scale=shared_scale(inspection.batches.shown if inspection.batches else ()),
        files=[(shown_path(file, result.root), lines) for file, lines in files],
        verbose=verbose,
        annotated=annotated,
        words=batches,
        data_url=data_url,
        version=__version__,
    )
