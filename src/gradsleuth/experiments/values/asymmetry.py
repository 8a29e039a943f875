"""Tries a loss of the user's with its arguments exchanged, where their names look crossed."""

import contextlib
import inspect
import io
import types
from typing import Any

import torch

from gradsleuth.experiments.values.inspector import Inspector
from gradsleuth.experiments.values.lineage import Operation
from gradsleuth.trace.contents import Asymmetric, role_of

# A larger batch is not kept until the end.
MAX_ELEMENTS = 1 << 20


class Asymmetry(Inspector):
    name = "asymmetry"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._calls: dict[object, tuple[int, Any, list[Any]]] = {}

    def on_operation(self, operation: Operation) -> None:
        result, callee = operation.result, operation.callee
        if callee is None or result.look is None or result.look.shape or not result.look.grad:
            return
        nodes = getattr(result.node, "args", [])
        given = [seen.value if (seen := operation.of(n)) else getattr(n, "value", n) for n in nodes]
        if result.node in self._calls or getattr(result.node, "keywords", None) or len(given) < 2:
            return
        is_layer = issubclass(type(callee), torch.nn.Module)
        function = type(callee).forward if is_layer else callee
        if type(function) is not types.FunctionType:
            return
        if not all(type(one) is torch.Tensor and one.numel() <= MAX_ELEMENTS for one in given[:2]):
            return
        names = list(inspect.signature(function).parameters)[is_layer:]
        roles = {(role_of(n), one.requires_grad) for n, one in zip(names, given[:2], strict=False)}
        if roles == {("truth", True), ("prediction", False)}:
            copies = [one.detach().clone() for one in given[:2]]
            self._calls[result.node] = (result.id, callee, [*copies, *given[2:]])

    def on_finish(self) -> None:
        for value, loss, (first, second, *rest) in self._calls.values():
            quiet = contextlib.redirect_stdout(io.StringIO())
            # The user's function need not accept the other order.
            with contextlib.suppress(Exception), torch.no_grad(), quiet:
                given, again = (float(loss(first, second, *rest)) for _ in range(2))
                if given == again:
                    self.write(Asymmetric(value, given, float(loss(second, first, *rest))))
