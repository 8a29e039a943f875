"""Decides from what a script prints, with no tool attached, whether a mutant of it counts."""

import math
import re

from mutation.execution import Outcome
from mutation.mistakes import Mistake

# Well beyond what another seed does to the figures that the correct scripts print.
SCORE_DROP = 0.1
LOSS_FACTOR = 2
_NUMBER = r" (-?[\d.]+(?:e[-+]\d+)?|nan|inf)"
_SCORE = re.compile(r"(?:acc|f1|r2|iou|reward)" + _NUMBER)
_LOSS = re.compile(r"(?:loss|mse|nll)" + _NUMBER)


def counts(mistake: Mistake, original: Outcome, mutant: Outcome) -> bool:
    if mutant.crash:
        return bool(mistake.crash and re.search(mistake.crash, mutant.crash))
    if mistake.needs_harm:
        return plainly_worse(original.stdout, mutant.stdout)
    return mutant.stdout != original.stdout


def plainly_worse(before: str, after: str) -> bool:
    """Judged by the last score on the last line, or by its last loss if it has no score."""
    for pattern in (_SCORE, _LOSS):
        old, new = (pattern.findall(text.rstrip().rpartition("\n")[2]) for text in (before, after))
        if old and new:
            was, now = float(old[-1]), float(new[-1])
            worse = now < was - SCORE_DROP if pattern is _SCORE else now > was * LOSS_FACTOR
            return worse or not math.isfinite(now)
    return False
