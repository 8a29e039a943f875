"""A further seed must reach every way in which a script draws numbers."""

import random

import numpy as np
import pytest
import torch

from gradsleuth.rerun.inside import seeds
from gradsleuth.trace.plan import Plan

DRAWS = {
    "unseeded random": lambda: random.random(),
    "unseeded numpy": lambda: np.random.rand(),
    "unseeded default_rng": lambda: np.random.default_rng().random(),
    "unseeded torch": lambda: torch.rand(()).item(),
    "random": lambda: (random.seed(0), random.random())[1],
    "numpy": lambda: (np.random.seed(seed=2**32 - 1), np.random.rand())[1],
    "default_rng": lambda: np.random.default_rng(np.int64(0)).random(),
    "torch": lambda: (torch.manual_seed(0), torch.rand(()).item())[1],
    "generator": lambda: torch.rand((), generator=torch.Generator().manual_seed(0)).item(),
}
PATCHED = [
    (random, "seed"),
    *((np.random, name) for name in ("seed", "default_rng")),
    *((torch, name) for name in ("manual_seed", "Generator")),
    (torch.random, "manual_seed"),
]


def drawn(draw, seed):
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in PATCHED:
            patch.setattr(owner, name, getattr(owner, name))
        seeds.prelude(Plan(seed=seed))
        assert isinstance(torch.default_generator, torch.Generator)
        return draw()


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_repeats_and_a_further_one_differs(name):
    first, again, second, third = (drawn(DRAWS[name], seed) for seed in (0, 0, 1, 2))
    assert first == again
    assert len({first, second, third}) == 3
    assert name.startswith("unseeded") or first == DRAWS[name]()
