"""`diagnose` from start to end: watch and experiment, then put each finding to the test."""

import contextlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from gradsleuth.analysis.folder import Traces
from gradsleuth.analysis.run import Run
from gradsleuth.diagnose.checklist import checklist
from gradsleuth.diagnose.extent import what_was_not_seen, what_was_not_tried
from gradsleuth.diagnose.search import floor_beside, search
from gradsleuth.diagnose.verdicts import is_open, rule_on
from gradsleuth.findings import Asked, Ruling
from gradsleuth.judge.apply import judge
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count, figure
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.follow import GoesOn
from gradsleuth.store import saved
from gradsleuth.trace.loop import Cycle, NonFinite

# The share of the budget that is kept for the command of `--ask`, and for trying its diffs.
ASKING_SHARE = 0.5
_REFUSALS = ("Permission denied", "PermissionError", "gradsleuth keeps")


def first_execution(executor: Executor, *, echo: bool = False, searches: bool = False) -> Execution:
    """Execute the script as it is, with the experiments, and again if a NaN has no op yet.

    With `searches`, the time that is kept for re-runs goes to training while there is none to make.
    """

    def nothing_to_test(runs: Sequence[Run]) -> bool:
        return searches and not any(map(is_open, judge(runs, executor.config).findings))

    execution = executor.execute(experiments=True, echo=echo, goes_on=nothing_to_test)
    if execution.result.status and not executor.interrupted.is_set():
        execution = _without_tracing(executor, execution, nothing_to_test)
    vague = _unplaced_nans(execution)
    if vague and executor.can_afford():
        executor.progress.say(f"re-running to find the op behind the NaN at step {vague[0] + 1:,}")
        steps = tuple(range(max(vague[0] - 1, 0), vague[0] + 2))
        armed = executor.execute(experiments=True, deep_steps=steps)
        same_course = armed.result.steps == execution.result.steps
        if same_course and not _unplaced_nans(armed):
            return armed
    return execution


def _without_tracing(executor: Executor, traced: Execution, goes_on: GoesOn) -> Execution:
    """The script has failed. If it does not fail untraced, nothing is traced from here on."""
    if not executor.can_afford():
        return traced
    executor.can_trace = False
    plain = executor.execute(experiments=True, goes_on=goes_on)
    if plain.result.status and plain.last_error == traced.last_error:
        executor.can_trace = True
        return traced
    executor.progress.say("the script failed only with its values traced, so it ran again without")
    return plain


def _unplaced_nans(execution: Execution) -> list[int]:
    """The steps of first NaNs for which no more is known than the backward pass that met them."""
    return [
        record.step
        for run in execution.result.runs
        for record in run.all(NonFinite)[:1]
        if record.phase in ("unknown", "forward", "backward")
        and (not record.op or any(record.site == s.event.backward_site for s in run.events(Cycle)))
    ]


def diagnose(
    executor: Executor, folder: Path, ask: Callable[[Execution], Asked] | None = None
) -> Result:
    """Save a diagnosis in `folder`, and return it. `ask` is given what was found without it."""
    with executor.keeping_back(ASKING_SHARE if ask else 0.0):
        baseline = first_execution(executor, echo=True, searches=ask is None)
        with contextlib.suppress(OSError):  # A full disk costs the saved run, and not the report.
            shutil.copytree(baseline.folder, folder, dirs_exist_ok=True)
        traces, manifest = Traces(baseline.folder), saved.read_manifest(baseline.folder)
        result, rulings = _ruled(executor, baseline, traces, manifest)
        is_spent = not executor.can_afford() and not executor.interrupted.is_set()
    untried = what_was_not_tried(result) if is_spent else ()
    asked = ask(replace(baseline, result=result)) if ask else Asked()
    diagnosis = saved.Diagnosis(
        rulings=rulings,
        checklist=checklist(result),
        problems=(*problems_of(executor, baseline), *untried, *asked.problems),
        hypotheses=asked.hypotheses if ask else None,
    )
    saved.write_diagnosis(folder, diagnosis)
    if ask:
        return saved.result_of(traces, manifest, executor.config, diagnosis)
    return replace(
        result, checklist=diagnosis.checklist, problems=(*result.problems, *diagnosis.problems)
    )


def _ruled(
    executor: Executor, baseline: Execution, traces: Traces, manifest: saved.Manifest
) -> tuple[Result, tuple[Ruling, ...]]:
    result, rulings = baseline.result, list[Ruling]()
    if waiting := sum(map(is_open, result.findings)):
        left = figure(max(round(executor.seconds_left), 0))
        executor.progress.say(f"{count(waiting, 'finding')} to test, with {left} s of budget left")
    visited = set()
    while finding := next(
        (f for f in result.findings if is_open(f) and (f.rule, f.span) not in visited), None
    ):
        visited.add((finding.rule, finding.span))
        rulings.append(ruling := rule_on(executor, baseline, finding))
        # The symptoms of a withdrawn cause come back, and get their own turn.
        so_far = saved.Diagnosis(rulings=tuple(rulings))
        result = saved.result_of(traces, manifest, executor.config, so_far)
        if ruling.verdict == "withdrawn":
            executor.progress.say(f"{finding.rule} is withdrawn, since its remedy did not help")
    causes = [f for f in result.findings if f.verdict == "confirmed" or f.severity == "error"]
    if searched := search(executor, replace(baseline, result=result), floor_beside(causes)):
        rulings += (one.ruling for one in searched)
        so_far = saved.Diagnosis(rulings=tuple(rulings))
        result = saved.result_of(traces, manifest, executor.config, so_far)
    return result, tuple(rulings)


def problems_of(executor: Executor, baseline: Execution) -> tuple[str, ...]:
    if executor.interrupted.is_set():
        return ("The diagnosis was interrupted, so this is only what had been found by then.",)
    if not executor.can_trace:
        return (
            "The script could not be traced, so no check followed its data or tried its lines.",
        )
    if baseline.result.status and any(word in baseline.last_error for word in _REFUSALS):
        return (
            f"The script may have failed only because it was confined ({baseline.last_error}). "
            "Give it a relative path to write to, or use `gradsleuth run`.",
        )
    if baseline.halted and baseline.result.steps:
        return (what_was_not_seen(baseline, executor.budget),)
    return ()
