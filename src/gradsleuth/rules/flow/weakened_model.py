import ast
import itertools
from collections.abc import Iterator

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, UNLIKELY, Lead, flow_rule, lead
from gradsleuth.rules.flow.sequence_layers import is_batch_first, sequence_layers
from gradsleuth.rules.rule import finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Before, Replace, edit
from gradsleuth.source.names import spell

_LINEAR = ("Linear", "Conv1d", "Conv2d", "Conv3d")
_AFFINE = frozenset({"Dropout", "dropout", "BatchNorm1d", "BatchNorm2d", "Identity"}) | ops.RESHAPES
_ORDERED = ("LSTM", "GRU", "RNN", "Conv1d")
_NORMS = ("LayerNorm", "layer_norm", "GroupNorm", "group_norm")
_OF_EACH_ROW = (*_NORMS, "normalize", "instance_norm", *(f"InstanceNorm{n}d" for n in "123"))
# With scores that are spread wider than this, a softmax picks one key and passes on no gradient.
MAX_SPREAD = 4.0
# A norm's output has a spread of about 1. With this much, it varies only by rounding.
FLAT = 1e-4


@flow_rule(
    subject=lambda flow: flow.used_as("output"),
    absent="no model's output was seen by traced code",
)
def weakened_model(flow: Flow) -> Iterator[Lead]:
    """The model can express less than its layers suggest.

    Linear layers with nothing between them are one linear layer. `[layer] * n` is one layer, n
    times. Attention knows nothing of order unless positions are added, and picks a single key
    unless its scores are scaled. A network of ReLUs has a second derivative of zero. An activation
    may hand its input on as it is, and a layer may give one value whatever it is given. A norm of
    each row on its own takes away the row's strength, which may be what the task asks for.

    Each of these may be meant, so it is reported only if the edit makes the model far better.

    ```diff
    - nn.Sequential(nn.Linear(8, 64), nn.Linear(64, 2))
    + nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 2))
    ```
    """
    norms = _constant, _levelled
    for mechanism in (_stacked, _repeated, _unordered, _unscaled, _uncurved, _straight, *norms):
        yield from mechanism(flow)


def _stacked(flow: Flow) -> Iterator[Lead]:
    gaps: list[Replace] = []
    for call in flow.calls("Sequential"):
        layers = [layer for layer in call.args if tree.called(layer) not in _AFFINE]
        for one, other in itertools.pairwise(layers):
            if tree.called(one) == tree.called(other) == "Linear":
                kinds = tree.text(one.func).removesuffix("Linear")  # type: ignore[attr-defined]
                code = f"{kinds or 'torch.nn.'}Sequential({tree.text(one)}, torch.nn.ReLU())"
                gaps.append(Replace(one, code))
    for value in ops.named(flow, *_LINEAR):
        given = ops.subject(value) if ops.is_layer_call(value) else None
        inner = given and ops.back_through(given, _AFFINE)
        if inner and ops.name_of(inner) == ops.name_of(value) and len(ops.users(inner)) == 1:
            gaps.append(Replace(inner.node, f"torch.relu({tree.text(inner.node)})"))
    if gaps:
        found = finding(
            "error",
            "nothing but another linear layer follows this one",
            *(flow.span(gap.node) for gap in gaps),
            seen="together they can express no more than one linear layer",
            help="put an activation between them",
        )
        # A model that has an activation elsewhere may have a bottleneck on purpose.
        activations = ("ReLU", "relu", "GELU", "gelu", "Tanh", "tanh", "SiLU", "LeakyReLU")
        odds = UNLIKELY if flow.calls(*activations) else POSSIBLE
        edits = (edit("put a ReLU between them", *some) for some in (gaps, gaps[:1]))
        yield lead(found, odds, edits)


