"""Gives every execution the same random numbers, or on request other ones."""

import functools
import multiprocessing
import os
import random
import sys
import zlib
from collections.abc import Callable
from numbers import Integral
from typing import Any

from wrapt import register_post_import_hook

from gradsleuth.trace.plan import Plan
from gradsleuth.trace.ranks import rank_label

# Far apart, so that a further seed is not what the script gives its next fold or its next rank.
STRIDE = 1_000_003


def prelude(plan: Plan) -> None:
    """Seed each generator before the script can, so that a seed of its own still wins."""
    offset = plan.seed * STRIDE
    if offset:
        random.seed = _shifted(random.seed, "a", offset)
    if "--multiprocessing-fork" not in sys.argv:
        random.seed(_own_seed())
    register_post_import_hook(functools.partial(_seed_numpy, offset=offset), "numpy.random")
    register_post_import_hook(functools.partial(_seed_torch, offset=offset), "torch")


def _own_seed() -> int:
    """The ranks of an unseeded job draw different numbers, and must go on doing so."""
    process = f"{rank_label(os.environ)} {multiprocessing.current_process().name}"
    return zlib.crc32(process.encode())


def _shifted(seeding: Callable[..., Any], keyword: str, offset: int) -> Callable[..., Any]:
    @functools.wraps(seeding)
    def shifted(*args: Any, **kwargs: Any) -> Any:
        if keyword in kwargs:
            kwargs[keyword] = _shift(kwargs[keyword], offset)
        return seeding(*(_shift(seed, offset) for seed in args[:1]), *args[1:], **kwargs)

    return shifted


def _shift(seed: Any, offset: int) -> Any:
    """Within the range that every generator takes. A seed that is no integer stays as it is."""
    return (int(seed) + offset) % 2**32 if isinstance(seed, Integral) else seed


def _seed_numpy(module: Any, offset: int) -> None:
    if offset:
        module.seed = _shifted(module.seed, "seed", offset)
        module.default_rng = _shifted(module.default_rng, "seed", offset)
    module.seed(_own_seed())
    seeds, original, pid = random.Random(_own_seed()), module.default_rng, os.getpid()

    @functools.wraps(original)
    def default_rng(seed: Any = None) -> Any:
        # Forked workers would all draw the same seeds.
        return original(seeds.getrandbits(63) if seed is None and os.getpid() == pid else seed)

    module.default_rng = default_rng


def _seed_torch(torch: Any, offset: int) -> None:
    if offset:
        torch.manual_seed = torch.random.manual_seed = _shifted(torch.manual_seed, "seed", offset)
        torch.Generator = _shifted_generator(torch.Generator, offset)
    torch.manual_seed(_own_seed())


def _shifted_generator(native: Any, offset: int) -> type:
    """A subclass, since a native type takes no patch."""

    class LikeNative(type(native)):  # type: ignore[misc]
        def __instancecheck__(cls, thing: object) -> bool:
            return isinstance(thing, native)

    class Generator(native, metaclass=LikeNative):  # type: ignore[misc]
        def manual_seed(self, seed: int) -> Any:
            return super().manual_seed(_shift(seed, offset))

    Generator.__module__, Generator.__qualname__ = "torch", "Generator"
    return Generator
