"""Finds the op that cut a parameter off from the loss."""

from gradsleuth.probe.ops.graph import EXITS, Made, ancestry
from gradsleuth.probe.subjects import ParamState

NO_GRAD = "no_grad"
_SAMPLING = frozenset({"multinomial", "bernoulli", "normal"})
_BULK_EXITS = frozenset({"numpy", "tolist", "array"})


def find(
    ops: list[Made], lineage: set[Made], wanted: set[ParamState]
) -> dict[ParamState, tuple[str, int]]:
    """For each wanted parameter, the name and the site of the likeliest cut behind it."""
    if not wanted:
        return {}
    left_as_array = {
        ancestor
        for made in ops
        if made.name in _BULK_EXITS
        for ancestor in ancestry(made, follow=lambda parent: not parent.grad)
    }

    def rank(cut: Made) -> float:
        """Logging cuts the graph too, so a cut whose values reach the loss comes first."""
        rejoins = cut in lineage
        # A custom function mends its own cut, unless it used weights that it was not given.
        if rejoins and cut.in_function:
            return 2.5
        if rejoins and cut.floating and cut.name not in _SAMPLING:
            return 0
        if cut in left_as_array and cut.floating:
            return 1
        if rejoins and cut.name not in _SAMPLING:
            return 2
        return 3 if cut.name in EXITS or rejoins else 4

    found: dict[ParamState, tuple[str, int]] = {}
    visited: set[Made] = set()
    for cut in sorted((made for made in reversed(ops) if made.cut), key=rank):
        if rank(cut) == 4 or len(found) == len(wanted):
            break
        name = NO_GRAD if not cut.grad_mode else "numpy" if rank(cut) == 1 else cut.name
        for made in ancestry(cut, follow=lambda m: (m.grad or m.in_function) and m not in visited):
            visited.add(made)
            for state in wanted.intersection(made.params):
                found.setdefault(state, (name, cut.site))
    return found
