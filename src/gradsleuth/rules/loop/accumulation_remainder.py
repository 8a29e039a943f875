from collections import Counter
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import count
from gradsleuth.rules.evidence import commonest, cycles, total
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.loop import Objective

# One odd group may be a resume. Two are a pattern.
MIN_EPOCHS = 2
_ADVICE = "step on the epoch's last batch too, and divide that group's losses by its real size"


@rule("gradients", "scaler")
def accumulation_remainder(run: Run, code: Code) -> Iterator[Finding]:
    """The last micro-batches of each epoch are dropped, or leak into the next epoch's first step.

    It happens when the batches of an epoch do not divide into groups, and the loop steps only on a
    full one. The harm is mild, so this is a note.

    Silent on a short last group that is stepped, and on steady groups that span epochs.
    """
    for training in run.trainings:
        steps = [s for s in cycles(run, training) if s.event.backwards and s.event.one_site]
        if not steps or any(seen.event.stale or seen.event.closure for seen in steps):
            continue
        sizes = Counter[int]()
        for seen in sorted(steps, key=lambda entry: entry.first):
            sizes[seen.event.backwards] += seen.count
        site = commonest(steps).backward_site
        weights = {s.event.weight for s in run.events(Objective) if s.event.site == site}
        group = _intended(list(sizes), weights)
        dropped = [s for s in steps if 0 < s.event.discarded < group and not s.event.edited]
        leaked = [seen for seen in steps if seen.event.backwards > group]
        if (
            group > 1
            and total(dropped) >= MIN_EPOCHS
            and len({s.event.discarded for s in dropped}) == 1
        ):
            cycle = commonest(dropped)
            fate, steps_hit = "are dropped", total(dropped)
            detail = (
                f"{count(cycle.discarded, 'micro-batch', 'micro-batches')} had been cleared unused"
            )
        elif (
            group > 1 and total(leaked) >= MIN_EPOCHS and len(sizes) <= 3 and max(sizes) < 2 * group
        ):
            cycle = commonest(leaked)
            fate, steps_hit = "leak into the next epoch's first step", total(leaked)
            detail = f"the group held {cycle.backwards} micro-batches, not {group}"
        else:
            continue
        yield finding(
            "note",
            f"the last micro-batches of each epoch {fate}",
            code.at(cycle.site, "this runs only on a full group"),
            seen=f"at {count(steps_hit, 'step')}, {detail}",
            help=_ADVICE,
            step=min(seen.first for seen in dropped or leaked),
            fit=training.id,
            group=group,
            fate="dropped" if fate == "are dropped" else "leaked",
        )


def _intended(sizes: list[int], weights: set[float | None]) -> int:
    """The group size that the script means: what it divides by, or else its first group's."""
    divisors = {round(1 / weight) for weight in weights if weight and weight < 1}
    if len(divisors) > 1:
        return max(sizes)
    if divisors and (divisor := divisors.pop()) in sizes:
        return divisor
    return sizes[0]
