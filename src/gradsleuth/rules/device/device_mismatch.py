import ast
import re
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.process import Crash, Operand

_MIXED = re.compile(
    r"expected device|same device|same dtype|should be the same|scalar type|Found dtype"
    r"|does not match the type|device type|Cannot copy out of meta|different devices|dtype .* but",
    re.IGNORECASE,
)


@rule("crashes")
def device_mismatch(run: Run, code: Code) -> Iterator[Finding]:
    """The script dies because two tensors are on different devices, or of different dtypes.

    The finding names the odd one out: a batch that was not moved, float64 data from NumPy, or a
    tensor made inside `forward` without a `device`.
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
