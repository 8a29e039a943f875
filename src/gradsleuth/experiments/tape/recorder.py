"""Record the next training step of code that knows nothing about it."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from gradsleuth.experiments.places import is_ours, user_place
from gradsleuth.experiments.tape.buffers import fills_storage, storage_of
from gradsleuth.experiments.tape.frozen import Frozen
from gradsleuth.experiments.tape.function_calls import begin_call, end_call, follow_backward
from gradsleuth.experiments.tape.loss_calls import loss_call, may_be_loss
from gradsleuth.experiments.tape.memory import room_for_tapes
from gradsleuth.experiments.tape.ops import Inconclusive, Input, LossCall, Op, Tape
from gradsleuth.experiments.tape.replay import tensors_in
from gradsleuth.experiments.tape.sampling import Sampling, named_tensors
from gradsleuth.experiments.tape.shards import Shards
from gradsleuth.experiments.tape.verify import excerpt, finish
from gradsleuth.experiments.tape.writer import Writer, is_ordinary
from gradsleuth.probe.ops import autograd
from gradsleuth.probe.torch_api import internals, replaying, sharding
from gradsleuth.probe.torch_api.patching import intercepted

aten = torch.ops.aten


class Recorder:
    """Records from `start` to the end of the next backward that reaches a parameter.

    The user's step runs as it would have. Whatever goes wrong in the recording ends only the
    recording, and `tape` then raises `Inconclusive`. Call `stop` outside any call into torch.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        sampling: Sampling | None = None,
        room: int | None = None,
        frozen: Frozen | None = None,
        shards: Shards | None = None,
    ) -> None:
        self._shards = shards or Shards()
        self._frozen = frozen or Frozen()
        self._parameters = list(parameters)
        self._sampling = sampling or Sampling()
        self._room = room
        self._stack = ExitStack()
        self._writer: Writer | None = None
        self._outcome: Tape | Inconclusive = Inconclusive("no backward pass was seen")
        self._thread = threading.get_ident()
        self._module_depth = 0
        self._model_calls = 0
        self._recorded: dict[Op, Tensor] = {}
        # Is told of the tape while the parameters still hold the values that it was recorded at.
        self.on_tape: Callable[[Tape, Sequence[Tensor]], None] = lambda *_: None

    @property
    def recording(self) -> bool:
        return self._writer is not None

    def tape(self) -> Tape:
        if isinstance(self._outcome, Inconclusive):
            raise Inconclusive(self._outcome.reason, self._outcome.place)
        return self._outcome

    def start(self) -> None:
        self.begin_again()
        if self._writer is None:
            return
        try:
            self._install()
        except BaseException:
            self.stop()
            raise

    def discard(self) -> None:
        """Drop an unfinished tape. Unlike `stop`, this and `begin_again` are safe anywhere."""
        self._writer = None
        self._recorded.clear()

    def begin_again(self) -> None:
        with self._guarded():
            room = room_for_tapes(self._parameters) if self._room is None else self._room
            self._writer, self._model_calls = Writer(self._parameters, room, self._frozen), 0

    def _install(self) -> None:
        enter = self._stack.enter_context
        self._shards.on_gathered = self._gathered
        for index, parameter in enumerate(self._parameters):
            self._stack.callback(parameter.register_hook(self._gradient_hook(index)).remove)
        enter(replaying.replayable_kernels(self._parameters))
        enter(intercepted(torch.autograd, "backward", self._backward))
        enter(replaying.module_calls(self._module))
        enter(intercepted(torch.amp.GradScaler, "scale", self._scale))
        enter(intercepted(Tensor, "numpy", self._to_array))
        enter(intercepted(Tensor, "tolist", self._to_array))
        enter(intercepted(torch, "compile", self._compile))
        enter(replaying.custom_functions(self._custom_function))
        enter(replaying.torch_functions(self._torch_function))
        enter(replaying.AtenOperations(self._operation))

    def stop(self) -> None:
        self.discard()
        self._stack.close()

    def __enter__(self) -> "Recorder":
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with replaying.unrecorded():
                yield
        except Inconclusive as refusal:
            self._writer, self._outcome = None, Inconclusive(refusal.reason, refusal.place)
        except Exception as error:
            reason = f"the step could not be recorded ({type(error).__name__}: {error})"
            if "TensorWrapper" in reason or "BatchedTensor" in reason:
                reason = "a torch.func transform cannot be replayed"
            self._writer, self._outcome = None, Inconclusive(reason, user_place())

    def _operation(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        writer, op = self._writer, None
        if writer is None or self._shards.is_transferring:
            return func(*args, **kwargs)
        # Work on FSDP2's shards around the model, such as clearing gradients, is no part of a step.
        if not self._module_depth and self._shards.are_shards(tensors_in(args)):
            return func(*args, **kwargs)
        # Most operations, with a data set's indexing, are views, which a tape leaves out.
        if func.is_view and type(args[0]) is Tensor and is_ordinary(args[0]):
            return func(*args, **kwargs)
        if func is aten.native_dropout.default and args[2] is not False and args[1] < 1:
            return self._dropout(args[0], args[1])
        with self._guarded():
            op = writer.before(func, args, kwargs)
        result = func(*args, **kwargs)
        if op is not None:
            with self._guarded():
                writer.after(op, [*args, *kwargs.values()], result)
        return result

    def _gathered(self, whole: Tensor) -> None:
        """FSDP2 is about to free it again, so a tape must not borrow it as a frozen weight."""
        if (writer := self._writer) is not None:
            with self._guarded():
                if sharding.is_shard(whole) or writer.buffers.find(whole) is None:
                    copy, size = self._shards.source(whole)
                    writer.tape.sources[writer.buffers.add(whole).buffer] = copy
                    writer.tape.size += size

    def _dropout(self, values: Tensor, chance: float) -> tuple[Tensor, Tensor]:
        """Accelerators fuse the draw with the product. A replay needs them apart."""
        mask = self._operation(aten.empty_like.default, (values,), {"dtype": torch.bool})
        self._operation(aten.bernoulli_.float, (mask, 1 - chance), {})
        kept = self._operation(aten.mul.Tensor, (values, mask), {})
        return self._operation(aten.mul_.Scalar, (kept, 1 / (1 - chance)), {}), mask

    def _torch_function(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        writer = self._writer
        if writer is not None and not writer.function_depth and may_be_loss(func):
            with self._guarded():
                call = loss_call(func, args, kwargs, self._module_depth > 0)
                if call is not None:
                    target, rows = (
                        writer.buffers.keep(call.target),
                        self._sampling.rows_of(call.target),
                    )
                    tap = writer.tap(call.prediction)
                    writer.tape.comparisons.append(
                        LossCall(call.task, tap, target, call.counted, rows, user_place())
                    )
        result = func(*args, **kwargs)
        if writer is not None and func is Tensor.__getitem__ and not self._module_depth:
            self._sampling.saw_indexing(args[0], args[1], result)
        return result

    def _module(self, call: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        writer = self._writer
        if writer is None or threading.get_ident() != self._thread:
            return call(module, *args, **kwargs)
        # A loss is a module too, but it has no weights.
        is_model = self._module_depth > 0 or next(module.parameters(), None) is not None
        if is_model and not self._module_depth and not writer.in_backward:
            with self._guarded():
                args, kwargs = self._mark_inputs(writer, module, args, kwargs)
        self._module_depth += is_model
        try:
            return call(module, *args, **kwargs)
        finally:
            self._module_depth -= is_model
            if not self._module_depth:
                writer.model_call = 0

    def _mark_inputs(
        self, writer: Writer, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Give each input a buffer of its own, so that an experiment can change it alone."""
        self._model_calls += 1
        writer.model_call = self._model_calls
        copies: dict[int, Tensor] = {}

        def is_data(tensor: Tensor) -> bool:
            plain = type(tensor) is Tensor and tensor.layout == torch.strided
            return (
                plain and tensor.numel() > 0 and not tensor.requires_grad and not tensor.is_nested
            )

        def mark(name: str, value: Any) -> Any:
            original = None
            if isinstance(value, Tensor) and is_data(value):
                if id(value) in copies:
                    return copies[id(value)]
                if not fills_storage(value) and not writer.buffers.find(value):
                    original, value = value, writer.buffers.keep(value)
                    copies[id(original)] = value
            for path, tensor in named_tensors(name, value):
                if is_data(tensor) and fills_storage(tensor) and not writer.buffers.find(tensor):
                    given = Input(
                        path, writer.buffers.add_source(tensor), user_place(), self._model_calls
                    )
                    writer.tape.inputs.append(given)
                    if original is not None:
                        writer.originals.setdefault(storage_of(original), []).append(given)
            return value

        names = _argument_names(internals.unwrapped(module), len(args))
        marked = tuple(mark(name, arg) for name, arg in zip(names, args, strict=True))
        return marked, {name: mark(name, arg) for name, arg in kwargs.items()}

    def _custom_function(
        self, run: Callable[[], Any], cls: Any, args: Sequence[Any], node: int
    ) -> Any:
        writer, call = self._writer, None
        if writer is None or threading.get_ident() != self._thread:
            return run()
        with self._guarded():
            call = begin_call(writer, cls, args)
        writer.function_depth += 1
        try:
            result = run()
        finally:
            writer.function_depth -= 1
        if call is not None:
            with self._guarded():
                end_call(writer, call, args, result, node)
        return result

    def _compile(self, compile: Any, *args: Any, **kwargs: Any) -> Any:
        if replaying.compiles_for_itself() and threading.get_ident() == self._thread:
            if self._writer is not None:
                reason = "operators like `torch.cond` and `flex_attention` cannot be replayed"
                self._outcome = Inconclusive(reason, user_place())
            # The compiler declines to trace under a dispatch mode.
            self.stop()
        return compile(*args, **kwargs)

    def _while_recording(self, work: Callable[..., None]) -> Callable[..., None]:
        def hook(*args: Any) -> None:
            if self._writer is not None and self._writer.in_backward:
                with self._guarded():
                    work(*args)

        return hook

    def _gradient_hook(self, index: int) -> Callable[..., None]:
        def note(gradient: Tensor | None) -> None:
            if self._writer is not None and gradient is not None:
                tap = self._writer.tap(gradient)
                self._writer.tape.gradients.setdefault(index, []).append(tap)
                self._recorded[tap] = excerpt(gradient.detach())

        return self._while_recording(note)

    def _scale(self, scale: Any, scaler: Any, *args: Any, **kwargs: Any) -> Any:
        result = scale(scaler, *args, **kwargs)
        if self._writer is not None:
            with self._guarded():
                self._writer.tape.scale = scaler.get_scale()
        return result

    def _to_array(self, convert: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        writer = self._writer
        if writer is not None and not is_ours(sys._getframe(2)):
            with self._guarded():
                if view := writer.buffers.find(tensor):
                    writer.escape("array", [view.buffer])
        return convert(tensor, *args, **kwargs)

    def _backward(self, backward: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        writer = self._writer
        # A checkpoint's inner backward pass comes on the thread of its device.
        if writer is not None and writer.awaited:
            with self._guarded():
                for root in tensors_in([tensors]):
                    for node in autograd.nodes(root):
                        follow_backward(writer, node, self._while_recording)
        if writer is None or writer.in_backward or threading.get_ident() != self._thread:
            return backward(tensors, *args, **kwargs)
        with self._guarded():
            loss = _only_loss(tensors, args[0] if args else kwargs.get("grad_tensors"))
            if any(
                internals.sequence_nr(node) < writer.first_node for node in autograd.nodes(loss)
            ):
                raise Inconclusive("the graph began in an earlier step", user_place())
            writer.tape.loss = writer.tap(loss)
            self._recorded[writer.tape.loss] = excerpt(loss.detach())
        writer.in_backward = True
        try:
            result = backward(tensors, *args, **kwargs)
        finally:
            writer.in_backward = False
        if self._writer is not None and writer.tape.gradients:
            self._writer = None
            with self._guarded():
                weights = [self._shards.value(parameter) for parameter in self._parameters]
                self._outcome = finish(writer.tape, self._recorded, weights)
                self.on_tape(writer.tape, weights)
            self._recorded.clear()
        return result


def _only_loss(tensors: Any, gradients: Any) -> Tensor:
    losses = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    if len(losses) != 1 or losses[0].numel() != 1 or gradients is not None:
        raise Inconclusive("backward does not start from a single scalar loss", user_place())
    loss: Tensor = losses[0]
    return loss


def _argument_names(module: nn.Module, count: int) -> list[str]:
    try:
        parameters = inspect.signature(module.forward).parameters.values()
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
    except (TypeError, ValueError):
        names = []
    return [names[i] if i < len(names) else f"argument {i + 1}" for i in range(count)]
