import ast
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, flow_rule, lead
from gradsleuth.rules.flow.passes import Pass, passes_of
from gradsleuth.rules.flow.variables import (
    Binding,
    Variables,
    are_alike,
    identifier,
    loads,
    stores,
    variables_of,
)
from gradsleuth.rules.rule import Mending, finding
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Before, Change, Edit, Move, Remove, Replace, edit

_DRAWS = frozenset(
    {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "multinomial", "bernoulli"}
    | {"choice", "integers", "normal", "uniform", "permutation", "standard_normal", "sample"}
)
_NOISE = frozenset({"noise", "z", "eps", "epsilon", "latent", "mask", "negatives", "neg", "t"})
_RECURRENT = ("RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell")


@flow_rule(
    subject=passes_of,
    absent="no loop was traced",
    mending=Mending(changes_data=True, changes_loss=True),
)
def stale_value(flow: Flow) -> Iterator[Lead]:
    """A value from outside a loop stands in for one that should change with each pass.

    A recurrent state is computed and never carried on, each layer of a stack is given the first
    input, the batch is left over from an earlier loop, or noise is drawn once and used again and
    again.

    Many values are rightly the same in every pass, so this is a finding only if a fresh one is
    shown to help.

    ```diff
      for t in range(steps):
    -     out, _ = self.rnn(x[:, t : t + 1], state)
    +     out, state = self.rnn(x[:, t : t + 1], state)
    ```
    """
    variables = variables_of(flow)
    for one in passes_of(flow):
        for binding in one.bindings:
            yield from _never_carried(variables, one, binding)
            yield from _stateless(flow, one, binding)
            yield from _left_over(variables, one, binding)
        yield from _drawn_once(variables, one)
        yield from _wrong_index(variables, one)
        yield from _late_closures(flow, one)


def _is_like(state: Value, new: Value) -> bool:
    """A recurrent state may be a pair of tensors."""
    return are_alike(state, new) and (new.is_array or new.look.type == "tuple")


def _never_carried(variables: Variables, one: Pass, binding: Binding) -> Iterator[Lead]:
    """A result is like one of its own inputs, and the next pass starts from that input again."""
    flow, name, own = variables.flow, binding.name, binding.statement
    if not isinstance(own, ast.Assign) or not flow.matters(own.value) or loads(own.value, name):
        return
    reads = [read for read in one.constants if tree.holds(own.value, read.node)]
    readers = [read for read in variables.readers(binding) if tree.holds(one.loop, read.node)]
    calls = filter(None, map(flow.first, tree.find(own, ast.Call)))
    is_recurrent = any(call.made.callee.endswith(_RECURRENT) for call in calls)
    for read in [read for read in reads if _is_like(read, binding.first)][:2]:
        old, is_lost = identifier(read.node), not readers
        if not (is_lost or is_recurrent or binding.first.look.grad):
            continue
        found = finding(
            "warning",
            f"every pass starts from the same `{old}`, and not from the result of the pass before",
            flow.span(read.node, "never changes in this loop"),
            flow.span(binding.target, "made from it in each pass, and never carried on"),
            seen=f"`{old}` and `{name}` have the same shape, and the loop never assigns to `{old}`",
            help=f"carry the result on into `{old}`",
        )
        edits = list(_carries(variables, one, binding, read))
        yield lead(found, LIKELY if is_lost or is_recurrent else POSSIBLE, edits)


def _carries(variables: Variables, one: Pass, binding: Binding, read: Value) -> Iterator[Edit]:
    name, old, own = binding.name, identifier(read.node), binding.statement
    if one.trains:
        # The graph of the step before has been freed.
        new = "carried" if name == "_" else name
        parts = f"tuple(part.detach() for part in {new})"
        kept = parts if binding.first.look.kind == "list" else f"{new}.detach()"
        yield edit(f"carry `{old}` on", Replace(binding.target, new), After(own, f"{old} = {kept}"))
        return
    if not loads(binding.scope, name):
        yield edit(f"assign the result to `{old}`", Replace(binding.target, old))
        return
    before = [s for s in stores(binding.scope, name) if tree.start(s) < tree.start(one.loop)]
    start = [] if before else [Before(one.loop, f"{name} = {old}")]
    yield edit(f"read `{name}` for `{old}`", *start, Replace(read.node, name))
    yield edit(f"carry `{name}` on into `{old}`", After(own, f"{old} = {name}"))


