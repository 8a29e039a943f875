"""Weights that are kept at the wrong time, or in part, or that are never brought back."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.messages.phrases import count
from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, Lead, lead
from gradsleuth.rules.flow.scoring.figures import held_out_outputs
from gradsleuth.rules.flow.scoring.steps import words
from gradsleuth.rules.flow.state.objects import call_chain, calls_of, identity, loops_to, owners
from gradsleuth.rules.flow.state.selection import Choice, choices_of
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Edit, Move, Replace, edit
from gradsleuth.source.names import spell
from gradsleuth.trace.measures import Evaluation
from gradsleuth.trace.models import Load


@dataclass(frozen=True)
class Kept:
    """A statement that puts a model's weights into a file or a variable."""

    statement: ast.stmt
    model: Value
    weights: ast.expr
    # The path, or the variable.
    place: ast.expr
    is_file: bool

    def read_from(self, place: str) -> str:
        code = f"{spell(self.statement, 'torch.load')}({place})" if self.is_file else place
        if isinstance(table := self.weights, ast.Dict):
            pairs = zip(table.keys, table.values, strict=True)
            key = next(key for key, value in pairs if tree.holds(value, self.model.node))
            return f"{code}[{tree.text(key)}]" if key else code
        return code


def kept_weights(flow: Flow) -> list[Kept]:
    places = [(tree.argument(c, 0), tree.argument(c, 1, "f"), True) for c in flow.calls("save")]
    for own in flow.code.find(ast.Assign):
        pairs = own.value.elts if isinstance(own.value, ast.Tuple) else [own.value]
        places += [(v, tree.target(v), False) for v in pairs if tree.calls(v, "deepcopy", "clone")]
    return [
        Kept(tree.statement(weights), model, weights, place, is_file)
        for weights, place, is_file in places
        if weights is not None and place is not None
        for model in [owner for owner in owners(flow, weights) if owner.look.kind == "module"][:1]
    ]


def loads_of(flow: Flow, kept: Kept) -> list[Value]:
    """The calls of `load_state_dict` that may have been given it."""

    def is_it(node: ast.AST) -> bool:
        if kept.is_file:
            path = tree.argument(node, 0) if tree.called(node) == "load" else None
            ours, theirs = ({v.look.digest for v in flow.at(n)} for n in (kept.place, path))
            return tree.same(path, kept.place) or bool(ours & theirs)
        return tree.last_name(node) == tree.last_name(kept.place) != ""

    loads = [load for load in calls_of(flow, "load_state_dict") if load.order > kept.model.order]
    return [
        load
        for load in loads
        if any(is_it(v.node) for v in ancestors(load.operands[1:], lambda v: is_it(v.node)))
    ]


def wrong_keepings(flow: Flow) -> Iterator[Lead]:
    for kept in kept_weights(flow):
        yield from _too_early(flow, kept)
        for choice in choices_of(flow):
            if any(tree.holds(one, kept.statement) for one in choice.keeping):
                yield from _never_restored(flow, kept, choice)
            elif choice.keeping and kept.statement in tree.block(choice.test):
                yield from _whatever_the_figure(flow, kept, choice)


def _too_early(flow: Flow, kept: Kept) -> Iterator[Lead]:
    is_undone = any(
        e.unlike == e.model and e.step == flow.run.steps for e in flow.run.all(Evaluation)
    )
    others = (k for k in kept_weights(flow) if k != kept and tree.same(k.place, kept.place))
    if not is_undone or kept.model.made.step or flow.runs(kept.statement) > 1 or any(others):
        return
    # A branch that would have kept later weights, and never ran, is the fault itself.
    if any(not flow.runs(choice.keeping[0]) for choice in choices_of(flow) if choice.keeping):
        return
    for load in [load for load in loads_of(flow, kept) if load.made.step == flow.run.steps][:1]:
        found = finding(
            "error",
            "the weights are kept before the training, and restored after it",
            flow.span(kept.statement, "this runs only before the first step"),
            flow.span(load.node, "so this undoes the training"),
            seen=f"after {count(flow.run.steps, 'step')} the weights are as they were at the start",
            help="keep them after the training",
        )
        move = Move(kept.statement, load.node, after=False)
        is_near = tree.scope(load.node) is tree.scope(kept.statement)
        yield lead(found, CERTAIN, [edit("keep them after the training", move)] * is_near)


