"""Gives each value that the user's code reports an identity, a description and its origins."""

import ast
import contextlib
import inspect
import os
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from gradsleuth.experiments.values import looks
from gradsleuth.experiments.values.gates import Spot, Variable
from gradsleuth.probe.tensors import readable
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.values import Kind, Look, Made

_ARRAYS = ("tensor", "array", "frame")
# What these return goes back to the line that called the model, and never into a batch.
_NOT_DATA = ("forward", "training_step", "validation_step", "test_step", "compute_loss")
_CONSTRUCTORS = ("enumerate", "zip", "range", "list", "dict", "sorted", "map", "filter")
_DISPLAYS = (ast.List, ast.Dict, ast.ListComp, ast.DictComp)
# The latest numbers are kept alive, so that one which is passed or returned is known again.
MAX_NUMBERS = 256
# About so many values lie between an argument and the parameter that receives it.
HANDOVER = 12


@dataclass(frozen=True, slots=True)
class Seen:
    """A live value. Whoever is shown one must not change it, and keeps it alive by keeping it."""

    node: ast.AST
    value: Any
    # `Made.id`, and the description; 0 and None for what is no data, as a function.
    id: int = 0
    look: Look | None = None
    # It is a single number out of the user's data.
    private: bool = False


@dataclass(frozen=True, slots=True)
class Operation:
    """An expression or statement that has just been executed, with the values that it was given."""

    result: Seen
    # After the operation, for one that works in place. Their `look` is from before.
    operands: tuple[Seen, ...]
    # The function, method or object that a call called, if it can be told without running code.
    callee: Any
    made: Made

    def of(self, node: ast.AST | None) -> Seen | None:
        return next((operand for operand in self.operands if operand.node is node), None)


@dataclass(slots=True)
class _Known:
    id: int
    look: Look
    private: bool
    # Says whether the object at this address is still the same one.
    is_it: Callable[[Any], bool]
    writes: int


