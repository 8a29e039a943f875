"""The ten questions that an expert asks of a training that does not work."""

import math
from collections.abc import Callable, Iterable

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training
from gradsleuth.findings import Item
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count, figure, listed, percent, shape
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.trace.experiments import GradientCheck, Overfit, RateSweep, Trial
from gradsleuth.trace.measures import Features, LossSample

# Two rates that end a sweep closer than this in skill do equally well.
CLEAR_SKILL = 0.05
# A line passes only if there is a figure behind it. Without one, this says why not.
_Figure = Callable[[Run, Training], str]


class _Missing(Exception):
    pass


def _sample(run: Run) -> LossSample:
    if not (samples := run.all(LossSample)):
        raise _Missing("no loss that gradsleuth knows was seen")
    return samples[-1]


def _targets(run: Run, training: Training) -> str:
    sample = _sample(run)
    target = sample.target
    name = "a loss written by hand" if sample.name == "by hand" else sample.name
    return f"{name} on {target.dtype} targets from {figure(target.low)} to {figure(target.high)}"


def _shapes(run: Run, training: Training) -> str:
    sample = _sample(run)
    return f"outputs {shape(sample.prediction.shape)} against targets {shape(sample.target.shape)}"


def _gradients(run: Run, training: Training) -> str:
    watched = [param for param in training.params if param.trainable and param.looks]
    if not watched:
        raise _Missing("no backward pass was watched closely")
    reached = sum(bool(param.reached) for param in watched)
    text = f"{reached} of {count(len(watched), 'tensor')} get one"
    checked = [c for c in run.all(GradientCheck) if c.fit == training.id and c.errors]
    if checked:
        text += f"; finite differences are within {figure(max(checked[0].errors.values()))}"
        text += f" on {some} of them" if (some := len(checked[0].errors)) < reached else ""
    return text


def _sizes(run: Run, training: Training) -> str:
    for update in reversed(training.updates):
        if sizes := [size for size in update.gradient if size and math.isfinite(size)]:
            return (
                f"{figure(min(sizes))} to {figure(max(sizes))} per tensor (root mean square) "
                f"at step {update.fit_step + 1:,}"
            )
    raise _Missing("no step with a finite gradient was measured")


def _held(run: Run, training: Training) -> str:
    models = {param.model for param in training.params}
    params = [p for p in run.params.values() if p.trainable and p.model in models]
    held = sum(param.id in run.holders for param in params)
    return f"{held} of {count(len(params), 'trainable tensor')} are updated"


def _overfit(run: Run, training: Training) -> str:
    found = next(iter(run.all(Overfit)), None)
    if found is None or found.status == "inconclusive":
        raise _Missing(found.summary if found else "the experiment was not run")
    return found.summary


def _swept(run: Run, larger: bool) -> tuple[RateSweep, Trial, Trial]:
    """The sweep, its trial of the run's own rate, and the best on one side of that."""
    sweep = next(iter(run.all(RateSweep)), None)
    if sweep is None or not sweep.trials or not (current := sweep.current):
        raise _Missing(sweep.summary if sweep else "the experiment was not run")
    own = min(sweep.trials, key=lambda trial: abs(math.log(trial.rate / current)))
    others = [t for t in sweep.trials if t is not own and (t.rate > own.rate) == larger]
    if not others:
        raise _Missing("the sweep tried none")
    return sweep, own, max(others, key=lambda t: -math.inf if math.isnan(t.skill) else t.skill)


def _rate(larger: bool) -> _Figure:
    def describe(run: Run, training: Training) -> str:
        sweep, own, best = _swept(run, larger)
        return (
            f"skill {_skill(best.skill)} at {figure(best.rate)}, against {_skill(own.skill)} at "
            f"{figure(own.rate)}, after {count(sweep.steps, 'step')}"
        )

    return describe


def _skill(value: float) -> str:
    return f"{value:z.2f}" if value > -1 else "below -1"


def _scale(run: Run, training: Training) -> str:
    if not (features := [found for found in run.all(Features) if found.sizes]):
        raise _Missing("no floating-point data was seen to enter a weighted layer")
    worst = max(features, key=lambda found: max(found.sizes))
    return (
        f"the largest feature has size {figure(max(worst.sizes))}, "
        f"and the typical spread is {figure(worst.typical_spread)}"
    )


def _gap(run: Run, training: Training) -> str:
    curve, last = training.curve, training.last_validation
    if curve is None or last is None:
        raise _Missing(training.unsupervised or "no late validation on held-out rows was seen")
    if last.error is not None and curve.final_error is not None:
        return (
            f"{percent(curve.final_error)} wrong in training, {percent(last.error)} in validation"
        )
    if last.loss is None:
        raise _Missing("the validation could not be scored like the training")
    return f"loss {figure(curve.final_loss)} in training, {figure(last.loss)} in validation"


# A rule names the line that it fails.
LINES: dict[str, _Figure] = {
    "loss and target format": _targets,
    "outputs and shapes": _shapes,
    "gradients exist": _gradients,
    "gradient sizes": _sizes,
    "optimizer's parameters": _held,
    "overfits a small batch": _overfit,
    "a smaller rate": _rate(larger=False),
    "a larger rate": _rate(larger=True),
    "input scale": _scale,
    "training against validation": _gap,
}


_RATES = ("a smaller rate", "a larger rate")


def checklist(result: Result) -> tuple[Item, ...]:
    alarms = [f for f in result.findings if f.severity != "note"]
    faults = [rule for finding in alarms for rule in (finding.rule, *finding.explains)]
    # Steps that another fault has made too large or too small say nothing against the rate.
    causes = {finding.rule for finding in alarms}
    faults = [f for f in faults if f in causes or catalogue()[f].checklist not in _RATES]
    return tuple(
        _item(result, name, describe, [f for f in faults if catalogue()[f].checklist == name])
        for name, describe in LINES.items()
    )


def _item(result: Result, name: str, describe: _Figure, faults: Iterable[str]) -> Item:
    run, failed = result.main_run, listed(faults)
    try:
        if run is None or run.main_training is None:
            raise _Missing("no training was seen")
        text = describe(run, run.main_training)
    except _Missing as why:
        return Item(name, "failed", failed) if failed else Item(name, "skipped", str(why))
    if failed and name in _RATES:
        _, at_own, best = _swept(run, larger=name == _RATES[1])
        if best.skill < at_own.skill + CLEAR_SKILL:
            # A sweep clears its gradients, and is over before a late blow-up.
            doubt = f"the whole run suggests {failed}, and this short sweep does not"
            return Item(name, "skipped", f"{text}; not judged: {doubt}")
    if failed:
        return Item(name, "failed", f"{failed}: {text}")
    if describe is _overfit and run.all(Overfit)[0].failed:
        return Item(name, "failed", text)
    if name in _RATES and not (sweep := run.all(RateSweep)[0]).all_weights:
        return Item(name, "skipped", f"{text}; not judged: {sweep.summary}")
    own = [check for rule, check in result.checks.items() if catalogue()[rule].checklist == name]
    if name in _RATES and any(check.status == "failed" for check in own):
        is_noted = any(catalogue()[f.rule].checklist == name for f in result.findings)
        doubt = "it may be mere tuning" if is_noted else "another fault upsets the steps"
        return Item(name, "skipped", f"{text}; not judged: {doubt}")
    # A sweep can clear the rate of a run that is too short for the rules.
    is_swept = name in _RATES and run.all(RateSweep)[0].passed
    if not is_swept and all(check.status == "skipped" for check in own):
        return Item(name, "skipped", f"{text}; not judged: {own[0].reason}")
    return Item(name, "passed", text)
