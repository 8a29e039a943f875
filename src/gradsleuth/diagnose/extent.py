"""How much of the planned training a diagnosis saw, and what more time would add."""

import ast
import math
from pathlib import Path

from gradsleuth.analysis.run import Run
from gradsleuth.judge.apply import code_of
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count, listed, percent
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.executor import TRAINING_SHARE
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.flow.graph import Flow, flow_of
from gradsleuth.rules.flow.leads import LIKELY
from gradsleuth.source import tree
from gradsleuth.trace.remedies import EpochLength, PlannedSteps

# These give as many items as the first thing that they are given.
_WRAPPERS = ("tqdm", "enumerate", "zip", "track", "reversed")


def planned_steps(run: Run) -> int | None:
    """By the framework's own count, or else by the lengths of the loops around the step."""
    if planned := run.all(PlannedSteps):
        return planned[-1].steps
    if run.main_training is None:
        return None
    flow = flow_of(run, code_of(run))
    stack = flow.code.call_stack(run.main_training.optimizer.step_site)
    loops = [loop for node in stack for loop in tree.loops(node)]
    if not loops or not all(isinstance(loop, ast.For) for loop in loops):
        return None
    # The share of one run of each loop that is done, from the innermost outwards.
    done = 1.0
    for loop in (loop for loop in loops if isinstance(loop, ast.For)):
        starts, passes = flow.runs(loop), flow.runs(loop.body[0])
        length = _first_length(flow, loop) or _length(flow, loop.iter)
        if not length or not passes:
            return None
        done = (min(max(passes - (starts - 1) * length, 1), length) - 1 + done) / length
    return round(run.steps / done)


def _length(flow: Flow, rows: ast.expr) -> int | None:
    while isinstance(rows, ast.Call) and tree.called(rows) in _WRAPPERS and rows.args:
        rows = rows.args[0]
    value = next(reversed(flow.at(rows)), None)
    if value is not None and value.look.type.startswith("DataLoader"):
        return next((epoch.batches for epoch in flow.run.all(EpochLength)), None)
    return value.shape[0] if value is not None and value.shape else None


def _first_length(flow: Flow, loop: ast.For) -> int | None:
    """It is known once the loop has started again."""
    return next((passes for start, passes in flow.starts(loop) if start == 2), None)


def what_was_not_seen(first: Execution, budget: float) -> str:
    """For an execution that we halted."""
    run, steps = first.result.main_run, first.result.steps
    planned = planned_steps(run) if run else None
    rules = catalogue()
    waiting = [
        name
        for name, check in first.result.checks.items()
        if rules[name].whole_run and check.status == "skipped"
    ]
    adds = f", and only the whole of it can be checked for {listed(waiting)}" if waiting else ""
    option = "--budget" if first.cut_off else "--steps"
    if planned is None or planned <= steps:
        return (
            f"Only the start of the training was seen, {count(steps, 'step')}{adds}. "
            f"A larger {option} shows more."
        )
    seconds = first.seconds + first.training_seconds * (planned / steps - 1)
    budget = _rounded_up(max(seconds / TRAINING_SHARE, budget))
    return (
        f"Only {percent(steps / planned)} of the training was seen, {steps:,} of about {planned:,} "
        f"steps{adds}. A larger {option} shows more: "
        f"`--steps {_rounded_up(planned + 1)} --budget {budget}` would see all of it."
    )


def what_was_not_tried(result: Result) -> tuple[str, ...]:
    """For a diagnosis whose budget is spent."""
    leads = [one for one in result.leads if one.verdict == "untested" and one.likelihood >= LIKELY]
    places = listed(f"{Path(one.file or '').name}:{one.line}" for one in leads)
    return (f"A larger --budget would also try edits at {places}.",) if leads else ()


def _rounded_up(number: float) -> int:
    unit: int = 10 ** max(len(str(int(number))) - 2, 0)
    return math.ceil(number / unit) * unit
