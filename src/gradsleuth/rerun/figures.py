"""The figures by which two executions can be compared."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training, is_training_set
from gradsleuth.findings import Finding
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.printed import printed_scores
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.trace.loop import Retained
from gradsleuth.trace.measures import Evaluation, Score
from gradsleuth.trace.remedies import FinalScore

# A script may print dozens of scores, and one of so many would improve by chance.
MAX_PRINTED = 3
_LOSS_CHANGING_FAMILIES = ("loss", "language")
_LOSS_CHANGING_RULES = ("class-imbalance", "future-leak", "labels-misaligned", "label-noise")
# Of the loss family, but mended in the model: the loss means the same afterwards.
_MODEL_FAULTS = ("output-range", "degenerate-softmax")
_DISTANCES = {"squared": "squared error", "absolute": "absolute error"}


@dataclass(frozen=True)
class Figure:
    # A "share" of wrong answers, a "loss", or a "score", of which more is better.
    kind: Literal["share", "loss", "score"]
    value: float
    # For a share, the number of answers. For a loss, that of a constant prediction, if known.
    scale: float = 0.0


def figures(execution: Execution, finding: Finding) -> dict[str, Figure]:
    """By name, the most telling first. Training figures stand in only where nothing is held out."""
    run = execution.result.main_run
    if run is None:
        return {}
    if finding.rule == "graph-retained":
        kept = sum(r.unused * r.bytes_each for r in run.all(Retained))
        return {"the memory held by unused graphs, in MB,": Figure("loss", kept / 1e6)}
    same_loss = not _changes_the_loss(finding.rule)
    found = dict(_held_out(run, finding, same_loss))
    scores = [
        (n, s) for n, s in printed_scores(execution.stdout).items() if same_loss or not s.is_loss
    ]
    for name, score in scores[:MAX_PRINTED]:
        kind: Literal["score", "loss"] = "score" if score.higher_is_better else "loss"
        found[f"the script's own {name}"] = Figure(kind, score.value)
    training = run.training(finding.fit) or run.main_training
    if training is not None and (not found or (execution.halted and not _is_validated(found))):
        found |= _in_training(training, same_loss)
    return found


def _is_validated(found: dict[str, Figure]) -> bool:
    return any(name.startswith("the validation") for name in found)


def _changes_the_loss(rule: str) -> bool:
    by_family = catalogue()[rule].family in _LOSS_CHANGING_FAMILIES and rule not in _MODEL_FAULTS
    return by_family or rule in _LOSS_CHANGING_RULES


def _held_out(run: Run, finding: Finding, same_loss: bool) -> Iterator[tuple[str, Figure]]:
    evaluations = [
        evaluation
        for evaluation in run.all(Evaluation)
        if evaluation.count and evaluation.fate != "trained on" and not is_training_set(evaluation)
    ]
    # Where a script has losses of several kinds, an evaluation does not say which it holds.
    kinds = {score.kind for score in run.all(Score)}
    distance = _DISTANCES.get(kinds.pop(), "") if len(kinds) == 1 else ""
    loss = distance or ("loss" if same_loss else "")
    sites = {evaluation.site for evaluation in evaluations}
    cut = [score for score in run.all(FinalScore) if score.site in sites]
    if cut:
        yield from _scored("the validation {} at the cut", max(cut, key=lambda s: s.count), loss)
    if evaluations and (run.complete or 2 * evaluations[-1].step >= run.steps):
        yield from _scored("the validation {}", evaluations[-1], loss)
    own = [evaluation for evaluation in evaluations if evaluation.fit == finding.fit]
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


def final_loss(execution: Execution) -> float:
    """The script's own loss at the end, which says only whether it is still a number."""
    run = execution.result.main_run
    training = run.main_training if run else None
    return training.windows[-1].loss if training and training.windows else math.nan
