import ast
import re
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.repairs.data import holders, model_calls
from gradsleuth.rules.repairs.losses import TARGET, given, uses
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import survived
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import After, Before, Edit, Keyword, Replace, edit
from gradsleuth.source.names import visible
from gradsleuth.source.project import Project
from gradsleuth.source.values import assignments, parameters
from gradsleuth.trace.measures import LossSample
from gradsleuth.trace.process import Crash, Operand

_MIXED = re.compile(
    r"expected device|same device|same dtype|should be the same|scalar type|Found dtype"
    r"|does not match the type|device type|Cannot copy out of meta|different devices|dtype .* but",
    re.IGNORECASE,
)
_FACTORIES = ("zeros", "ones", "empty", "full", "randn", "rand", "arange", "eye", "tensor")
_CASTS = {
    "float32": ".float()",
    "float64": ".double()",
    "float16": ".half()",
    "bfloat16": ".bfloat16()",
}


@rule("fact", subject=survived, needs=("crashes",), charts=())
def device_mismatch(run: Run, code: Code) -> Iterator[Finding]:
    """The script dies because two tensors are on different devices, or of different dtypes.

    The finding names the odd one out: a batch that was not moved, float64 data from NumPy, or a
    tensor made inside `forward` without a `device`.

    ```diff
    - x.to(device)
    + x = x.to(device)
      logits = model(x)
    ```
    """
    crash = run.crash
    if crash is None or not _MIXED.search(crash.message):
        return
    pair = _odd_one_out(code, crash)
    if pair is None:
        name, seen, site = "two tensors", crash.message.splitlines()[0], crash.site
        remedy = "make new tensors with the `device` and `dtype` of those that they meet"
        message = "tensors of different devices or dtypes meet"
    else:
        odd, usual = pair
        site = crash.call_site if odd.role == "input" else crash.site
        name = f"`{_name(code, crash, odd)}`"
        by_device = odd.device != usual.device
        ours, theirs = (f"on {o.device}" if by_device else o.dtype for o in pair)
        other = "the model" if usual.role == "parameter" else f"`{_name(code, crash, usual)}`"
        message = f"{name} is {ours}, but {other} is {theirs}"
        seen = f"torch raised: {crash.message.splitlines()[0]}"
        target = f'"{usual.device}"' if by_device else f"torch.{usual.dtype}"
        remedy = (
            f"convert it with `.to({target})`, and keep the result: `.to` does not change a tensor"
        )
    yield finding(
        "error",
        message,
        code.at(site, "it is used here"),
        code.at(crash.site, "and this raised"),
        seen=seen,
        help=remedy,
        step=crash.step,
        crashed=True,
    )


def _odd_one_out(code: Code, crash: Crash) -> tuple[Operand, Operand] | None:
    """The tensor that does not fit, and one that it should have matched."""
    reference = [o for o in crash.operands if o.role == "parameter"]
    reference = reference or [
        o for o in crash.operands if o.role == "input" and crash.phase == "loss"
    ]
    statement = code.statement(code.at(crash.site))
    named = {n.id for n in ast.walk(statement) if isinstance(n, ast.Name)} if statement else set()
    local = [o for o in crash.operands if o.role == "local" and o.name in named]
    suspects = [o for o in crash.operands if o.role in ("input", "target")] + local
    for operand in suspects:
        others = reference or [o for o in local if o is not operand]
        if others and operand.differs_from(others):
            return operand, others[0]
    return None


def _name(code: Code, crash: Crash, operand: Operand) -> str:
    if operand.role == "local":
        return operand.name
    if crash.phase == "loss":
        span, position = code.at(crash.site), int(operand.role == "target")
    else:
        span, position = code.at(crash.call_site), int(operand.name)
    return code.quote(span, code.argument(span, position), operand.role)


@device_mismatch.remedy
def _convert(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    crash = run.crash
    pair = _odd_one_out(project, crash) if crash else None
    if crash is None:
        return
    if pair is None:
        targets = [
            given(call, TARGET) for s in run.all(LossSample)[-1:] for call in uses(project, s)
        ]
        changes = (Replace(value, f"{tree.atom(value)}.float()") for value in filter(None, targets))
        yield edit("convert the targets to float32", *changes)
        return
    odd, usual = pair
    by_device, call = odd.device != usual.device, project.call(crash.call_site or crash.site)
    if odd.role == "local":
        yield from _made_alike(project, crash, odd, "device" if by_device else "dtype")
    elif call is not None and call.args:
        cast = f".to({_device(call)})" if by_device else _CASTS.get(usual.dtype, "")
        if by_device:
            yield from _whole_batch(project, call, cast)
        inputs = [other.args[0] for other in model_calls(run, project, crash.call_site)]
        if odd.role == "target":
            inputs = project.call(crash.site).args[1:2]  # type: ignore[union-attr]
        changes = (Replace(value, tree.atom(value) + cast) for value in inputs)
        yield edit(f"convert the batch with `{cast}`", *changes)


def _device(call: ast.Call) -> str:
    names = [
        name for name in tree.find(tree.file_of(call).tree, ast.Name) if name.id.lower() == "device"
    ]
    known = next((name.id for name in names if visible(call, name)), None)
    return known or f"next({tree.text(call.func)}.parameters()).device"


def _whole_batch(project: Project, call: ast.Call, cast: str) -> Iterator[Edit]:
    """The labels are as far behind as the inputs, and would raise next."""
    for store in holders(project, call.args[0])[:1]:
        names = [
            n.id for n in tree.find(tree.parent(store), ast.Name) if isinstance(n.ctx, ast.Store)
        ]
        names = [name for name in names if not name.startswith("_")]
        code = f"{', '.join(names)} = {', '.join(name + cast for name in names)}"
        line = tree.statement(store)
        change = Before(line.body[0], code) if isinstance(line, ast.For) else After(line, code)
        yield edit(f"move the batch with `{cast}`", change)


def _made_alike(project: Project, crash: Crash, odd: Operand, aspect: str) -> Iterator[Edit]:
    node = project.node(crash.site)
    function = tree.enclosing(node, ast.FunctionDef)
    like = [name for name in parameters(function) if name != "self"] if function else []
    for store in assignments(function, odd.name) if function and like else ():
        for made in tree.calls(tree.statement(store), *_FACTORIES):
            change = Keyword(made, aspect, f"{like[0]}.{aspect}")
            yield edit(f"make `{odd.name}` with the input's {aspect}", change)
