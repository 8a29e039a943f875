"""Takes a reply apart into diffs and their reasons."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

MAX_REASON = 400
_FENCE = re.compile(r"(?P<indent>[ \t]*)(?P<marks>`{3,}|~{3,})[ \t]*(?P<language>[\w-]*)[^`]*")
_HEADER = re.compile(r"@@|--- \S|\+\+\+ \S")
_LANGUAGES = ("diff", "patch", "udiff")


@dataclass(frozen=True)
class Proposal:
    reason: str
    diff: str


def proposals_in(reply: str) -> Iterator[Proposal]:
    """A block that is never closed is left out: the reply was cut, and so may its edit be."""
    prose: list[str] = []
    block: list[str] = []
    opening = None
    for line in re.split(r"\r\n|\r|\n", reply):
        fence = _FENCE.fullmatch(line)
        if opening is None:
            opening, block = fence, []
            prose += [] if fence else [line]
        elif fence and _closes(fence, opening):
            if opening["language"].lower() in _LANGUAGES or any(map(_HEADER.match, block)):
                yield Proposal(_shortened(" ".join(prose)), "\n".join(block) + "\n")
                prose = []
            opening = None
        else:
            block.append(line.removeprefix(opening["indent"]))


def _closes(fence: re.Match[str], opening: re.Match[str]) -> bool:
    """One that stands further in is a line of context, as from a docstring."""
    is_bare = fence.string.strip() == fence["marks"]
    is_level = len(fence["indent"]) <= len(opening["indent"])
    return is_bare and is_level and fence["marks"].startswith(opening["marks"])


def _shortened(text: str) -> str:
    plain = " ".join(text.split())
    return plain if len(plain) <= MAX_REASON else f"{plain[:MAX_REASON]}..."
