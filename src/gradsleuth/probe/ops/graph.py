"""Follows ops through a TorchFunctionMode, noting how each tensor was made.

The mode is on only in a deep step, from its data to its backward, and for a few ops after an
evaluated forward pass. It is never on inside a module that runs without grad, where it would
switch off the Transformer fast path, nor in a process that uses torch.compile.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gradsleuth.probe.dispatch import Dispatcher
from gradsleuth.probe.events import Forward
from gradsleuth.probe.local import Local
from gradsleuth.probe.ops import autograd, blame
from gradsleuth.probe.registry import Registry
from gradsleuth.probe.sites import Sites
from gradsleuth.probe.subjects import ParamState
from gradsleuth.probe.tensors import tensors_in
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.patching import WRAPPER_FILE

NAME = "dataflow"
MODEL_OUTPUT = "model output"
# Results of `torch.autograd.grad` that have no graph.
BY_INPUT, BY_ACTIVATION = "derivative by an input", "derivative by an activation"
# Ops followed per deep step. A loop that never reaches backward must not be slowed for ever.
MAX_OPS = 20_000
# Enough to get from the data to a model, or from its output to a comparison with the labels.
TAIL_OPS = 48

EXITS = frozenset({"item", "numpy", "tolist", "array", "float", "format"})
# They take only a shape, a dtype or a device from their input.
_TEMPLATES = frozenset({"size", "dim", "numel", "len", "stride", "is_contiguous", "_base"})
_SECOND_IS_TEMPLATE = frozenset({"to", "type_as", "view_as", "reshape_as", "expand_as"})
_PROPERTIES = frozenset({"data", "T", "mT", "H", "mH", "real"})


@dataclass(slots=True, eq=False)
class Made:
    """How a tensor came to be. It holds none of the script's tensors."""

    name: str
    site: int
    parents: tuple[Made, ...] = ()
    params: tuple[ParamState, ...] = ()
    layer_site: int = 0
    shape: tuple[int, ...] = ()
    input_shape: tuple[int, ...] = ()
    grad: bool = False
    # An input required grad and the output does not.
    cut: bool = False
    grad_mode: bool = True
    # It ran inside an `autograd.Function`, whose result gets a graph afterwards.
    in_function: bool = False
    floating: bool = True
    # The forward pass whose output it is, or derives from.
    source: Forward | None = None
    dim: int | None = None
    # A constant operand, and a scalar result.
    constant: float | None = None
    value: float | None = None
    operands: int = 0
    # For a derivative: the weights behind what was differentiated.
    derives: tuple[ParamState, ...] = ()
    # It is a model's output itself.
    output: bool = False
    # The rows of that output that it comes from, where the script has picked some.
    rows: torch.Tensor | None = None
    # Its inputs that no followed op has made, for ops on the data before any model.
    data: tuple[weakref.ref[torch.Tensor], ...] = ()


