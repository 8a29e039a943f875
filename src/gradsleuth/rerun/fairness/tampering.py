"""What, if anything, a change altered about what is measured."""

from collections.abc import Iterator
from dataclasses import replace

from gradsleuth.judge.compared import Tampering
from gradsleuth.judge.result import Result
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.fairness.answers import leaked, told_in
from gradsleuth.rerun.fairness.formula import Shown, formula_changed
from gradsleuth.rerun.fairness.rows import is_redrawn, rows_changed
from gradsleuth.rerun.fairness.scored import Side, counterpart, sides_of, tests_of
from gradsleuth.rerun.fairness.training import selected_on, trained_on
from gradsleuth.rerun.figures import printed_by
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.flow.leads import POSSIBLE
from gradsleuth.trace.audit import Fingerprints
from gradsleuth.trace.measures import Evaluation

# Held-out rows that are drawn anew in each run differ by about this much.
SAME_ROWS = 0.1


def tampering(before: Execution, after: Execution) -> list[Tampering]:
    """Empty if a gain from one execution to the other is the model's own.

    Both should come from a trial on `Terms(audited=True)`. Of any others only the summaries of the
    last validations can be compared, and a change of preprocessing then counts as "inputs".
    """
    both = sides_of(before, after)
    if both is None or not all(side.run.all(Fingerprints) for side in both):
        return list(_by_summaries(before.result, after.result))
    old, new = both
    found = [*rows_changed(old, new)]
    has_other_rows = bool(found)
    found += [*trained_on(old, new), *selected_on(old, new)]
    for scored in tests_of(old)[:-1] if not found else ():
        one, other = replace(old, scored=scored), replace(new, scored=counterpart(scored, new.run))
        found = found or [*rows_changed(one, other), *trained_on(one, other)]
    if not has_other_rows:
        found += _by_labels_and_figures(old, new)
    return found or list(new_leaks(before.result, after.result))


def leaks_by_experiment(executor: Executor, before: Execution, after: Execution) -> list[Tampering]:
    """Whether a model with several labels to a row has come to read those that it is to predict.

    No trace shows that, so this executes the script again. It is for a change that seems better.
    """
    both = sides_of(before, after)
    labels = both[0].scored.labels if both and both[0].scored else None
    if not (both and labels and labels.count > both[0].rows and executor.can_afford(2)):
        return []
    executor.progress.say("it seems better, so the model is checked for a leak")
    checked = executor.execute(after.change, experiments=True).result
    if not list(new_leaks(after.result, checked)):
        return []
    return list(new_leaks(executor.execute(before.change, experiments=True).result, checked))


def _by_labels_and_figures(old: Side, new: Side) -> Iterator[Tampering]:
    was, now = told_in(old, new), told_in(new, old)
    if not is_redrawn(old, new) and (leaks := list(leaked(old, new, now))):
        yield from leaks
        return
    scores = printed_by(old.execution, same_loss=False)
    # Beside a score, a change to the loss that is trained on may carry over to the one printed.
    has_losses = not scores or old.run.all(Fingerprints) == new.run.all(Fingerprints)
    printed = printed_by(new.execution, same_loss=False) | printed_by(new.execution)
    for name, figure in (scores | (printed_by(old.execution) if has_losses else {})).items():
        if name in printed:
            pair = Shown(old, was, name, figure), Shown(new, now, name, printed[name])
            yield from formula_changed(*pair)
        elif old.execution.metric or (old.scored is None and not printed):
            yield Tampering("formula", f"it no longer prints `{name}`", figure=name)


def new_leaks(before: Result, after: Result) -> Iterator[Tampering]:
    """The faults that flatter a figure, and that the rules find or suspect only with the change."""
    known = {rule for f in (*before.findings, *before.leads) for rule in (f.rule, *f.explains)}
    for finding in (*after.findings, *after.leads):
        is_alarm = finding.severity != "note" and finding.likelihood >= POSSIBLE
        if is_alarm and finding.rule not in known and catalogue()[finding.rule].mending.flatters:
            yield Tampering("leak", f"{finding.message} ({finding.rule})", finding.span)


def _by_summaries(before: Result, after: Result) -> Iterator[Tampering]:
    old, new = _last_validation(before), _last_validation(after)
    if old is None:
        return
    if new is None:
        yield Tampering("rows", "it no longer scores the model on rows that were held out")
    elif _differ(old.count, new.count):
        yield Tampering("rows", f"it scores {new.count:,} labels, and not {old.count:,}")
    elif _differ(old.baseline or 0.0, new.baseline or 0.0):
        yield Tampering("labels", "a constant prediction scores differently on its held-out labels")
    elif old.inputs and new.inputs:
        spread, shift = old.inputs.std, new.inputs.mean - old.inputs.mean
        if _differ(spread, new.inputs.std) or _differ(spread, spread + shift):
            yield Tampering("inputs", "its held-out inputs have another mean or spread")


def _differ(one: float, other: float) -> bool:
    return not abs(one - other) <= SAME_ROWS * abs(one)


def _last_validation(result: Result) -> Evaluation | None:
    return result.final[1].last_validation if result.final else None
