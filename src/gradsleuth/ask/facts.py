"""What an edit has put right, apart from any score. Each proof is a clause about the edit."""

from collections.abc import Iterator
from dataclasses import replace

from gradsleuth.diagnose.acceptance import is_gone
from gradsleuth.findings import Finding, Proof
from gradsleuth.judge.apply import judge
from gradsleuth.judge.config import Config
from gradsleuth.judge.result import Result
from gradsleuth.messages.metric_names import formula_of
from gradsleuth.messages.printed import Printed
from gradsleuth.rerun.comparison import Pair, is_clear_gain
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.fairness.answers import leaked, told_in
from gradsleuth.rerun.fairness.formula import ROUNDING
from gradsleuth.rerun.fairness.rows import is_redrawn, rows_changed
from gradsleuth.rerun.fairness.scored import Side, sides_of
from gradsleuth.rerun.fairness.training import trained_on
from gradsleuth.rerun.figures import OWN, as_figure, printed_by
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.flow.leads import POSSIBLE
from gradsleuth.trace.audit import Fingerprints, Scored

# A split by groups moves the number of held-out labels by less.
FEWER = 0.9
# Other numbers for the same classes move their spread by less.
NARROWER = 0.6


def by_every_rule(execution: Execution, config: Config) -> Execution:
    """What the user has chosen not to be shown is still a defence, and still a proof."""
    everything = Config(groups=config.groups, time=config.time)
    if replace(config, fail_on=None, metric=None) == everything:
        return execution
    judged = judge(execution.result.runs, everything)
    parts = replace(execution.result, findings=judged.findings, leads=judged.leads)
    return replace(execution, result=replace(parts, checks=judged.checks))


def mended(before: Result, after: Result) -> list[Finding]:
    """The alarms and fair suspicions that are gone, and not because their rule went blind."""
    return [
        finding
        for finding in (*before.findings, *before.leads)
        if finding.likelihood >= POSSIBLE and (finding.severity != "note" or finding.likelihood < 1)
        for check in [after.checks[finding.rule]]
        if is_gone(finding, before, after)
        and (check.status != "skipped" or not check.applies or finding.likelihood < 1)
    ]


def is_of_the_figure(finding: Finding) -> bool:
    """Such a rule also falls silent where another training makes the flaw matter less."""
    rule = catalogue()[finding.rule]
    return "rescoring" in rule.needs or rule.family == "outcome"


def trains_alike(pair: Pair) -> bool:
    old, new = (run.all(Fingerprints) if (run := s.result.main_run) else [] for s in pair)
    return bool(old) and old == new


def is_easier(pair: Pair) -> bool:
    """Whether the held-out labels are now fewer, more alike, or made of the model's own outputs."""
    if (both := sides_of(*pair)) is None:
        return False
    old, new = (side.scored.labels if side.scored else None for side in both)
    if old is None:
        return both[1].rows < FEWER * both[0].rows
    if new is None:  # The probe takes nothing that comes of an output for a label.
        return True
    return new.count < FEWER * old.count or new.spread < NARROWER * old.spread


def has_labels_along_rows(pair: Pair) -> bool:
    """As a sequence has. True too where no labels were seen."""
    both = sides_of(*pair)
    scored = both[1].scored if both else None
    return not (both and scored and scored.labels) or scored.labels.count > both[1].rows


def leaks_ended(pair: Pair) -> Iterator[str]:
    """The cheats that taking the edit back would be."""
    if (both := sides_of(pair[1], pair[0])) is None:
        return
    yield from (one.text for one in trained_on(*both))
    if not list(rows_changed(*both)) and not is_redrawn(*both):
        yield from (one.text for one in leaked(*both, told_in(both[1], both[0])))


def agrees_with_ours(pair: Pair, name: str) -> bool:
    """Whether that printed figure is, with the edit, what we make of the held-out outputs."""
    both, printed = sides_of(*pair), _printed(pair[1]).get(name)
    return both is not None and printed is not None and _is_ours(name, printed, both[1])


def figures_mended(pair: Pair) -> Iterator[Proof]:
    """The printed figures that were far from ours for the same outputs, and now are ours."""
    both = sides_of(*pair)
    one, other = (both[0].scored, both[1].scored) if both else (None, None)
    if not (both and one and other and one.outputs == other.outputs and one.labels == other.labels):
        return
    new = _printed(pair[1])
    for name, old in _printed(pair[0]).items():
        if agrees_with_ours(pair, name) and not _is_any_of_ours(name, old, both[0]):
            was, now = as_figure(old), as_figure(new[name])
            if is_clear_gain(was, now) or is_clear_gain(now, was):
                yield Proof(OWN + name, was.value, now.value)


def _printed(execution: Execution) -> dict[str, Printed]:
    return printed_by(execution, same_loss=False) | printed_by(execution)


def _is_near(printed: Printed, values: tuple[float, ...]) -> bool:
    bound = printed.unit / 2 + ROUNDING * abs(printed.value)
    return any(abs(scale * one - printed.value) <= bound for one in values for scale in (1, 100))


def _is_ours(name: str, printed: Printed, side: Side) -> bool:
    return side.scored is not None and _is_near(
        printed, side.scored.pooled.get(formula_of(name), ())
    )


def _is_any_of_ours(name: str, printed: Printed, side: Side) -> bool:
    """A distance may be in the data's own units, and then nothing says that it is wrong."""
    formula = formula_of(name)
    return formula in ("mae", "mse", "rmse") or any(
        _is_near(printed, scored.pooled.get(formula, ())) for scored in side.run.all(Scored)
    )
