"""Gives every execution the same random numbers, or on request other ones."""

import functools
import multiprocessing
import os
import random
import sys
import zlib
from typing import Any

from wrapt import register_post_import_hook

from gradsleuth.trace.plan import Plan


def prelude(plan: Plan) -> None:
    """Seed each generator before the script can, so that a seed of its own still wins."""
    if "--multiprocessing-fork" not in sys.argv:
        random.seed(_own_seed())
    register_post_import_hook(_seed_numpy, "numpy.random")
    register_post_import_hook(functools.partial(_seed_torch, offset=plan.seed), "torch")


def _own_seed() -> int:
    """The ranks of an unseeded job draw different numbers, and must go on doing so."""
    process = f"{os.environ.get('RANK')} {multiprocessing.current_process().name}"
    return zlib.crc32(process.encode())


def _seed_numpy(module: Any) -> None:
    module.seed(_own_seed())
    seeds, original, pid = random.Random(_own_seed()), module.default_rng, os.getpid()

    @functools.wraps(original)
    def default_rng(seed: Any = None) -> Any:
        # Forked workers would all draw the same seeds.
        return original(seeds.getrandbits(63) if seed is None and os.getpid() == pid else seed)

    module.default_rng = default_rng


def _seed_torch(torch: Any, offset: int) -> None:
    if offset:
        original = torch.manual_seed

        @functools.wraps(original)
        def manual_seed(seed: int) -> Any:
            return original((int(seed) + offset) % 2**64)

        torch.manual_seed = torch.random.manual_seed = manual_seed
    torch.manual_seed(_own_seed())
