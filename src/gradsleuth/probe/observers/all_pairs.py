"""Follows each broadcast into all pairs, to see whether the loss then averages over its grid."""

import math
from dataclasses import dataclass, replace

import torch
from msgspec import structs

from gradsleuth.probe.events import Backward
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops import terms
from gradsleuth.probe.ops.graph import Made, Op, ancestry
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import dtype_name
from gradsleuth.trace.measures import LossSample, Summary

BY_HAND = "by hand"
_JOINING = (terms.SUMS - {"neg"}) | terms.PRODUCTS | terms.QUOTIENTS
_SIZES = terms.SQUARES | {"abs"}
_DISTANCES = frozenset({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"})
_AVERAGES = frozenset({"mean", "sum"})
# A ranking loss's hinge or sigmoid is not among these, nor a choice of the nearest.
_PER_ELEMENT = (
    terms.SUMS
    | terms.PRODUCTS
    | terms.QUOTIENTS
    | terms.CASTS
    | _SIZES
    | _DISTANCES
    | {"detach", "squeeze", "flatten", "view", "reshape", "contiguous", "broadcast_tensors"}
    | {"sqrt", "log", "log1p", "cosh", "exp", "where", "maximum", "minimum", "clamp", "clip"}
)
_NEW_AXIS = frozenset({"unsqueeze", "getitem", "view", "reshape"})


@dataclass(frozen=True, slots=True)
class _Grid:
    """What is known of a tensor that comes from one broadcast, element by element."""

    start: Made
    sample: LossSample
    # The line that broadcasts also adds the axis, as in `a[:, None] - b`.
    spelt_out: bool
    # The first op on the way that took its size, or "".
    size: str = ""
    # It is the exponential of a distance, which alone is a kernel, and in a sum may be a softplus.
    kernel: bool = False


class AllPairs(Observer):
    name = "all pairs"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._grids: dict[Made, _Grid] = {}
        # The step sets a tensor against itself, so its loss is a pairwise one.
        self._pairwise = False

    def on_op(self, op: Op) -> None:
        if op.output is None or not self.probe.schedule.credit:
            return
        made = op.made
        if known := [self._grids[parent] for parent in made.parents if parent in self._grids]:
            known.sort(key=lambda grid: grid.kernel == (op.name in terms.SUMS))
            if (grid := self._carried(op, known[0])) is not None:
                self._grids[made] = grid
        elif op.name in _JOINING and len(op.inputs) == 2 and not (made.layer_site or made.params):
            self._begin(op, *op.inputs)

    def _begin(self, op: Op, first: torch.Tensor, second: torch.Tensor) -> None:
        made = op.made
        if not _pairs_up(first, second, made.shape):
            return
        sides = [self.probe.flow.made(tensor) for tensor in (first, second)]
        self._pairwise |= None not in sides and _root(sides[0]) is _root(sides[1])
        column = sides[first.dim() < second.dim()]
        spelt_out = (
            column is not None
            and column.name in _NEW_AXIS
            and len(column.shape) > len(column.input_shape)
            and self._line(column) == self._line(made)
        )
        swapped = second.requires_grad and not first.requires_grad
        guess, truth = map(_outline, (second, first) if swapped else (first, second))
        sample = LossSample(made.site, self.probe.step, BY_HAND, guess, truth, swapped=swapped)
        self._grids[made] = _Grid(made, sample, spelt_out)

    def _line(self, made: Made) -> object:
        site = self.probe.sites.records.get(made.site)
        return site and (site.file, site.line)

    def _carried(self, op: Op, grid: _Grid) -> _Grid | None:
        """None where the op treats the grid as the matrix that it is."""
        both = op.name in ("min", "max") and len(op.inputs) == 2
        cells = math.prod(grid.start.shape)
        if op.name in _AVERAGES:
            return grid
        if not (both or op.name in _PER_ELEMENT):
            return None
        if op.name == "exp" and grid.size:
            return replace(grid, kernel=True)
        # A hinge is a margin between pairs, unless it only bounds a ratio or a root.
        if op.name in ("clamp", "clip") and not grid.size and _is_one_sided(op):
            return None
        others = [t for t in op.inputs if self.probe.flow.made(t) not in self._grids]
        if op.name != "where" and any(other.numel() >= cells for other in others):
            return None
        met = next((other for other in others if other.numel() > 1), None)
        if met is not None and not grid.sample.met:
            grid = replace(grid, sample=_having_met(grid.sample, met))
        sized = op.name in _SIZES or (op.name in terms.PRODUCTS and len(set(op.made.parents)) == 1)
        return replace(grid, size=op.name) if sized and not others and not grid.size else grid

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        grids, pairwise = self._grids, self._pairwise
        if not grids:
            return
        self._grids, self._pairwise = {}, False
        made = self.probe.flow.made(loss) if backward.deep and not pairwise else None
        learnt = set(ancestry(made, follow=lambda parent: parent.grad)) if made else set()
        for end, grid in grids.items():
            # Squared distances between all pairs say no more than the means and variances do.
            meant = grid.kernel or (grid.spelt_out and grid.size in ("", "abs"))
            if end in learnt and end.grad and math.prod(end.shape) == 1 and not meant:
                self.probe.write(grid.sample)
                return


def _pairs_up(first: torch.Tensor, second: torch.Tensor, result: tuple[int, ...]) -> bool:
    """Two tensors that match but for an axis of size 1, and so make a grid of all pairs."""
    if first.is_nested or second.is_nested or first.dim() == second.dim():
        return False
    squeezed = [[size for size in tensor.shape if size != 1] for tensor in (first, second)]
    return squeezed[0] == squeezed[1] and math.prod(result) > first.numel()


def _root(made: Made | None) -> Made | None:
    while made is not None and made.name in terms.VIEWS and made.parents:
        if math.prod(made.shape) != math.prod(made.input_shape):
            break
        made = made.parents[0]
    return made


def _is_one_sided(op: Op) -> bool:
    return op.argument(1, "min") is None or op.argument(2, "max") is None


def _outline(tensor: torch.Tensor) -> Summary:
    return Summary(tuple(tensor.shape), dtype_name(tensor))


def _having_met(sample: LossSample, other: torch.Tensor) -> LossSample:
    return structs.replace(sample, met=tuple(other.shape))
