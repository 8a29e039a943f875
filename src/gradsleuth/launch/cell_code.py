"""Turns a cell into Python whose lines have the numbers that the user sees."""

import contextlib
import re
import time
from collections.abc import Iterator

# It runs its body under a name of its own, which would lose the cell and the line.
_TIME = re.compile(r"\s*%%time[ \t]*\n")


def unwrapped(source: str) -> tuple[str, bool]:
    """A cell without its leading `%%time`, and whether it had one."""
    match = _TIME.match(source)
    return (source[match.end() :], True) if match else (source, False)


@contextlib.contextmanager
def timing(asked: bool) -> Iterator[None]:
    started = time.perf_counter()
    yield
    if asked:
        print(f"Wall time: {time.perf_counter() - started:.3g} s")


def lines_above(part: str, cell: str) -> int:
    """How many of a cell's lines precede the end of it that is `part`, blank ones included.

    IPython drops the blank lines at the top, and hands a cell magic only its body.
    """
    return cell.count("\n", 0, max(cell.rfind(part.strip()), 0))
