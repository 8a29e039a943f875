"""Reads a unified diff as a language model writes it, and finds each change's place by its text.

Line numbers only break a tie, and counts are ignored, since both are wrong more often than not.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradsleuth.report.places import TAB
from gradsleuth.trace.masking import MASK

_NUMBERS = re.compile(r"@@+ *-?(\d{1,9})(,0\b)?")
_OF_GIT = re.compile(r"diff --git |index [0-9a-f]+\.\.|(old|new|deleted) (file )?mode |\\ No ")
# What the brief puts before a line of code, and its remarks under one.
_GUTTER = re.compile(r" *\d+ +(?:[\d,]+\+?x +)?\|(?: |$)")
_REMARK = re.compile(r" *\| +=")


class Unusable(Exception):
    """Its text says why a diff is not tried."""


@dataclass(frozen=True)
class Piece:
    """One run of removed and added lines, with the old lines around it."""

    # Empty where the diff names none.
    file: str
    # From 0, where the diff says that it is.
    line: int | None
    above: tuple[str, ...]
    removed: tuple[str, ...]
    added: tuple[str, ...]
    below: tuple[str, ...]


def pieces_of(diff: str) -> list[Piece]:
    pieces: list[Piece] = []
    rows: list[tuple[str, str]] = []
    file, start, lines = "", None, diff.split("\n")
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        is_name = line.startswith("--- ") and following.startswith(("+++ ", "@@"))
        if is_name or line.startswith(("+++ ", "@@")):
            pieces += _pieces(file, start, rows)
            numbers, rows = _NUMBERS.match(line), []
            start = int(numbers[1]) - (not numbers[2]) if numbers else None
            if not line.startswith("@@"):
                file = _name(line)
        elif not _OF_GIT.match(line) and not _REMARK.match(line.lstrip("+-")):
            mark, text = (line[0], line[1:]) if line.startswith(("+", "-", " ")) else (" ", line)
            gutter = _GUTTER.match(text)
            rows.append((mark, text[gutter.end() :] if gutter else text))
    return [*pieces, *_pieces(file, start, rows)]


def _name(header: str) -> str:
    name = header[4:].partition("\t")[0].strip().strip('"`')
    if name == "/dev/null":
        raise Unusable("it makes or removes a file, and only edits to a file are tried")
    return name


def _pieces(file: str, start: int | None, rows: Sequence[tuple[str, str]]) -> Iterator[Piece]:
    old, at = tuple(text for mark, text in rows if mark != "+"), 0
    for is_context, group in itertools.groupby(rows, lambda row: row[0] == " "):
        run = list(group)
        gone = tuple(text for mark, text in run if mark != "+")
        if not is_context:
            added = tuple(text for mark, text in run if mark == "+")
            line = None if start is None else start + at
            yield Piece(file, line, old[:at], gone, added, old[at + len(gone) :])
        at += len(gone)


def applied(pieces: Sequence[Piece], lines: Sequence[str]) -> list[str]:
    result, end = list(lines), len(lines)
    placed = [(*_place(piece, lines), piece) for piece in pieces]
    for start, stop, piece in sorted(placed, key=lambda one: one[:2])[::-1]:
        if stop > end:
            raise Unusable("two of its changes are to the same lines")
        result[start:stop], end = _indented(piece, lines, start), start
    return result


def _code(line: str) -> str:
    """Models drop comments and change spaces. A `#` in a string is cut alike on both sides."""
    return "".join(re.sub(r"(^|\s)#.*", "", line).split())


def _is_same(written: str, actual: str) -> bool:
    """The brief shows a secret as a mask, which is all that a reply can repeat."""
    head, mask, rest = written.partition(MASK)
    if not mask:
        return written == actual
    return bool(head) and actual.startswith(head) and actual.endswith(rest.rpartition(MASK)[2])


def _agreeing(written: Sequence[str], actual: Sequence[str]) -> int:
    return len(list(itertools.takewhile(bool, map(_is_same, written, actual))))


def _place(piece: Piece, lines: Sequence[str]) -> tuple[int, int]:
    """The lines that it replaces, from 0 and with an exclusive end."""
    numbers = [number for number, line in enumerate(lines) if _code(line)]
    code = [_code(lines[number]) for number in numbers]
    above, gone, below = (
        list(filter(None, map(_code, part))) for part in (piece.above, piece.removed, piece.below)
    )
    scores: dict[tuple[int, int], int] = {}
    for at in range(len(code) + 1):
        end = at + len(gone)
        if _agreeing(gone, code[at:end]) < len(gone):
            continue
        before = _agreeing(above[::-1], code[max(at - len(above), 0) : at][::-1])
        score = before + _agreeing(below, code[end : end + len(below)])
        if gone:
            scores[numbers[at], numbers[end - 1] + 1] = score
        elif score:
            gap = numbers[at - 1] + 1 if before else numbers[at]
            scores[gap, gap] = score
    if not scores:
        if gone or above or below or piece.line is None:
            lost = next(filter(_code, (*piece.removed, *piece.above[::-1], *piece.below)), "")
            raise Unusable(f"it does not apply: its lines were not found, from `{lost.strip()}` on")
        return (gap := min(max(piece.line, 0), len(lines))), gap
    best = [place for place, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and piece.line is None:
        raise Unusable("it fits in several places, and has no line number")
    return min(best, key=lambda place: abs(place[0] - (piece.line or 0)))


def _indent(line: str) -> int:
    return len(line.expandtabs(TAB)) - len(line.expandtabs(TAB).lstrip())


def _indented(piece: Piece, lines: Sequence[str], start: int) -> list[str]:
    """The added lines, moved as far as the diff's old lines stand from the file's."""
    sides = ((piece.removed, lines[start:]), (piece.above[::-1], lines[:start][::-1]))
    shift = 0
    for written, actual in (*sides, (piece.below, lines[start:])):
        one, other = (next(filter(_code, side), "") for side in (written, actual))
        if one and _is_same(_code(one), _code(other)):
            shift = _indent(other) - _indent(one)
            # A line of context that lacks its leading blank has lost one of its own.
            shift -= shift % 2 if shift > 0 and written is not piece.removed else 0
            break
    has_tabs = any(line.startswith("\t") for line in lines)
    moved = ((max(_indent(line) + shift, 0), line.lstrip()) for line in piece.added)
    return [
        ("\t" * (width // TAB) + " " * (width % TAB) if has_tabs else " " * width) * bool(text)
        + text
        for width, text in moved
    ]
