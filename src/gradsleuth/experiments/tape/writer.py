"""Write the aten operations of a step onto a tape."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from gradsleuth.experiments.places import is_validating, user_place
from gradsleuth.experiments.tape.buffers import Buffers, is_dense, parameter_behind, storage_of
from gradsleuth.experiments.tape.frozen import Frozen
from gradsleuth.experiments.tape.ops import (
    Escape,
    FunctionCall,
    Inconclusive,
    Input,
    Op,
    Tape,
    View,
)
from gradsleuth.experiments.tape.replay import tensors_in
from gradsleuth.probe.torch_api import internals, replaying

# About a minute of recording. More means that something other than one step is being recorded.
MAX_OPS = 300_000
# These are tagged as random for the dropout that they can apply, but they compute much else.
_NOT_ONLY_RANDOM = ("attention", "rnn", "lstm", "gru", "rrelu")
_PICK_ROWS = ("randperm", "randint", "random_")


@dataclass(frozen=True)
class _Schema:
    written: tuple[tuple[int, str], ...]
    only_views: bool
    random: bool
    gives_value: bool


@functools.cache
def _schema(func: Any) -> _Schema:
    schema = replaying.schema_of(func)
    written = tuple(
        (index, argument.name)
        for index, argument in enumerate(schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    )
    random = torch.Tag.nondeterministic_seeded in func.tags and not any(
        word in schema.name for word in _NOT_ONLY_RANDOM
    )
    only_views = func.is_view or torch.Tag.inplace_view in func.tags
    return _Schema(written, only_views, random, torch.Tag.data_dependent_output in func.tags)


class Writer:
    def __init__(self, parameters: Sequence[Tensor], room: int, frozen: Frozen) -> None:
        self.tape = Tape(list(parameters))
        self.buffers = Buffers(self.tape, room, frozen)
        self.in_backward = False
        self.model_call = 0
        # Inside a custom function's forward, autograd is off and says nothing about cuts.
        self.function_depth = 0
        self.function_cuts: set[int] = set()
        # Originals of the inputs that a model got as copies.
        self.originals: dict[object, list[Input]] = {}
        # Custom functions whose backward is still to come, by the number of their graph node.
        self.awaited: dict[int, tuple[FunctionCall, list[int]]] = {}
        self._model_began = False
        # Copies that torch makes beneath autograd, to resolve a conjugate or negated view.
        self._resolved: set[int] = set()
        self.first_node = internals.next_sequence_nr()
        for parameter in parameters:
            _check_plain(parameter)
            if not is_dense(parameter):
                raise Inconclusive("a parameter is not a dense tensor")
            self.buffers.add(parameter)

    @property
    def position(self) -> int:
        return len(self.tape.ops)

    def before(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Op | None:
        """Describe an operation before it can change its arguments. None if it is not needed."""
        schema = _schema(func)
        tensors = tensors_in([*args, *kwargs.values()])
        for tensor in tensors:
            _check_plain(tensor)
        if schema.only_views and all(tensor.layout == torch.strided for tensor in tensors):
            return None
        written = tensors_in(
            [args[i] if i < len(args) else kwargs.get(n) for i, n in schema.written]
        )
        # A collective writes to its first argument, and its schema does not say so.
        written = tensors_in(args[:1]) if func.namespace == "c10d" else written
        views = {id(tensor): self.buffers.find(tensor) for tensor in tensors}
        for tensor in tensors:
            if views[id(tensor)] is None:
                self._note_constant(tensor)
        is_noise = schema.random and self._is_noise(func)
        if not (any(views.values()) or is_noise or _casts_a_weight(func, args)):
            for tensor in written:
                self.buffers.overwritten(tensor)
            return None
        for tensor in written:
            if views[id(tensor)] is None and tensor.numel():
                self.buffers.add_storage(tensor)
                views[id(tensor)] = self.buffers.find(tensor)

        def describe(arg: Any) -> Any:
            if isinstance(arg, Tensor):
                return views[id(arg)] or self.buffers.constant(arg)
            return [describe(item) for item in arg] if isinstance(arg, list | tuple) else arg

        live = [(tensor, view) for tensor in tensors if (view := views[id(tensor)])]
        writes = tuple(view.buffer for tensor in written if (view := views[id(tensor)]))
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor, _ in live):
            self._model_began = True
        return Op(
            func,
            tuple(describe(arg) for arg in args),
            {name: describe(arg) for name, arg in kwargs.items()},
            reads=tuple(view.buffer for _, view in live),
            writes=writes,
            place=user_place(),
            model_call=self.model_call,
            cuts=tuple(v for t, v in live if v.buffer not in writes and self._is_cut(t, v)),
        )

    def after(self, op: Op, arguments: Sequence[Any], result: Any) -> None:
        schema = _schema(op.func)
        if schema.gives_value:
            self._gave_value(op, result)
            return
        given = tensors_in(arguments)
        storages = {storage_of(t) for t in given if t.layout == torch.strided}
        outputs: list[View | None] = []
        for tensor in tensors_in(result):
            _check_plain(tensor)
            if any(tensor is other for other in given) or (
                tensor.layout == torch.strided and storage_of(tensor) in storages
            ):
                outputs.append(None)
                continue
            outputs.append(self.buffers.add(tensor))
            if not self.in_backward and (torch.is_grad_enabled() or self.function_depth):
                self.buffers.count_activation(tensor)
        op.outputs = tuple(outputs)
        op.writes += tuple(view.buffer for view in outputs if view)
        if op.name == "clone" and not op.cuts and (given[0].is_conj() or given[0].is_neg()):
            self._resolved.update(op.writes)
        if schema.random and isinstance(result, Tensor):
            op.drawn = self._earlier_draw(op, result)
            if op.drawn is None:
                op.drawn = self.buffers.keep(_compact(op, result))
        self._append(op)

    def tap(self, tensor: Tensor) -> Op:
        view = self.buffers.find(tensor)
        if view is None:
            return self._append(Op(None, (self.buffers.constant(tensor),), place=user_place()))
        return self._append(Op(None, (view,), reads=(view.buffer,), place=user_place()))

    def escape(self, kind: Literal["branch", "number", "array"], buffers: Sequence[int]) -> None:
        place = user_place()
        self.tape.escapes += [Escape(kind, buffer, self.position, place) for buffer in buffers]

    def _append(self, op: Op) -> Op:
        if self.position >= MAX_OPS:
            raise Inconclusive(f"the step has more than {MAX_OPS:,} operations")
        op.position = self.position
        self.tape.ops.append(op)
        return op

    def _gave_value(self, op: Op, value: Any) -> None:
        if is_validating():
            return
        if isinstance(value, bool):
            self.escape("branch", op.reads)
            op.branch = value
            self._append(op)
        else:
            self.escape("number", op.reads)

    def _note_constant(self, tensor: Tensor) -> None:
        if self.originals and tensor.layout == torch.strided:
            for copy in self.originals.get(storage_of(tensor), ()):
                copy.used_unseen = True

    def _is_noise(self, func: Any) -> bool:
        """Noise is drawn inside the model. What is drawn before it, or picks rows, is data."""
        return self._model_began and func.overloadpacket.__name__ not in _PICK_ROWS

    def _is_cut(self, tensor: Tensor, view: View) -> bool:
        if self.in_backward or view.buffer in self._resolved:
            return False
        if self.function_depth:
            return view.buffer in self.function_cuts
        return not (tensor.requires_grad and torch.is_grad_enabled())

    def _earlier_draw(self, op: Op, result: Tensor) -> Tensor | None:
        if not self.in_backward:
            return None
        drawn = _compact(op, result)
        for other in self.tape.ops:
            if other.func is op.func and other.drawn is not None and other.drawn.equal(drawn):
                return other.drawn
        return None


def _casts_a_weight(func: Any, args: Sequence[Any]) -> bool:
    """As autocast does. Were the result taken for a constant, each tape would hold the model."""
    return func is replaying.CAST and parameter_behind(args[0]) is not None


def _compact(op: Op, drawn: Tensor) -> Tensor:
    """Dropout draws its masks as floats, and they are most of what a tape holds."""
    return drawn.bool() if op.name == "bernoulli_" else drawn


def is_ordinary(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def _check_plain(tensor: Tensor) -> None:
    dispatch = type(tensor).__torch_dispatch__
    if dispatch is not nn.Parameter.__torch_dispatch__:
        raise Inconclusive(f"a {type(tensor).__name__} cannot be replayed", user_place())
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        raise Inconclusive("meta, nested and quantized tensors cannot be replayed", user_place())