def _whatever_the_figure(flow: Flow, kept: Kept, choice: Choice) -> Iterator[Lead]:
    """It stands beside the comparison, and not under it."""
    if any(tree.holds(s, k.statement) for k in kept_weights(flow) for s in choice.keeping):
        return
    loads = [load for load in loads_of(flow, kept) if load.made.step == flow.run.steps]
    names = {value.look.digest for value in flow.at(kept.place)}
    if not loads or len(names) > 1 or flow.runs(choice.keeping[0]) == flow.runs(choice.test):
        return
    is_called_best = any("best" in words(v.node) for v in ancestors(flow.at(kept.place)[:1]))
    found = finding(
        "error",
        "the last epoch is kept, and not the best",
        flow.span(kept.statement, "this runs whatever the figure"),
        flow.span(choice.test, "it is not under this"),
        flow.span(loads[0].node, "and it is restored here"),
        seen=f"the figure improved in {flow.runs(choice.keeping[0]):,} of "
        f"{count(flow.runs(choice.test), 'evaluation')}",
        help="keep the weights only when the figure improves",
    )
    likelihood = CERTAIN if is_called_best or "best" in words(kept.place) else LIKELY
    move = Move(kept.statement, choice.keeping[-1])
    yield lead(found, likelihood, [edit("keep them only when they are better", move)])


def _never_restored(flow: Flow, kept: Kept, choice: Choice) -> Iterator[Lead]:
    loops = loops_to(flow, choice.test)
    is_loaded = any(load.step > kept.model.made.step for load in flow.run.all(Load))
    if not loops or is_loaded or loads_of(flow, kept) or calls_of(flow, "load"):
        return
    epochs, model = loops[0], identity(kept.model)
    end = max(value.order for value in flow.values if tree.holds(epochs, value.node))
    scopes = set(map(tree.scope, call_chain(flow, epochs)))
    later = [
        value
        for value in flow.values[end + 1 :]
        if value.look.type == model.look.type and tree.scope(value.node) in scopes
    ]
    is_scored = later and any(output.order > later[0].order for output in held_out_outputs(flow))
    if not is_scored or flow.runs(kept.statement) == flow.runs(choice.test):
        return
    reads = [n for n in flow.nodes(type(kept.place)) if _is_read_of(n, kept.place)]
    found = finding(
        "warning",
        "the best weights are kept, but the last ones are scored",
        flow.span(tree.statement(later[0].node), "the model has its last weights here"),
        flow.span(kept.statement, "nothing loads these"),
        seen=f"they were kept after {flow.runs(kept.statement):,} of "
        f"{count(flow.runs(choice.test), 'evaluation')}",
        help="load the best weights before the final evaluation",
    )
    # A file may be meant for another program.
    likelihood = LIKELY if kept.is_file or reads else CERTAIN
    yield lead(found, likelihood, _restoring(flow, kept, epochs))


def _is_read_of(node: ast.expr, name: ast.expr) -> bool:
    is_read = isinstance(getattr(node, "ctx", None), ast.Load)
    return is_read and tree.last_name(node) == tree.last_name(name)


def _restoring(flow: Flow, kept: Kept, epochs: tree.Loop) -> Iterator[Edit]:
    place, model = tree.text(kept.place), identity(kept.model)
    inside = (v for v in flow.values if v.look.kind == "module" and tree.holds(epochs, v.node))
    name = next((tree.text(v.node) for v in inside if identity(v) is model), None)
    call = next(link for link in call_chain(flow, kept.statement) if tree.holds(epochs, link))
    if isinstance(call, ast.Call) and place.startswith("self."):
        place = tree.text(tree.receiver(call) or call.func) + place.removeprefix("self")
    if name is not None:
        code = f"{name}.load_state_dict({kept.read_from(place)})"
        yield edit("load the best weights after the training", After(epochs, code))


def kept_in_part(flow: Flow) -> Iterator[Lead]:
    """A model that is built anew to be scored gets only some of the trained one's state."""
    last = flow.run.steps
    is_lenient = any(
        load.step == last and load.matched < load.wanted for load in flow.run.all(Load)
    )
    for kept in kept_weights(flow):
        for load in [load for load in loads_of(flow, kept) if load.made.step == last][:1]:
            part, target = kept.model.node, load.operands[0].node
            changes = []
            if isinstance(part, ast.Attribute) and isinstance(target, ast.Attribute):
                wholes = [v for n in (part.value, target.value) for v in flow.at(n)[-1:]]
                is_alone = len({one.node for one in calls_of(flow, "load_state_dict")}) == 1
                if is_alone and [w.look.kind for w in wholes] == ["module"] * 2:
                    changes = [Replace(one, tree.text(one.value)) for one in (part, target)]
            elif is_lenient and not isinstance(kept.weights, ast.Dict):
                whole = f"{tree.text(part)}.state_dict()"
                deep = f"{spell(part, 'copy.deepcopy')}({whole})"
                is_whole = tree.text(kept.weights) in (whole, deep)
                changes = [Replace(kept.weights, whole if kept.is_file else deep)] * (not is_whole)
            found = finding(
                "warning",
                "only a part of the trained model is kept and restored",
                flow.span(kept.weights, "this leaves out the rest"),
                flow.span(load.node, "so the rest stays as it is here"),
                seen="the model is scored after this, with no further training",
                help="keep the whole `state_dict()`",
            )
            if changes:
                yield lead(found, LIKELY, [edit("keep the whole model", *changes)])
