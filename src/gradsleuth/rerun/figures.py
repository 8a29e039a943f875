"""The figures by which two executions can be compared."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training, is_training_set
from gradsleuth.messages.metric_names import words_of
from gradsleuth.messages.printed import Printed, printed_metric, printed_scores
from gradsleuth.rerun.execution import Execution
from gradsleuth.trace.loop import Retained
from gradsleuth.trace.measures import Evaluation, Score
from gradsleuth.trace.remedies import FinalScore
from gradsleuth.trace.stacks import Tokens

# A script may print dozens of scores, and one of so many would improve by chance.
MAX_PRINTED = 3
OWN = "the script's own "
_DISTANCES = {"squared": "squared error", "absolute": "absolute error"}


@dataclass(frozen=True)
class Figure:
    # A "share" of wrong answers, a "loss", or a "score", of which more is better.
    kind: Literal["share", "loss", "score"]
    value: float
    # For a share, the number of answers. For a loss, that of a constant prediction, if known.
    scale: float = 0.0


@dataclass(frozen=True)
class Measure:
    """What a change is to be judged by."""

    # The training that it concerns, where a script holds several.
    fit: int | None = None
    # The loss means the same on both sides.
    same_loss: bool = True
    # By the memory that is held, and not by the training.
    memory: bool = False
    # By whether a language model ends its texts, which no score on the labels shows.
    endings: bool = False


def figures(execution: Execution, measure: Measure) -> dict[str, Figure]:
    """By name, the most telling first. Training figures stand in only where nothing is held out."""
    run = execution.result.main_run
    if run is None:
        return {}
    if measure.memory:
        kept = sum(r.unused * r.bytes_each for r in run.all(Retained))
        return {"the memory held by unused graphs, in MB,": Figure("loss", kept / 1e6)}
    same_loss = measure.same_loss
    printed = printed_by(execution, same_loss)
    if execution.metric is not None and _chosen(execution, same_loss):
        return _printed(printed)
    ends = [tokens.endings for tokens in run.all(Tokens) if tokens.endings and tokens.endings.ends]
    if measure.endings and ends:
        share = Figure("share", ends[0].missed / ends[0].ends, ends[0].ends)
        return {"the share of texts that the model does not end": share} | _printed(printed)
    found = dict(_held_out(run, measure)) | _printed(printed)
    training = run.training(measure.fit) or run.main_training
    if training is not None and (
        not found or (execution.halted and not any(map(is_validation, found)))
    ):
        found |= _in_training(training, same_loss)
    return found


def printed_by(execution: Execution, same_loss: bool = True) -> dict[str, Printed]:
    """The script's own figures that may judge it, by the names that it gives them."""
    # `logging` writes to stderr, but so does a progress bar with the training's own figures.
    printed = printed_scores(execution.stdout) or {
        name: score for name, score in printed_scores(execution.stderr).items() if score.held_out
    }
    scores = [(name, score) for name, score in printed.items() if same_loss or not score.is_loss]
    # One figure may be printed as `val_f1` on one line, and as `val f1` on another.
    once = {(words_of(name), score): (name, score) for name, score in reversed(scores)}.values()
    return _chosen(execution, same_loss) or dict([s for s in scores if s in once][:MAX_PRINTED])


def _chosen(execution: Execution, same_loss: bool) -> dict[str, Printed]:
    if (metric := execution.metric) is None:
        return {}
    chosen = printed_metric(execution.output, metric)
    return {metric.name: chosen} if chosen and (same_loss or not chosen.is_loss) else {}


def as_figure(printed: Printed) -> Figure:
    return Figure("score" if printed.higher_is_better else "loss", printed.value)


def _printed(scores: dict[str, Printed]) -> dict[str, Figure]:
    return {f"{OWN}{name}": as_figure(one) for name, one in scores.items()}


def is_validation(name: str) -> bool:
    return name.startswith("the validation")


def is_of_training(name: str) -> bool:
    return name.startswith("the late training")


def _held_out(run: Run, measure: Measure) -> Iterator[tuple[str, Figure]]:
    evaluations = [
        evaluation
        for evaluation in run.all(Evaluation)
        if evaluation.count and evaluation.use != "trained on" and not is_training_set(evaluation)
    ]
    # Where a script has losses of several kinds, an evaluation does not say which it holds.
    kinds = {score.kind for score in run.all(Score)}
    distance = _DISTANCES.get(kinds.pop(), "") if len(kinds) == 1 else ""
    loss = distance or ("loss" if measure.same_loss else "")
    sites = {evaluation.site for evaluation in evaluations}
    cut = [score for score in run.all(FinalScore) if score.site in sites]
    if cut:
        yield from _scored("the validation {} at the cut", max(cut, key=lambda s: s.count), loss)
    if evaluations and (run.complete or 2 * evaluations[-1].step >= run.steps):
        yield from _scored("the validation {}", evaluations[-1], loss)
    own = [evaluation for evaluation in evaluations if evaluation.fit == measure.fit]
    if own and own[-1] is not evaluations[-1]:
        yield from _scored("the validation {} of this model", own[-1], loss)


def _scored(name: str, score: Evaluation | FinalScore, loss: str) -> Iterator[tuple[str, Figure]]:
    if score.error is not None:
        yield name.format("error rate"), Figure("share", score.error, score.count)
    if score.loss is not None and loss:
        yield name.format(loss), Figure("loss", score.loss, score.baseline or 0.0)


def _in_training(training: Training, same_loss: bool) -> dict[str, Figure]:
    """Each sampled batch was scored before the model had learnt from it."""
    curve, found = training.curve, {}
    if curve is not None and curve.final_error is not None:
        count = sum(score.count for score in curve.late)
        found["the late training error rate"] = Figure("share", curve.final_error, count)
    if curve is not None and (same_loss or curve.kind in _DISTANCES):
        name = f"the late training {_DISTANCES.get(curve.kind, 'loss')}"
        found[name] = Figure("loss", curve.final_loss, curve.baseline)
    return found


def main_training(execution: Execution) -> Training | None:
    run = execution.result.main_run
    return run.main_training if run else None


def course(execution: Execution) -> str:
    """Equal for two executions only if they trained alike to the last bit. Empty if not known."""
    run = execution.result.main_run
    losses = (
        [window.loss for training in run.trainings for window in training.windows] if run else []
    )
    return repr(losses) if not all(map(math.isnan, losses)) else ""