def _stateless(flow: Flow, one: Pass, binding: Binding) -> Iterator[Lead]:
    """A recurrent layer is called step by step, and is given no state."""
    own = binding.statement
    if not isinstance(own, ast.Assign) or not isinstance(call := own.value, ast.Call):
        return
    callee = next((value.made.callee for value in flow.at(call)), "")
    is_layer = callee.startswith("torch.") and callee.endswith(_RECURRENT)
    given = tree.argument(call, 1, "hx")
    # A state of None has no value in the trace.
    has_state = given is not None and (flow.at(given) or stores(one.loop, identifier(given)))
    if not (is_layer and call.args and flow.matters(call)) or one.trains or has_state:
        return
    target = own.targets[0]
    is_cell = callee.endswith("Cell")
    last = target.elts[-1] if isinstance(target, ast.Tuple) and not is_cell else target
    if binding.target is not tree.find(last, ast.Name)[0] or not isinstance(
        call.func, ast.Attribute
    ):
        return
    layer, rows = tree.text(call.func), tree.text(call.args[0])
    found = finding(
        "warning",
        f"`{layer}` starts from an empty state in every pass",
        flow.span(call, "given no state"),
        seen="the state that it returns is never passed back in, so it remembers nothing",
        help="pass the state that the last pass returned",
    )
    changes: list[Change] = [
        Before(one.loop, "carried = None"),
        Replace(call, f"{layer}({rows}, carried)"),
    ]
    if is_cell or identifier(last) != "_":
        changes.append(After(own, f"carried = {tree.text(last)}"))
    else:
        changes.append(Replace(last, "carried"))
    yield lead(found, POSSIBLE, [edit("carry the state on", *changes)])


def _left_over(variables: Variables, one: Pass, binding: Binding) -> Iterator[Lead]:
    """The loop makes a batch that is only logged, and trains on an older one of the same shape."""
    flow, first = variables.flow, binding.first
    if not (one.trains and first.is_array and first.shape):
        return
    # A model's output is no batch.
    if first.look.grad or first.made.no_grad:
        return
    if variables.is_unread(binding) or any(
        flow.matters(r.node) for r in variables.readers(binding)
    ):
        return
    reads = [read for read in one.constants if are_alike(read, first) and _is_trained(flow, read)]
    for read in [read for read in reads if read.order > first.order][:1]:
        old = identifier(read.node)
        found = finding(
            "warning",
            f"every step trains on the same `{old}`",
            flow.span(read.node, "never changes in this loop"),
            flow.span(binding.target, "new in each pass, and never reaches the loss"),
            seen=f"`{old}` is from before the loop, and `{binding.name}` has its shape",
            help=f"use `{binding.name}`",
        )
        same = (Replace(r.node, binding.name) for r in reads if identifier(r.node) == old)
        yield lead(found, LIKELY, [edit(f"read `{binding.name}` for `{old}`", *same)])


def _is_trained(flow: Flow, read: Value) -> bool:
    return flow.matters(read.node) and read.origin in flow.behind_loss


def _drawn_once(variables: Variables, one: Pass) -> Iterator[Lead]:
    flow, seen = variables.flow, set()
    for read in one.constants if one.trains else ():
        binding = variables.binding_of(read)
        if binding is None or binding in seen or not read.is_array or not flow.matters(read.node):
            continue
        seen.add(binding)
        # Each step takes its own part of an epoch's order.
        if getattr(tree.parent(read.node), "slice", read.node) is not read.node:
            continue
        own, inner = binding.statement, one.statement_of(read.node)
        draws = tree.calls(own, *_DRAWS) if isinstance(own, ast.Assign) else []
        if not draws or binding.scope is not tree.scope(one.loop) or _is_dataset(binding):
            continue
        if any(not tree.holds(one.loop, node) for node in loads(binding.scope, binding.name)):
            continue
        found = finding(
            "warning",
            f"`{binding.name}` is drawn once, and used for every step of the loop",
            flow.span(own, "drawn here"),
            flow.span(read.node, "the same in every step"),
            seen=f"it was drawn {flow.runs(own):,} times for {flow.runs(read.node):,} uses",
            help="draw it inside the loop",
        )
        move = edit(f"draw `{binding.name}` in each step", Move(own, inner, after=False))
        edits = [*_for_each_row(binding, draws[0], inner), move]
        yield lead(found, POSSIBLE, edits)


