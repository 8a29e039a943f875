"""The private and global parts of torch that recording changes. Every change is undone."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import _SingleLevelFunction
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gradsleuth.probe.torch_api import internals

Handler = Callable[[Any, Sequence[Any], dict[str, Any]], Any]


@contextmanager
def patched(owner: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Send calls of `owner.name` to `around(original, *args, **kwargs)`."""
    original, inherited, active = getattr(owner, name), name not in vars(owner), True

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs) if active else original(*args, **kwargs)

    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        # Whoever has patched over ours still calls it, so then it stays, and only passes calls on.
        active, on_top = False, vars(owner).get(name) is wrapper
        if on_top and inherited:
            delattr(owner, name)
        elif on_top:
            setattr(owner, name, original)


@contextmanager
def custom_functions(around: Callable[..., Any]) -> Iterator[None]:
    """Send every `Function.apply` to `around(apply, cls, args)`.

    `Function.apply` ends in `super().apply`, so a method put on its base class also catches
    `swish = Swish.apply`, bound long before.
    """

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        original = super(_SingleLevelFunction, cls).apply
        return around(functools.partial(original, **kwargs), cls, args)

    _SingleLevelFunction.apply = classmethod(apply)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del _SingleLevelFunction.apply  # type: ignore[attr-defined]


@contextmanager
def torch_functions(handler: Handler) -> Iterator[None]:
    class Mode(TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if internals.is_dynamo_compiling():
                return func(*args, **kwargs or {})
            return handler(func, args, kwargs or {})

    mode = Mode()
    internals.insert_mode(mode)
    try:
        yield
    finally:
        internals.remove_mode(mode)


class AtenOperations(TorchDispatchMode):
    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self._handler = handler

    def __exit__(self, *error: Any) -> None:
        # Leaving inference mode would bring back the dispatch key of a mode that is gone, and the
        # next operation would crash. So the mode stays, and its handler passes everything on.
        if not torch.is_inference_mode_enabled():
            super().__exit__(*error)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return (
            False  # Nothing is compiled under `replayable_kernels`, and dynamo is slow to import.
        )

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handler(func, args, kwargs or {})


@contextmanager
def unrecorded() -> Iterator[None]:
    """Our own tensor work, hidden from every mode."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


@contextmanager
def replayable_kernels(parameters: Sequence[Tensor]) -> Iterator[None]:
    """Avoid the fused kernels that keep hidden state, draw noise inside or lack float64."""

    def unfused(original: Any, *args: Any, **kwargs: Any) -> Any:
        before = torch._C._get_mkldnn_enabled(), torch._C._get_cudnn_enabled()
        torch._C._set_mkldnn_enabled(False)
        torch._C._set_cudnn_enabled(False)
        try:
            return original(*args, **kwargs)
        finally:
            torch._C._set_mkldnn_enabled(before[0])
            torch._C._set_cudnn_enabled(before[1])

    with ExitStack() as stack:
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            stack.enter_context(patched(torch._VF, name, unfused))
        stack.enter_context(torch.jit.optimized_execution(False))
        if any(parameter.device.type != "cpu" for parameter in parameters):
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
