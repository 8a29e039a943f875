"""Makes a git history of a case: its fault is one hunk among harmless ones, in one commit."""

import ast
import difflib
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

COMMITS = 12
# Harmless hunks in the commit that brings the fault.
BESIDE_THE_FAULT = 3
_HARMLESS = (
    "# Checked against the notes of run {n}.",
    "VERSION_{n} = '1.{n}'",
    "def describe_{n}(values):\n    return f'{{len(values)}} rows'",
    "print('stage {n}')",
    "import os as os_{n}",
    "LIMITS_{n} = dict(low=0, high={n})",
)


@dataclass(frozen=True)
class History:
    first: str
    faulty: str
    # For each line of the faulty script, from 1, where it stands in the last commit.
    lines: dict[int, int]


def _git(folder: Path, *words: str) -> str:
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
    return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True).strip()


def _places(fixed: str, broken: str) -> list[tuple[int, int]]:
    """The top-level statements that begin alike in both scripts, by their lines from 0."""
    starts = [
        {min(n.lineno for n in ast.walk(node) if hasattr(n, "lineno")) - 1 for node in body}
        for body in (ast.parse(source).body for source in (fixed, broken))
    ]
    matcher = difflib.SequenceMatcher(None, fixed.splitlines(), broken.splitlines(), False)
    same = ((a + k, b + k) for a, b, size in matcher.get_matching_blocks() for k in range(1, size))
    return [(old, new) for old, new in same if old in starts[0] and new in starts[1]]


def plant(folder: Path, fixed: str, broken: str, rng: random.Random) -> History:
    """One harmless commit does not run, and the next mends it."""
    places, added = _places(fixed, broken), list[tuple[tuple[int, int], str]]()
    faulty = rng.randrange(1, COMMITS + 1)
    crashing = rng.choice([number for number in range(1, COMMITS) if number != faulty])
    hashes, lines = [], {}
    _git(folder, "init", "-q")
    for number in range(COMMITS + 1):
        for _ in range(BESIDE_THE_FAULT if number == faulty else rng.randint(1, 2) * (number > 0)):
            added.append((rng.choice(places), rng.choice(_HARMLESS).format(n=len(added))))
        is_broken, text = number >= faulty, []
        for index, line in enumerate((broken if is_broken else fixed).splitlines()):
            text += (row for at, new in added if at[is_broken] == index for row in new.split("\n"))
            text.append(line)
            lines[index + 1] = len(text)
        text += ["print(not_defined_yet)"] * (number == crashing)
        (folder / "train.py").write_text("\n".join(text) + "\n")
        _git(folder, "add", "train.py")
        _git(folder, "commit", "-q", "-m", f"Change {number}")
        hashes.append(_git(folder, "rev-parse", "HEAD"))
    return History(hashes[0], hashes[faulty], lines)
