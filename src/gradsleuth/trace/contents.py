"""What live values showed of their contents, beyond what a `Look` tells."""

import re
from typing import Literal

from gradsleuth.trace.base import Record

_PREDICTION = re.compile(r"pred|hat|logit|output|^out$|estimate|forecast|recon|^probs?$|score")
_TRUTH = re.compile(r"target|true|truth|label|actual|observed|gold|^gt$|^y$")


class Padded(Record, frozen=True):
    """Its rows end in runs of one value, of several lengths."""

    value: int
    fill: float
    share: float
    # The axis that is padded. The other of the first two holds the rows.
    axis: int = 1


class Wrapped(Record, frozen=True):
    """Integer arithmetic whose result differs from that in a wider type."""

    value: int
    share: float


class Asymmetric(Record, frozen=True):
    """A loss of the user's gave these two figures, with its arguments as given and exchanged."""

    value: int
    given: float
    exchanged: float


def role_of(name: str) -> Literal["prediction", "truth"] | None:
    """What a parameter's name says that it is for."""
    if _PREDICTION.search(name.lower()):
        return "prediction"
    return "truth" if _TRUTH.search(name.lower()) else None
