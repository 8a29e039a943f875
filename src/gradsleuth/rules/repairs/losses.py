"""Changes a loss, or what it is given."""

import ast
from collections.abc import Callable, Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.repairs.activations import renamed
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Replace
from gradsleuth.source.names import full_name
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import LossSample

_CLASSES = {
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    "cross_entropy": "CrossEntropyLoss",
    "nll_loss": "NLLLoss",
}
PREDICTION, TARGET = 0, 1


def sample_of(run: Run, finding: Finding) -> LossSample:
    """The latest sample of the loss that a finding is about."""
    places = {(s.file, s.line, s.column) for s in (finding.span, *finding.related) if s}
    samples = run.all(LossSample)[::-1]
    by_loss = [s for s in samples if run.place(s.site) in places]
    by_op = [s for s in samples if run.place(s.origin.scrambled_site) in places]
    return (by_loss or by_op or samples)[0]


def uses(project: Project, sample: LossSample) -> list[ast.Call]:
    """The call of a loss, and then the others of the same loss, as in validation."""
    call = project.call(sample.site)
    if call is None or sample.name.endswith("by hand") or len(call.args + call.keywords) < 2:
        return []
    return [call, *(other for other in project.calls(tree.called(call)) if other is not call)]


def switched(project: Project, sample: LossSample, new: str) -> list[Change]:
    """Use another of torch's losses wherever the script uses this one."""
    changes = []
    for call in project.find(ast.Call):
        module, _, name = full_name(call.func).rpartition(".")
        if module.startswith("torch.nn") and name in (sample.name, _CLASSES[sample.name]):
            changes.append(
                renamed(call, f"{module}.{new if name == sample.name else _CLASSES[new]}")
            )
    return changes


def given(call: ast.Call, side: int) -> ast.expr | None:
    return tree.argument(call, side, ("input", "target")[side])


def converted(
    project: Project, sample: LossSample, side: int, convert: Callable[[str], str]
) -> Iterator[list[Change]]:
    """Convert an argument in every use of a loss, or else only in the one that was seen."""
    values = [value for call in uses(project, sample) if (value := given(call, side))]
    changes: list[Change] = [Replace(value, convert(tree.atom(value))) for value in values]
    yield from filter(None, (changes, changes[:1]))