class Lineage:
    def __init__(self, step: Callable[[], int]) -> None:
        self._step = step
        self.made: list[Made] = []
        self._held: dict[int, Seen] = {}
        self._known: dict[int, _Known] = {}
        self._by_memory: dict[int, _Known] = {}
        self._numbers: dict[int, Seen] = {}
        self._variables: dict[Variable, tuple[int, Look, bool]] = {}
        self._latest: dict[int, int] = {}
        # The spots whose items are no data: ranges, shapes, and tuples that are written out.
        self._public: set[int] = set()
        # The latest scalar with a gradient that a function of the user's returned, with its step.
        self.returned_loss = (0, -1)
        # What the user's functions have given back, and no traced line has received yet.
        self._results: dict[int, tuple[int, int, str]] = {}
        self.start_ids()

    def start_ids(self) -> None:
        """A loader's workers add to the same trace."""
        self._last = os.getpid() << 24

    def forget_objects(self) -> None:
        self._known.clear()
        self._by_memory.clear()

    def id_of(self, value: object, *, or_a_view: bool = False) -> int:
        """0 for a value that no traced line has seen."""
        known = self._known.get(id(value))
        if known is not None and known.is_it(value):
            return known.id
        if not or_a_view or (tensor := readable(value)) is None:
            return 0
        owner = self._by_memory.get(tensor.data_ptr())
        return owner.id if owner is not None and owner.is_it(None) else 0

    def note(self, spot: Spot, value: Any) -> Operation | None:
        """None if there is nothing to tell of it."""
        operands = tuple(self._held.pop(key) for key in spot.operands if key in self._held)
        callee = _callee(spot.node, operands)
        if isinstance(spot.node, ast.stmt) and spot.stands_alone:
            value = operands[0].value if operands else None
        kind = looks.kind_of(value)
        result, made = Seen(spot.node, value), None
        if kind is not None:
            result, made = self._made(spot, value, kind, operands, callee)
        elif isinstance(spot.node, ast.Call) and spot.stands_alone:
            made = self._record(spot, operands, (), Look("object", "NoneType"), callee)
        if isinstance(spot.node, ast.Call) and spot.stands_alone and made is not None:
            self._changed_by(spot, operands, made)
        if spot.is_part:
            self._held[spot.key] = result
        if made is None:
            return None
        self._latest[spot.key] = made.id
        if result.look is not None:
            if result.look.type in ("range", "Size") or isinstance(spot.node, ast.Tuple):
                self._public.add(spot.key)
            if spot.result_of and result.look.grad and not result.look.shape:
                self.returned_loss = (made.id, made.step)
            self._variables |= dict.fromkeys(spot.writes, (made.id, result.look, result.private))
        if spot.result_of not in (None, "__len__"):
            self._results[spot.key] = (made.id, id(value), spot.result_of or "")
        return Operation(result, operands, callee, made)

    def _made(
        self, spot: Spot, value: Any, kind: Kind, operands: tuple[Seen, ...], callee: Any
    ) -> tuple[Seen, Made]:
        try:
            numbers = looks.numbers_of(value)
            digest, shape = looks.digest_of(value, numbers), looks.shape_of(value, kind)
        except Exception:  # A subclass can do anything, and must not end the whole trace.
            kind, numbers, digest, shape = "object", None, 0, ()
        earlier, is_same = self._earlier(spot, value, kind)
        received = self._received(spot, operands, is_new=earlier is None)
        if earlier is not None and is_same and not isinstance(spot.node, ast.stmt):
            look = earlier[1]
            is_same = look.shape == shape and (earlier[2] or look.digest == digest)
        else:
            is_same = False
        returned = [made for made, address in received if address == id(value)]
        if earlier is not None and is_same:
            _, look, private = earlier
            made = self._record(spot, operands, (*returned, earlier[0])[:1], None, callee)
        else:
            private = not shape and self._is_private(spot, operands, earlier)
            look = looks.look_at(value, kind, numbers, digest, private)
            sources = [*(earlier or ())[:1], *(made for made, _ in received)]
            sources += [self._latest[spot.taken_from]] if spot.taken_from in self._latest else []
            made = self._record(spot, operands, tuple(sources), look, callee)
        seen = Seen(spot.node, value, made.id, look, private)
        if made.look is not None or kind == "number":
            self._remember(seen)
        return seen, made

    def _earlier(
        self, spot: Spot, value: Any, kind: Kind
    ) -> tuple[tuple[int, Look, bool] | None, bool]:
        """What this was when last seen, and whether it is that very thing and not written to."""
        known = None if _makes_anew(spot.node) else self._known.get(id(value))
        if known is not None and known.is_it(value):
            return (known.id, known.look, known.private), known.writes == _writes(value)
        for variable in spot.reads:
            if (last := self._variables.get(variable)) is not None:
                # An untraced execution may have assigned to it since.
                return last, kind in ("number", "text") and last[1].kind == kind
        number = self._numbers.get(id(value))
        if number is None or number.look is None:
            return None, False
        # Python has one object for each small integer, so one is known only as it is handed over.
        is_handed = spot.taken_from is not None and self._last - number.id < HANDOVER
        if type(value) in (int, bool) and not is_handed:
            return None, False
        return (number.id, number.look, number.private), True

    def _received(
        self, spot: Spot, operands: tuple[Seen, ...], is_new: bool
    ) -> list[tuple[int, int]]:
        """The results of the user's functions that ran on the way to this value."""
        if spot.taken_from is not None:
            results = self._results.values() if is_new else ()
            return [(made, at) for made, at, function in results if function not in _NOT_DATA]
        start = max((operand.id for operand in operands), default=0)
        fresh = [result[:2] for result in self._results.values() if result[0] > start]
        if spot.reads or not start:
            fresh = fresh if isinstance(spot.node, ast.Call) else []
        if fresh or not spot.is_part:
            self._results.clear()
        return fresh

    def _is_private(
        self, spot: Spot, operands: tuple[Seen, ...], earlier: tuple[int, Look, bool] | None
    ) -> bool:
        data = [operand for operand in operands if operand.look is not None]
        if isinstance(spot.node, ast.Subscript):
            whole = data[0].look if data else None
            return whole is not None and whole.kind != "dict" and whole.type != "Size"
        if spot.taken_from:
            return spot.taken_from not in self._public
        if isinstance(spot.node, ast.AugAssign) or any(o.look and o.look.shape for o in data):
            return False
        return bool(earlier and earlier[2]) or any(operand.private for operand in data)

    def _changed_by(self, spot: Spot, operands: tuple[Seen, ...], call: Made) -> None:
        """A call that stands alone gives a new state to its receiver, and to arrays that differ."""
        for index, operand in enumerate(operands):
            if (old := operand.look) is None or old.kind in ("number", "text"):
                continue
            numbers = looks.numbers_of(operand.value)
            digest = looks.digest_of(operand.value, numbers)
            is_fed = index == 0 and len(operands) > 1 and old.kind not in _ARRAYS
            if is_fed or (old.kind in (*_ARRAYS, "list") and digest != old.digest):
                look = looks.look_at(operand.value, old.kind, numbers, digest, operand.private)
                made = self._record(spot, (), (operand.id, call.id), look, None)
                self._remember(Seen(spot.node, operand.value, made.id, look, operand.private))

    def _record(
        self,
        spot: Spot,
        operands: tuple[Seen, ...],
        sources: tuple[int, ...],
        look: Look | None,
        callee: Any,
    ) -> Made:
        self._last += 1
        made = Made(
            self._last,
            spot.key,
            tuple(operand.id for operand in operands if operand.id),
            sources,
            look,
            _name(spot.node, operands, callee),
            self._step(),
            spot.block.runs,
            not torch.is_grad_enabled(),
        )
        self.made.append(made)
        return made

    def _remember(self, seen: Seen) -> None:
        value, look = seen.value, seen.look
        if look is None or look.kind == "text":
            return
        if look.kind == "number":
            self._numbers.pop(id(value), None)
            self._numbers[id(value)] = seen
            if len(self._numbers) > MAX_NUMBERS:
                del self._numbers[next(iter(self._numbers))]
            return
        self._known[id(value)] = _Known(seen.id, look, seen.private, _test(value), _writes(value))
        if (tensor := readable(value)) is not None:
            self._by_memory[tensor.data_ptr()] = self._known[id(value)]


