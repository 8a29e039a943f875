"""The remedies to try for a finding: its edits, and failing those an intervention."""

from collections.abc import Iterator

from gradsleuth.diagnose.execution import Change
from gradsleuth.findings import Finding
from gradsleuth.judge import code_of
from gradsleuth.phrases import figure
from gradsleuth.result import Result
from gradsleuth.rules.remedies import patches_for
from gradsleuth.source.files import encode_like
from gradsleuth.trace.experiments import RateSweep
from gradsleuth.trace.plan import Intervention

# Each costs an execution, and the best comes first.
MAX_EDITS = 3
_CLIP = Change("clip the gradients' norm to 1", intervention=Intervention("clip"))
_RATE_FACTORS = {
    "lr-too-high": (0.1, 0.01),
    "lr-too-low": (10.0, 100.0),
    "exploding-gradients": (0.1,),
}
_INTERVENTIONS = {
    "exploding-gradients": _CLIP,
    "clipping-ineffective": _CLIP,
    "loss-spike": _CLIP,
    "missing-zero-grad": Change(
        "clear the gradients after each step", intervention=Intervention("clear")
    ),
    "non-finite-data": Change(
        "replace NaN and Inf in the inputs by 0", intervention=Intervention("fill")
    ),
    "unscaled-inputs": Change("standardise the inputs", intervention=Intervention("standardise")),
    "weight-decay-too-high": Change(
        "divide the weight decay by 100", intervention=Intervention("decay", 0.01)
    ),
}


def changes_for(finding: Finding, result: Result) -> Iterator[Change]:
    if (run := result.main_run) is None:
        return
    for patch in patches_for(finding, run, code_of(run))[:MAX_EDITS]:
        try:
            edits = {path: encode_like(path, text) for path, text in patch.texts.items()}
        except (OSError, UnicodeError):
            continue
        yield Change(patch.description, edits)
    if finding.rule in _INTERVENTIONS:
        yield _INTERVENTIONS[finding.rule]
    factors = _RATE_FACTORS.get(finding.rule, ())
    for sweep in run.all(RateSweep) if factors else ():
        if sweep.best and sweep.current and (sweep.best / sweep.current > 1) == (factors[0] > 1):
            factors = (sweep.best / sweep.current, *factors)
    for factor in dict.fromkeys(float(f"{factor:.1g}") for factor in factors):
        if factor != 1:
            description = f"multiply the learning rate by {figure(factor)}"
            yield Change(description, intervention=Intervention("rate", factor))
