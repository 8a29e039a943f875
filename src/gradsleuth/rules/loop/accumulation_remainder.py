import ast
from collections import Counter
from collections.abc import Iterator

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import count
from gradsleuth.rules.evidence import commonest, cycles, total
from gradsleuth.rules.repairs.loop import meeting, passes, training_of, usual_cycle
from gradsleuth.rules.rule import finding, rule
from gradsleuth.rules.subjects import accumulating
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Before, Change, Edit, Replace, edit
from gradsleuth.source.names import fresh
from gradsleuth.source.project import Project
from gradsleuth.trace.loop import Objective

# One odd group may be a resume. Two are a pattern.
MIN_EPOCHS = 2
_ADVICE = "step on the epoch's last batch too, and divide that group's losses by its real size"


@rule("fact", subject=accumulating, needs=("gradients", "scaler"))
def accumulation_remainder(run: Run, code: Code) -> Iterator[Finding]:
    """The last micro-batches of each epoch are dropped, or leak into the next epoch's first step.

    It happens when the batches of an epoch do not divide into groups, and the loop steps only on a
    full one. The harm is mild, so this is a note.

    Silent on a short last group that is stepped, and on steady groups that span epochs.

    ```diff
    - if (i + 1) % 4 == 0:
    + if (i + 1) % 4 == 0 or i + 1 == len(loader):
          optimizer.step()
    ```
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


@accumulation_remainder.minor_remedy
def _step_the_last_group(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    cycle = usual_cycle(run, training_of(run, found))
    pair = meeting(project, cycle.site, cycle.backward_site)
    guard = tree.enclosing(pair[0], ast.If) if pair else None
    loop = next(iter(tree.loops(guard)), None)
    if pair is None or guard is None or not isinstance(loop, ast.For):
        return
    remainders = [n for n in tree.find(guard.test, ast.BinOp) if isinstance(n.op, ast.Mod)]
    counter = getattr(loop.target, "elts", [loop.target])[0]
    length, changes = _length(loop)
    if not remainders or length is None:
        return
    size, name = remainders[0].right, tree.text(counter)
    from_one = tree.number(tree.argument(loop.iter, 1, "start")) == 1
    before, done = (f"({name} - 1)", name) if from_one else (name, f"{name} + 1")
    changes.append(Replace(guard.test, f"{tree.text(guard.test)} or {done} == {length}"))
    for divisor in _divisors(loop):
        if tree.same(divisor, size) and tree.start(divisor) < tree.end(pair[1]):
            real, whole = fresh(loop, "group", "group_size"), tree.atom(size)
            code = f"{real} = min({whole}, {length} - {before} // {whole} * {whole})"
            changes += (Before(divisor, code), Replace(divisor, real))
            break
    yield edit("step on each epoch's last group too, averaged over its real size", *changes)


def _length(loop: ast.For) -> tuple[str | None, list[Change]]:
    """The number of batches. Batches that are drawn in the loop's header need a name first."""
    source = tree.argument(loop.iter, 0)
    if tree.called(loop.iter) == "range" and tree.argument(loop.iter, 1) is None:
        return passes(loop), []
    if tree.called(loop.iter) != "enumerate" or source is None:
        return None, []
    if not isinstance(source, ast.Call) or tree.called(source) == "tqdm":
        return passes(loop), []
    name = fresh(loop, "batches")
    return f"len({name})", [Before(loop, f"{name} = {tree.text(source)}"), Replace(source, name)]


def _divisors(loop: ast.For) -> Iterator[ast.expr]:
    yield from (n.right for n in tree.find(loop, ast.BinOp) if isinstance(n.op, ast.Div))
    yield from (n.value for n in tree.find(loop, ast.AugAssign) if isinstance(n.op, ast.Div))