def _makes_anew(node: ast.AST) -> bool:
    """Such a value may lie at a dead one's address, and has no weak reference to tell them by."""
    is_built_in = isinstance(node, ast.Call) and getattr(node.func, "id", "") in _CONSTRUCTORS
    return is_built_in or isinstance(node, _DISPLAYS)


def _test(value: Any) -> Callable[[Any], bool]:
    """A later object may get the same address. With None, it asks whether this one lives."""
    with contextlib.suppress(TypeError):
        alive = weakref.ref(value)
        return lambda other: alive() is not None and (other is None or alive() is other)
    kind, first = type(value), _first(value)
    return lambda other: type(other) is kind and first in (0, _first(other))


def _first(value: Any) -> int:
    """A list cannot be referred to weakly, and is known by its first item."""
    return id(next(iter(value))) if type(value) in (list, tuple, dict) and value else 0


def _writes(value: Any) -> int:
    is_counted = issubclass(type(value), torch.Tensor) and not value.is_inference()
    return internals.version(value) if is_counted else 0


def _callee(node: ast.AST, operands: tuple[Seen, ...]) -> Any:
    if not isinstance(node, ast.Call) or not operands:
        return None
    first = operands[0]
    if first.node is node.func:
        return first.value
    if not isinstance(node.func, ast.Attribute) or first.node is not node.func.value:
        return None
    if issubclass(type(first.value), torch.nn.Module):
        layers = vars(first.value).get("_modules", {})
        if type(layers) is dict and node.func.attr in layers:
            return layers[node.func.attr]
    found = inspect.getattr_static(first.value, node.func.attr, None)
    return found.__func__ if type(found) in (staticmethod, classmethod) else found


def _name(node: ast.AST, operands: tuple[Seen, ...], callee: Any) -> str:
    if callee is None or not isinstance(node, ast.Call):
        return ""
    receiver, is_layer = operands[0], issubclass(type(callee), torch.nn.Module)
    if isinstance(node.func, ast.Attribute) and not is_layer:
        if type(receiver.value) is types.ModuleType:
            return f"{receiver.value.__name__}.{node.func.attr}"
        if receiver.look is not None and receiver.look.kind == "tensor":
            return f"torch.Tensor.{node.func.attr}"
        if receiver.look is not None:
            return f"{looks.name_of(type(receiver.value))}.{node.func.attr}"
    return looks.name_of(callee)
