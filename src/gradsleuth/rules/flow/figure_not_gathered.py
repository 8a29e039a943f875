import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.analysis.ranks import fellows, over_all_rows, with_other_shares
from gradsleuth.analysis.run import Run
from gradsleuth.messages.phrases import figure as written
from gradsleuth.rules.experiment.results import proven
from gradsleuth.rules.flow.graph import Flow
from gradsleuth.rules.flow.leads import CERTAIN, Lead, flow_rule, lead
from gradsleuth.rules.flow.scoring.figures import Figure, figures_of
from gradsleuth.rules.flow.scoring.steps import words
from gradsleuth.rules.rule import Harm, Mending, finding
from gradsleuth.source import tree
from gradsleuth.trace.figures import Rescored

# A script's sums in float32 stay this near ours, and a figure of other rows is seldom as near.
SAME, APART = 2e-5, 5e-4
_ON_PURPOSE = frozenset({"rank", "local", "shard"})


@dataclass(frozen=True)
class _Partial:
    """A printed figure that one rank's rows account for. The first share is that rank's."""

    printed: float
    whole: float
    shares: list[Rescored]
    is_diluted: bool


def _of_a_job(flow: Flow) -> list[Figure]:
    return figures_of(flow) if fellows(flow.run) else []


@flow_rule(
    subject=_of_a_job,
    absent="no figure from a held-out output was printed in a job of several ranks",
    needs=("rescoring",),
    explains=("wrong-figure",),
    harms=Harm.NONE,
    mending=Mending(flatters=True),
)
def figure_not_gathered(flow: Flow) -> Iterator[Lead]:
    """A held-out figure counts only the rows of the rank that prints it.

    The ranks split the held-out rows, and nothing adds up their results. So the figure rests on a
    fraction of the rows, changes with the number of ranks, and can make them take different
    decisions. gradsleuth scores every rank's rows, and sees that the figure is exactly one rank's.

    It is a warning if all the rows give a clearly different figure, and otherwise a note. Silent
    where every rank scores the same rows, where the print names its rank, and where the gathered
    figure is printed too.

    ```diff
      counts = torch.tensor([correct, total])
    + dist.all_reduce(counts)
      accuracy = counts[0] / counts[1]
    ```
    """
    partial = {figure: _partial(figure) for figure in _of_a_job(flow)}
    gathered = {figure.formula for figure, one in partial.items() if one is None and figure.reading}
    for figure, one in partial.items():
        said = words(figure.shown[-1].node) | words(tree.enclosing(figure.shown[-1].node, ast.Call))
        if one is not None and figure.formula not in gathered and said.isdisjoint(_ON_PURPOSE):
            yield _lead(figure, one, flow.run)


def _partial(figure: Figure) -> _Partial | None:
    """The last evaluation that can tell, if every such one was printed from this rank's rows."""
    run, found = figure.flow.run, None
    for value in figure.shown:
        if value.look.mean is None or value.origin.made.step != value.made.step:
            continue
        printed = value.look.mean / figure.scale
        splits = [with_other_shares(run, r) for r in run.all(Rescored) if r.step == value.made.step]
        telling = [s for s in splits if len(s) > 1 and _can_tell(s, figure.formula)]
        own = [one for shares in telling if (one := _own(printed, shares, figure.formula))]
        if telling and not own:
            return None
        found = own[0] if own else found
    return found


def _can_tell(shares: list[Rescored], formula: str) -> bool:
    if not all(share.is_whole and share.pooled.get(formula) for share in shares):
        return False
    whole = over_all_rows(shares, formula)[0]
    return not math.isclose(shares[0].pooled[formula][0], whole, rel_tol=APART)


def _own(printed: float, shares: list[Rescored], formula: str) -> _Partial | None:
    own, wholes = shares[0], over_all_rows(shares, formula)
    if any(math.isclose(printed, whole, rel_tol=SAME) for whole in wholes):
        return None
    part = own.rows / max(sum(share.rows for share in shares), 1)
    for variants in (own.pooled[formula], own.by_batch.get(formula, ())):
        for variant, whole in zip(variants, wholes, strict=False):
            for factor in (1, part):
                if math.isclose(printed, factor * variant, rel_tol=SAME):
                    return _Partial(printed, whole, shares, factor != 1)
    return None


def _lead(figure: Figure, one: _Partial, run: Run) -> Lead:
    flow, rank, own = figure.flow, run.progress.rank, one.shares[0]
    printed, whole = (written(figure.scale * value) for value in (one.printed, one.whole))
    rows = sum(share.rows for share in one.shares)
    steps = [value for value in figure.made_by("Div", "mean") if not value.shape]
    divided = ", and divides by all of them" if one.is_diluted else ""
    found = finding(
        "warning" if figure.differ(one.printed, one.whole) else "note",
        f"`{figure.name}` is not gathered: it counts only the rows of one rank",
        flow.span(steps[-1].node, "no other rank's result comes into this") if steps else None,
        flow.span(figure.shown[-1].node, "it is reported here"),
        seen=f"after step {own.step:,} rank {rank} reports {printed} from {own.rows:,} of "
        f"{rows:,} held-out rows{divided}; the mean over the ranks is {whole}",
        help="add up the sums and the counts with `all_reduce`, or gather the outputs and labels",
        figure=figure.name,
        printed=one.printed,
        ours=one.whole,
    )
    measure = f"our own {figure.name} over all ranks, where the script reports {printed},"
    return lead(proven(found, measure, figure.scale * one.whole), CERTAIN)
