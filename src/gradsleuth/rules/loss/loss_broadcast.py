import ast
import math
from collections.abc import Iterator
from itertools import zip_longest

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import shape
from gradsleuth.rules.loss.samples import losses, samples_by_site
from gradsleuth.rules.repairs.losses import PREDICTION, TARGET, converted, given, sample_of, uses
from gradsleuth.rules.rule import Harm, Mending, finding, rule
from gradsleuth.source import tree
from gradsleuth.source.code import Code
from gradsleuth.source.edits import Before, Change, Edit, Replace, edit
from gradsleuth.source.project import Project
from gradsleuth.source.values import ingredients
from gradsleuth.trace.measures import LossSample

_ELEMENTWISE = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "by hand")


@rule(
    "fact",
    subject=losses("regression loss", *_ELEMENTWISE, "squared by hand", "absolute by hand"),
    needs=("losses", "objective", "all pairs"),
    harms=Harm.TRAINING,
    explains=("batch-mixing",),
    live=True,
    mending=Mending(changes_loss=True),
    checklist="outputs and shapes",
)
def loss_broadcast(run: Run, code: Code) -> Iterator[Finding]:
    """An elementwise loss compares every prediction with every target.

    Shapes (N, 1) and (N,) broadcast to (N, N). The best answer to that is the targets' mean, so
    the model collapses to it. torch warns for its own losses, and not for one written by hand. The
    rule follows any sum, product or quotient of that kind to the loss, as in an advantage, a target
    value or a weight for each row.

    Silent on masks, and on pairwise matrices that are meant as such: `a[:, None] - b`, kernels,
    ranking losses, and a tensor that is set against itself.

    ```diff
    - loss = F.mse_loss(model(x), y)  # (N, 1) against (N,)
    + loss = F.mse_loss(model(x).squeeze(1), y)
    ```
    """
    groups = samples_by_site(run, *_ELEMENTWISE)
    # A loss that is given a grid is where a broadcast shows, and not where it happens.
    followed = any(samples[0].name == "by hand" for samples in groups)
    for samples in groups:
        if wrong := [s for s in samples if _is_grid(s) or (not followed and _meets_a_grid(s))]:
            first, second = wrong[0].prediction.shape, wrong[0].target.shape
            yield finding(
                "error",
                f"the loss broadcasts shape {shape(first)} against {shape(second)}",
                code.at(wrong[0].site, "every row is compared with every other"),
                seen=f"the result has shape {shape(_broadcast(first, second))}, "
                f"where {min(map(math.prod, (first, second))):,} comparisons were meant",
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


def _meets_a_grid(sample: LossSample) -> bool:
    """One side has a value for each row, and the other one for each pair of rows."""
    few, many = sorted((sample.prediction.shape, sample.target.shape), key=math.prod)
    rows = math.prod(few)
    return not sample.raised and rows > 1 and many == (rows, rows)


@loss_broadcast.remedy
def _same_shape(found: Finding, run: Run, project: Project) -> Iterator[Edit]:
    sample, node = sample_of(run, found), project.node(found.span)
    ranks = len(sample.prediction.shape), len(sample.target.shape)
    longer = sample.prediction.shape if ranks[0] > ranks[1] else sample.target.shape
    axis = -1 if longer[-1] == 1 else longer.index(1) if 1 in longer else -1
    description = "give the prediction and the target the same shape"
    if not _is_grid(sample):
        return
    if sample.name == "by hand":
        yield from (edit(description, change) for change in _reshaped(sample, node, axis))
    pairs = [(given(call, PREDICTION), given(call, TARGET)) for call in uses(project, sample)]
    alike = [
        (a, b) for a, b in pairs if a and b and not tree.calls(a, "squeeze", "flatten", "view")
    ]
    if len(alike) > 1:
        views = (Replace(a, f"{tree.atom(a)}.view_as({tree.text(b)})") for a, b in alike)
        yield edit(description, *views)
    side = PREDICTION if ranks[0] > ranks[1] else TARGET
    for changes in converted(project, sample, side, lambda x: f"{x}.squeeze({axis})"):
        yield edit(description, *changes[:1])
    for first, second in () if pairs else _operands(project, sample, node):
        yield edit(description, Replace(first, f"{tree.atom(first)}.view_as({tree.text(second)})"))


def _reshaped(sample: LossSample, node: ast.AST | None, axis: int) -> Iterator[Change]:
    """For an operator of the script's. First the shape that its result goes on to meet."""
    if not isinstance(node, ast.BinOp):
        return
    shapes = sample.prediction.shape, sample.target.shape
    left_is_longer = (len(shapes[0]) > len(shapes[1])) != sample.swapped
    longer, shorter = (node.left, node.right)[:: 1 if left_is_longer else -1]
    ways = [(longer, f"squeeze({axis})"), (shorter, f"unsqueeze({axis})")]
    ways = ways[::-1] if sample.met == max(shapes, key=len) else ways
    for part, method in ways:
        # A variable that the statement uses twice broadcasts twice.
        if isinstance(part, ast.Name) and tree.mentions(tree.statement(node), part)[1:]:
            yield Before(node, f"{part.id} = {part.id}.{method}")
    for part, method in ways:
        yield Replace(part, f"{tree.atom(part)}.{method}")


def _operands(
    project: Project, sample: LossSample, node: ast.AST | None
) -> Iterator[tuple[ast.expr, ast.expr]]:
    """The two sides of a loss that is written by hand: in its own call, or in its difference."""
    for call in project.call_stack(sample.site)[1:2]:
        if (
            isinstance(call, ast.Call)
            and len(call.args) == 2
            and "loss" in tree.text(tree.statement(call))
        ):
            yield call.args[0], call.args[1]
    for part in ingredients(project, node):
        if (
            isinstance(part, ast.BinOp)
            and isinstance(part.op, ast.Sub)
            and tree.number(part.left) is None
        ):
            yield part.left, part.right
            return
