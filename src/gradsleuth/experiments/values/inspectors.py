"""Every inspector of live values."""

from gradsleuth.experiments.values.asymmetry import Asymmetry
from gradsleuth.experiments.values.hashing import Hashing
from gradsleuth.experiments.values.inspector import Inspector
from gradsleuth.experiments.values.padding import Padding
from gradsleuth.experiments.values.rescoring import Rescoring
from gradsleuth.experiments.values.tables import Tables
from gradsleuth.experiments.values.wrapping import Wrapping

INSPECTORS: tuple[type[Inspector], ...] = (
    Asymmetry,
    Padding,
    Wrapping,
    Rescoring,
    Tables,
    Hashing,
)
