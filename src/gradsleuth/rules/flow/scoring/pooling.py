"""How the batches' figures become one: a mean of what is no mean, or a wrong denominator."""

import ast
import math
from collections.abc import Callable, Iterator

from gradsleuth.messages.metric_names import TRAINING, word_set, words_of
from gradsleuth.messages.phrases import figure as written
from gradsleuth.rules.flow.graph import Value
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY
from gradsleuth.rules.flow.operations import number, operation
from gradsleuth.rules.flow.scoring.confusions import SAME
from gradsleuth.rules.flow.scoring.figures import Figure
from gradsleuth.rules.flow.scoring.flaws import Flaw
from gradsleuth.rules.flow.scoring.meters import holder_of, meters_of
from gradsleuth.rules.flow.scoring.steps import (
    inputs,
    is_root,
    iterated,
    repeats_within_a_step,
    words,
)
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Before, Edit, Replace, edit
from gradsleuth.source.names import fresh, spell
from gradsleuth.trace.figures import Rescored

_NOT_MEANS = word_set(
    "ap auc auprc auroc corr f1 kappa mcc pearson perplexity ppl precision r2 recall rmse "
    "spearman iou miou dice"
)
_MEANS = ("mean", "Div", "average", "nanmean")
# A mean over images or batches is a convention for these.
_BY_IMAGE = ("dice", "iou")
# A count is known again to within this share, as a mean of unequal batches is off by a little.
SAME_COUNT = 0.03
# A mean of batches is usual, so it must be off by this many times what would mislead elsewhere.
FAR = 3.0
# Each figure as the mean that was divided.
_AS_MEAN: dict[str, Callable[[float], float]] = {
    "rmse": lambda value: value * value,
    "perplexity": lambda value: math.log(max(value, 1e-12)),
}


def mean_of_batches(figure: Figure) -> Iterator[Flaw]:
    if not words_of(figure.name) & _NOT_MEANS:
        return
    each = [value for value in figure.latest.values() if _is_a_batch_s_figure(figure, value)]
    if not each or (verdict := _likelihood(figure)) is None:
        return
    last, steps = each[-1], list(figure.latest.values())
    means = [v for v in steps[steps.index(last) + 1 :] if operation(v.node) in _MEANS]
    mean = means[0] if means else None
    if mean is None and operation(tree.parent(figure.shown[-1].node) or last.node) != "log":
        return
    yield Flaw(
        last.node,
        "is a mean of each batch's own figure, which is not the figure of all the rows",
        "this is computed for each batch",
        "gather all the predictions and labels, and compute it once",
        verdict,
        list(_pooled(last, mean)) if mean else [],
    )


def _likelihood(figure: Figure) -> float | None:
    if (reading := figure.reading) is None:
        return None if figure.formula in _BY_IMAGE else LIKELY
    rescored = reading.rescored
    both = zip(
        rescored.by_batch.get(figure.formula, ()), rescored.pooled[figure.formula], strict=False
    )
    by_batch, pooled = min(both, key=lambda pair: abs(pair[0] - reading.printed), default=(0, 0))
    if not figure.differ(by_batch, pooled) or rescored.rows == rescored.batches:
        return None
    is_nearer = abs(reading.printed - by_batch) < abs(reading.printed - pooled) / 2
    return CERTAIN if is_nearer and figure.formula not in _BY_IMAGE else LIKELY


def _is_a_batch_s_figure(figure: Figure, value: Value) -> bool:
    """One number, not linear in the rows, that is computed as often as the model is called."""
    flow, node = figure.flow, value.node
    if value.shape or not value.operands or not repeats_within_a_step(flow, node):
        return False
    is_ratio = operation(node) == "Div" and value.operands[-1] in figure.derived
    is_ratio &= len(value.operands) == 2
    is_metric = isinstance(node, ast.Call) and figure.sides(value) is not None
    is_loss = "loss" in value.made.callee.lower() or "mean_squared" in value.made.callee
    is_loss &= "root" not in value.made.callee
    if not (is_root(value) or operation(node) == "exp" or is_ratio or (is_metric and not is_loss)):
        return False
    calls = (c for o in figure.outputs & figure.behind for c in (o, *o.children))
    runs = {flow.runs(call.node) for call in calls if isinstance(call.node, ast.Call)}
    return _times(figure, node) in runs and holder_of(node) is None


