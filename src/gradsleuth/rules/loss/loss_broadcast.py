import math
from collections.abc import Iterator
from itertools import zip_longest

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.phrases import shape
from gradsleuth.rules.loss.samples import samples_by_site
from gradsleuth.rules.rule import finding, rule
from gradsleuth.source.code import Code
from gradsleuth.trace.measures import LossSample

_ELEMENTWISE = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "by hand")


@rule("losses", "objective", live=True)
def loss_broadcast(run: Run, code: Code) -> Iterator[Finding]:
    """An elementwise loss compares every prediction with every target.

    Shapes (N, 1) and (N,) broadcast to (N, N). The best answer to that is the targets' mean, so
    the model collapses to it. torch warns for its own losses, and not for one written by hand.

    Silent on pairwise matrices that are meant as such, and on masks.
    """
    for samples in samples_by_site(run, *_ELEMENTWISE):
        if wrong := [sample for sample in samples if _is_grid(sample)]:
            first, second = wrong[0].prediction.shape, wrong[0].target.shape
            yield finding(
                "error",
                f"the loss broadcasts shape {shape(first)} against {shape(second)}",
                code.at(wrong[0].site, "every row is compared with every other"),
                seen=f"the result has shape {shape(_broadcast(first, second))}, "
                f"where {math.prod(first):,} comparisons were meant",
                help="give both the same shape: `squeeze` the one, or `unsqueeze` the other",
                step=wrong[0].step,
                prediction=list(first),
                target=list(second),
            )


def _broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(max, zip_longest(first[::-1], second[::-1], fillvalue=1)))[::-1]


def _is_grid(sample: LossSample) -> bool:
    first, second = sample.prediction.shape, sample.target.shape
    size = math.prod(first)
    return not sample.raised and size == math.prod(second) < math.prod(_broadcast(first, second))