def _for_each_row(binding: Binding, draw: ast.Call, before: ast.stmt) -> Iterator[Edit]:
    """One number that is drawn, and then spread over the rows."""
    spread = tree.parent(tree.parent(draw))
    sizes = [node for node in draw.args if isinstance(node, ast.Tuple)]
    if sizes and isinstance(spread, ast.Call) and tree.called(spread) in ("expand", "repeat"):
        rows = f"({', '.join(map(tree.text, spread.args))},)"
        anew = f"{binding.name} = {tree.text(draw).replace(tree.text(sizes[0]), rows)}"
        yield edit(
            "draw one for each row, in each step", Before(before, anew), Remove(binding.statement)
        )


def _is_dataset(binding: Binding) -> bool:
    """Drawing the data anew would help too, and be no repair. Only a name tells it from noise."""
    return not tree.loops(binding.statement) and _NOISE.isdisjoint(binding.name.lower().split("_"))


def _wrong_index(variables: Variables, one: Pass) -> Iterator[Lead]:
    """The loop's own counter is never read, and another number picks the item."""
    flow, loop = variables.flow, one.loop
    counter = identifier(loop.target) if isinstance(loop, ast.For) else ""
    first = flow.first(getattr(loop, "target", None))
    if first is None or first.look.kind != "number" or counter[:1] in "_" or loads(loop, counter):
        return
    indices = [
        read
        for read in one.constants
        if read.look.type == "int" and flow.matters(read.node)
        if (holder := tree.enclosing(read.node, ast.Subscript))
        and tree.holds(holder.slice, read.node)
    ]
    counters = {identifier(getattr(outer, "target", outer)) for outer in flow.code.find(ast.For)}
    for old in dict.fromkeys(identifier(read.node) for read in indices):
        nodes = [read.node for read in indices if identifier(read.node) == old]
        found = finding(
            "warning",
            f"this picks by `{old}`, so every pass of the loop gets the same item",
            flow.span(nodes[0], "never changes in this loop"),
            flow.span(loop.target, "never read"),  # type: ignore[union-attr]
            seen=f"the loop counts with `{counter}`, and nothing in it reads that",
            help=f"pick by `{counter}`",
        )
        change = edit(f"pick by `{counter}`", *(Replace(node, counter) for node in nodes))
        if old in counters:
            yield lead(found, LIKELY, [change])


def _late_closures(flow: Flow, one: Pass) -> Iterator[Lead]:
    """A function that is made in a loop, and called after it, sees the last pass's variables."""
    names = {binding.name for binding in one.bindings}
    for function in tree.find(one.loop, ast.Lambda):
        around = (n for n in tree.find(one.loop, ast.expr) if not tree.holds(function, n))
        ended = max((value.order for node in around for value in flow.at(node)), default=0)
        own = {argument.arg for argument in function.args.args}
        late = [
            node.id
            for node in tree.find(function.body, ast.Name)
            if node.id in names - own and any(value.order > ended for value in flow.at(node))
        ]
        if late and flow.matters(function.body):
            found = finding(
                "warning",
                f"every function that this loop makes sees the last `{late[0]}`",
                flow.span(function, "called after the loop has ended"),
                seen="a function reads a variable when it is called, and not when it is made",
                help=f"bind it with a default: `{late[0]}={late[0]}`",
            )
            given = [ast.unparse(function.args), *(f"{n}={n}" for n in dict.fromkeys(late))]
            new = f"lambda {', '.join(filter(None, given))}: {tree.text(function.body)}"
            yield lead(found, LIKELY, [edit(f"bind `{late[0]}` at once", Replace(function, new))])
