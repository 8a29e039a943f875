"""Takes what an execution left out of its shadow, under the user's own paths."""

import contextlib
import os
from pathlib import Path

import msgspec

from gradsleuth.analysis.folder import Traces
from gradsleuth.sandbox.shadow import Shadow
from gradsleuth.trace.base import mapped
from gradsleuth.trace.file import SUFFIX, Reader, TraceError, Writer
from gradsleuth.trace.late import KEPT_SUFFIX

# The end of each stream is kept: a script's last figures, or its traceback.
TAIL_BYTES = 16 * 1024


def rescue_traces(shadow: Shadow, folder: Path) -> Traces:
    """Copy them and the kept steps to a folder that outlasts the shadow, and read them."""
    for trace in shadow.run.glob(f"*{SUFFIX}"):
        _copy_trace(trace, folder / trace.name, shadow)
    for step in shadow.run.glob(f"*{KEPT_SUFFIX}"):
        step.replace(folder / step.name)
    traces = Traces(folder)
    traces.read()
    return traces


def tail(path: Path, shadow: Shadow) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
        return shadow.user_bytes(file.read()).decode(errors="replace")


def _copy_trace(source: Path, destination: Path, shadow: Shadow) -> None:
    """Copy a trace, with the user's paths in place of the shadow's."""
    records, mark = [], os.fsencode(os.path.basename(os.path.dirname(shadow.root)))
    with contextlib.suppress(TraceError):  # A process that we killed may have been writing.
        for record in Reader(source).read():
            named = mark in msgspec.msgpack.encode(record)
            records.append(mapped(record, str, shadow.user_text) if named else record)
    Writer(destination).write(records)
