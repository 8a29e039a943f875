"""Two searches, each by a test that may give no answer, as a version that does not run."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

Some = TypeVar("Some")


def first_bad(count: int, is_bad: Callable[[int], bool | None]) -> tuple[int, int]:
    """The last good one and the first bad one. The ends are known. Any between gave no answer."""
    good, bad, skipped = 0, count - 1, set[int]()
    while open_ := [index for index in range(good + 1, bad) if index not in skipped]:
        middle = min(open_, key=lambda index: abs(2 * index - good - bad))
        match is_bad(middle):
            case None:
                skipped.add(middle)
            case True:
                bad = middle
            case False:
                good = middle
    return good, bad


def fewest(items: Sequence[Some], suffices: Callable[[Sequence[Some]], bool]) -> list[Some]:
    """Some of the items that suffice, none of which can be left out. All of them do suffice.

    This is Zeller's delta debugging.
    """
    found, pieces = list(items), 2
    while len(found) > 1:
        pieces = min(pieces, len(found))
        cuts = [len(found) * piece // pieces for piece in range(pieces + 1)]
        spans = list(itertools.pairwise(cuts))
        parts = [(found[start:end], 2) for start, end in spans]
        rests = [(found[:start] + found[end:], max(pieces - 1, 2)) for start, end in spans]
        smaller = next((one for one in parts + rests * (pieces > 2) if suffices(one[0])), None)
        if smaller is not None:
            found, pieces = smaller
        elif pieces == len(found):
            break
        else:
            pieces *= 2
    return found
