"""An edit made into text, and the unified diff of it."""

import difflib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gradsleuth.findings import COMMAND_LINE
from gradsleuth.source.edits import CannotEdit, CodeChange, Declined, Edit, SetValue
from gradsleuth.source.project import Project
from gradsleuth.source.settings import told
from gradsleuth.source.tree import File, file_of, parse
from gradsleuth.trace.config_text import values_in

_ESCAPES = {ord("\t"): b"\\t", ord("\n"): b"\\n", ord('"'): b'\\"', ord("\\"): b"\\\\"}


@dataclass(frozen=True)
class Patch:
    description: str
    # The whole new text of each file that it changes, by path.
    texts: Mapping[str, str]
    # The texts from which those were made.
    before: Mapping[str, str] = field(default_factory=dict)
    # Why there is no edit to offer. Then it changes nothing.
    declined: str = ""
    # The old and the new text of words of the command, by their position from its end, as in -1.
    words: Mapping[int, tuple[str, str]] = field(default_factory=dict)

    def after(self, earlier: "Patch") -> "Patch":
        """Both in one."""
        texts, before = {**earlier.texts, **self.texts}, {**self.before, **earlier.before}
        return Patch(self.description, texts, before, words={**earlier.words, **self.words})


def patch_of(edit: Edit, project: Project | None = None) -> Patch:
    """Only a change outside the Python source needs the project."""
    # libcst is slow to import, and `run` never needs it.
    from gradsleuth.source.rewrite import rewrite

    by_file: dict[File, list[CodeChange]] = {}
    outside = Patch("", {})
    for change in edit.changes:
        if isinstance(change, Declined):
            return Patch(edit.description, {}, declined=change.reason)
        if not isinstance(change, SetValue):
            by_file.setdefault(file_of(change.node), []).append(change)
        elif project and (made := _set(change, project, outside)):
            outside = made.after(outside)
        else:
            return Patch(edit.description, {}, declined=told(change.given, change.value).reason)
    texts, before = dict(outside.texts), dict(outside.before)
    for file, changes in by_file.items():
        text = rewrite(file, changes)
        if parse(file.path, text) is None:
            raise CannotEdit("the result is not valid Python")
        if text != file.text:
            texts[file.path], before[file.path] = text, file.text
    if not texts and not outside.words:
        raise CannotEdit("it changes nothing")
    return Patch(edit.description, texts, before, words=outside.words)


def _set(change: SetValue, project: Project, so_far: Patch) -> Patch | None:
    """None if the value is no longer there, or never was in the command that the user typed."""
    given, span = change.given, change.given.span
    if span is None:
        return None
    if span.file == COMMAND_LINE:
        return _reworded(change, project.command)
    text = so_far.texts.get(span.file) or project.text(span.file) or ""
    for one in values_in(span.file, text):
        if (one.key, text[one.start : one.end]) == (given.key_in_file, given.value):
            new = text[: one.start] + change.value + text[one.end :]
            return Patch("", {span.file: new}, {span.file: text})
    return None


def _reworded(change: SetValue, command: Sequence[str]) -> Patch | None:
    lead, old = change.given.lead, change.given.value
    for index in range(-1, -len(command), -1):
        if command[index] == lead + old:
            return Patch("", {}, words={index: (lead + old, lead + change.value)})
        if (f"{command[index - 1]} ", command[index]) == (lead, old):
            return Patch("", {}, words={index: (old, change.value)})
    return None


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
