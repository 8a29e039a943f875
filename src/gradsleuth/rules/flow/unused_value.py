import ast
from collections.abc import Iterator

from gradsleuth.messages.phrases import listed, shape
from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, Lead, flow_rule, lead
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
from gradsleuth.source.edits import Edit, Replace, edit

# Of the reads that an unused value could take the place of, the nearest few.
MAX_READS = 3


@flow_rule(
    subject=lambda flow: flow.behind_loss,
    absent="no loss was traced",
    mending=Mending(changes_data=True, changes_loss=True),
)
def unused_value(flow: Flow) -> Iterator[Lead]:
    """A value is computed, and then the training goes on without it.

    The next line reads the variable from before, a method that returns its result is called as if
    it worked in place, a term never joins the loss, or a layer is built and its twin called twice.

    Scripts leave many things unused, so this is a finding only if using the value is shown to help.

    ```diff
      h = self.norm(x)
    - return self.head(x)
    + return self.head(h)
    ```
    """
    variables = variables_of(flow)
    unread = [
        binding
        for binding in variables.bindings
        if binding.first.is_array and not binding.name.startswith("_")
        if variables.is_unread(binding) or _is_idle_term(flow, binding)
    ]
    for binding in unread:
        beside = [other for other in unread if other.statement is binding.statement]
        yield from _passed_over(variables, binding, beside)
        yield from _overwritten(variables, binding)
    for binding in variables.bindings:
        yield from _updated_in_vain(variables, binding)
    yield from _discarded(flow)
    yield from _idle_layers(flow)


def _is_idle_term(flow: Flow, binding: Binding) -> bool:
    """A scalar with a gradient that is only logged."""
    is_term = binding.first.look.grad and not binding.first.shape
    return is_term and all(origin.node not in flow.nodes_behind_loss for origin in binding.origins)


def _stand_ins(variables: Variables, binding: Binding) -> list[Value]:
    """The reads after an assignment, of other variables that are like it."""
    flow, first = variables.flow, binding.first
    later = (
        next((value for value in flow.at(node) if value.order > first.order), None)
        for node in variables.reads_in(binding.scope)
        if node.id != binding.name
        and not (_is_simple(binding) and tree.holds(binding.statement, node))
        if tree.start(node) > tree.start(binding.target) and binding.is_visible_at(node)
        if flow.matters(node) or tree.last_name(tree.parent(node)) == "backward"
    )
    return [
        read
        for read in filter(None, later)
        if are_alike(read, first) or (_is_stale(read, binding) and _is_shorter(read, first))
    ]


def _is_shorter(read: Value, batch: Value) -> bool:
    """The last batch of an earlier loop has fewer rows."""
    is_like = (read.look.dtype, read.shape[1:]) == (batch.look.dtype, batch.shape[1:])
    return is_like and not read.look.grad and () < read.shape[:1] < batch.shape[:1]


def _is_simple(binding: Binding) -> bool:
    return not hasattr(binding.statement, "body")


def _passed_over(variables: Variables, binding: Binding, beside: list[Binding]) -> Iterator[Lead]:
    flow, name, behind = variables.flow, binding.name, ancestors([binding.first])
    reads = _stand_ins(variables, binding)
    is_copy = binding.first.is_read and isinstance(binding.first.node, ast.Name)
    if not binding.first.look.grad and not binding.first.made.step and len(binding.values) == 1:
        # An unused array of the set-up may be the truth behind the data, which would help unfairly.
        reads = [read for read in reads if read.origin in behind]
    for read in (reads[::-1] if is_copy and _is_simple(binding) else reads)[:MAX_READS]:
        old = identifier(read.node)
        is_stale = _is_stale(read, binding)
        found = finding(
            "warning",
            f"`{name}` is never used, and this reads `{old}`",
            flow.span(read.node, "the same in every pass" if is_stale else ""),
            flow.span(binding.target, f"{shape(read.shape)}, and nothing reads it"),
            seen=f"`{name}` has the shape of `{old}`, and never reaches the loss",
            help=f"use `{name}` here, or remove it",
        )
        edits = list(_uses(variables, binding, beside, read, reads))
        yield lead(found, LIKELY if is_stale or read.origin in behind else POSSIBLE, edits)