def _repeated(flow: Flow) -> Iterator[Lead]:
    for value in ops.named(flow, "Mult"):
        node = value.node
        if not isinstance(node, ast.BinOp) or not isinstance(node.left, ast.List):
            continue
        layers = [layer for item in node.left.elts if (layer := flow.first(item))]
        if not any(map(_has_weights, layers)) or value.shape == (len(layers),):
            continue
        made = [
            tree.text(item) if isinstance(item, ast.Call) else f"copy.deepcopy({tree.text(item)})"
            for item in node.left.elts
        ]
        passes = f"for _ in range({tree.text(node.right)})"
        several = f"[layer {passes} for layer in ({', '.join(made)})]"
        code = several if len(made) > 1 else f"[{made[0]} {passes}]"
        found = finding(
            "error",
            "this repeats one layer, and makes no new ones",
            flow.span(node),
            seen="all its places share the same weights",
            help=f"use `{code}`",
        )
        yield lead(found, LIKELY, [edit("build each layer anew", Replace(node, code))])


def _has_weights(layer: Value) -> bool:
    kinds = (*_LINEAR, "Sequential", "Embedding", "TransformerEncoderLayer", "GRU", "LSTM")
    is_own = not layer.origin.made.callee.startswith("torch.")
    return layer.look.kind == "module" and (is_own or layer.look.type in kinds)


def _unordered(flow: Flow) -> Iterator[Lead]:
    kinds = ("TransformerEncoder", "TransformerEncoderLayer", "MultiheadAttention")
    for call in [value for value in ops.named(flow, *kinds) if ops.is_layer_call(value)][:1]:
        given, layers = ops.subject(call), sequence_layers(flow, call)
        if given is None or not layers or len(given.shape) != 3:
            continue
        behind = ancestors([given], stop=lambda value: not value.look.grad)
        steps = [value for value in behind if value.look.grad or value is given]
        name, is_first = tree.atom(given.node), is_batch_first(layers[0])
        if any(_tells_the_order(value.origin, int(is_first)) for value in steps):
            continue
        table = (
            f"steps = torch.arange({name}.size({int(is_first)}))[:, None]\n"
            f"waves = torch.arange({given.shape[2]})\n"
            f"positions = torch.sin(steps / 100 ** (waves / len(waves)) + waves * math.pi / 2)"
        )
        added = f"{name} + positions{'' if is_first else '[:, None]'}.to({name})"
        found = finding(
            "error",
            "this attention is given no positions",
            flow.span(call.node),
            seen="nothing that depends on the step is added to its input, so it ignores the order",
            help="add a positional encoding",
        )
        uses = [one.node for one in ops.arrays_in(call) if one.origin is given.origin]
        changes = (Replace(node, added) for node in uses)
        with_positions = edit("add sinusoidal positions", Before(call.node, table), *changes)
        yield lead(found, POSSIBLE, [with_positions])


def _tells_the_order(value: Value, axis: int) -> bool:
    """Adding the same to every step does not, and nor does making the sequence longer."""
    if len(value.shape) == 3 and ops.name_of(value) == "Add":
        return all((1, 1, 1, *array.shape)[axis - 3] > 1 for array in ops.arrays_in(value))
    if len(value.shape) == 3 and ops.name_of(value) == "cat":
        return (ops.number(value, tree.argument(value.node, 1, "dim")) or 0) % 3 != axis
    return ops.name_of(value) in ("Add", "cat", *_ORDERED)


def _straight(flow: Flow) -> Iterator[Lead]:
    """`LeakyReLU(True)` was meant to work in place, and has a slope of 1 on both sides."""
    slopes = {
        node: value
        for value in ops.named(flow, "LeakyReLU", "leaky_relu")
        if not ops.is_layer_call(value)
        if (node := tree.argument(value.node, int(value.is_array), "negative_slope"))
        if getattr(node, "value", None) is True or ops.number(value, node) == 1
    }
    if slopes:
        found = finding(
            "error",
            "this activation hands its input on as it is",
            *(flow.span(value.node) for value in slopes.values()),
            seen="its first argument is the slope below zero, and that is 1",
            help="use a small slope, such as 0.01",
        )
        changes = (Replace(node, "0.01") for node in slopes)
        yield lead(found, LIKELY, [edit("use a slope of 0.01", *changes)])


