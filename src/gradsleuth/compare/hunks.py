"""The difference between two versions of the user's files, in pieces that can be taken singly."""

import ast
import codecs
import difflib
import functools
import os
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gradsleuth.findings import Span
from gradsleuth.judge.compared import Part
from gradsleuth.trace.masking import masked

# The files that differ from those on disk, as in `Change.edits`.
Edits = Mapping[str, bytes | None]
# A larger file is data, and is one piece.
MAX_BYTES = 1 << 20
MAX_SHOWN = 12


@dataclass(frozen=True)
class Hunk:
    path: str
    # Lines from 0, with exclusive ends. A file that comes, goes or is no text has neither.
    old: range | None = None
    new: range | None = None


def content(edits: Edits, path: str) -> bytes | None:
    if path in edits:
        return edits[path]
    return Path(path).read_bytes() if os.path.isfile(path) else None


def _lines(data: bytes | None) -> list[bytes] | None:
    if data is None or len(data) > MAX_BYTES or b"\0" in data:
        return None
    return data.removeprefix(codecs.BOM_UTF8).splitlines()


def _opcodes(old: list[bytes], new: list[bytes]) -> list[tuple[str, range, range]]:
    found = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [(kind, range(i, j), range(k, m)) for kind, i, j, k, m in found]


@dataclass(frozen=True)
class Versions:
    old: Edits
    new: Edits

    def lines(self, path: str) -> tuple[list[bytes] | None, list[bytes] | None]:
        return _lines(content(self.old, path)), _lines(content(self.new, path))

    def hunks(self) -> list[Hunk]:
        """Without those that change only a comment or the layout of Python code."""
        paths = sorted({*self.old, *self.new})
        changed = (path for path in paths if content(self.old, path) != content(self.new, path))
        return [hunk for path in changed for hunk in self._of(path) if not self._is_idle(hunk)]

    def _of(self, path: str) -> Iterator[Hunk]:
        old, new = self.lines(path)
        if old is None or new is None:
            yield Hunk(path)
            return
        for kind, was, now in _opcodes(old, new):
            if kind != "equal" and len(was) == len(now):
                # Neighbouring lines, as in a config file, are often changed for unrelated reasons.
                pairs = zip(was, now, strict=True)
                yield from (Hunk(path, range(i, i + 1), range(k, k + 1)) for i, k in pairs)
            elif kind != "equal":
                yield Hunk(path, was, now)

    def _is_idle(self, hunk: Hunk) -> bool:
        if hunk.old is None or not hunk.path.endswith(".py"):
            return False
        plain = _meaning(content(self.old, hunk.path))
        return plain is not None and plain == _meaning(self.with_only([hunk])[hunk.path])

    def with_only(self, hunks: Collection[Hunk]) -> dict[str, bytes | None]:
        """The old version, with these pieces of the new one."""
        edits = dict(self.old)
        for path in {hunk.path for hunk in hunks}:
            old, new = self.lines(path)
            own = [(h.old, h.new) for h in hunks if h.path == path and h.old is not None]
            if old is None or new is None:
                edits[path] = content(self.new, path)
                continue
            for was, now in sorted(
                own, key=lambda pair: (pair[0].start, pair[0].stop), reverse=True
            ):
                assert now is not None
                old[was.start : was.stop] = new[now.start : now.stop]
            edits[path] = b"".join(line + b"\n" for line in old)
        return edits

    def moved(self, path: str, line: int) -> int:
        """Where a line of the old version, from 0, stands in the new, or what took its place."""
        old, new = self.lines(path)
        if old is None or new is None:
            return line
        for kind, was, now in _opcodes(old, new):
            if line in was and kind != "equal" and now:
                close = difflib.get_close_matches(old[line], new[now.start : now.stop], 1, 0)
                return new.index(close[0], now.start)
            if line in was:
                return min(now.start + (line - was.start) * (kind == "equal"), max(len(new) - 1, 0))
        return max(len(new) - 1, 0)

    def part(self, hunk: Hunk, after: Edits) -> Part:
        """For a report: its text, and its first line of code in the files of the "after" side."""
        old, new = self.lines(hunk.path)
        if hunk.old is None or hunk.new is None or old is None or new is None:
            gone = content(self.new, hunk.path) is None
            return Part(f"(the whole file{', which is removed' * gone})", Span(hunk.path, 1))
        rows = [*(b"-" + old[i] for i in hunk.old), *(b"+" + new[k] for k in hunk.new)]
        text = b"\n".join(rows[:MAX_SHOWN] + [b"..."] * (len(rows) > MAX_SHOWN))
        code = (k for k in hunk.new if new[k].strip() and not new[k].lstrip().startswith(b"#"))
        # What was only removed is placed as git places it, on the line that it followed.
        start = hunk.new.start if hunk.new else max(hunk.new.start - 1, 0)
        line = Versions(self.new, after).moved(hunk.path, next(code, start))
        shown = text.decode(errors="replace")
        return Part(
            shown if hunk.path.endswith(".py") else masked(shown), Span(hunk.path, line + 1)
        )


@functools.lru_cache(maxsize=2)
def _meaning(source: bytes | None) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.dump(ast.parse(source or b""))
    except (SyntaxError, ValueError, RecursionError):
        return None
