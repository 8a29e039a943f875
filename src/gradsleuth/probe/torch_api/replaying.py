"""The private and global parts of torch that recording and replaying a step lean on.

tests/experiments/test_torch_api.py has a canary for each. Every change is undone.
"""

import functools
import os
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, FunctionCtx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.patching import WRAPPER_FILE, intercepted

Handler = Callable[[Any, Sequence[Any], dict[str, Any]], Any]

CAST = torch.ops.aten._to_copy.default
_TORCH = os.path.dirname(torch.__file__) + os.sep
# Between a caller and `torch.compile`: our wrappers, and the decorator that it may have returned.
_GO_BETWEENS = (str(Path(__file__).parents[2]) + os.sep, WRAPPER_FILE, torch.__file__)
_MODULE_COMPILE = torch.nn.Module.compile.__code__


@contextmanager
def module_calls(around: Callable[..., Any]) -> Iterator[None]:
    """It adds two frames to the three of each nested call, which must not count against a model."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(wider := min(2 * limit, 2**31 - 1))
    try:
        with intercepted(torch.nn.Module, "_call_impl", around):
            yield
    finally:
        with suppress(RecursionError):  # It may be left from deeper than the old limit.
            if sys.getrecursionlimit() == wider:
                sys.setrecursionlimit(limit)


@contextmanager
def custom_functions(around: Callable[..., Any]) -> Iterator[None]:
    """Send the forward pass of every `autograd.Function` to `around(run, cls, inputs, node)`.

    `node` is the sequence number of its node in the graph. `apply` would be the natural place, but
    `swish = Swish.apply`, bound long before, leads straight to native code.
    """

    def forward(cls: type, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not internals.in_custom_function():
            return original(*args, **kwargs)
        inputs = args[1:] if args and isinstance(args[0], FunctionCtx) else args
        run = functools.partial(original, *args, **kwargs)
        return around(run, cls, inputs, internals.next_sequence_nr() - 1)

    def follow(cls: type) -> None:
        stack.enter_context(intercepted(cls, "forward", functools.partial(forward, cls)))

    with ExitStack() as stack:
        # Children first, or one that inherits `forward` would be taken for its parent as well.
        for cls in dict.fromkeys(_descendants(Function)):
            follow(cls)
        Function.__init_subclass__ = classmethod(follow)  # type: ignore[assignment,method-assign]
        stack.callback(delattr, Function, "__init_subclass__")
        yield


@contextmanager
def parameter_data(on_read: Callable[[Tensor], None]) -> Iterator[None]:
    """Tell of each parameter whose `.data` is taken, since a write through that leaves no mark."""
    plain: Any = torch._C.TensorBase.data

    def read(parameter: Tensor) -> Any:
        if not internals.is_dynamo_compiling():
            on_read(parameter)
        return plain.__get__(parameter)

    torch.nn.Parameter.data = property(read, plain.__set__)  # type: ignore[assignment]
    try:
        yield
    finally:
        del torch.nn.Parameter.data


def _descendants(cls: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(cls)
    for child in children:
        yield from _descendants(child)
        yield child


def is_torchs_backward(code: CodeType) -> bool:
    """That of a `torch.library.custom_op` lies in torch too, but it only calls the user's."""
    return code.co_filename.startswith(_TORCH) and "_library" not in code.co_filename


def compiles_for_itself() -> bool:
    """Whether the `torch.compile` that is being intercepted was called by an operator of torch's.

    `cond`, `while_loop` and `flex_attention` trace the functions that they are given. Without
    that they crash, or lose the gradients of all that those functions close over.
    """
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_GO_BETWEENS):
        frame = frame.f_back
    return bool(frame.f_code.co_filename.startswith(_TORCH) and frame.f_code is not _MODULE_COMPILE)


@contextmanager
def loader_indices(on_batch: Callable[[list[Any], Any], None]) -> Iterator[None]:
    """Tell `on_batch` each batch of a DataLoader, with the indices that it was made of."""
    # Workers fetch ahead, so each iterator's index lists wait in line for their batches.
    waiting: weakref.WeakKeyDictionary[Any, deque[Any]] = weakref.WeakKeyDictionary()

    def reset(original: Any, iterator: Any, *args: Any, **kwargs: Any) -> Any:
        waiting[iterator] = deque()
        return original(iterator, *args, **kwargs)

    def next_index(original: Any, iterator: Any) -> Any:
        index = original(iterator)
        if iterator._num_workers == 0:
            waiting[iterator] = deque([index])
        elif iterator in waiting and getattr(iterator, "_in_order", True):
            waiting[iterator].append(index)
        return index

    def next_batch(original: Any, iterator: Any) -> Any:
        batch = original(iterator)
        if waiting.get(iterator) and isinstance(index := waiting[iterator].popleft(), list):
            on_batch(index, batch)
        return batch

    with ExitStack() as stack:
        for name, around in {
            "_reset": reset,
            "_next_index": next_index,
            "__next__": next_batch,
        }.items():
            stack.enter_context(intercepted(internals.loader_iterator(), name, around))
        yield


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
            stack.enter_context(intercepted(torch._VF, name, unfused))
        stack.enter_context(torch.jit.optimized_execution(False))
        if any(parameter.device.type != "cpu" for parameter in parameters):
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def is_collective(operator: Any) -> bool:
    return "c10d" in operator.namespace


@contextmanager
def no_collectives(error: Exception) -> Iterator[None]:
    """Raises in place of any, since the other ranks would never join it."""

    def refuse(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if is_collective(func):
            raise error
        return func(*args, **kwargs)

    with ExitStack() as stack:
        if internals.group_size() > 1:
            # The probe's callbacks may run with every dispatch mode switched off.
            native: Any = torch._C
            for key in (native.DispatchKey.Python, native.DispatchKey.PythonTLSSnapshot):
                stack.enter_context(native._SetExcludeDispatchKeyGuard(key, False))
            stack.enter_context(AtenOperations(refuse))
        yield


def schema_of(operator: Any) -> Any:
    return operator._schema


def negated_view(tensor: Tensor) -> Tensor:
    return torch._neg_view(tensor)


def stored_values(sparse: Tensor) -> int:
    return sparse._nnz()


def same_version(tensor: Tensor) -> AbstractContextManager[None]:
    """Writes in here go uncounted, so that a graph which holds the tensor stays valid."""
    return torch.autograd._unsafe_preserve_version_counter(tensor)


def map_tensors(change: Callable[[Tensor], Tensor], batch: Any) -> Any:
    return tree_map_only(Tensor, change, batch)
