"""Mark on the tape where a custom `autograd.Function` begins and ends, in both passes."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsleuth.experiments.places import definition, is_torchs, user_place
from gradsleuth.experiments.tape.ops import FunctionCall, Op
from gradsleuth.experiments.tape.writer import Writer

Gradients = Sequence[Tensor | None]


def begin_call(writer: Writer, cls: Any, args: Sequence[Any]) -> FunctionCall | None:
    """None for a call that has no backward of the user's to check."""
    if writer.function_depth:
        return None
    tensors = {i: arg for i, arg in enumerate(args) if isinstance(arg, Tensor)}
    views = {i: view for i, tensor in tensors.items() if (view := writer.buffers.find(tensor))}
    moving = {i for i in views if tensors[i].requires_grad and torch.is_grad_enabled()}
    writer.function_cuts = {view.buffer for view in views.values()}
    writer.function_cuts -= {views[i].buffer for i in moving}
    code = _backward_code(cls)
    if not moving or (is_torchs(code) and "_library" not in code.co_filename):
        return None
    call = FunctionCall(cls.__name__, user_place(), definition(code))
    call.forward = range(writer.position, writer.position)
    call.inputs = {i: writer.tap(tensors[i]) for i in sorted(moving)}
    return call


def end_call(
    writer: Writer,
    call: FunctionCall,
    args: Sequence[Any],
    result: Any,
    while_recording: Callable[[Callable[..., None]], Callable[..., None]],
) -> None:
    def taps(values: Sequence[Any]) -> list[Op | None]:
        return [writer.tap(value) if isinstance(value, Tensor) else None for value in values]

    outputs = result if isinstance(result, tuple) else (result,)
    node = next((o.grad_fn for o in outputs if isinstance(o, Tensor) and o.grad_fn), None)
    if node is None:
        return
    call.outputs = taps(outputs)
    call.forward = range(call.forward.start, writer.position)
    # Autograd reports one gradient for each argument that is a tensor.
    positions = [i for i, arg in enumerate(args) if isinstance(arg, Tensor)]

    def before_backward(gradients: Gradients) -> None:
        call.backward = range(writer.position, writer.position)
        call.output_gradients = taps(gradients)

    def after_backward(gradients: Gradients, _: Gradients) -> None:
        returned = dict(zip(positions, taps(gradients), strict=True))
        call.input_gradients = {i: tap for i in call.inputs if (tap := returned[i])}
        call.backward = range(call.backward.start, writer.position)
        if call not in writer.tape.functions:
            writer.tape.functions.append(call)

    node.register_prehook(while_recording(before_backward))
    node.register_hook(while_recording(after_backward))


def _backward_code(cls: Any) -> Any:
    defined = cls.backward if cls.backward is not torch.autograd.Function.backward else cls.vjp
    return inspect.unwrap(defined).__code__
