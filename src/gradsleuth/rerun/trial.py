"""A trial: the script with one change, set against the script without it."""

import itertools
import threading
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import MODEST_SKILL
from gradsleuth.rerun.comparison import Comparison, Pair, compare
from gradsleuth.rerun.execution import Change, Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.figures import Figure, Measure, figures

# Before this share of its steps, a run that has learnt nothing may only be slower to start.
PATIENCE = 0.5


class OutOfBudget(Exception):
    """A trial was not begun. Its text says why."""


@dataclass(frozen=True)
class Terms:
    measure: Measure = field(default_factory=Measure)
    # Both sides end with the experiments, for a caller that needs their findings.
    experiments: bool = False
    # The changed run has the value trace, which alters no figure.
    traced: bool = False
    # Both sides have it, and record all that `fairness.tampering` reads.
    audited: bool = False
    # Both sides halt after so many weight updates, and the changed one after so many seconds.
    steps: int | None = None
    seconds: float | None = None
    # The changed run goes on to its end, however badly it does.
    patient: bool = False
    # What the user is told that it is for.
    purpose: str = "a comparison"


@dataclass(frozen=True)
class Trial:
    terms: Terms
    # Without the change and with it, for each seed. The first has the script's own seeds.
    pairs: tuple[Pair, ...]

    @property
    def before(self) -> Execution:
        return self.pairs[0][0]

    @property
    def after(self) -> Execution:
        return self.pairs[0][1]

    @property
    def figures(self) -> Mapping[str, Figure]:
        """Those of the changed run."""
        return figures(self.after, self.terms.measure)

    @cached_property
    def comparison(self) -> Comparison:
        return compare(self.pairs, self.terms.measure)


def trial(executor: Executor, known: Execution, change: Change, terms: Terms = Terms()) -> Trial:
    """Set `change` against the version of the script that was executed in `known`."""
    [made] = trials(executor, known, [change], terms)
    return made


def trials(
    executor: Executor, known: Execution, changes: Iterable[Change], terms: Terms = Terms()
) -> Generator[Trial, None, None]:
    """In order. The first is the likeliest, and only those after it run ahead of the caller.

    Closing the generator ends those that are still running.
    """
    # Recording a step swaps kernels, so either both sides record or neither does. Where there is
    # no time for a second baseline, the first execution must serve.
    has_time = executor.has_executed(known.change) or executor.can_afford(2)
    experiments, unwanted = terms.experiments or not has_time, threading.Event()
    execute = partial(
        executor.execute, experiments=experiments, steps=terms.steps, audited=terms.audited
    )

    def give_up(runs: Sequence[Run]) -> bool:
        return unwanted.is_set() or (not terms.patient and is_hopeless(runs, known))

    def changed(change: Change) -> Execution:
        executor.progress.say(f"re-running for {terms.purpose}: {change.description}")
        traced = terms.traced or terms.audited
        return execute(change, traced=traced, seconds=terms.seconds, give_up=give_up)

    waiting, at_once = iter(changes), 1
    with ThreadPoolExecutor(executor.workers + 1) as pool:
        try:
            while batch := list(itertools.islice(waiting, at_once)):
                if not executor.can_afford():
                    raise OutOfBudget(executor.why_spent)
                before = pool.submit(execute, known.change, traced=terms.audited)
                for after in [pool.submit(changed, change) for change in batch]:
                    yield Trial(terms, ((before.result(), after.result()),))
                at_once = executor.workers
        finally:
            unwanted.set()


def settled(executor: Executor, made: Trial) -> Trial:
    """The same trial, on as many further seeds as a small gain needs and the budget allows."""
    while made.comparison.wants_seeds and executor.can_afford(2):
        made = with_another_seed(executor, made)
    return made


def with_another_seed(executor: Executor, made: Trial) -> Trial:
    execute = partial(executor.execute, seed=len(made.pairs), audited=made.terms.audited)
    with ThreadPoolExecutor(2) as pool:
        before, after = pool.map(execute, (made.before.change, made.after.change))
    return replace(made, pairs=(*made.pairs, (before, after)))


def is_hopeless(runs: Sequence[Run], known: Execution) -> bool:
    """Whether a run under way is lost or at chance, where the known one was neither."""
    main = known.result.main_run
    # Of several trainings, the one that fails may be a range test, or a sweep's worst.
    if main is None or len(main.trainings) != 1 or not known.works:
        return False
    usual, now = main.trainings[0], max(runs, key=lambda run: run.steps).main_training
    if now is None or usual.ruined:
        return False
    if now.steps < PATIENCE * usual.steps or usual.curve is None:
        return now.diverged
    had_learnt = usual.curve.between(now.steps / 2, now.steps) > MODEST_SKILL
    return now.diverged or (had_learnt and now.at_chance)