def _is_stale(read: Value, binding: Binding) -> bool:
    is_head = isinstance(binding.statement, ast.For)
    loops = [binding.statement] if is_head else tree.loops(binding.target)
    return any(tree.holds(o, read.node) and not stores(o, identifier(read.node)) for o in loops[:1])


def _uses(
    variables: Variables, binding: Binding, beside: list[Binding], read: Value, reads: list[Value]
) -> Iterator[Edit]:
    name, old = binding.name, identifier(read.node)
    same = [other.node for other in reads if other.origin is read.origin]
    together = {old: (name, same)}
    for other in beside:
        options = _stand_ins(variables, other) if other is not binding else []
        if fresh := [o for o in options if identifier(o.node) not in together]:
            nodes = [option.node for option in fresh if option.origin is fresh[0].origin]
            together[identifier(fresh[0].node)] = (other.name, nodes)
    added = edit(f"add `{name}` to `{old}`", Replace(read.node, f"{old} + {name}"))
    is_term = binding.first.look.grad and read.origin not in ancestors([binding.first])
    if is_term and not read.shape:
        yield added
    if len(together) > 1:
        words = listed(f"`{new}` for `{was}`" for was, (new, _) in together.items())
        changes = (Replace(node, new) for new, nodes in together.values() for node in nodes)
        yield edit(f"read {words}", *changes)
    yield edit(f"read `{name}` for `{old}`", *(Replace(node, name) for node in same))
    yield edit(f"read `{name}` for this `{old}`", Replace(read.node, name))
    if "float" in read.look.dtype:
        yield added


def _overwritten(variables: Variables, binding: Binding) -> Iterator[Lead]:
    """It is assigned again before it is read, or it only renames the item of a loop."""
    flow, name, own = variables.flow, binding.name, binding.statement
    if not isinstance(own, ast.Assign) or own.targets != [binding.target]:
        return
    for loop in tree.loops(own)[:1]:
        if isinstance(loop, ast.For) and stores(loop.target, name) and loads(own.value, name):
            value = tree.text(own.value)
            inside = f"{name}.data.copy_({value})"
            found = finding(
                "warning",
                f"this gives the name `{name}` a new value, and leaves the loop's item as it was",
                flow.span(own, "nothing reads the result"),
                seen="the result is lost at the next pass of the loop",
                help="write into the item",
            )
            new = inside if binding.first.look.kind == "tensor" else f"{name}[...] = {value}"
            yield lead(found, LIKELY, [edit(f"change `{name}` in place", Replace(own, new))])
    later = [
        other
        for other in variables.bindings
        if (other.name, other.scope) == (name, binding.scope)
        and other.first.order > binding.first.order
        and isinstance(other.statement, ast.Assign)
        and other.statement.targets == [other.target]
    ]
    for other in later[:1]:
        value = other.statement.value  # type: ignore[attr-defined]
        if are_alike(other.first, binding.first) and other.first.look.grad and flow.matters(value):
            found = finding(
                "warning",
                f"this replaces `{name}`, whose earlier value was never used",
                flow.span(other.statement),
                flow.span(own, "this never reaches the loss"),
                seen=f"`{name}` is assigned twice, and not read in between",
                help=f"build on the earlier `{name}`",
            )
            inputs = (
                node
                for node in tree.find(value, ast.Name)
                if any(are_alike(read, binding.first) for read in flow.at(node)[:1])
            )
            edits = [
                *(edit(f"read `{name}` for `{n.id}`", Replace(n, name)) for n in inputs),
                edit(f"add to `{name}`", Replace(value, f"{name} + {tree.text(value)}")),
            ]
            yield lead(found, LIKELY, edits[:: 1 if binding.first.shape else -1])


