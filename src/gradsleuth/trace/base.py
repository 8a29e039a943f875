"""What all records share.

A record's class name is its tag in the file, so renaming one is a change of format. Adding a
record, or a field with a default, is not: readers skip what they do not know.

Fields named `site` or `*_site` hold a `Site.id`, and 0 where no line of the user's is known.
Fields named `step` count weight updates over the whole process; `fit_step` counts one optimizer's.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import msgspec

FORMAT = 1
Some = TypeVar("Some")
# Checked as it is read.
Count = Annotated[int, msgspec.Meta(ge=0)]


class Record(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """One entry of a trace."""


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """A value inside a record."""


def mapped(value: Any, kind: type[Some], change: Callable[[Some], Some]) -> Any:
    """A record, with each value of one kind changed, however deep it lies."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        changed = {name: mapped(field, kind, change) for name, field in fields.items()}
        return msgspec.structs.replace(value, **changed)
    if isinstance(value, tuple):
        return tuple(mapped(item, kind, change) for item in value)
    return value
