import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.metric_names import OVER_TIME, is_plain_accuracy, words_of
from gradsleuth.messages.phrases import figure, shape
from gradsleuth.rules.experiment.results import proven
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.rules.subjects import observed
from gradsleuth.source import tree
from gradsleuth.source.averages import plain_average
from gradsleuth.source.code import Code, span_of
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.labelled import labelled_in
from gradsleuth.source.project import Project, SavedProject
from gradsleuth.trace.figures import Hits, Reported

# Rounding, and a mean of unequal batches, move an accuracy by less than this.
MIN_GAP = 0.05


def _reports(run: Run) -> list[Reported]:
    return observed(run.all(Reported), "no held-out accuracy was seen to be counted and reported")


@rule(
    "mechanism",
    subject=_reports,
    needs=("reports", "evaluations", "dataflow"),
    mending=Mending(flatters=True),
)
def accuracy_contradicted(run: Run, code: Code) -> Iterator[Finding]:
    """A held-out accuracy that is printed or logged is not the share of right answers.

    The comparison broadcasts into all pairs, or the hits are divided by the wrong count. The figure
    is read from `print`, from `logging` to the terminal, and from Lightning's `self.log`.

    Silent unless the source shows nothing but sums and means between the comparison and the report.
    Silent too on any figure that a mean of the batches, epochs or folds could give.
    `wrong-figure` goes much further under `diagnose`.

    ```diff
    - accuracy = (logits.argmax(1, keepdim=True) == y).float().mean()
    + accuracy = (logits.argmax(1) == y).float().mean()
    ```
    """
    counted, project = run.all(Hits), SavedProject(code)
    latest = {(report.name, report.site): report for report in run.all(Reported)}
    for report in latest.values() if run.progress.world_size <= 1 else ():
        for hits in (h for h in counted if h.step == report.step):
            comparison, call = project.node(hits.site), project.call(report.site)
            if comparison is None or call is None or not _contradicts(report, hits, counted):
                continue
            parts = (part for node in ast.walk(call) for part in labelled_in(node))
            named = [node for label, node in parts if _is_called(label, node, report.name)]
            if len(named) == 1 and (average := plain_average(project, named[0], comparison)):
                yield _contradiction(code, report, hits, average)
                break


def _is_called(label: str, node: ast.expr, name: str) -> bool:
    if words_of(f"{label} {tree.text(node)}") & OVER_TIME:
        return False
    return is_plain_accuracy(label) or label.strip(" :=").endswith(name.split()[-1])


def _contradicts(report: Reported, hits: Hits, counted: list[Hits]) -> bool:
    share = hits.hits / hits.count
    readings = (report.value, report.value / 100)
    if hits.shapes:
        return all(abs(value - share) > MIN_GAP for value in readings)
    low, high = min(h.lowest for h in counted), max(h.highest for h in counted)
    return hits.is_whole and not any(low - MIN_GAP <= v <= high + MIN_GAP for v in readings)


def _contradiction(code: Code, report: Reported, hits: Hits, average: ast.expr) -> Finding:
    is_percent = report.value > 1 and 100 in map(tree.number, ast.walk(tree.statement(average)))
    share, pairs = (
        (100 if is_percent else 1) * hits.hits / hits.count,
        " and ".join(map(shape, hits.shapes)),
    )
    place = span_of(tree.file_of(average).path, average, "this is not the share of hits")
    compared = code.at(
        hits.site, f"{pairs} broadcast into all pairs" if pairs else "they are compared here"
    )
    found = finding(
        "error",
        f"`{report.name}` is reported as {figure(report.value)}, but it is {figure(share)}",
        *([compared] if pairs else [place, compared]),
        code.at(report.site, "it is reported here"),
        seen=f"after step {report.step:,}, {hits.hits:,} of {hits.count:,} predictions "
        "equalled their own labels",
        help="give both sides the same shape"
        if pairs
        else "add up the hits, and divide by the labels",
        step=report.step,
        printed=report.value,
        ours=share,
        broadcast=bool(pairs),
    )
    measure = f"our own {report.name}, where the script reports {figure(report.value)},"
    return proven(found, measure, share)


@accuracy_contradicted.remedy
def _same_shapes(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    node = project.node(found.span)
    if found.evidence["broadcast"] and isinstance(node, ast.Compare):
        sides = (node.left, node.comparators[0])
        yield edit("flatten both sides", *(Replace(s, f"{tree.atom(s)}.flatten()") for s in sides))
