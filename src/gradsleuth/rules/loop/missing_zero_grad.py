from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.rules.evidence import MIN_REPEATS, commonest, cycles, total
from gradsleuth.rules.names import optimizer_name
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code


@rule("gradients", "updates by hand", live=True)
def missing_zero_grad(run: Run, code: Code) -> Iterator[Finding]:
    """A gradient that one step used is added to, and used again.

    `backward` adds to `.grad`. Unless the gradients are cleared, each step applies the running sum
    of all earlier ones, like momentum that never decays. The loss may still fall, so the rule reads
    the gradients' state and not the metric.

    Silent on accumulation, on clearing after the step, by `p.grad = None` or by
    `p.grad.data.zero_()`, and on leftovers that are cleared before a step uses them.
    """
    for training in run.trainings:
        stale = [seen for seen in cycles(run, training) if seen.event.stale]
        if total(stale) < MIN_REPEATS:
            continue
        cycle, optimizer = commonest(stale), training.optimizer
        clear = f"call `{optimizer_name(code, optimizer)}.zero_grad()`"
        if optimizer.kind == "by hand":
            clear = "set each weight's `.grad` to None"
        yield finding(
            "error",
            "gradients are not cleared between steps",
            code.at(cycle.backward_site, "this adds to the gradients of the step before"),
            code.at(cycle.site, "and this applies the sum"),
            seen=f"{total(stale):,} of {training.steps:,} steps used gradients "
            "that an earlier step had already applied",
            help=f"{clear} once for every step, before its backward pass",
            step=min(seen.first for seen in stale),
            fit=training.id,
            stale_steps=total(stale),
        )
