"""Turns what is wrong on the way to a figure into a lead, by what our own figure says of it."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gradsleuth.messages.phrases import figure as written
from gradsleuth.rules.experiment.results import proven
from gradsleuth.rules.flow.graph import Flow
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, Lead, lead
from gradsleuth.rules.flow.scoring.figures import Figure, figures_of
from gradsleuth.rules.rule import finding
from gradsleuth.source.edits import Edit


@dataclass(frozen=True)
class Flaw:
    node: ast.AST
    # What is wrong with the figure, whose name goes before it.
    message: str
    label: str
    help: str
    likelihood: float
    edits: Sequence[Edit] = ()
    related: tuple[ast.AST, str] | None = None
    # Our own figure rests on the same labels or outputs, and so cannot speak for or against it.
    misleads_us: bool = False


Mechanism = Callable[[Figure], Iterable[Flaw]]


def leads_from(
    flow: Flow, *mechanisms: Mechanism, otherwise: Sequence[Mechanism] = ()
) -> Iterator[Lead]:
    """A flaw that is seen to make little difference to any figure is none.

    Where there is no flaw, the first of `otherwise` that finds one accounts for the figure.
    """
    found: dict[ast.AST, list[tuple[Figure, Flaw]]] = defaultdict(list)
    for figure in figures_of(flow):
        flaws = [flaw for mechanism in mechanisms for flaw in _telling(figure, mechanism)]
        for mechanism in otherwise:
            flaws = flaws or _telling(figure, mechanism)
        # One statement accounts for a figure.
        for flaw in [f for f in flaws if f.likelihood == CERTAIN][:1] or flaws:
            found[flaw.node].append((figure, flaw))
    for cases in found.values():
        yield max((_lead(*case) for case in cases), key=_strength)


def _telling(figure: Figure, mechanism: Mechanism) -> list[Flaw]:
    reading = figure.reading
    return [f for f in mechanism(figure) if f.misleads_us or reading is None or reading.is_clear]


def _strength(one: Lead) -> tuple[float, bool]:
    return one.finding.likelihood, one.finding.proof is not None


def _lead(figure: Figure, flaw: Flaw) -> Lead:
    flow, last = figure.flow, figure.shown[-1]
    reading = None if flaw.misleads_us else figure.reading
    numbers = [value.look.mean for value in figure.shown if value.look.mean is not None]
    seen = f"the script reports {written(numbers[-1])}" if numbers else "the script reports it"
    likelihood = flaw.likelihood
    if reading is not None:
        seen = (
            f"after step {reading.rescored.step:,} the script reports {written(reading.printed)}, "
            f"where the same outputs and labels give {written(reading.ours)}"
        )
        is_sure = likelihood >= LIKELY and figure.is_plain and reading.rescored.is_whole
        likelihood = CERTAIN if is_sure else likelihood
    found = finding(
        "error",
        f"`{figure.name}` {flaw.message}",
        flow.span(flaw.node, flaw.label),
        flow.span(*flaw.related) if flaw.related else None,
        flow.span(last.node, "it is reported here"),
        seen=seen,
        help=flaw.help,
        figure=figure.name,
    )
    if reading is not None and likelihood == CERTAIN:
        both = {"printed": reading.printed, "ours": reading.ours}
        measure = f"our own {figure.name}, where the script reports {written(reading.printed)},"
        found = proven(replace(found, evidence={**found.evidence, **both}), measure, reading.ours)
    return lead(found, likelihood, flaw.edits)
