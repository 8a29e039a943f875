"""What does not get from a saved model into the one that is loaded."""

import ast
from collections.abc import Iterable, Iterator

from gradsleuth.messages.phrases import count
from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, Lead, lead
from gradsleuth.rules.flow.scoring.figures import held_out_outputs, model_calls
from gradsleuth.rules.flow.state.objects import (
    building,
    call_chain,
    calls_of,
    identity,
    is_schedule,
    optimizers,
    trained_models,
)
from gradsleuth.rules.flow.state.resuming import resumes_of
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import After, Before, Edit, Remove, Replace, edit
from gradsleuth.source.names import fresh, spell


def left_out_of_the_state(flow: Flow) -> Iterator[Lead]:
    """A model's tensor that is set from the data and is not saved, and so is lost on loading."""
    for node, name, first, edits in _unsaved(flow) if calls_of(flow, "load_state_dict") else ():
        made, owner = flow.first(first), tree.enclosing(node, ast.ClassDef)
        if made is None or made.look.type != "Tensor" or made.look.grad or flow.runs(node) < 2:
            continue
        forward = [f for f in tree.find(owner, ast.FunctionDef) if f.name == "forward"]
        reads = (n for f in forward for n in tree.find(f, ast.Attribute) if tree.text(n) == name)
        seen = [value for read in reads for value in flow.at(read)]
        if len({value.look.digest for value in seen}) > 1 and any(
            v.look.digest == made.look.digest and v.made.step for v in seen
        ):
            found = finding(
                "warning",
                f"`{name}` is not saved with the weights, so loading loses it",
                flow.span(node, "this is no part of `state_dict()`"),
                seen="the model changes it as it is used, and the loaded one has its first value",
                help="make it a persistent buffer",
            )
            yield lead(found, LIKELY, edits)


def _unsaved(flow: Flow) -> Iterator[tuple[ast.AST, str, ast.AST | None, Iterable[Edit]]]:
    """Plain attributes and passing buffers, each with its name, its first value and its edits."""
    for node in flow.code.find(ast.Assign):
        target = node.targets[0]
        if (
            isinstance(target, ast.Attribute)
            and getattr(tree.scope(node), "name", "") == "__init__"
        ):
            code = f'self.register_buffer("{target.attr}", {tree.text(node.value)})'
            yield node, tree.text(target), node.value, _as_buffers(code, node)
    flags = {
        call: flag
        for call in flow.code.calls("register_buffer")
        if getattr(flag := tree.argument(call, 2, "persistent"), "value", None) is False and flag
    }
    for call in flags:
        name = f"self.{getattr(tree.argument(call, 0, 'name'), 'value', '')}"
        kept = (Replace(f, "True") for c, f in flags.items() if tree.scope(c) is tree.scope(call))
        yield call, name, tree.argument(call, 1, "tensor"), [edit("save the buffers", *kept)]


def _as_buffers(code: str, node: ast.Assign) -> Iterator[Edit]:
    """A mean comes with its deviation, so its neighbours of the same kind go first with it."""
    alike = [
        Replace(one, f'self.register_buffer("{one.targets[0].attr}", {tree.text(one.value)})')
        for one in tree.block(node)
        if isinstance(one, ast.Assign) and isinstance(one.targets[0], ast.Attribute)
        if tree.called(one.value) in ("zeros", "ones", "tensor", "full")
    ]
    yield edit("keep them as buffers", *alike)
    yield edit("keep it as a buffer", Replace(node, code))


def filtered_away(flow: Flow) -> Iterator[Lead]:
    """A checkpoint's keys are sifted before loading, and none is left."""
    loaded = ancestors(calls_of(flow, "load_state_dict"))
    for node in flow.nodes(ast.DictComp):
        value, rows = flow.at(node)[-1], node.generators[0].iter
        whole = flow.first(tree.receiver(rows))
        if value.shape != (0,) or value not in loaded or whole is None or whole.shape == (0,):
            continue
        found = finding(
            "error",
            "none of the checkpoint's keys passes this filter, so nothing is loaded",
            flow.span(node, "this is empty"),
            seen=f"{flow.quote(whole.node, 'the checkpoint')} has {whole.shape[0]:,} keys",
            help="rename the keys to the model's first; they often differ by a prefix",
        )
        code = f'{{k.split(".", 1)[-1]: v for k, v in {tree.text(rows)}}}.items()'
        yield lead(found, CERTAIN, [edit("strip the keys' prefix", Replace(rows, code))])


