"""What does not get from a saved model into the one that is loaded."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow, ancestors
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, Lead, lead
from gradsleuth.rules.flow.state.objects import calls_of
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Edit, Replace, edit


def left_out_of_the_state(flow: Flow) -> Iterator[Lead]:
    """A model's plain attribute that is set from the data, and so is lost when it is loaded."""
    loaded = {load.operands[0].look.type for load in calls_of(flow, "load_state_dict")}
    for node in flow.code.find(ast.Assign) if loaded else ():
        target, made = node.targets[0], flow.first(node.value)
        owner = tree.enclosing(node, ast.ClassDef)
        if made is None or owner is None or not isinstance(target, ast.Attribute):
            continue
        is_plain = made.look.type == "Tensor" and not made.look.grad and flow.runs(node) > 1
        if not is_plain or getattr(tree.scope(node), "name", "") != "__init__":
            continue
        forward = [f for f in tree.find(owner, ast.FunctionDef) if f.name == "forward"]
        seen = [v for f in forward for read in tree.mentions(f, target) for v in flow.at(read)]
        if len({value.look.digest for value in seen}) > 1 and any(
            v.look.digest == made.look.digest and v.made.step for v in seen
        ):
            found = finding(
                "warning",
                f"`{tree.text(target)}` is not saved with the weights, so loading loses it",
                flow.span(node, "this is a plain attribute"),
                seen="the model changes it as it is used, and the loaded one has its first value",
                help="make it a buffer",
            )
            code = f'self.register_buffer("{target.attr}", {tree.text(node.value)})'
            yield lead(found, LIKELY, _as_buffers(code, node))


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
