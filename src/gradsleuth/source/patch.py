"""An edit made into text, and the unified diff of it."""

import difflib
import io
from collections.abc import Mapping
from dataclasses import dataclass, field

from gradsleuth.source.edits import CannotEdit, CodeChange, Declined, Edit
from gradsleuth.source.tree import File, file_of, parse

_ESCAPES = {ord("\t"): b"\\t", ord("\n"): b"\\n", ord('"'): b'\\"', ord("\\"): b"\\\\"}


@dataclass(frozen=True)
class Patch:
    description: str
    # The whole new text of each file that it changes, by path.
    texts: Mapping[str, str]
    # The texts from which those were made.
    before: Mapping[str, str] = field(default_factory=dict)
    # Why it is not to be offered, even if a trial bears it out. Then it may change no file.
    declined: str = ""


def patch_of(edit: Edit) -> Patch:
    # libcst is slow to import, and `run` never needs it.
    from gradsleuth.source.rewrite import rewrite

    by_file: dict[File, list[CodeChange]] = {}
    texts, before = {}, {}
    for change in edit.changes:
        if isinstance(change, Declined):
            if (config := change.for_trial) is not None:
                texts[config.path], before[config.path] = config.new, config.old
            return Patch(edit.description, texts, before, change.reason)
        by_file.setdefault(file_of(change.node), []).append(change)
    for file, changes in by_file.items():
        text = rewrite(file, changes)
        if parse(file.path, text) is None:
            raise CannotEdit("the result is not valid Python")
        if text != file.text:
            texts[file.path], before[file.path] = text, file.text
    if not texts:
        raise CannotEdit("it changes nothing")
    return Patch(edit.description, texts, before)


def unified_diff(name: bytes, old: bytes, new: bytes) -> bytes:
    """In the file's own bytes, since `git apply` compares those."""
    lines = difflib.diff_bytes(
        difflib.unified_diff,
        io.BytesIO(old).readlines(),
        io.BytesIO(new).readlines(),
        _label(b"a/" + name),
        _label(b"b/" + name),
    )
    unfinished = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + unfinished for line in lines)


def _label(name: bytes) -> bytes:
    if any(byte in _ESCAPES or byte < 0x20 for byte in name):
        plain = (b"\\%03o" % byte if byte < 0x20 else bytes([byte]) for byte in name)
        return b'"' + b"".join(map(_ESCAPES.get, name, plain)) + b'"'
    # The tab tells where a name with spaces ends.
    return name + b"\t" if b" " in name else name
