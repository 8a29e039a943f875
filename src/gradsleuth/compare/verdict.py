"""From the figures of some seeds, and from what was altered, to one word."""

from collections.abc import Sequence

from gradsleuth.compare.measures import is_printed, judges, measured, rows_scored
from gradsleuth.compare.noise import difference
from gradsleuth.judge.compared import Difference, Tampering, Verdict
from gradsleuth.rerun.comparison import Pair

_DECIDED = ("better", "worse")


def differences(
    pairs: Sequence[Pair], altered: Sequence[Tampering], *, is_last: bool
) -> list[Difference]:
    each, rows = [measured(pair, pairs[0][0]) for pair in pairs], rows_scored(pairs[0])
    other_rows = any(one.kind in ("rows", "split") for one in altered)
    return [
        difference(name, series, rows, is_last=is_last, other_rows=other_rows)
        for name in judges(pairs[0])
        for series in [[found[name] for found in each if name in found]]
    ]


def outcome_of(found: Sequence[Difference]) -> Verdict:
    """The script's own figure says what its author is after, so it wins where the two disagree."""
    for own in (True, False):
        ways = {d.outcome for d in found if is_printed(d.measure) == own and d.outcome in _DECIDED}
        leanings = {
            d.leaning for d in found if is_printed(d.measure) and d.outcome == "inconclusive"
        }
        if len(ways) == 1 and (own or leanings <= {"same", *ways}):
            return ways.pop()
    return "same" if found and all(one.outcome == "same" for one in found) else "inconclusive"


def verdict_of(outcome: Verdict, altered: Sequence[Tampering], reseeded: bool) -> Verdict:
    """A loss counts whatever was altered. A new seed for all may draw other rows, as ours do."""
    kinds = {one.kind for one in altered} - {"inputs"}
    if not kinds or outcome == "worse" or (outcome == "same" and reseeded and kinds == {"split"}):
        return outcome
    return "not-comparable"


def ranked(found: Sequence[Difference], outcome: Verdict) -> tuple[Difference, ...]:
    return tuple(sorted(found, key=lambda one: one.outcome != outcome))