def _times(figure: Figure, node: ast.AST) -> int:
    """The passes of a comprehension are counted only while its statement is traced."""
    flow = figure.flow
    for outer in tree.ancestors(node):
        for generator in getattr(outer, "generators", ())[:1]:
            parts = (value for part in ast.walk(generator.iter) for value in flow.at(part)[-1:])
            lengths = [value.shape[0] for value in (*flow.at(outer)[-1:], *parts) if value.shape]
            return flow.runs(tree.statement(node)) * next(iter(lengths), 0)
    return flow.runs(node)


def _pooled(each: Value, mean: Value) -> Iterator[Edit]:
    node, why = each.node, "compute it once, for all the rows"
    if is_root(each) or operation(node) == "exp":
        whole = tree.atom(mean.node)
        code = f"{whole} ** 0.5" if is_root(each) else f"{spell(node, 'math.exp')}({whole})"
        if not tree.holds(mean.node, node):
            yield edit(
                why, Replace(node, tree.text(inputs(each)[0].node)), Replace(mean.node, code)
            )
        return
    sides = [operand for operand in inputs(each) if operand.shape][:2]
    if not isinstance(node, ast.Call) or [side.node for side in sides] != node.args[:2]:
        return
    rest = [*map(tree.text, node.args[2:]), *map(ast.unparse, node.keywords)]

    def call(lists: list[str]) -> str:
        joins = ["torch.cat" if s.look.kind == "tensor" else "numpy.concatenate" for s in sides]
        whole = (f"{spell(node, join)}({one})" for join, one in zip(joins, lists, strict=True))
        return f"{tree.text(node.func)}({', '.join([*whole, *rest])})"

    comprehensions = (n for n in tree.ancestors(node) if hasattr(n, "generators"))
    for one in getattr(next(comprehensions, None), "generators", ())[:1]:
        head = f"for {tree.text(one.target)} in {tree.text(one.iter)}"
        lists = [f"[{tree.text(side.node)} {head}]" for side in sides]
        if tree.called(one.iter) == "zip" and all(map(tree.same, one.target.elts, node.args[:2])):
            lists = list(map(tree.text, one.iter.args[:2]))
        yield edit(why, Replace(mean.node, call(lists)))
        return
    for loop in tree.loops(node)[:1]:
        lists = [fresh(loop, f"all_{side}") for side in ("first", "second")]
        gather = (f"{one}.append({tree.text(s.node)})" for one, s in zip(lists, sides, strict=True))
        own = tree.statement(node)
        is_feed = holder_of(own.value if isinstance(own, ast.Expr) else own) is not None
        gathering = (Replace if is_feed else After)(own, "\n".join(gather))
        begin = Before(loop, f"{', '.join(lists)} = [], []")
        yield edit(why, begin, gathering, Replace(mean.node, call(lists)))


def unequal_batches(figure: Figure) -> Iterator[Flaw]:
    """A small batch counts as much as a large one, and that moves the figure far."""
    reading = figure.reading
    if reading is None or figure.formula not in ("accuracy", "error", "mae", "mse"):
        return
    alike = (r for r in figure.flow.run.all(Rescored) if r.step == reading.rescored.step)
    means = (mean for r in alike if r.is_whole for mean in r.by_batch.get(figure.formula, ())[:1])
    is_it = any(math.isclose(reading.printed, mean, rel_tol=SAME) for mean in means)
    if not is_it or not figure.differ(reading.printed, reading.ours, FAR):
        return
    labels = [sides[1] for v in figure.latest.values() if (sides := figure.sides(v))]
    for meter in [meter for meter in meters_of(figure) if meter.loop is not None][:1]:
        loop, feed = meter.loop, meter.feed.node
        near = [value.node for value in labels if loop and tree.holds(loop, value.node)]
        after = [v.node for v in figure.made_by(*_MEANS) if loop and not tree.holds(loop, v.node)]
        term, edits = tree.argument(feed, 0) or getattr(feed, "value", None), []
        if loop and near and after and term and not meter.is_object:
            size, rows = f"len({tree.text(near[0])})", fresh(loop, "rows_seen")
            total = tree.text(meter.holder)
            total = total if isinstance(feed, ast.AugAssign) else f"sum({total})"
            changes = (
                Before(loop, f"{rows} = 0"),
                Replace(term, f"{tree.atom(term)} * {size}"),
                After(feed, f"{rows} += {size}"),
                Replace(after[0], f"({total} / {rows})"),
            )
            edits = [edit("weigh each batch by its rows", *changes)]
        yield Flaw(
            feed,
            "gives a small batch the same weight as a large one",
            "this is one batch's mean, whatever its size",
            "weigh each batch by its rows",
            CERTAIN,
            edits,
        )


