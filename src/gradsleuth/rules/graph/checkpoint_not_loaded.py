import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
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
            seen=f"{load.matched} of the checkpoint's {load.offered} keys matched one of the model's "
            f"{load.wanted}{example if load.unexpected else ''}",
            help="rename the keys to the model's, and check the `missing_keys` that this call returns",
            step=load.step,
            matched=load.matched,
            unexpected=load.unexpected,
            missing=load.missing,
        )


def _failed(load: Load) -> bool:
    return load.wanted > 0 and load.matched <= MATCHED_SHARE * min(load.offered, load.wanted)
