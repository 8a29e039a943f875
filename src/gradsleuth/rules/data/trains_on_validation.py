import ast
from collections.abc import Iterator

from gradsleuth.analysis.run import Run, Seen
from gradsleuth.findings import Finding
from gradsleuth.rules.data.presented import as_held_out, built_for_phases
from gradsleuth.rules.repairs.loop import BACKWARD, own_call
from gradsleuth.rules.rule import Mending, finding, rule
from gradsleuth.rules.subjects import MIN_REPEATS, observed
from gradsleuth.source import tree
from gradsleuth.source.code import Code, labelled
from gradsleuth.source.edits import Edit, Remove, Replace, Wrap, edit
from gradsleuth.source.project import Project
from gradsleuth.source.values import origins
from gradsleuth.trace.loop import LearntFrom, Objective
from gradsleuth.trace.measures import Score

_TRAINING_PHASES = ("train", "training", "fit")


def _sources(run: Run) -> list[Seen[LearntFrom]]:
    regular = (seen for seen in run.events(LearntFrom) if seen.count >= MIN_REPEATS)
    return observed(regular, f"it needs {MIN_REPEATS} watched steps that call a model")


@rule(
    "fact",
    subject=_sources,
    needs=("sources", "graphs", "loaders"),
    explains=("train-val-overlap", "validating-in-train-mode", "training-in-eval-mode"),
    mending=Mending(safe=False, flatters=True),
    checklist="training against validation",
)
def trains_on_validation(run: Run, code: Code) -> Iterator[Finding]:
    """The optimizer also steps on the batches that the script calls validation or test.

    One function often serves both phases, and learns in both. The validation figure then rises
    with every epoch, and says nothing of new data.

    Silent on a last fit to all the data, on folds, on adapting to held-out inputs without their
    labels, and on a second optimizer that tunes an architecture or a temperature on held-out rows.

    ```diff
      loss = criterion(model(x), y)
    - loss.backward()
    - optimizer.step()
    + if phase == "train":
    +     loss.backward()
    +     optimizer.step()
    ```
    """
    sources = _sources(run)
    for seen in sources:
        others = [other for other in sources if _takes_turns(seen, other)]
        main = next(
            (o.event for o in others if not _is_held_out(run, code, o.event, seen.event)), None
        )
        if main is None or not _is_held_out(run, code, seen.event, main):
            continue
        if not _has_labels(run, seen.event, main):
            continue
        event, loader = seen.event, run.loaders.get(seen.event.loader)
        calls = [span for span in code.stack(event.site) if span not in code.stack(main.site)]
        yield finding(
            "error",
            "the model is trained on its validation data",
            code.at(event.step_site, "this also runs on held-out batches"),
            code.at(loader.site if loader else 0, "they come from here"),
            *(labelled(span, "by way of this") for span in calls[-1:]),
            seen=f"between steps {seen.first + 1:,} and {seen.last + 1:,}, steps on them "
            "took turns with steps on the training data",
            help="call `backward()` and `step()` only in the training phase, "
            "and validate under `torch.no_grad()`",
            step=seen.first,
            fit=event.fit,
            shared=run.place(event.step_site) == run.place(main.step_site),
        )


def _takes_turns(one: Seen[LearntFrom], other: Seen[LearntFrom]) -> bool:
    """Whether two different sources fed one optimizer by turns."""
    first, second = one.event, other.event
    loaders = {first.loader, second.loader}
    elsewhere = (first.site, first.sibling) != (second.site, second.sibling)
    apart = len(loaders - {0}) == 2 or (len(loaders) == 1 and elsewhere)
    return apart and first.fit == second.fit and one.first < other.last and other.first < one.last


def _has_labels(run: Run, source: LearntFrom, main: LearntFrom) -> bool:
    """Adapting to held-out inputs, by their entropy or by pseudo-labels, uses no true label."""
    if run.place(source.backward_site) == run.place(main.backward_site):
        return True
    aims = [s.event for s in run.events(Objective) if s.event.site == source.backward_site]
    if aims:
        return not any(aim.other_terms or aim.moving_targets for aim in aims)
    return len({score.site for score in run.all(Score) if score.fit == source.fit}) > 1


def _is_held_out(run: Run, code: Code, source: LearntFrom, other: LearntFrom) -> bool:
    loader, rival = run.loaders.get(source.loader), run.loaders.get(other.loader)
    if as_held_out(code, source.site, other.site, loader.site if loader else 0):
        return True
    if loader is None or rival is None or source.site != other.site:
        return False
    # One loop over `{phase: DataLoader(...) for phase in ("train", "val")}`, in the order of use.
    later = (loader.id, source.sibling) > (rival.id, other.sibling)
    return loader.site == rival.site and later and built_for_phases(code.node(loader.site))


@trains_on_validation.remedy
def _learn_only_in_training(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    step = project.call(found.span)
    if step is None or tree.called(step) != "step":
        return
    if not found.evidence["shared"]:
        own = (s.event for s in run.events(LearntFrom) if project.call(s.event.step_site) is step)
        calls = {own_call(project, event.backward_site, *BACKWARD) for event in own}
        removals = (Remove(tree.statement(call)) for call in filter(None, [step, *calls]))
        yield edit("take `backward` and the step out of the validation", *removals)
        return
    texts = {node.value for node in project.find(ast.Constant) if isinstance(node.value, str)}
    phase = next((name for name in _TRAINING_PHASES if name in texts), None)
    guard = tree.enclosing(step, ast.If)
    for test in origins(project, guard.test) if guard and phase else ():
        if isinstance(test, ast.Compare):
            code = f'{tree.text(test.left)} == "{phase}"'
            yield edit(f"learn only when `{code}`", Replace(test, code))
    for loop in tree.loops(step)[1:2] if phase and guard is None else ():
        for name in tree.find(getattr(loop, "target", None), ast.Name)[:1]:
            code = f'{name.id} == "{phase}"'
            yield edit(f"step only when `{code}`", Wrap(step, f"if {code}:"))