def wrong_denominator(figure: Figure) -> Iterator[Flaw]:
    """With the number of rows, labels or batches in its place, the figure would be ours."""
    if figure.formula not in ("accuracy", "error", "loss", "mae", "mse", "rmse", "perplexity"):
        return
    for value in figure.made_by("Div"):
        below = getattr(value.node, "right", None) or getattr(value.node, "value", None)
        used = number(value, below)
        if value.shape or below is None or not used or value.operand(below) in figure.derived:
            continue
        right = _right_count(figure, used)
        is_training_s = bool(words(below) & TRAINING) and not words_of(figure.name) & TRAINING
        # The scale of a loss is a matter of convention.
        if not is_training_s and (right is None or figure.formula == "loss"):
            continue
        counter = value.operand(below)
        counted = counter.origin.node if counter is not None else None
        place = counted.value if isinstance(counted, ast.AugAssign) else below
        wanted = f"{right:,}" if right else "the number of held-out rows or batches"
        yield Flaw(
            place,
            "is divided by the wrong count",
            f"this comes to {written(used)}",
            f"divide by {wanted}, which is how many were added up",
            CERTAIN if right else LIKELY,
            [edit(f"count `{c}`", Replace(place, c)) for c in _counts(figure, place, below, right)],
        )


def _right_count(figure: Figure, used: float) -> int | None:
    reading, as_mean = figure.reading, _AS_MEAN.get(figure.formula, float)
    if reading is None:
        return None
    rescored = reading.rescored
    if not (ours := as_mean(rescored.pooled[figure.formula][0])):
        return None
    implied = used * as_mean(reading.printed) / ours
    slack = SAME_COUNT * (1 if rescored.is_whole else 3)
    counts = (rescored.rows, rescored.labels, rescored.batches)
    fits = (n for n in counts if abs(implied - n) <= slack * n < abs(used - n))
    return next(fits, None)


def _counts(figure: Figure, place: ast.AST, below: ast.AST, right: int | None) -> list[str]:
    """Expressions that may have the right count, or a batch's share of it."""
    labels = [s[1] for v in figure.latest.values() if (s := figure.sides(v))]
    near = [v for v in labels if tree.scope(v.node) is tree.scope(place)]
    by_label = [
        code
        for value in near
        for code in (f"len({tree.text(value.node)})", f"{tree.atom(value.node)}.numel()")
    ]
    loops = [meter.loop for meter in meters_of(figure) if meter.loop is not None]
    loaders = [tree.text(iterated(loop)) for loop in loops if tree.scope(loop) is tree.scope(place)]
    if place is not below or not loaders:
        return list(dict.fromkeys(by_label))
    by_loader = [code for name in loaders for code in (f"len({name}.dataset)", f"len({name})")]
    reading = figure.reading
    is_batches = reading is not None and right == reading.rescored.batches
    named = [
        f"len({node.id})"
        for node in figure.flow.nodes(ast.Name)
        if figure.flow.at(node)[-1].shape[:1] == (right,) and tree.scope(node) is tree.scope(place)
    ]
    return list(dict.fromkeys([*by_loader[:: -1 if is_batches else 1], *named]))


def summed_over_ranks(figure: Figure) -> Iterator[Flaw]:
    reading, ranks = figure.reading, figure.flow.run.progress.world_size
    if (
        reading is not None
        and ranks > 1
        and not figure.differ(reading.printed / ranks, reading.ours)
    ):
        for value in figure.made_by("all_reduce", "reduce")[-1:]:
            help_ = "add up the counts too, or divide by the number of ranks"
            message, label = "is a sum over the ranks", f"this adds up {ranks} ranks' values"
            yield Flaw(value.node, message, label, help_, CERTAIN)