def _constant(flow: Flow) -> Iterator[Lead]:
    """A norm over a single value leaves only its own bias."""
    for value in ops.named(flow, *_NORMS):
        given, built = ops.subject(value), ops.settings(flow, value)
        if given is None or value not in flow.behind_loss or not value.is_array:
            continue
        # A scale that starts at zero has moved by the later steps.
        spread = max(one.look.std or 0 for one in flow.at(value.node))
        if spread < FLAT * min(given.look.std or 0, 1) and len(given.shape) > 1:
            found = finding(
                "error",
                "this gives the same value, whatever its input",
                flow.span(built.node if built else value.node),
                flow.span(value.node if built is not value else None, f"is given {given.shape}"),
                seen="it takes the mean of a single value from that value, which leaves nothing",
                help="drop it, or normalise over more values",
            )
            yield lead(found, LIKELY, [edit("drop it", Replace(value.node, tree.atom(given.node)))])


def _levelled(flow: Flow) -> Iterator[Lead]:
    training = flow.run.final_training
    reference = training.reference if training and training.loses_to_reference else None
    if reference is None or reference.learner != "levels":
        return
    norms = [(v, ops.subject(v)) for v in ops.named(flow, *_OF_EACH_ROW) if v in flow.behind_loss]
    drops = {
        v: Replace(v.node, tree.atom(given.node)) for v, given in norms if given and v.is_array
    }
    for value in list(drops)[:1]:
        built = ops.settings(flow, value) or value
        found = finding(
            "error",
            "this gives every row the same strength, and the labels depend on that strength",
            flow.span(built.node),
            flow.span(value.node if built is not value else None, "each row is normalised alone"),
            seen="each row's mean and spread alone predict the labels better than the model does",
            help="normalise over the batch or the data set, and not within each row",
        )
        edits = (edit("drop it", *some) for some in ([drops[value]], drops.values()))
        yield lead(found, LIKELY, edits)


def _uncurved(flow: Flow) -> Iterator[Lead]:
    """A derivative that goes into the loss is zero everywhere."""
    derivatives = [value for call in flow.calls("grad") for value in flow.trained(call)]
    flat = [
        part
        for value in derivatives
        for part in value.children
        if part.look.grad and part.look.low == part.look.high == 0
    ]
    kinks = flow.calls("ReLU", "LeakyReLU", "relu", "leaky_relu")
    if len(flat) < 2 or not kinks:
        return
    found = finding(
        "error",
        "this activation has no curvature, so the derivative in the loss is zero everywhere",
        flow.span(kinks[0], "straight on both sides of 0"),
        flow.span(flat[0].node, "always 0"),
        seen="the loss asks for a second derivative, and no weight can change it",
        help="use a smooth activation, such as tanh",
    )
    smooth = (Replace(call, _as_tanh(call, ops.subject(flow.at(call)[0]))) for call in kinks)
    yield lead(found, LIKELY, [edit("use tanh", *smooth)])


def _as_tanh(call: ast.Call, given: Value | None) -> str:
    if given is not None and given.is_array:
        return f"{tree.atom(given.node)}.tanh()"
    return f"{spell(call, 'torch.nn.Tanh')}()"


def _unscaled(flow: Flow) -> Iterator[Lead]:
    for softmax in ops.named(flow, "softmax"):
        given = ops.subject(softmax)
        scores = given and ops.back_through(given, frozenset({"masked_fill"}))
        if not scores or len(scores.shape) < 3 or (scores.look.std or 0) < MAX_SPREAD:
            continue
        product = next((v for v in ops.nearby(scores, 1) if ops.name_of(v) in ops.PRODUCTS), None)
        if product is None or ops.name_of(scores) == "Div" or not ops.arrays_in(product):
            continue
        width = ops.arrays_in(product)[0].shape[-1]
        found = finding(
            "error",
            "these attention scores are not scaled down",
            flow.span(scores.node),
            flow.span(softmax.node),
            seen=f"their spread is {scores.look.std:.3g}, so that the softmax picks a single key",
            help=f"divide by the square root of the width, {width}",
        )
        code = f"{tree.atom(product.node)} / math.sqrt({width})"
        yield lead(found, POSSIBLE, [edit("scale the scores", Replace(scores.node, code))])
