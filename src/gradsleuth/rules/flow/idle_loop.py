import ast
from collections.abc import Iterator

from gradsleuth.messages.phrases import count, shape
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, POSSIBLE, Lead, flow_rule, lead
from gradsleuth.rules.flow.passes import Pass, passes_of
from gradsleuth.rules.flow.state.objects import loops_to
from gradsleuth.rules.flow.variables import (
    Binding,
    Variables,
    identifier,
    loads,
    stores,
    variables_of,
)
from gradsleuth.rules.rule import Mending, finding
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Before, Move, Remove, Replace, edit
from gradsleuth.source.names import fresh

_COLLECTING = ast.ListComp | ast.SetComp | ast.DictComp
_COLLECTORS = ("list", "tuple", "set", "dict", "sorted")


@flow_rule(
    subject=passes_of,
    absent="no loop was traced",
    explains=("parameter-not-in-optimizer",),
    mending=Mending(changes_data=True, changes_loss=True),
)
def idle_loop(flow: Flow) -> Iterator[Lead]:
    """A loop does far less than it seems to.

    Its iterator is spent after the first epoch, or by an earlier list. It is left at its first
    pass. It overwrites the data that it goes through, or takes the same rows each time, or nearly.
    Or only its last pass counts, because a sum is written as `=`, or a statement is indented too
    little.

    A spent iterator is a finding on sight. The rest are findings only if an edit is shown to help.

    ```diff
    - batches = minibatches(x, y)
      for epoch in range(30):
    +     batches = minibatches(x, y)
          for xb, yb in batches:
              step(xb, yb)
    ```
    """
    variables = variables_of(flow)
    for one in passes_of(flow):
        yield from _spent(variables, one)
        yield from _left_at_once(flow, one)
        yield from _impatient(flow, one)
        yield from _only_the_last(variables, one)
        yield from _shadowed(flow, one)
        yield from _creeping(flow, one)
        yield from _restarted(flow, one)
    yield from _gone_through_twice(flow)


def _gone_through_twice(flow: Flow) -> Iterator[Lead]:
    """One list takes all of an iterator's items, and a second one gets none."""
    takers: dict[Value, Value] = {}
    for value in flow.values:
        is_taker = isinstance(value.node, _COLLECTING) or tree.called(value.node) in _COLLECTORS
        given = [o for o in value.operands if o.is_read and o.look.kind == "iterator"]
        for read in given if is_taker else ():
            first, made = takers.setdefault(read.origin, value), read.origin.node
            is_empty = value.shape == (0,) < first.shape and first.node is not value.node
            if is_empty and isinstance(made, ast.Call | ast.GeneratorExp):
                found = finding(
                    "error",
                    f"{flow.quote(read.node, 'this iterator')} is spent, so this gets nothing",
                    flow.span(read.node, "empty by now"),
                    flow.span(made, "an iterator, which can be gone through only once"),
                    flow.span(first.node, "this took all its items"),
                    seen=f"the first pass over it kept {count(first.shape[0], 'item')}, "
                    "and the second had none to look at",
                    help="keep its items in a list",
                )
                listed = Replace(made, f"list({tree.text(made)})")
                yield lead(found, CERTAIN, [edit("keep its items in a list", listed)])
                return


def _spent(variables: Variables, one: Pass) -> Iterator[Lead]:
    flow, loop = variables.flow, one.loop
    is_left = any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(loop))
    if is_left or not isinstance(loop, ast.For):
        return
    starts = flow.starts(loop)
    # Each start says how many passes there had been, so two that agree have none between them.
    idle = next((start for start, passes in starts[1:] if passes == one.count), 0)
    spent = [
        values[-1]
        for node in tree.find(loop.iter, ast.expr)
        if isinstance(node, ast.Name | ast.Attribute) and len(values := flow.at(node)) > 1
        if values[-1].look.kind == "iterator"
        if sum(value.origin is values[-1].origin for value in values) > 1
    ]
    works = any(flow.reaches(binding.first) for binding in one.bindings)
    if not (idle and spent and works):
        return
    made, empty = spent[0].origin.node, flow.runs(loop) - idle + 1
    found = finding(
        "error",
        f"{flow.quote(spent[0].node, 'this iterator')} is spent, so the loop over it does nothing",
        flow.span(made, "an iterator, which can be gone through only once"),
        flow.span(loop.iter, f"empty {count(empty, 'time')} out of {flow.runs(loop):,}"),
        seen=f"the loop was started {count(flow.runs(loop), 'time')}, and all its "
        f"{count(one.count, 'pass', 'passes')} came in the first "
        + ("start" if idle == 2 else f"{idle - 1}"),
        help="make the iterator anew for each epoch",
        empty=empty,
    )
    own, edits = tree.statement(made), []
    if isinstance(own, ast.Assign) and tree.scope(own) is tree.scope(loop):
        edits.append(edit("make it anew for each epoch", Move(own, loop, after=False)))
    if isinstance(made, ast.Call) and tree.called(made) == "iter":
        edits.append(edit("go through the loader itself", Replace(made, tree.text(made.args[0]))))
    edits.append(edit("keep its items in a list", Replace(made, f"list({tree.text(made)})")))
    # A stream may rightly run dry, but not before most of the epochs have begun.
    yield lead(found, CERTAIN if idle == 2 and empty > 1 else LIKELY, edits)


