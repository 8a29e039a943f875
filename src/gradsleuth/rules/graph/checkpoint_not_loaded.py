import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import present
from gradsleuth.source import tree
from gradsleuth.source.code import Code, labelled
from gradsleuth.source.edits import Edit, Move, Remove, Replace, edit
from gradsleuth.source.names import spell
from gradsleuth.source.project import Project
from gradsleuth.trace.measures import Evaluation
from gradsleuth.trace.models import Load, Overwritten

# A backbone under a new head matches most keys of one side or the other.
MATCHED_SHARE = 0.2


def _loads(run: Run) -> list[Load]:
    return present((load for load in run.all(Load) if load.site), "no state dict was loaded")


@rule(
    "fact",
    subject=_loads,
    needs=("provenance",),
    explains=("evaluating-untrained-model", "lr-too-low"),
)
def checkpoint_not_loaded(run: Run, code: Code) -> Iterator[Finding]:
    """`load_state_dict(strict=False)` matched almost no keys, and nothing looked at its result.

    The model keeps its random weights. The usual causes are a `module.` or `_orig_mod.` prefix, and
    passing a whole checkpoint where its state dict was meant.

    Also a `state_dict()` that was kept without a copy. It shares the model's tensors, so it follows
    the training, and loading it back restores nothing. And weights that are all initialised again
    straight after they were loaded.

    Silent on a new head over a loaded backbone, on adapters, and where the result is used.

    ```diff
    - model.load_state_dict(checkpoint, strict=False)
    + model.load_state_dict(checkpoint["model"])
    ```
    """
    loads = run.all(Load)
    aliases = {load.alias_site: load for load in loads[::-1] if _is_alias(load)}
    yield from (_never_copied(code, load) for load in aliases.values())
    for record in run.all(Overwritten):
        was_used = any(
            evaluation.step == record.step < run.steps for evaluation in run.all(Evaluation)
        )
        if record.load_site and record.matrices > 1 and not was_used:
            yield _overwritten(code, record)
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


def _is_alias(load: Load) -> bool:
    has_moved = load.alias_step < load.step or load.alias_refilled
    return bool(load.site and load.alias_site) and has_moved


def _never_copied(code: Code, load: Load) -> Finding:
    return finding(
        "warning",
        "the weights that were kept are not a copy, so loading them restores nothing",
        code.at(load.alias_site, "this shares the model's own tensors"),
        code.at(load.site, "so this changes nothing"),
        seen=f"they were kept at step {load.alias_step:,}, and "
        + (
            f"by step {load.step:,} had followed every update since"
            if load.alias_step < load.step
            else "the next load overwrote them too"
        ),
        help="keep `copy.deepcopy(model.state_dict())`, or save it to a file",
        step=load.step,
        # It has no effect on any training, and so explains no symptom of one.
        fit=0,
        alias=True,
    )


def _overwritten(code: Code, record: Overwritten) -> Finding:
    shared = set(code.stack(record.load_site))
    own = [span for span in code.stack(record.site) if span not in shared]
    return finding(
        "error",
        "the weights that were loaded are initialised again before they are used",
        labelled(own[-1] if own else None, "this overwrites them"),
        code.at(record.load_site, "they are loaded here"),
        seen=f"all {record.matrices:,} weight matrices of the checkpoint were replaced",
        help="initialise first and load afterwards, or initialise only the new layers",
        step=record.step,
        overwritten=True,
    )


def _failed(load: Load) -> bool:
    return load.wanted > 0 and load.matched <= MATCHED_SHARE * min(load.offered, load.wanted)


@checkpoint_not_loaded.remedy
def _match_the_keys(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    if found.evidence.get("overwritten"):
        yield from _load_last(found, project)
        return
    if found.evidence.get("alias"):
        if (kept := project.call(found.span)) is not None:
            copied = f"{spell(kept, 'copy.deepcopy')}({tree.text(kept)})"
            shallow = tree.parent(kept)
            is_replaced = tree.called(shallow) in ("copy", "dict", "OrderedDict")
            place = shallow if shallow is not None and is_replaced else kept
            yield edit("keep a deep copy of the weights", Replace(place, copied))
        return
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


def _load_last(found: Finding, project: Project) -> Iterator[Edit]:
    init, load = (project.statement(span) for span in (found.span, *found.related[:1]))
    if init is None or load is None:
        return
    whole = next((loop for loop in tree.loops(init)[::-1] if not tree.holds(loop, load)), init)
    if tree.scope(whole) is tree.scope(load):
        yield edit("initialise before loading", Move(whole, load, after=False))
    yield edit("keep the loaded weights", Remove(whole))


def _keys_holding(project: Project, method: str) -> list[str]:
    return [
        str(key.value)
        for table in project.find(ast.Dict)
        for key, value in zip(table.keys, table.values, strict=True)
        if isinstance(key, ast.Constant) and tree.called(value) == method
    ]
