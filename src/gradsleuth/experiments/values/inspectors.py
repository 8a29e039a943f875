"""Every inspector of live values."""

from gradsleuth.experiments.values.inspector import Inspector

INSPECTORS: tuple[type[Inspector], ...] = ()
