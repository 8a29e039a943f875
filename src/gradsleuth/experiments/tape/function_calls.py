"""Mark on the tape where a custom `autograd.Function` begins and ends, in both passes."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.places import definition, user_place
from gradsleuth.experiments.tape.ops import FunctionCall, Op
from gradsleuth.experiments.tape.writer import Writer
from gradsleuth.probe.torch_api import internals, replaying

Gradients = Sequence[Tensor | None]


def begin_call(writer: Writer, cls: Any, args: Sequence[Any]) -> FunctionCall | None:
    """None for a call that has no backward of the user's to check."""
    if writer.function_depth:
        return None
    tensors = {i: arg for i, arg in enumerate(args) if isinstance(arg, Tensor)}
    views = {i: view for i, tensor in tensors.items() if (view := writer.buffers.find(tensor))}
    moving = {i for i in views if tensors[i].requires_grad}
    writer.function_cuts = {view.buffer for view in views.values()}
    writer.function_cuts -= {views[i].buffer for i in moving}
    code = _backward_code(cls)
    if not moving or replaying.is_torchs_backward(code):
        return None
    call = FunctionCall(cls.__name__, user_place(), definition(code))
    call.forward = range(writer.position, writer.position)
    call.inputs = {i: writer.tap(tensors[i]) for i in sorted(moving)}
    return call


def end_call(
    writer: Writer, call: FunctionCall, args: Sequence[Any], result: Any, node: int
) -> None:
    call.outputs = _taps(writer, result if isinstance(result, tuple) else (result,))
    call.forward = range(call.forward.start, writer.position)
    # Autograd reports one gradient for each argument that is a tensor.
    writer.awaited[node] = call, [i for i, arg in enumerate(args) if isinstance(arg, Tensor)]


def follow_backward(
    writer: Writer, node: Any, while_recording: Callable[[Callable[..., None]], Callable[..., None]]
) -> None:
    """If this graph node is that of a recorded call, mark its backward pass when it comes."""
    if (awaited := writer.awaited.pop(internals.sequence_nr(node), None)) is None:
        return
    call, positions = awaited

    def before_backward(gradients: Gradients) -> None:
        call.backward = range(writer.position, writer.position)
        call.output_gradients = _taps(writer, gradients)

    def after_backward(gradients: Gradients, _: Gradients) -> None:
        returned = dict(zip(positions, _taps(writer, gradients), strict=True))
        call.input_gradients = {i: tap for i in call.inputs if (tap := returned[i])}
        call.backward = range(call.backward.start, writer.position)
        if call not in writer.tape.functions:
            writer.tape.functions.append(call)

    node.register_prehook(while_recording(before_backward))
    node.register_hook(while_recording(after_backward))


def _taps(writer: Writer, values: Sequence[Any]) -> list[Op | None]:
    return [writer.tap(value) if isinstance(value, Tensor) else None for value in values]


def _backward_code(cls: Any) -> Any:
    defined = cls.backward if cls.backward is not torch.autograd.Function.backward else cls.vjp
    return inspect.unwrap(defined).__code__
