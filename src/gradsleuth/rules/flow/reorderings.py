"""The arithmetic of a reshape: whether it only splits and merges axes, and what would."""

import itertools
import math
from collections.abc import Iterator, Sequence

Order = tuple[int, ...]
Sizes = Sequence[int]
# Beyond this there are too many orders to try.
MAX_AXES = 6


def blocks(source: Sizes, target: Sizes) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of neighbouring axes that hold the same elements on both sides."""
    old, new = ([size for size in sizes if size > 1] for sizes in (source, target))
    while old and new:
        left, right = [old.pop(0)], [new.pop(0)]
        while (lack := math.prod(left) - math.prod(right)) and (new if lack > 0 else old):
            (right if lack > 0 else left).append((new if lack > 0 else old).pop(0))
        yield left, right


def crossings(source: Sizes, target: Sizes) -> list[tuple[list[int], list[int]]]:
    """The blocks that are neither one axis split nor several merged."""
    return [(old, new) for old, new in blocks(source, target) if len(old) > 1 and len(new) > 1]


def moves_an_axis(source: Sizes, target: Sizes) -> bool:
    """Whether an axis keeps its size and changes its stride."""
    return any(set(old) & set(new) for old, new in crossings(source, target))


def orders(sizes: Sizes, other: Sizes) -> list[tuple[tuple[int, int], Order]]:
    """The orders of `sizes` that only split or merge into `other`, each after its cost.

    The best keep the most axes whole, and then move the fewest past each other.
    """
    found = []
    for order in itertools.permutations(range(len(sizes))) if len(sizes) <= MAX_AXES else ():
        moved = [sizes[axis] for axis in order]
        if not crossings(moved, other):
            whole = sum(old == new for old, new in blocks(moved, other))
            swaps = sum(a > b for a, b in itertools.combinations(order, 2))
            found.append(((-whole, swaps), order))
    return sorted(found)


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def permuting(order: Order, is_tensor: bool) -> str:
    """The method call that puts axes in an order."""
    moved = [axis for at, axis in enumerate(order) if at != axis]
    if len(moved) == 2:
        return f".{'transpose' if is_tensor else 'swapaxes'}({min(moved)}, {max(moved)})"
    return f".{'permute' if is_tensor else 'transpose'}({', '.join(map(str, order))})"
