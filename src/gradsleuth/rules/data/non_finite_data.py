from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import listed
from gradsleuth.rules.evidence import moment
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.loop import NonFinite


@rule("non-finite", live=True)
def non_finite_data(run: Run, code: Code) -> Iterator[Finding]:
    """A NaN or an infinity in the inputs or the targets reaches the loss.

    Blank cells and divisions by a zero spread are the usual sources. One such value turns every
    weight into NaN at the next step.

    Silent on missing values that are masked or filled before they are used.
    """
    for event in run.all(NonFinite):
        if event.phase != "data":
            continue
        value, loader = "NaN" if event.value == "nan" else "Inf", run.loaders.get(event.loader)
        columns = f", column {listed(map(str, event.columns))}" if event.columns else ""
        yield finding(
            "error",
            f"the {event.role} hold {value}",
            code.at(event.site, f"{value} goes in here"),
            code.at(loader.site if loader else 0, "from this loader"),
            seen=f"at {moment(event.step, event.batch)}, in row {listed(map(str, event.rows))}{columns}",
            help="fill or drop the missing values when the data is loaded",
            step=event.step,
            fit=event.fit or None,
            role=event.role,
            batch=event.batch,
            columns=list(event.columns),
        )
