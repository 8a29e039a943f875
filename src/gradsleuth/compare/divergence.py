"""Where two executions first differ. Tensors are matched by their values, so names may change."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import get_args

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Span
from gradsleuth.judge.apply import code_of
from gradsleuth.judge.compared import Divergence
from gradsleuth.rerun.comparison import Pair
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.fairness.rows import seeding_calls, seedings
from gradsleuth.rerun.fairness.scored import Side, print_of, same_rows, sides_of
from gradsleuth.rerun.figures import main_training, printed_by
from gradsleuth.rules.flow.graph import Value, ancestors
from gradsleuth.trace.audit import Fingerprints, Mark, Marks, Stage
from gradsleuth.trace.loop import Scheduler

# Another order of a float32 sum moves a tensor by less than this share of its size.
ROUNDING = 1e-4
_BEFORE_THE_MODEL: tuple[Stage, ...] = ("weights", "data", "labels")
_AFTER_THE_LOSS: tuple[Stage, ...] = ("gradient", "clipped", "rate", "update")
_WHAT: dict[Stage, str] = {
    "weights": "initial weights of `{}`",
    "data": "training data",
    "labels": "training labels",
    "op": "output of `{}`",
    "output": "output of the model",
    "loss": "loss",
    "gradient": "gradient of `{}`",
    "clipped": "gradient of `{}`, as the optimizer is given it",
    "rate": "learning rate",
    "update": "update of `{}`",
}


def digests(execution: Execution) -> tuple[int, ...]:
    run = execution.result.main_run
    return next((record.steps for record in run.all(Fingerprints)), ()) if run else ()


def _parting(one: Sequence[object], other: Sequence[object]) -> int | None:
    return next((step for step, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)


def divergence_of(executor: Executor, pair: Pair) -> tuple[Divergence | None, Divergence | None]:
    """Between the two sides; and between the first and itself, if it does not repeat."""
    before, after = pair
    step = _parting(digests(before), digests(after))
    if step is None:
        return _after_the_training(pair), None
    if not executor.can_afford(2 if step else 1):
        return _in_step(pair, step), None

    def up_to_there(execution: Execution) -> Execution:
        change = replace(execution.change, description=f"a closer look at step {step + 1:,}")
        return executor.execute(
            change, traced=True, audited=True, deep_steps=(step,), steps=step + 1
        )

    again = up_to_there(before)
    if (own := _parting(digests(before), digests(again))) is not None:
        return _in_step(pair, step), _source_of_chance((before, again), own)
    return _in_step((again, up_to_there(after)) if step else pair, step), None


def _source_of_chance(pair: Pair, step: int) -> Divergence:
    both = sides_of(*pair)
    seed = _other_seed(*both) if both else None
    return Divergence(1, "seed", seed) if seed else _in_step(pair, step)


def _other_seed(old: Side, new: Side) -> Span | None:
    seeds = zip(seeding_calls(new), seedings(old), seedings(new), strict=False)
    return next((new.flow.span(call.node) for call, one, other in seeds if one != other), None)


def _marks(run: Run, step: int) -> list[Mark]:
    return [mark for record in run.all(Marks) if record.step == step for mark in record.marks]


def _in_step(pair: Pair, step: int) -> Divergence:
    """A change on one rank reaches the others through the gradient, so the earliest stage tells."""
    old, new = ({run.progress.rank: run for run in side.result.runs} for side in pair)
    stages = {
        rank: get_args(Stage).index(differing[0].stage)
        for rank in sorted(old.keys() & new.keys())
        if (differing := _differing(_marks(old[rank], step), _marks(new[rank], step)))
    }
    if len(set(stages.values())) < 2:
        return _on_one_rank(pair, step)
    rank = min(stages, key=stages.__getitem__)
    before, after = (
        replace(side, result=replace(side.result, runs=[runs[rank]]))
        for side, runs in zip(pair, (old, new), strict=True)
    )
    found = _on_one_rank((before, after), step)
    return replace(found, what=f"{found.what} on rank {rank}")


def _on_one_rank(pair: Pair, step: int) -> Divergence:
    both = sides_of(*pair)
    assert both is not None
    old, new = (_marks(side.run, step) for side in both)
    differing = _differing(old, new)
    real = [mark for mark in differing if not _is_rounded(mark, old)]
    if not differing:
        return Divergence(step + 1, "loss or weights")
    # Adam makes a real step of a gradient that is nothing but rounding.
    is_real = bool(real) and (real[0] is differing[0] or real[0].stage in ("op", "loss", "rate"))
    mark = real[0] if is_real else differing[0]
    what = _WHAT[mark.stage].format(mark.name)
    what = what.removeprefix("initial ") if step else what
    return Divergence(step + 1, what, _place(mark, step, *both), rounding=not is_real)


def _differing(old: list[Mark], new: list[Mark]) -> list[Mark]:
    """In the order of cause and effect. What differs on the way to an equal loss is no matter."""

    def of(*stages: Stage) -> list[Mark]:
        known = {(mark.stage, mark.digest) for mark in old}
        each = (mark for stage in stages for mark in new if mark.stage == stage)
        return [mark for mark in each if (mark.stage, mark.digest) not in known]

    known, same_ops = {mark.digest for mark in old}, [m.name for m in old] == [m.name for m in new]

    def is_new(place: int) -> bool:
        # An op may repeat what the other side made earlier, which only their places can show.
        return (
            new[place].digest != old[place].digest if same_ops else new[place].digest not in known
        )

    behind, waiting = set[int](), [place for loss in of("loss") for place in loss.parents]
    while waiting:
        if (place := waiting.pop()) not in behind and is_new(place):
            behind.add(place)
            waiting += new[place].parents
    ops = [new[place] for place in sorted(behind)] or of("output")
    forward = [*of(*_BEFORE_THE_MODEL), *ops, *of("loss")] if of("loss") else []
    if not of("output"):
        forward = [mark for mark in forward if mark.stage not in ("weights", "data")]
    return [*forward, *of(*_AFTER_THE_LOSS)]


def _is_rounded(mark: Mark, old: list[Mark]) -> bool:
    if mark.stage == "rate":
        return any(abs(m.size - mark.size) < 1e-9 * mark.size for m in old if m.stage == "rate")
    bound = ROUNDING * mark.size
    return any(
        abs(other.size - mark.size) <= bound and abs(other.lean - mark.lean) <= bound
        for other in old
        if (other.count, other.stage) == (mark.count, mark.stage)
    )


def _place(mark: Mark, step: int, old: Side, new: Side) -> Span | None:
    code = new.flow.code
    if mark.stage in ("data", "labels"):
        used = new.flow.used_as("input" if mark.stage == "data" else "labels")
        return _first_unknown([v for v in used if v.made.step == step], old, new) or code.at(
            mark.site
        )
    if mark.stage == "weights" and not step and (seed := _other_seed(old, new)):
        return seed
    schedulers = new.run.all(Scheduler) if mark.stage == "rate" and step else []
    return code.at(schedulers[0].site if schedulers else mark.site)


def _first_unknown(ends: Iterable[Value], old: Side, new: Side) -> Span | None:
    """The earliest array that the other side never made, and that carries on to these."""

    def is_known(value: Value) -> bool:
        return value.is_array and print_of(value) in old.prints

    behind = ancestors(ends, is_known)
    return new.first(v for v in behind if v.is_array and v.look.digest and not is_known(v))


def _after_the_training(pair: Pair) -> Divergence | None:
    """The steps that both made were the same."""
    both, (one, other) = sides_of(*pair), (side.result.steps for side in pair)
    if both is None or not all(map(digests, pair)):
        return by_the_losses(pair)
    old, new = both
    if one != other and not any(side.cut_off for side in pair):
        return Divergence(min(one, other) + 1, f"number of steps ({one:,} and {other:,})")
    if (was := old.scored) is not None and (now := new.scored) is not None:
        for differs, what, ends in (
            (not same_rows(was, now), "held-out inputs", new.inputs),
            (was.labels != now.labels and was.rows == now.rows, "held-out labels", new.labels),
            (was.pooled != now.pooled and was.outputs != now.outputs, "held-out outputs", []),
        ):
            if differs:
                return Divergence(other, what, _first_unknown(ends, old, new) or new.span)
    printed, again = map(printed_by, pair)
    for name in (name for name in printed if name in again):
        gap, unit = (
            abs(printed[name].value - again[name].value),
            max(printed[name].unit, again[name].unit),
        )
        if gap > unit / 2:
            return Divergence(other, f"printed `{name}`")
    return None


def by_the_losses(pair: Pair) -> Divergence | None:
    """For runs without fingerprints. Later losses are kept only as means over several steps."""
    (old, new), run = map(main_training, pair), pair[1].result.main_run
    if old is None or new is None or run is None:
        return None
    for one, other in zip(old.windows, new.windows, strict=False):
        if one.steps != other.steps:
            break
        if repr(one.loss) != repr(other.loss):
            rounding = abs(one.loss - other.loss) <= ROUNDING * abs(one.loss)
            return Divergence(other.step + 1, "loss", rounding=rounding)
        if one.lr != other.lr:
            site = code_of(run).at(new.optimizer.site)
            return Divergence(other.step + other.steps, "learning rate", site)
    if old.steps != new.steps:
        return Divergence(
            min(old.steps, new.steps) + 1, f"number of steps ({old.steps:,} and {new.steps:,})"
        )
    last = [side.last_validation for side in (old, new)]
    scored = [repr(one and (one.count, one.loss, one.error)) for one in last]
    return Divergence(new.steps, "held-out figures") if scored[0] != scored[1] else None
