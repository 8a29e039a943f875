"""Makes every mutant and rewrite of the correct scripts, and draws a seeded sample of them."""

import itertools
import random
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mutation.execution import plain
from mutation.harm import counts
from mutation.mistakes import MISTAKES
from mutation.rewrites import RESEEDS, REWRITES
from mutation.script import Script

CASES = Path(__file__).parents[1] / "cases"
SECONDS = Path(__file__).with_name("seconds.toml")
# What a fork and a verdict add to a script's own time.
OVERHEAD_S = 0.1
# A script of half the cost is 16 times as likely to be drawn.
PREFERENCE = 4
# These start a compiler or further processes.
_NOT_PLAIN = re.compile(r"torch\.compile|num_workers")


@dataclass(frozen=True)
class Case:
    name: str
    source: str
    tolerated: tuple[str, ...]
    seconds: float


@dataclass(frozen=True)
class Variant:
    """A mutant, which has `rules` and `lines`, or a correct rewrite, which has none."""

    kind: str
    case: Case
    number: int
    source: str
    rules: tuple[str, ...] = ()
    lines: frozenset[int] = frozenset()

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.case.name}/{self.number}"


def cases() -> list[Case]:
    """The correct scripts that use plain PyTorch in one process."""
    seconds, found = tomllib.loads(SECONDS.read_text()), []
    for path in sorted([*CASES.glob("*/*/fixed.py"), *CASES.glob("*/*/healthy.py")]):
        labels, source = tomllib.loads(path.with_name("case.toml").read_text()), path.read_text()
        if labels.get("needs") or labels.get("ranks") or _NOT_PLAIN.search(source):
            continue
        name, tolerated = path.parent.name, tuple(labels.get("tolerated", ()))
        found.append(Case(name, source, tolerated, seconds.get(name, 1.0)))
    return found


def mutants(correct: Iterable[Case]) -> Iterator[Variant]:
    for case in correct:
        script = Script(case.source)
        for kind, mistake in MISTAKES.items():
            for number, (edits, nodes) in enumerate(mistake.plant(script), 1):
                lines = script.lines_after(edits, nodes)
                yield Variant(kind, case, number, script.edited(edits), mistake.rules, lines)


def rewrites(correct: Iterable[Case]) -> Iterator[Variant]:
    for case in correct:
        script = Script(case.source)
        for kind, rewrite in (REWRITES | RESEEDS).items():
            if (source := rewrite(script)) != case.source:
                yield Variant(kind, case, 1, source)


def in_turns(variants: Iterable[Variant], seed: int) -> list[Variant]:
    """One of each kind, then another of each, so that any first few are a balanced sample."""

    def place(variant: Variant) -> float:
        """A weighted shuffle, in which the quicker scripts come first more often."""
        luck = random.Random(f"{seed}{variant.name}").expovariate(1)
        return luck * (variant.case.seconds + OVERHEAD_S) ** PREFERENCE

    kinds: dict[str, list[Variant]] = {}
    for variant in sorted(variants, key=place):
        kinds.setdefault(variant.kind, []).append(variant)
    turns = itertools.zip_longest(*(kinds[kind] for kind in sorted(kinds)))
    return [variant for turn in turns for variant in turn if variant]


def effective(
    candidates: list[Variant], wanted: int, jobs: int, left_out: Callable[[Variant], None]
) -> Iterator[list[Variant]]:
    """The first `wanted` mutants that count, in batches, so that results come as the run goes."""
    rest = iter(candidates)
    while batch := list(itertools.islice(rest, min(wanted, 8 * jobs))):
        before = plain([mutant.case.source for mutant in batch], jobs)
        after = plain([mutant.source for mutant in batch], jobs)
        kept = []
        for mutant, original, outcome in zip(batch, before, after, strict=True):
            if counts(MISTAKES[mutant.kind], original, outcome):
                kept.append(mutant)
            else:
                left_out(mutant)
        wanted -= len(kept)
        yield kept