def _restarted(flow: Flow, one: Pass) -> Iterator[Lead]:
    """`next(iter(loader))` in each pass, where the loader does not shuffle."""
    for call in tree.calls(one.loop, "next") if one.trains else ():
        start = tree.argument(call, 0)
        if tree.loops(call)[0] is not one.loop or tree.called(start) != "iter":
            continue
        bound = (b for b in one.bindings if b.statement is tree.statement(call))
        given = next((flow.at(b.target) for b in bound if flow.reaches(b.first)), [])
        is_alike = len({value.look.digest for value in given}) == 1 < len(given)
        if start is None or not is_alike or (loader := tree.argument(start, 0)) is None:
            continue
        found = finding(
            "warning",
            "this starts over in every pass, and so always takes the first batch",
            flow.span(call),
            seen=f"the model was given the same rows each time, in {count(one.count, 'step')}",
            help="make the iterator once, before the loop",
        )
        name, outermost = fresh(one.loop, "batches"), tree.loops(call)[-1]
        once = Before(outermost, f"{name} = itertools.cycle({tree.text(loader)})")
        yield lead(found, LIKELY, [edit("go through all the batches", once, Replace(start, name))])


def _left_at_once(flow: Flow, one: Pass) -> Iterator[Lead]:
    """A `break` or a `return` that stands in the loop's own body."""
    last = one.loop.body[-1]
    works = one.trains or any(flow.reaches(binding.first) for binding in one.bindings)
    if not (isinstance(last, ast.Break | ast.Return) and flow.runs(last) and works):
        return
    word = type(last).__name__.lower()
    found = finding(
        "warning",
        f"this `{word}` ends the loop in its first pass",
        flow.span(last, "reached in every pass"),
        seen=f"the loop was started {count(flow.runs(one.loop), 'time')}, "
        f"and made {count(one.count, 'pass', 'passes')}",
        help="remove it" if word == "break" else "move it out of the loop",
    )
    change = Remove(last) if word == "break" else Move(last, one.loop)
    yield lead(found, LIKELY, [edit(f"let the loop run on, without the `{word}`", change)])


def _impatient(flow: Flow, one: Pass) -> Iterator[Lead]:
    """Early stopping whose count of bad epochs is never set back."""
    for step in flow.code.find(ast.AugAssign):
        branch, counter = tree.parent(step), step.target
        if not isinstance(branch, ast.If) or not branch.orelse or tree.number(step.value) != 1:
            continue
        is_inline = tree.holds(one.loop, step)
        if not is_inline and loops_to(flow, step)[:1] != [one.loop]:
            continue
        home = one.loop if is_inline else tree.scope(step)
        resets = (t for a in tree.find(home, ast.Assign) for t in ast.walk(a.targets[0]))
        exits = (
            tree.enclosing(node, ast.If)
            for node in tree.find(one.loop, ast.Break)
            if flow.runs(node)
        )
        limits = [test for test in tree.find(home, ast.Compare) if tree.mentions(test, counter)]
        stops = any(
            tree.mentions(exit.test, counter) if is_inline else limits for exit in exits if exit
        )
        if stops and not any(isinstance(t, ast.expr) and tree.same(t, counter) for t in resets):
            name = tree.text(counter)
            found = finding(
                "warning",
                f"`{name}` is never set back, so the training stops while it is still improving",
                flow.span(step, "counts every bad epoch, and not those in a row"),
                flow.span(branch.test, "an improvement leaves the count as it is"),
                seen=f"the loop was left after {count(one.count, 'pass', 'passes')}",
                help=f"set `{name} = 0` when the score improves",
            )
            better = branch.body if step in branch.orelse else branch.orelse
            reset = After(better[-1], f"{name} = 0")
            yield lead(found, POSSIBLE, [edit(f"set `{name}` back on an improvement", reset)])


def _only_the_last(variables: Variables, one: Pass) -> Iterator[Lead]:
    """Each pass makes a value that only the code after the loop reads."""
    flow, loop = variables.flow, one.loop
    if one.count < 2 * flow.runs(loop):
        return
    for binding in one.bindings:
        own, name, first = binding.statement, binding.name, binding.first
        readers = variables.readers(binding) if first.is_array else []
        after = [r for r in readers if not tree.holds(loop, r.node) and _is_consumed(flow, r)]
        inside = [r for r in readers if tree.holds(loop, r.node) and _is_consumed(flow, r)]
        if inside or not after or not isinstance(own, ast.Assign) or loads(own.value, name):
            continue
        earlier = [s for s in stores(binding.scope, name) if tree.start(s) < tree.start(loop)]
        seen = f"`{name}` is made in each pass, and used only after the loop"
        if earlier and own.targets == [binding.target]:
            found = finding(
                "warning",
                f"each pass overwrites `{name}`, so only the last one counts",
                flow.span(own),
                flow.span(after[0].node, "gets the last pass's alone"),
                seen=seen,
                help=f"add to `{name}`",
            )
            total = Replace(own.value, f"{name} + {tree.text(own.value)}")
            is_sum = tree.number(getattr(tree.statement(earlier[-1]), "value", None)) == 0
            edits = [edit(f"add each pass to `{name}`", total)]
            yield lead(found, LIKELY if is_sum else POSSIBLE, edits)
        yield from _outdented(flow, loop, after[0], seen)


