"""Tells a training with fixed, known targets from one whose loss means something else."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from gradsleuth.analysis.training import OWN_LOSS, Training
from gradsleuth.trace.loop import Cycle, Objective, Pass, Traversal
from gradsleuth.trace.measures import Evaluation

if TYPE_CHECKING:
    from gradsleuth.analysis.run import Run

# The probe records this many in a row before it begins to leave some out.
FIRST_BURSTS = 5


def why_unsupervised(run: Run, training: Training, others: list[Training]) -> str:
    """Why its skill says nothing of how well it went. Empty if it does."""
    if any(objective.moving_targets for objective, _ in _objectives(run, training)):
        return "the targets come from a model"
    if any(_take_turns(run, training, o) and not _independent(run, training, o) for o in others):
        return "two optimizers take turns, as in a GAN"
    if _collects_its_data(run, training):
        return "the model collects its own data, as in reinforcement learning"
    return OWN_LOSS if _has_own_loss(run, training) else ""


def _backward_sites(run: Run, training: Training) -> set[int]:
    return {s.event.backward_site for s in run.events(Cycle) if s.event.fit == training.id}


def _objectives(run: Run, training: Training) -> list[tuple[Objective, int]]:
    sites = _backward_sites(run, training)
    return [(seen.event, seen.count) for seen in run.events(Objective) if seen.event.site in sites]


def _has_own_loss(run: Run, training: Training) -> bool:
    objectives = _objectives(run, training)
    own = sum(times for objective, times in objectives if objective.other_terms)
    return 2 * own > sum(times for _, times in objectives)


def _take_turns(run: Run, one: Training, other: Training) -> bool:
    shared = _backward_sites(run, one) & _backward_sites(run, other)
    return one.overlaps(other) and not shared


def _independent(run: Run, *pair: Training) -> bool:
    """Whether each has a supervised loss, which passes through none of the other's models."""
    first, second = (
        {seen.event.model for seen in run.events(Traversal) if seen.event.fit == training.id}
        for training in pair
    )
    plain = all(training.curves and not _has_own_loss(run, training) for training in pair)
    return plain and bool(first and second) and first.isdisjoint(second)


def _collects_its_data(run: Run, training: Training) -> bool:
    """Whether it runs about as often as it learns, on rows that are never scored."""
    of_tokens = training.inputs is not None and "int" in training.inputs.summary.dtype
    predicts_tokens = of_tokens and any(curve.kind == "classes" for curve in training.curves)
    # An agent may put its rollouts into a loader, but it has a loss of its own.
    plain = (run.loaders or predicts_tokens) and not _has_own_loss(run, training)
    if plain or training.validations:
        return False
    by_site = defaultdict(list)
    # What it does once it is trained, as a teacher for one, brings it no data.
    for evaluation in (e for e in training.evaluations if e.step <= training.optimizer.last_step):
        by_site[evaluation.site].append(evaluation)
    passes = [seen for seen in run.events(Pass) if seen.first < training.optimizer.last_step]
    early = {seen.event.site for seen in passes if seen.first <= training.optimizer.first_step}
    acting = {site for site, own in by_site.items() if _acts(own, site in early)}
    rollouts = sum(seen.count for seen in passes if seen.event.site in acting)
    paced = sum(_at_first_pace(by_site[site]) for site in acting)
    return 2 * max(rollouts, paced) >= training.steps > 0


def _at_first_pace(passes: list[Evaluation]) -> float:
    """An estimate of one line's passes, since a long run has only some of its bursts counted."""
    *earlier, last = passes[:FIRST_BURSTS]
    span = last.step - passes[0].step
    pace = sum(evaluation.batches for evaluation in earlier) / span if span else 0.0
    return pace * (passes[-1].step - passes[0].step)


def _acts(passes: list[Evaluation], before_training: bool) -> bool:
    """Whether the passes from one line may be those of an agent."""
    uses = {evaluation.use for evaluation in passes}
    if uses & {"scored", "trained on"}:
        return False
    # A policy that samples its actions has to act before it can learn. Generated text comes later.
    if "sampled" in uses and not before_training:
        return False
    one_input = len({evaluation.first_input for evaluation in passes}) == 1
    return not (one_input and all(evaluation.batches == 1 for evaluation in passes))
