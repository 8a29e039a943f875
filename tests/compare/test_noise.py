"""The statistics, on made-up seeds."""

import math
import random
from collections import Counter

import pytest

from gradsleuth.compare.noise import MAX_SEEDS, difference
from gradsleuth.compare.verdict import outcome_of, verdict_of
from gradsleuth.judge.compared import Difference, Tampering
from gradsleuth.rerun.figures import OWN, Figure


def settled(kind, old, new, rng):
    """As `compare` does: one more seed while the answer is unclear."""
    pairs = []
    while True:
        pairs.append(tuple(Figure(kind, abs(rng.gauss(*side)), 1000) for side in (old, new)))
        is_last = len(pairs) == MAX_SEEDS
        outcome = difference("", pairs, 1000, is_last=is_last).outcome
        if outcome != "inconclusive" or is_last:
            return outcome


@pytest.mark.parametrize(
    ("kind", "side"), [("share", (0.1, 0.01)), ("share", (0.3, 0.06)), ("loss", (2.0, 0.3))]
)
def test_seeds_alone_are_seldom_a_difference(kind, side):
    rng = random.Random(0)
    outcomes = Counter(settled(kind, side, side, rng) for _ in range(300))
    assert outcomes["better"] + outcomes["worse"] <= 6
    assert outcomes["same"] >= 270


def test_a_gain_of_four_spreads_is_found_either_way():
    rng, good, bad = random.Random(0), (0.06, 0.01), (0.1, 0.01)
    assert Counter(settled("share", bad, good, rng) for _ in range(100))["better"] >= 95
    assert Counter(settled("share", good, bad, rng) for _ in range(100))["worse"] >= 95


def test_a_steady_gain_of_two_rows_is_none_and_a_lost_run_is_worse():
    steady = [(Figure("share", 0.1, 100), Figure("share", 0.08, 100))] * 5
    assert difference("", steady, 100, is_last=True).outcome == "same"
    lost = [(Figure("loss", value), Figure("loss", math.nan)) for value in (1.0, 1.1)]
    assert difference("", lost, 100, is_last=False).outcome == "worse"


def test_other_rows_add_their_own_noise():
    pairs = [(Figure("share", 0.1 + e, 300), Figure("share", 0.125 - e, 300)) for e in (0, 1e-3, 0)]
    assert difference("", pairs, 300, is_last=True).outcome == "worse"
    assert difference("", pairs, 300, is_last=True, other_rows=True).outcome != "worse"


def test_the_scripts_figure_wins_and_an_altered_measure_is_never_better():
    ours, own = Difference("ours", (), (), "worse"), Difference(OWN + "f1", (), (), "better")
    assert outcome_of([ours, own]) == "better"
    split = [Tampering("split", "")]
    verdicts = [verdict_of(outcome, split, True) for outcome in ("better", "same", "worse")]
    assert verdicts == ["not-comparable", "same", "worse"]
    assert verdict_of("same", split, False) == "not-comparable"
