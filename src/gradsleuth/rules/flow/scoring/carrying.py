"""A figure that holds more than one evaluation's batches."""

import ast
from collections.abc import Iterator

from gradsleuth.messages.metric_names import OVER_TIME, words_of
from gradsleuth.messages.phrases import count
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.scoring.figures import Figure
from gradsleuth.rules.flow.scoring.flaws import Flaw
from gradsleuth.rules.flow.scoring.meters import Meter, holder_of, meters_of
from gradsleuth.rules.flow.scoring.steps import trains
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Before, Edit, Move, edit

# Such a reading takes one entry, or keeps the entries apart as an ensemble does.
_PICKS = ("Subscript", "max", "min", "argmax", "argmin", "index", "len", "plot", "std")


def carried_over(figure: Figure) -> Iterator[Flaw]:
    if words_of(figure.name) & OVER_TIME:
        return
    meters = meters_of(figure)
    kept = [meter for meter in meters if _outlives_an_evaluation(figure, meter)]
    for meter in kept[:1]:
        name, reads = tree.text(meter.holder), reads_of(figure, meter)
        made = meter.default or next(iter(meter.resets), meter.feed.node)
        places = [
            (made, "this is not made anew for each evaluation"),
            (reads[0], "it is read here"),
        ]
        (node, label), other = places
        if isinstance(meter.holder, ast.Attribute):
            (node, label), other = (reads[0], "nothing empties it after this"), places[0]
        times = count(sum(map(figure.flow.runs, reads)), "time")
        yield Flaw(
            node,
            "also holds the batches of earlier evaluations",
            label,
            f"start `{name}` afresh for each evaluation; it is read {times}",
            CERTAIN if meter.is_by_batch else LIKELY,
            list(_fresh_starts(meter, reads[0])),
            other,
        )
    yield from (flaw for meter in meters for flaw in _shared_with_training(meter))


def reads_of(figure: Figure, meter: Meter) -> list[ast.expr]:
    """Where the whole of it is read on the way to the figure."""
    feed, found = meter.feed, []
    for node in meter.mentions:
        above = tree.parent(node) or node
        if tree.statement(node) in meter.resets or holder_of(tree.parent(above) or node) is node:
            continue
        if tree.holds(meter.loop or tree.statement(feed.node), node):
            continue
        if meter.is_object:
            is_library = feed.made.callee.startswith("torchmetrics")
            name = getattr(above, "attr", "")
            is_read = name == "compute" if is_library else name not in ("", "to")
        else:
            is_read = node in figure.latest and operation(above) not in _PICKS
        found += [node] * is_read
    return found


def _outlives_an_evaluation(figure: Figure, meter: Meter) -> bool:
    flow, feed = figure.flow, meter.feed
    if not meter.resets and meter.default is None:
        return False
    # Lightning empties a metric that is logged as it is, and so may any loop over several.
    holders = (operation(tree.parent(node) or node) for node in meter.mentions)
    if {"log", "log_dict", "List", "Tuple", "Dict"} & {*holders} and meter.is_object:
        return False
    starts = flow.runs(meter.loop or feed.node)
    # Scoring each batch before training on it is meant to add up.
    if starts > flow.run.steps / 2 and not (meter.is_by_batch and meter.loop is None):
        return False
    rows = {output.shape[:1] for output in figure.outputs}
    is_ensemble = isinstance(feed.node, ast.AugAssign) and feed.look.kind != "list"
    if (is_ensemble and feed.shape[:1] in rows) or (figure.made_by("stack") and not meter.loop):
        return False
    if not meter.is_by_batch and words_of(figure.name) & {"mean", "avg", "average"}:
        return False
    reads = max(map(flow.runs, reads_of(figure, meter)), default=0)
    return min(starts, reads) > max(meter.times_reset, 1)


def _fresh_starts(meter: Meter, read: ast.expr) -> Iterator[Edit]:
    """For it, and for the counts and lists that are fed beside it."""
    beside = meter.with_neighbours()
    stale = [m for m in beside if m.times_reset <= meter.times_reset and (m.resets or m.default)]
    stale = stale if meter.is_by_batch else [meter]
    name, anchor = tree.text(meter.holder), meter.loop or meter.feed.node
    why = f"start `{name}` afresh for each evaluation"
    made = list(dict.fromkeys(m.resets[0] for m in stale if m.resets))
    if made and all(tree.scope(one) is tree.scope(anchor) for one in made):
        yield edit(why, *(Move(one, anchor, after=False) for one in made))
    code = "\n".join(dict.fromkeys(map(_emptying, stale)))
    if meter.loop is not None or not meter.is_by_batch:
        yield edit(why, Before(anchor, code))
    elif not isinstance(tree.statement(read), ast.Return):
        yield edit(why, After(tree.block(read)[-1], code))


def _emptying(meter: Meter) -> str:
    name, look = tree.text(meter.holder), meter.feed.operands[0].look
    if look.kind in ("list", "dict"):
        return f"{name}.clear()"
    if not meter.is_object:
        return f"{name} *= 0" if look.shape else f"{name} = 0"
    classes = [c for c in meter.flow.code.find(ast.ClassDef) if c.name == look.type]
    methods = [f.name for one in classes for f in tree.find(one, ast.FunctionDef)]
    return f"{name}.{'reset' if 'reset' in methods or not classes else '__init__'}()"


def _shared_with_training(meter: Meter) -> Iterator[Flaw]:
    if (loop := meter.loop) is None:
        return
    for other in tree.block(loop):
        if not isinstance(other, ast.For) or other.lineno >= loop.lineno or not trains(other):
            continue
        feeds = [n for n in ast.walk(other) if tree.same(holder_of(n), meter.holder)]
        between = [r for r in meter.resets if other.lineno < r.lineno <= tree.end(loop)[0]]
        if feeds and not between:
            shared = list(map(holder_of, ast.walk(other)))
            meters = [
                m for m in meter.with_neighbours() if any(tree.same(m.holder, h) for h in shared)
            ]
            yield Flaw(
                meter.feed.node,
                "also holds the training's batches",
                "this adds to what the training left in it",
                f"empty `{tree.text(meter.holder)}` before the evaluation, or use another",
                CERTAIN,
                [
                    edit(
                        "empty it first", Before(loop, "\n".join(map(_emptying, meters or [meter])))
                    )
                ],
                (feeds[0], "the training adds to it here"),
            )
