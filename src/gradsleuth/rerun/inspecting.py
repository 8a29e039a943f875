"""The one execution that `inspect` makes."""

from collections.abc import Sequence

from gradsleuth.analysis.run import Run
from gradsleuth.inspection.whole import Inspection, Part, inspection_of
from gradsleuth.rerun.executor import Executor


def inspect(
    executor: Executor, parts: Sequence[Part] = (), *, examples: bool = True, echo: bool = False
) -> Inspection:
    """Nothing of it outlasts the executor, but what is returned."""
    execution = executor.execute(traced=True, examples=examples, echo=echo, goes_on=_is_unscored)
    return inspection_of(execution.result, parts, examples)


def _is_unscored(runs: Sequence[Run]) -> bool:
    """Training goes on beyond its share of the budget until there is an evaluation to show."""
    return not any(e.fit_step for run in runs for t in run.trainings for e in t.scorings)
