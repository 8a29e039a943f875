"""Every inspector of live values."""

from gradsleuth.experiments.values.inspector import Inspector
from gradsleuth.experiments.values.rescoring import Rescoring

INSPECTORS: tuple[type[Inspector], ...] = (Rescoring,)
