"""What a sweep of learning rates says about the rate that a run used."""

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.experiment.results import held_out_skill
from gradsleuth.trace.experiments import RateSweep

# A sweep is short and has no warm-up, so a sound rate can look bad in it. It counts against the
# rate only if the whole real run got less than this share of the way that a short trial did.
OUTDONE = 0.5
# A trial that ends below this skill has outdone nothing.
MIN_SKILL = 0.3
# A rate is too high from one step of the grid on, but too low only from a decade.
TOO_HIGH, TOO_LOW = 3.0, 9.0


def shows_too_high(run: Run, training: Training) -> RateSweep | None:
    sweep = _outdoing(run, training)
    return sweep if sweep and _rate(sweep.current) >= TOO_HIGH * _rate(sweep.high) else None


def shows_too_low(run: Run, training: Training) -> RateSweep | None:
    sweep = _outdoing(run, training) if run.complete else None
    return sweep if sweep and _rate(sweep.low) >= TOO_LOW * _rate(sweep.current) else None


def described(sweep: RateSweep) -> str:
    """As a clause."""
    own = min(sweep.trials, key=lambda trial: abs(trial.rate - _rate(sweep.current)))
    return (
        f"in {sweep.steps} steps from the same weights, a rate of {figure(_rate(sweep.best))} "
        f"reaches a skill of {_best_skill(sweep):.2f} and this one {max(own.skill, 0):.2f}"
    )


def advice(sweep: RateSweep) -> str:
    low, high = figure(_rate(sweep.low)), figure(_rate(sweep.high))
    return f"use a rate of about {low}" if low == high else f"use a rate from {low} to {high}"


def _outdoing(run: Run, training: Training) -> RateSweep | None:
    sweep = next((s for s in run.all(RateSweep) if s.fit == training.id and s.failed), None)
    if sweep is None or _best_skill(sweep) < MIN_SKILL:
        return None
    bar = OUTDONE * _best_skill(sweep)
    return sweep if training.poor(bar) and (held_out_skill(training) or 0.0) < bar else None


def _best_skill(sweep: RateSweep) -> float:
    return max(trial.skill for trial in sweep.trials)


def _rate(rate: float | None) -> float:
    """A sweep that failed has all of its rates."""
    assert rate is not None
    return rate
