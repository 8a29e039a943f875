"""Changes when a scheduler is stepped, and over how many calls it runs."""

import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.source.values import origins, returned
from gradsleuth.trace.loop import Scheduler

# The argument that holds each scheduler's length, after the optimizer: its position and its name.
_HORIZONS = {
    "CosineAnnealingLR": (1, "T_max"),
    "OneCycleLR": (2, "total_steps"),
    "PolynomialLR": (1, "total_iters"),
    "LinearLR": (3, "total_iters"),
}


def scheduler_of(run: Run, finding: Finding) -> Scheduler:
    places = {(s.file, s.line, s.column) for s in (finding.span, *finding.related) if s}
    own = [s for s in run.all(Scheduler) if finding.fit in (None, s.fit)]
    built = [s for s in own if run.place(s.site) in places]
    return (built or [s for s in own if run.place(s.step_site) in places] or own)[-1]


def horizon(project: Project, scheduler: Scheduler) -> ast.expr | None:
    return tree.argument(project.call(scheduler.site), *_HORIZONS.get(scheduler.kind, (None,)))


def lightning_interval(project: Project, scheduler: Scheduler, interval: str) -> Iterator[Edit]:
    """Lightning steps a scheduler as `configure_optimizers` tells it to."""
    built = project.call(scheduler.site)
    function = tree.enclosing(built, ast.FunctionDef)
    if function is None or function.name != "configure_optimizers":
        return
    description = f'have Lightning step the scheduler with `"interval": "{interval}"`'
    for table in tree.find(function, ast.Dict):
        entries = {
            getattr(k, "value", None): v for k, v in zip(table.keys, table.values, strict=True)
        }
        if "interval" in entries:
            yield edit(description, Replace(entries["interval"], f'"{interval}"'))
            return
        if "scheduler" in entries:
            opened = tree.text(table).removesuffix("}").rstrip().removesuffix(",")
            yield edit(description, Replace(table, f'{opened}, "interval": "{interval}"}}'))
            return
    changes: list[Change] = [
        Replace(part, f'{{"scheduler": {tree.text(part)}, "interval": "{interval}"}}')
        for value in returned(function)
        for part in tree.find(value, ast.expr)
        if built in origins(project, part)
    ]
    yield edit(description, *changes[:1])
