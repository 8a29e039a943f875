import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.trace.models import Load

# A backbone under a new head matches most keys of one side or the other.
MATCHED_SHARE = 0.2


@rule("provenance")
def checkpoint_not_loaded(run: Run, code: Code) -> Iterator[Finding]:
    """`load_state_dict(strict=False)` matched almost no keys, and nothing looked at its result.

    The model keeps its random weights. The usual causes are a `module.` or `_orig_mod.` prefix, and
    passing a whole checkpoint where its state dict was meant.

    Silent on a new head over a loaded backbone, on adapters, and where the result is used.
    """
    loads = run.all(Load)
    for index, load in enumerate(loads):
        span = code.at(load.site, "this loads almost nothing")
        if span is None or load.strict or not _failed(load):
            continue
        if any(later.module == load.module and not _failed(later) for later in loads[index:]):
            continue
        if not isinstance(statement := code.statement(span), ast.Expr):
            continue
        if statement.value is not code.call(span):
            continue
        example = f": it has `{load.unexpected}` where the model has `{load.missing}`"
        yield finding(
            "error",
            "the checkpoint's keys do not match the model's, and `strict=False` hides it",
            span,
            seen=f"{load.matched} of the checkpoint's {load.offered} keys matched "
            "one of the model's "
            f"{load.wanted}{example if load.unexpected else ''}",
            help="rename the keys to the model's, "
            "and check the `missing_keys` that this call returns",
            step=load.step,
            matched=load.matched,
            unexpected=load.unexpected,
            missing=load.missing,
        )


def _failed(load: Load) -> bool:
    return load.wanted > 0 and load.matched <= MATCHED_SHARE * min(load.offered, load.wanted)


@checkpoint_not_loaded.remedy
def _match_the_keys(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    weights = tree.argument(project.call(found.span), 0, "state_dict")
    offered, wanted = found.evidence["unexpected"], found.evidence["missing"]
    if weights is None:
        return
    source, ours, theirs = tree.atom(weights), wanted.split("."), offered.split(".")
    if len(theirs) == 1:
        for key in _keys_holding(project, "state_dict") or ["state_dict", "model"]:
            yield edit(f"load the checkpoint's `{key}`", Replace(weights, f'{source}["{key}"]'))
        return
    renamings = {}
    if ours[0] in theirs[1:]:
        prefix = ".".join(theirs[: theirs.index(ours[0], 1)])
        renamings[f"strip `{prefix}.` from"] = f'k.removeprefix("{prefix}.")'
    if theirs[0] in ours[1:]:
        prefix = ".".join(ours[: ours.index(theirs[0], 1)])
        renamings[f"put `{prefix}.` before"] = f'"{prefix}." + k'
    renamings[f"put `{ours[0]}` for `{theirs[0]}` in"] = (
        f'k.replace("{theirs[0]}.", "{ours[0]}.", 1)'
    )
    for how, key in renamings.items():
        code = f"{{{key}: v for k, v in {source}.items()}}"
        yield edit(f"{how} the checkpoint's keys", Replace(weights, code))


def _keys_holding(project: Project, method: str) -> list[str]:
    return [
        str(key.value)
        for table in project.find(ast.Dict)
        for key, value in zip(table.keys, table.values, strict=True)
        if isinstance(key, ast.Constant) and tree.called(value) == method
    ]