def _updated_in_vain(variables: Variables, binding: Binding) -> Iterator[Lead]:
    """Each pass of a loop builds on a variable, and nothing but that statement ever reads it."""
    flow, name, own = variables.flow, binding.name, binding.statement
    loops, mentions = tree.loops(own), loads(binding.scope, name)
    if not (loops and mentions and isinstance(own, ast.Assign) and binding.first.is_array):
        return
    if not all(tree.holds(own, node) for node in mentions):
        return
    starts = {read.origin for read in flow.at(mentions[0])[:1]}
    reads = [
        read
        for node in variables.reads_in(binding.scope)
        if node.id != name and tree.holds(loops[0], node) and not stores(loops[0], node.id)
        for read in flow.at(node)[:1]
        if read.origin in starts and flow.reaches(read)
    ]
    for read in reads[:1]:
        old = identifier(read.node)
        found = finding(
            "warning",
            f"`{name}` is updated in each pass and never used, and this reads `{old}`",
            flow.span(read.node, "the same in every pass"),
            flow.span(binding.target, f"starts as `{old}`, and nothing else reads it"),
            seen=f"`{name}` is read only by the statement that updates it",
            help=f"use `{name}` here",
        )
        yield lead(found, LIKELY, [edit(f"read `{name}` for `{old}`", Replace(read.node, name))])


def _discarded(flow: Flow) -> Iterator[Lead]:
    """A statement that is only an expression, and whose result is like its first operand."""
    for node in flow.nodes(ast.expr):
        result = flow.at(node)[0]
        is_new = not result.is_read and (result.is_array or result.look.kind in ("list", "text"))
        if not (tree.stands_alone(node) and is_new) or tree.called(node).endswith("_"):
            continue
        if any(value.origin.node is node and value.node is not node for value in result.children):
            continue
        for operand in [o for o in result.operands if o.look.kind == result.look.kind][:1]:
            if not isinstance(operand.node, ast.Name | ast.Attribute | ast.Subscript):
                continue
            name = tree.text(operand.node)
            changed = (operand.look.digest, operand.shape) != (result.look.digest, result.shape)
            if changed and _is_needed_later(flow, operand):
                found = finding(
                    "warning",
                    "the result of this is thrown away",
                    flow.span(node, f"returns a new value, and leaves `{name}` as it was"),
                    seen=f"`{name}` is used afterwards, unchanged",
                    help=f"assign the result to `{name}`",
                )
                assign = Replace(tree.statement(node), f"{name} = {tree.text(node)}")
                yield lead(found, LIKELY, [edit(f"assign the result to `{name}`", assign)])


def _is_needed_later(flow: Flow, operand: Value) -> bool:
    values = {operand.origin, *operand.origin.parents}
    return bool(values & flow.behind_loss or values & flow.behind_scores)


def _idle_layers(flow: Flow) -> Iterator[Lead]:
    """One layer is never called, and another of its kind is called from two places."""
    for owner in flow.code.find(ast.ClassDef):
        layers = {
            statement.targets[0].attr: value
            for statement in tree.find(owner, ast.Assign)
            if isinstance(statement.targets[0], ast.Attribute)
            if (value := flow.first(statement.value)) and value.look.kind == "module"
        }
        read = [n for n in tree.find(owner, ast.Attribute) if isinstance(n.ctx, ast.Load)]
        for idle in sorted(layers.keys() - {node.attr for node in read}):
            twins = [n for n in layers if n != idle and layers[n].look == layers[idle].look]
            for twin in twins:
                calls = [
                    n for n in read if n.attr == twin and tree.parent(n) in flow.nodes_behind_loss
                ]
                for call in calls[::-1] if len(calls) > 1 else ():
                    found = finding(
                        "warning",
                        f"`{twin}` is called twice, and `{idle}` never",
                        flow.span(call),
                        flow.span(layers[idle].node, "built here, and never called"),
                        seen=f"both are of the type {layers[idle].look.type}",
                        help=f"call `{idle}` here",
                    )
                    new = f"{tree.text(call.value)}.{idle}"
                    yield lead(found, LIKELY, [edit(f"call `{idle}`", Replace(call, new))])
