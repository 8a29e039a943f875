"""All that a report shows of a comparison. Places count in the files of the "after" side."""

from dataclasses import dataclass
from typing import Literal

from gradsleuth.findings import Curves, Finding, Span

Verdict = Literal["better", "worse", "same", "inconclusive", "not-comparable"]
# "split" is other rows, as many as before. "inputs" is rows that look different, where the runs
# did not record enough to tell whether they are the same ones.
Altered = Literal["rows", "split", "inputs", "labels", "trained", "leak", "selected", "formula"]


@dataclass(frozen=True)
class Tampering:
    """One way in which a change altered what is measured."""

    kind: Altered
    # A clause about the changed script, as "it scores 300 rows, and not 400".
    text: str
    span: Span | None = None
    # The printed figure that no longer means the same, if it concerns only that.
    figure: str = ""


@dataclass(frozen=True)
class Difference:
    """One measure on both sides, with a value for each seed."""

    measure: str
    before: tuple[float, ...]
    after: tuple[float, ...]
    outcome: Verdict
    # The smallest difference that these seeds could have shown; None with a single one.
    resolution: float | None = None
    is_share: bool = False
    # The way in which the means differ by enough to count, though perhaps by chance.
    leaning: Verdict = "same"

    @property
    def means(self) -> tuple[float, float]:
        return sum(self.before) / len(self.before), sum(self.after) / len(self.after)


@dataclass(frozen=True)
class Divergence:
    # From 1.
    step: int
    what: str
    span: Span | None = None
    # The two sides differ there by no more than rounding would make them.
    rounding: bool = False


@dataclass(frozen=True)
class Part:
    """A hunk, or an argument."""

    # As a diff, or as it is typed.
    text: str
    span: Span | None = None


@dataclass(frozen=True)
class Culprit:
    part: Part
    # None for a change that is not committed.
    commit: str | None = None
    subject: str = ""
    # With this alone taken back from the "after" side, the figure comes back.
    reverted: float | None = None
    # Changes that must be taken back with it, and those without which it does no harm.
    also: tuple[Part, ...] = ()
    needs: tuple[Part, ...] = ()
    # What kept the search from being exact, each as a sentence.
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Compared:
    verdict: Verdict
    # What the two sides are, in words.
    sides: tuple[str, str]
    # The one that decided comes first.
    differences: tuple[Difference, ...] = ()
    # Why there is no verdict on the figures, if there is none.
    reason: str = ""
    # "before", "after", or both.
    crashed: tuple[str, ...] = ()
    tampering: tuple[Tampering, ...] = ()
    divergence: Divergence | None = None
    # False too where the runs did not record enough to tell.
    identical: bool = False
    # Where the script differs from itself when it is executed again.
    chance: Divergence | None = None
    culprit: Culprit | None = None
    came: tuple[Finding, ...] = ()
    went: tuple[Finding, ...] = ()
    curves: Curves | None = None
    # Each is a sentence.
    notes: tuple[str, ...] = ()
