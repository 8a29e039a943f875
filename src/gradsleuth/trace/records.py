"""Every kind of record. Importing a module here is what makes its records readable."""

from gradsleuth.trace import (
    audit,
    contents,
    examples,
    experiments,
    figures,
    late,
    loop,
    measures,
    models,
    process,
    remedies,
    settings,
    stacks,
    tables,
    values,
)
from gradsleuth.trace.base import Record

_MODULES = (
    audit,
    contents,
    examples,
    figures,
    experiments,
    late,
    loop,
    measures,
    models,
    process,
    remedies,
    settings,
    stacks,
    tables,
    values,
)

RECORDS: tuple[type[Record], ...] = tuple(
    kind
    for module in _MODULES
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Record) and kind.__module__ == module.__name__
)
