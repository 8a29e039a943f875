from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.analysis.run import Run, Seen
from gradsleuth.findings import Finding
from gradsleuth.rules.evidence import MIN_REPEATS
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.loop import Clip

_BETWEEN = "move the clipping to between the backward pass and the step"
# For each timing: what is wrong, the label, and the remedy.
_FAULTS = {
    "before backward": ("before they are computed", "the gradients do not exist yet", _BETWEEN),
    "after step": ("after the step has used them", "the step has been taken already", _BETWEEN),
    "scaled": (
        "while GradScaler's factor is still on them",
        "this compares the limit with scaled gradients",
        "call the scaler's `unscale_(optimizer)` before clipping",
    ),
    "empty": (
        "through an iterator that is already used up",
        "this is given no parameters",
        "pass `model.parameters()` afresh, or keep them in a list",
    ),
}


@rule("clipping", "scaler", live=True)
def clipping_ineffective(run: Run, code: Code) -> Iterator[Finding]:
    """Gradients are clipped at a point where it cannot do its job.

    Clipping must come after the last backward and before the step, after `unscale_` if there is a
    GradScaler, and on parameters that are really passed: a generator serves only once.

    Silent on a limit that is never reached, and on a call that only measures the norm.
    """
    by_site: defaultdict[int, list[Seen[Clip]]] = defaultdict(list)
    for seen in run.events(Clip):
        by_site[seen.event.site].append(seen)
    for site, calls in by_site.items():
        wrong = [s for s in calls if s.event.timing in _FAULTS and not s.event.covered]
        timely = sum(seen.count for seen in calls if seen.event.timing == "on time")
        worst = max(wrong, key=lambda seen: seen.count, default=None)
        if worst is None or worst.count < max(MIN_REPEATS, 2 * timely):
            continue
        fault, label, remedy = _FAULTS[worst.event.timing]
        yield finding(
            "error",
            f"gradients are clipped {fault}",
            code.at(site, label),
            code.at(worst.event.step_site, "so this step is not clipped as meant"),
            seen=f"this happened on {worst.count:,} of {run.steps:,} steps",
            help=remedy,
            step=worst.first,
            timing=worst.event.timing,
        )
