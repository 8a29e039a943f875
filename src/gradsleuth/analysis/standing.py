"""How much room a run has to be better, which decides how hard a cause is looked for."""

from typing import Literal

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training, validation_skill

# "lost" is no better than a constant, or worse than a cheap learner.
Standing = Literal["lost", "poor", "fair", "excellent", "unknown"]
# The share of a constant prediction's error that remains. Below the first no gain could be proven,
# and above the second there is room for one far beyond any tuning.
EXCELLENT, POOR, LOST = 0.03, 0.25, 0.9
# A run is on its way beyond this skill, if its last quarter took this share off the loss.
UNDER_WAY, FALLING_FAST = 0.5, 0.2


def standing_of(run: Run) -> Standing:
    training = run.final_training
    if training is None:
        return "unknown"
    is_beaten = training.loses_to_reference and not _is_on_its_way(training)
    if training.ruined or training.at_chance or is_beaten:
        return "lost"
    last = training.last_validation
    if last is None or (skill := validation_skill(last)) is None:
        # A training loss can fall on the wrong task.
        return "unknown"
    if last.error is None:
        return by_remaining(1 - skill)
    blind = 1 - max(last.labels) / sum(last.labels) if any(last.labels) else 0.5
    return by_remaining(last.error / blind if blind else 0.0)


def _is_on_its_way(training: Training) -> bool:
    """It was only stopped early. Any edit that speeds it up would pass for a repair."""
    return (training.skill or 0) > UNDER_WAY and training.was_falling(training.steps, FALLING_FAST)


def by_remaining(share: float) -> Standing:
    if not share < LOST:
        return "lost"
    return "poor" if share > POOR else "fair" if share > EXCELLENT else "excellent"
