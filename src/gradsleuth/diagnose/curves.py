"""The two learning curves behind a verdict, kept so that a report can draw them."""

from gradsleuth.analysis.training import Training
from gradsleuth.findings import Curves, Finding, Points
from gradsleuth.judge.result import Result


def curves_of(finding: Finding | None, before: Result, after: Result) -> Curves | None:
    """By error rate where both runs have one, since a remedy may change what the loss means."""
    old, new = (_training(result, finding) for result in (before, after))
    if new is None:
        return None
    if _errors(new) and (old is None or _errors(old)):
        return Curves("error rate", _errors(old), _errors(new))
    return Curves("loss", _losses(old), _losses(new))


def _training(result: Result, finding: Finding | None) -> Training | None:
    run = result.main_run
    return run.training(finding.fit if finding else None) or run.main_training if run else None


def _errors(training: Training | None) -> Points:
    if training is None or training.curve is None:
        return ()
    scores = training.curve.scores
    return tuple((training.step_of(s.fit_step) + 1, s.error) for s in scores if s.error is not None)


def _losses(training: Training | None) -> Points:
    return tuple((w.step + w.steps, w.loss) for w in training.windows) if training else ()
