"""How the rules of this family read what the experiments found."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath
from typing import TypeVar

from gradsleuth.analysis.run import Run
from gradsleuth.analysis.training import Training, validation_skill
from gradsleuth.findings import Finding, Proof, Span
from gradsleuth.rules.rule import NotChecked, Subject
from gradsleuth.source.code import Code
from gradsleuth.trace.experiments import Place, Result

SomeResult = TypeVar("SomeResult", bound=Result)


def recorded(
    run: Run, kind: type[SomeResult], wanted: Callable[[SomeResult], bool] = lambda _: True
) -> list[SomeResult]:
    results = [result for result in run.all(kind) if wanted(result)]
    if results:
        return results
    raise NotChecked("it needs `gradsleuth diagnose`")


def experiments(kind: type[Result], test: str = "") -> Subject:
    """The subject of a rule that reads one kind of experiment: those that came to an answer."""

    def settled(run: Run) -> list[Result]:
        results = recorded(run, kind, lambda result: getattr(result, "test", "") == test)
        return [result for result in results if result.passed or result.failed]

    return settled


def failures(
    run: Run, kind: type[SomeResult], wanted: Callable[[SomeResult], bool] = lambda _: True
) -> list[SomeResult]:
    """Those that failed. If none did and one was inconclusive, the rule has not passed."""
    results = recorded(run, kind, wanted)
    failed = [result for result in results if result.failed]
    doubt = next((result for result in results if not result.passed), None)
    if doubt is not None and not failed:
        raise undecided(run, doubt)
    return failed


def undecided(run: Run, result: Result) -> NotChecked:
    site = run.sites.get(result.place.site) if result.place else None
    where = f" ({PurePath(site.file).name}:{site.line})" if site else ""
    return NotChecked(result.summary + where)


def at(code: Code, place: Place | None, label: str = "") -> Span | None:
    return code.at(place.site, label) if place else None


def proven(finding: Finding, measure: str, value: float) -> Finding:
    return replace(finding, verdict="confirmed", proof=Proof(measure, value=value))


def held_out_skill(training: Training) -> float | None:
    """The best of any validation: labels that were ever predicted well are not meaningless."""
    skills = (validation_skill(evaluation) for evaluation in training.validations)
    return max((skill for skill in skills if skill is not None and skill == skill), default=None)
