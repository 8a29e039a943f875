"""Recurrent and attention layers, and whether their `batch_first` agrees with the rows."""

import ast

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value, ancestors
from gradsleuth.rules.flow.layout import rows_axis
from gradsleuth.source import tree

SEQUENCE_LAYERS = (
    *("RNN", "GRU", "LSTM", "MultiheadAttention", "Transformer"),
    *("TransformerEncoderLayer", "TransformerDecoderLayer"),
)


def sequence_layers(flow: Flow, call: Value) -> list[Value]:
    """The constructors that say how a call's input is laid out."""
    built = ops.constructor(flow, call) if ops.is_layer_call(call) else None
    parts = ancestors([built] if built else [], stop=lambda part: part.look.kind != "module")
    return [
        part for part in parts if not part.is_read and tree.called(part.node) in SEQUENCE_LAYERS
    ]


def is_batch_first(layer: Value) -> bool:
    return ops.is_true(layer, tree.argument(layer.node, None, "batch_first"))


def along_the_rows(flow: Flow) -> dict[ast.Call, tuple[Value, Value, int]]:
    """Constructors that disagree with the rows, each with a call, its input and the rows' axis."""
    wrong: dict[ast.Call, tuple[Value, Value, int]] = {}
    for call in ops.named(flow, *SEQUENCE_LAYERS, "TransformerEncoder", "TransformerDecoder"):
        given = ops.subject(call)
        if given is None or len(given.shape) != 3 or (rows := rows_axis(flow, given)) is None:
            continue
        for layer in sequence_layers(flow, call):
            assert isinstance(layer.node, ast.Call)
            if rows == is_batch_first(layer) and all(k.arg for k in layer.node.keywords):
                wrong.setdefault(layer.node, (call, given, rows))
    return wrong