def _is_consumed(flow: Flow, read: Value) -> bool:
    holder = tree.parent(read.node)
    return flow.matters(read.node) or tree.last_name(holder) == "backward"


def _outdented(flow: Flow, loop: tree.Loop, read: Value, seen: str) -> Iterator[Lead]:
    block = tree.block(loop)
    following = block[block.index(loop) + 1 :]
    reader = next((i for i, own in enumerate(following) if tree.holds(own, read.node)), None)
    if reader is None or isinstance(following[reader], ast.Return):
        return
    steps = [i for i, own in enumerate(following) if tree.calls(own, "step", "zero_grad")]
    ends = [*(i for i in steps[:2] if i > reader), reader]
    found = finding(
        "warning",
        "this stands after the loop, so only its last pass counts",
        flow.span(following[reader] if not hasattr(following[reader], "body") else read.node),
        seen=seen,
        help="indent it into the loop",
    )
    edits = (
        edit("indent it into the loop", *(Move(own, loop.body[-1]) for own in following[: end + 1]))
        for end in ends
    )
    yield lead(found, LIKELY, edits)


def _shadowed(flow: Flow, one: Pass) -> Iterator[Lead]:
    """The loop's variable has the name of the data that it goes through, or of an outer counter."""
    loop, outer = one.loop, next(iter(tree.loops(one.loop)), None)
    if not isinstance(loop, ast.For) or outer is None:
        return
    shrunk = [(b, sizes) for b in one.bindings if (sizes := _shrinking(flow, outer, b))]
    counters = [
        binding
        for binding in one.bindings
        if binding.name != "_" and stores(getattr(outer, "target", ast.Pass()), binding.name)
        if any(tree.start(node) > tree.end(loop) for node in loads(outer, binding.name))
    ]
    for group in filter(None, [[binding for binding, _ in shrunk], counters]):
        name = group[0].name
        found = finding(
            "warning",
            f"this overwrites `{name}`, which is still needed",
            flow.span(group[0].target),
            seen=f"the outer loop counts with `{name}` too"
            if group is counters
            else f"`{name}` went from {' to '.join(map(shape, shrunk[0][1]))}",
            help="give the inner variable another name",
        )
        renamed = (
            Replace(node, f"{binding.name}_part")
            for binding in group
            for node in (binding.target, *loads(loop, binding.name))
            if node is binding.target or tree.start(node) >= tree.end(_source(binding))
        )
        yield lead(found, LIKELY, [edit(f"rename the inner `{name}`", *renamed)])


def _source(binding: Binding) -> ast.AST:
    return getattr(binding.statement, "iter", binding.statement)


def _shrinking(flow: Flow, outer: tree.Loop, binding: Binding) -> list[tuple[int, ...]]:
    """The shapes of a variable that is replaced by a part of itself."""
    sources = loads(_source(binding), binding.name)[:1]
    sizes = [value.shape for node in sources for value in flow.at(node)[:2]]
    is_only = len(stores(outer, binding.name)) == 1
    return sizes if is_only and len(sizes) > 1 and sizes[1] < sizes[0] else []


def _creeping(flow: Flow, one: Pass) -> Iterator[Lead]:
    """`x[i : i + size]`, where `i` counts the batches and not the rows."""
    loop = one.loop
    if not (one.trains and isinstance(loop, ast.For) and tree.called(loop.iter) == "range"):
        return
    counter = identifier(loop.target)
    slices = [
        node
        for node in tree.find(loop, ast.Slice)
        if identifier(node.lower or node) == counter and isinstance(node.upper, ast.BinOp)
        if isinstance(node.upper.op, ast.Add) and identifier(node.upper.left) == counter
    ]
    cut = flow.first(tree.enclosing(slices[0], ast.Subscript)) if slices else None
    if cut is None or len(getattr(loop.iter, "args", ())) > 2 or not (cut.shape and cut.operands):
        return
    rows, passes = cut.operands[0].shape[0], one.count // flow.runs(loop)
    if flow.matters(cut.node) and 2 * (passes + cut.shape[0]) < rows:
        size = tree.atom(slices[0].upper.right)  # type: ignore[union-attr]
        found = finding(
            "warning",
            "each batch starts only one row after the last, so most rows are never trained on",
            flow.span(cut.node),
            flow.span(loop.iter, "counts batches, and not rows"),
            seen=f"an epoch reaches {passes + cut.shape[0] - 1:,} of the {rows:,} rows",
            help=f"start each batch at `{counter} * {size}`",
        )
        starts = [node for part in slices for node in loads(part, counter)]
        changes = (Replace(node, f"{counter} * {size}") for node in starts)
        yield lead(found, LIKELY, [edit(f"step by `{size}` rows", *changes)])
