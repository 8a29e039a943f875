"""A figure that holds only some of an evaluation's batches."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import ancestors
from gradsleuth.rules.flow.leads import CERTAIN
from gradsleuth.rules.flow.scoring.carrying import reads_of
from gradsleuth.rules.flow.scoring.figures import Figure
from gradsleuth.rules.flow.scoring.flaws import Flaw
from gradsleuth.rules.flow.scoring.meters import holder_of, meters_of
from gradsleuth.rules.flow.scoring.steps import iterated, trains
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Before, Change, Move, Remove, Replace, edit
from gradsleuth.source.names import fresh

_LAST_ONLY = "holds only the last batch"
_APPENDS = ("append", "extend", "update", "add")


def cut_short(figure: Figure) -> Iterator[Flaw]:
    flow = figure.flow
    for meter in meters_of(figure):
        loop = meter.loop
        inside = [reset for reset in meter.resets if loop is not None and reset in loop.body]
        if loop is not None and inside and reads_of(figure, meter):
            alike = [s for s in loop.body if s is inside[0] or _is_emptied_by(s, loop)]
            moves = (Move(one, loop, after=False) for one in alike)
            label, help_ = "this empties it for every batch", "do this once, before the loop"
            yield Flaw(inside[0], _LAST_ONLY, label, help_, CERTAIN, [edit(help_, *moves)])
    for loop in _batch_loops(figure):
        if isinstance(last := loop.body[-1], ast.Return):
            if any(tree.holds(last, node) for node in figure.latest):
                label, help_ = "this leaves the loop in its first pass", "return after the loop"
                edits = [edit(help_, Move(last, loop))]
                yield Flaw(
                    last, "holds only the first batch", label, help_, CERTAIN, edits, None, True
                )
        elif isinstance(last, ast.Break):
            # One batch may be looked at on purpose, so only our own figure can speak against it.
            label, help_ = "this leaves the loop in its first pass", "score all the batches"
            edits = [edit(help_, Remove(last))]
            if figure.reading is not None:
                yield Flaw(last, "holds only the first batch", label, help_, CERTAIN, edits)
        elif flow.runs(loop.body[0]) > flow.runs(loop):
            yield from _overwritten(figure, loop)


def dropped_rows(figure: Figure) -> Iterator[Flaw]:
    """The loader leaves out its last rows, and the hits are divided by all of them."""
    if not _is_short_of_a_batch(figure):
        return
    behind = ancestors(figure.outputs & figure.behind, lambda value: value.look.kind == "module")
    for loader in {value.node for value in behind if tree.called(value.node) == "DataLoader"}:
        flag = tree.argument(loader, None, "drop_last")
        if flag is not None and getattr(flag, "value", None) is True:
            label, help_ = "this leaves out the last rows", "keep the last batch of an evaluation"
            edits = [edit(help_, Replace(flag, "False"))]
            yield Flaw(flag, "counts rows that were never scored", label, help_, CERTAIN, edits)


def _is_short_of_a_batch(figure: Figure) -> bool:
    """Whether the rows that were divided by, and not scored, are fewer than one batch."""
    rescored = figure.reading.rescored if figure.reading else None
    counts = [v.operands[-1].look.mean or 0 for v in figure.made_by("Div")]
    return rescored is not None and any(
        0 < count - rescored.rows < rescored.rows / rescored.batches for count in counts
    )


def _is_emptied_by(statement: ast.stmt, loop: ast.For) -> bool:
    targets = [t for top in getattr(statement, "targets", ()) for t in tree.find(top, ast.Name)]
    fed = [holder_of(node) for node in ast.walk(loop)]
    return bool(targets) and all(any(tree.same(t, holder) for holder in fed) for t in targets)


def _batch_loops(figure: Figure) -> list[ast.For]:
    """Those over a loader or over chunks, in which the figure's outputs are made."""
    flow, found = figure.flow, []
    calls = {c.node for o in figure.outputs & figure.behind for c in (o, *o.children)}
    for loop in dict.fromkeys(loop for node in calls for loop in tree.loops(node)[:1]):
        if isinstance(loop, ast.For) and not trains(loop):
            rows = iterated(loop)
            given = flow.first(rows)
            is_loader = given is not None and given.look.type.endswith("Loader")
            is_chunks = tree.calls(rows, "split", "chunk") or tree.argument(rows, 2)
            is_fed_back = any(
                ancestors([v], lambda a: a in flow.behind_loss) & figure.outputs
                for v in flow.used_as("input", held_out=True)
                if tree.holds(loop, v.node)
            )
            found += [loop] * bool(is_loader or (is_chunks and not is_fed_back))
    return sorted(found, key=tree.start)


def _overwritten(figure: Figure, loop: ast.For) -> Iterator[Flaw]:
    """A variable that each pass assigns anew is read after the loop."""
    stores = {
        name.id: one
        for one in loop.body
        if isinstance(one, ast.Assign)
        for name in tree.find(one.targets[0], ast.Name)
        if isinstance(name.ctx, ast.Store) and not tree.mentions(one.value, name)
    }
    later = [
        node
        for node in figure.latest
        if isinstance(node, ast.Name) and node.id in stores and node.lineno > tree.end(loop)[0]
        if tree.scope(node) is tree.scope(loop) and tree.holds(loop, _assigned(node))
    ]
    for read in later[:1]:
        store, own = stores[read.id], tree.statement(read)
        earlier = [s for s in tree.find(tree.scope(loop), ast.Assign) if s.lineno < loop.lineno]
        begun = {
            n.id for s in earlier for n in tree.find(s.targets[0], ast.Name) if _is_empty(s.value)
        }
        help_, place = "add up all the batches", own
        if read.id in begun:
            place, lost = store, [(name, one) for name, one in stores.items() if name in begun]
            changes: list[Change] = [Replace(s, f"{n} += {tree.text(s.value)}") for n, s in lost]
        elif _is_feed(own):
            feeds = [s for s in tree.block(own) if s.lineno >= own.lineno and _is_feed(s)]
            changes = [c for s in feeds for c in (Remove(s), After(loop.body[-1], tree.text(s)))]
        elif not figure.latest[read].shape:
            each = fresh(loop, f"{read.id}_by_batch")
            mean = f"{read.id} = sum({each}) / len({each})"
            gathered = After(store, f"{each}.append({read.id})")
            place, changes = store, [Before(loop, f"{each} = []"), gathered, After(loop, mean)]
        else:
            changes = []
        labels = {store: "each batch replaces the last", own: "this comes after the loop"}
        label = labels.pop(place)
        yield Flaw(
            place, _LAST_ONLY, label, help_, CERTAIN, [edit(help_, *changes)], labels.popitem()
        )


def _assigned(read: ast.Name) -> ast.AST | None:
    """The last assignment to a name that stands above a reading of it."""
    names = tree.find(tree.scope(read), ast.Name)
    stores = [n for n in names if n.id == read.id and isinstance(n.ctx, ast.Store)]
    return next((n for n in reversed(stores) if n.lineno < read.lineno), None)


def _is_feed(statement: ast.stmt) -> bool:
    is_append = isinstance(statement, ast.Expr) and tree.called(statement.value) in _APPENDS
    return is_append or isinstance(statement, ast.AugAssign)


def _is_empty(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple):
        return all(map(_is_empty, node.elts))
    return tree.number(node) == 0 or (isinstance(node, ast.List) and not node.elts)