@dataclass(slots=True, eq=False)
class Op:
    """One torch function, seen on a deep step or just after an evaluated forward pass."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[torch.Tensor]
    output: torch.Tensor | None
    made: Made

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


def ancestry(*ends: Made, follow: Callable[[Made], bool] = lambda _: True) -> Iterator[Made]:
    seen, stack = set(ends), list(ends)
    while stack:
        yield (made := stack.pop())
        for parent in made.parents:
            if parent not in seen and follow(parent):
                seen.add(parent)
                stack.append(parent)


class _Mode(TorchFunctionMode):
    def __init__(self, flow: OpGraph) -> None:
        super().__init__()
        self.flow = flow

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if internals.is_dynamo_compiling():
            return func(*args, **kwargs)
        flow = self.flow
        call, posing = (func, args, kwargs), 0
        # torch lifts a mode off the stack while it runs, so it cannot be moved until it returns.
        flow.busy += 1
        try:
            call, posing = blame.from_callers(call, sys._getframe(1))
            result = call[0](*call[1], **call[2])
        except BaseException as error:
            for _ in range(1 + posing):
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            flow.busy -= 1
        if flow.allowance > 0:
            flow.saw(func, args, kwargs, result)
        return result


_handler = _Mode.__torch_function__
_handler.__code__ = _handler.__code__.replace(co_filename=WRAPPER_FILE)


class OpGraph:
    def __init__(self, events: Dispatcher, registry: Registry, sites: Sites, local: Local) -> None:
        self._events, self._registry, self._sites, self._local = events, registry, sites, local
        self._mode = _Mode(self)
        self._thread: int | None = None
        self._made: dict[int, tuple[weakref.ref[torch.Tensor], Made]] = {}
        self._budget = MAX_OPS
        self.busy = 0
        self.allowance = 0
        # Every op of the deep step so far, each with the autograd sequence number after it.
        self.ops: list[tuple[int, Made]] = []
        # Whether a deep step's forward pass has begun and its backward has not.
        self.tracing = False
        # How many ops the last deep step had.
        self.size = 0
        # The last backward went through no module.
        self.moduleless = False

    @property
    def usable(self) -> bool:
        return NAME not in self._events.failed and not internals.compiler_was_used()

    def trace(self) -> None:
        if self._budget > 0 and self.usable:
            self.tracing, self.allowance = True, self._budget
            self.enter()

    def tail(self) -> None:
        # Only the main thread is sure to come by again and take the mode off.
        if not self.tracing and threading.current_thread() is threading.main_thread():
            self.allowance = TAIL_OPS if self.usable else 0
        self.enter()

    def enter(self) -> None:
        if self._thread is None and not self.busy and self.allowance > 0:
            try:
                internals.insert_mode(self._mode)
                self._thread = threading.get_ident()
            except Exception as error:
                self._events.fail(NAME, error)

    def leave(self) -> bool:
        """Take the mode off, and say whether it was on."""
        if self._thread is None or self.busy or self._thread != threading.get_ident():
            return False
        self._thread = None
        internals.remove_mode(self._mode)
        return True

    def resume(self) -> None:
        if self.tracing:
            self.enter()

    def close(self) -> None:
        """End a deep step's trace, at its backward."""
        self.size = len(self.ops) or self.size
        self.ops, self.tracing, self.allowance, self._budget = [], False, 0, MAX_OPS

    def forget_unless(self, wanted: bool) -> None:
        if not self.tracing and not wanted:
            self.forget()

    def forget(self) -> None:
        self._made = {}

    def made(self, tensor: torch.Tensor | None) -> Made | None:
        entry = self._made.get(id(tensor))
        return entry[1] if entry is not None and entry[0]() is tensor else None

    def mark_output(self, forward: Forward, given: torch.Tensor | None, output: Any) -> None:
        for tensor in tensors_in(output):
            made = self.made(tensor)
            if made is None:
                parent = self.made(given)
                made = Made(MODEL_OUTPUT, forward.site, (parent,) if parent else ())
                made.grad, made.grad_mode = tensor.requires_grad, forward.grad
                self._remember(tensor, made)
            made.source, made.output, made.rows = forward, True, None
            forward.rows = forward.rows or (
                len(tensor) if tensor.dim() and not tensor.is_nested else 0
            )

    def _remember(self, tensor: torch.Tensor, made: Made) -> None:
        if not isinstance(tensor, torch.nn.Parameter):
            if len(self._made) > 2 * MAX_OPS:
                self.forget()
            self._made[id(tensor)] = (weakref.ref(tensor), made)

    def saw(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        try:
            name = getattr(func, "__name__", "")
            if name == "__get__":
                name = getattr(func.__self__, "__name__", "")
                if name not in _PROPERTIES:
                    return
            if name in _TEMPLATES or not internals.is_real():
                return
            with internals.no_function_modes(), internals.no_dispatch_modes():
                if name == "grad":
                    self._note_derivative(args, kwargs, result)
                else:
                    self._note(name, args, kwargs, result)
        except Exception as error:
            self.allowance = 0
            self._events.fail(NAME, error)

    def _note_derivative(self, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        find, (outputs, inputs) = self._registry.find, map(list, map(tensors_in, args[:2]))
        if not self.tracing or kwargs.get("create_graph") or not outputs or any(map(find, inputs)):
            return
        if weights := tuple(filter(None, map(find, autograd.leaves(outputs[0])))):
            name = BY_INPUT if all(tensor.is_leaf for tensor in inputs) else BY_ACTIVATION
            made = Made(name, self._sites.here(sys._getframe(2)), derives=weights)
            for tensor in tensors_in(result):
                self._remember(tensor, made)

    def _note(self, raw_name: str, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name = raw_name.strip("_")
        outputs = [args[0]] if name == "setitem" else list(tensors_in(result))
        output = next((t for t in outputs if t.requires_grad), outputs[0] if outputs else None)
        if output is None and name not in EXITS:
            return
        self.allowance -= 1
        inputs = list(tensors_in((args, kwargs)))
        if any(map(torch.nn.parameter.is_lazy, (*inputs, *outputs))):
            return
        if name.endswith("_like") or name.startswith("new_"):
            inputs = inputs[1:]
        elif name in _SECOND_IS_TEMPLATE:
            inputs = inputs[:1]
        parents = tuple(made for t in inputs if (made := self.made(t)) is not None)
        module = self._local.module
        made = Made(
            name,
            self._sites.here(sys._getframe(2)),
            parents,
            tuple(s for t in inputs if (s := self._registry.find(t)) is not None),
            grad=output is not None and output.requires_grad,
            grad_mode=torch.is_grad_enabled(),
            in_function=internals.in_custom_function(),
            floating=output is None or output.is_floating_point(),
            source=next((p.source for p in parents if p.source is not None), None),
            operands=len(inputs),
        )
        # `torch.tensor(x, requires_grad=True)` requires grad, but as a new leaf.
        made.grad = made.grad and name != "tensor"
        made.cut = not made.grad and (
            any(t.requires_grad for t in inputs) or (raw_name == "detach_" and bool(parents))
        )
        if module is not None and type(module).__module__.startswith("torch."):
            made.layer_site = self._registry.info(module).site
        if output is not None and not output.is_nested:
            made.shape = tuple(output.shape)
            made.input_shape = tuple(inputs[0].shape) if inputs and not inputs[0].is_nested else ()
        if made.source is not None and module is None:
            made.rows = _picked_rows(made, args)
        elif module is None and not made.params:
            unknown = (t for t in inputs if type(t) is torch.Tensor and self.made(t) is None)
            made.data = tuple(map(weakref.ref, unknown))
        if self.tracing:
            self._budget -= 1
            self.ops.append((internals.next_sequence_nr(), made))
        self._events.emit("on_op", Op(name, args, kwargs, inputs, output, made))
        for tensor in outputs:
            self._remember(tensor, made)


def _picked_rows(made: Made, args: Any) -> torch.Tensor | None:
    inherited = next((parent.rows for parent in made.parents if parent.rows is not None), None)
    rows = made.source.rows if made.source else 0
    if inherited is not None or made.name != "getitem" or made.input_shape[:1] != (rows,):
        return inherited
    index, *rest = args[1] if type(args[1]) is tuple and args[1] else (args[1],)
    if type(index) is torch.Tensor and index.dim() == 1:
        # Rows that the output itself has chosen, such as the wrong ones, are no split.
        chosen = len(made.parents) > 1 and all(parent.source for parent in made.parents)
        index = None if chosen else index.cpu()
    elif type(index) not in (slice, list) and type(index).__module__ != "numpy":
        return None
    if index is None or any(type(part) is not slice for part in rest):
        return None
    picked = torch.arange(rows, device="cpu")[index]
    return picked if picked.dim() == 1 and 0 < len(picked) < rows else None