def rebuilt_otherwise(flow: Flow) -> Iterator[Lead]:
    """The weights fit, and a setting that is no weight is not the one that they learnt under."""
    trained = [(model, _built_by(flow, model)) for model in trained_models(flow)]
    for load in {load.node: load for load in calls_of(flow, "load_state_dict")}.values():
        model = identity(load.operands[0])
        new = _built_by(flow, model)
        twins = [call for m, call in trained if call and m.look.type == model.look.type]
        if new is None or not twins or model in trained_models(flow) or not load.made.step:
            continue
        if any(_arguments(flow, call) == _arguments(flow, new) for call in twins):
            continue
        for old in [call for call in twins if tree.same(call.func, new.func)][:1]:
            found = finding(
                "warning",
                "the trained weights are loaded into a model with other settings",
                flow.span(new, "this is the model that is scored"),
                flow.span(old, "and this the one that was trained"),
                seen="a `state_dict()` holds the weights, and none of the constructor's arguments",
                help="build both with the same arguments",
            )
            yield lead(found, LIKELY, [edit("build it alike", Replace(new, tree.text(old)))])


def _built_by(flow: Flow, model: Value) -> ast.Call | None:
    own = building(flow, model)
    call = own.value if own is not None else None
    while tree.called(call) in ("to", "cuda", "cpu", "eval", "train"):
        call = tree.receiver(call)
    return call if isinstance(call, ast.Call) else None


def _arguments(flow: Flow, call: ast.Call) -> list[tuple[str | None, object]]:
    given = [*((None, node) for node in call.args), *((k.arg, k.value) for k in call.keywords)]
    return [(n, v.look.digest if (v := flow.first(node)) else tree.text(node)) for n, node in given]


def rate_overwritten(flow: Flow) -> Iterator[Lead]:
    """An optimizer is built for a new stage, and then takes on the old one's rate."""
    built = optimizers(flow)
    loads = calls_of(flow, "load_state_dict")
    for load in loads:
        made = identity(load.operands[0])
        is_resumed = any(r.loop for r in resumes_of(flow))
        if made not in built[1:] or is_resumed or any(is_schedule(v.operands[0]) for v in loads):
            continue
        if load.made.step < flow.run.steps and tree.stands_alone(load.node):
            found = finding(
                "warning",
                "the new optimizer takes on the learning rate with which the old one ended",
                flow.span(load.node, "this restores the rate too"),
                flow.span(made.node, "so the rate that is given here is lost"),
                seen=f"the training goes on from step {load.made.step:,}, as a new stage",
                help="start a new stage with a fresh optimizer, or set its rate after loading",
            )
            change = Remove(tree.statement(load.node))
            yield lead(found, LIKELY, [edit("start with a fresh optimizer", change)])


def never_swapped_back(flow: Flow) -> Iterator[Lead]:
    """Other weights are loaded for each evaluation, and the training goes on from those."""
    trained = trained_models(flow)
    loads = [v for v in calls_of(flow, "load_state_dict") if identity(v.operands[0]) in trained]
    loads = [load for load in loads if flow.runs(load.node) > 2]
    if len({(load.node, identity(load.operands[0])) for load in loads}) != 1:
        return
    load, model = loads[0], identity(loads[0].operands[0])
    output = next((call for call in model_calls(flow) if call.order > load.order), None)
    links = [link for link in call_chain(flow, load.node) if tree.loops(link)]
    if not links or output is None or output.origin not in held_out_outputs(flow):
        return
    own = tree.statement(links[0])
    uses = (
        value.node
        for value in flow.values[load.order :]
        if value.look.kind == "module" and identity(value) is model
    )
    later = tree.block(own)[tree.block(own).index(own) + 1 :]
    for name, scoring in ((n, s) for n in uses for s in later if tree.holds(s, n)):
        text, live = tree.text(name), fresh(own, "live_weights")
        found = finding(
            "warning",
            "the weights that are loaded for an evaluation stay for the training",
            flow.span(links[0], "this replaces the trained weights"),
            flow.span(scoring, "and nothing brings them back after this"),
            seen=f"it ran {count(flow.runs(load.node), 'time')}",
            help="put the live weights aside and restore them, or evaluate a second model",
        )
        aside = Before(own, f"{live} = {spell(own, 'copy.deepcopy')}({text}.state_dict())")
        back = After(scoring, f"{text}.load_state_dict({live})")
        yield lead(found, LIKELY, [edit("bring the live weights back", aside, back)])
        return
