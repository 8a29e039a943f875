"""Every private torch API that the probe leans on.

tests/probe/test_torch_api.py has a canary for each. One that is gone raises where it is used, which
switches off only the observer that needed it.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

if TYPE_CHECKING:
    from gradsleuth.probe.torch_api.patching import Patches

SomeFunction = TypeVar("SomeFunction", bound=Callable[..., Any])

_C: Any = torch._C
is_dynamo_compiling = torch.compiler.is_dynamo_compiling


def _optional(owner: object, name: str, answer: object) -> Callable[..., Any]:
    return getattr(owner, name, lambda *_: answer)


_eval_frame = getattr(getattr(_C, "_dynamo", None), "eval_frame", None)
set_eval_frame = _optional(_eval_frame, "set_eval_frame", None)
_graph_task = _optional(_C, "_current_graph_task_id", -1)
_transforms_active = _optional(_C, "_are_functorch_transforms_active", False)
_jit_tracing = _optional(_C, "_is_tracing", False)
_forward_ad_enabled = _optional(_C, "_is_fwd_grad_enabled", True)
dispatch_modes = _optional(_C, "_len_torch_dispatch_stack", 0)
no_function_modes = getattr(_C, "DisableTorchFunction", nullcontext)


def in_backward() -> bool:
    return bool(_graph_task() != -1)


def running_node() -> Any:
    """The graph node whose backward is being executed, or None."""
    return _C._current_autograd_node()


def in_custom_function() -> bool:
    """A `Function.forward` runs with both kinds of grad off, where `no_grad` leaves one on."""
    return not _forward_ad_enabled() and not torch.is_inference_mode_enabled()


def is_real() -> bool:
    """Whether ops now compute on real values: no tracer, transform, recompute or graph capture."""
    return not (
        _graph_task() != -1
        or _transforms_active()
        or _jit_tracing()
        or torch.compiler.is_compiling()
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


_NOTHING = nullcontext()


def no_dispatch_modes() -> AbstractContextManager[object]:
    """Hides our own ops from a FLOP counter or a tape, if one is listening."""
    return _C._DisableTorchDispatch() if dispatch_modes() else _NOTHING


def next_sequence_nr() -> int:
    return int(_C._autograd._get_sequence_nr())


def sequence_nr(node: Any) -> int:
    return int(node._sequence_nr())


def version(tensor: torch.Tensor) -> int:
    """A count of writes. FSDP2 adds to the local part of a gradient, and not to the whole."""
    local = local_shard(tensor)
    return tensor._version + (0 if local is tensor else local._version)


def norms(tensors: list[torch.Tensor]) -> list[float]:
    wide = [t if t.element_size() >= 4 else t.float() for t in tensors if t.numel() < 1 << 16]
    if tensors and len(wide) == len(tensors) and len({(t.device, t.dtype) for t in wide}) == 1:
        return list(torch.stack(torch._foreach_norm(wide)).tolist())
    # Asking for the wider dtype spares a float32 copy of each large 16-bit tensor.
    return [
        torch.linalg.vector_norm(t, dtype=None if t.element_size() >= 4 else torch.float32).item()
        for t in tensors
    ]


def local_shard(tensor: torch.Tensor) -> torch.Tensor:
    """A DTensor's own part. Any op on the whole might start a collective."""
    return getattr(tensor, "_local_tensor", tensor)


def sparse_values(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike `values()`, this needs no `coalesce()`, which would copy."""
    return tensor._values()


def has_memory(tensor: torch.Tensor) -> bool:
    try:
        # The output of a CUDA graph that has since been replayed keeps its size, and raises here.
        return tensor.untyped_storage().nbytes() > 0 and tensor.data_ptr() != 0
    except (NotImplementedError, RuntimeError):
        return False


class Packing:
    """Stands in where torch, as in 2.6, cannot say whether a hook has packed a saved tensor."""

    _saved = getattr(getattr(_C, "_autograd", None), "SavedTensor", None)
    needed = not hasattr(_saved, "unpack_hook")
    possible = True

    def before(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        Packing.possible = True

    def after(self, token: Any, result: Any) -> None: ...

    def failed(self, token: Any, error: BaseException) -> None: ...

    def install(self, patches: "Patches") -> None:
        patches.wrap(torch.autograd.graph.saved_tensors_hooks, "__enter__", self)
        patches.on_removal(lambda: self.before((), {}))
        Packing.possible = False


def saved_tensors(node: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """What a graph node keeps for backward, leaving alone whatever a hook would recompute."""
    for attribute in _saved_names(type(node)):  # type: ignore[arg-type]
        with suppress(RuntimeError, AttributeError):
            raw = getattr(node, attribute)
            if getattr(raw, "unpack_hook", Packing.possible or None) is None:
                value = getattr(node, attribute.removeprefix("_raw"))
                if isinstance(value, torch.Tensor):
                    yield attribute.removeprefix("_raw_saved_"), value


def saved_number(node: Any, name: str) -> float | None:
    """A plain number that a graph node keeps. A tensor of that name is left packed."""
    value = (
        None if hasattr(type(node), f"_raw_saved_{name}") else getattr(node, f"_saved_{name}", None)
    )
    return float(value) if isinstance(value, int | float) else None


@functools.cache
def _saved_names(kind: type) -> tuple[str, ...]:
    return tuple(name for name in dir(kind) if name.startswith("_raw_saved_"))


def compiler_was_used() -> bool:
    backends = getattr(sys.modules.get("torch._dynamo.eval_frame"), "cached_backends", {})
    return any(map(callable, backends.values()))


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """The model inside DistributedDataParallel, DataParallel or torch.compile."""
    while True:
        if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
            module = module.module
        elif (inner := own(module, "_modules").get("_orig_mod")) is not None:
            module = inner
        else:
            return module


def own(module: torch.nn.Module, table: str) -> Any:
    """A module's own `_modules`, `_parameters` or `_buffers`, even before it is initialised."""
    found = vars(module).get(table, {})
    return found if isinstance(found, dict) else dict(found.items())


def is_opaque(module: torch.nn.Module) -> bool:
    return (
        isinstance(module, torch.jit.ScriptModule)
        or "_orig_mod" in own(module, "_modules")
        or vars(module).get("_compiled_call_impl") is not None
        # The first FSDP computes with views of one flat tensor, and not with the parameters.
        or "_fsdp_wrapped_module" in own(module, "_modules")
    )


def is_replica(module: torch.nn.Module) -> bool:
    return "_is_replica" in vars(module)


def group_size() -> int:
    """The number of ranks, and 0 with no process group. Some builds of torch have none at all."""
    ready = torch.distributed.is_available() and torch.distributed.is_initialized()
    return int(torch.distributed.get_world_size()) if ready else 0


def has_communication_hook(wrapper: torch.nn.Module) -> bool:
    return bool(getattr(wrapper, "_comm_hooks", None))


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def lasting_node(tensor: torch.Tensor) -> Any:
    """A graph node that backward must pass. A view's own is dropped by an in-place op on it."""
    return base_of(tensor).grad_fn or tensor.grad_fn


def child_schedulers(scheduler: object) -> list[Any]:
    return list(getattr(scheduler, "_schedulers", ()))


def has_native(device: torch.device, dtype: torch.dtype) -> bool | None:
    """Whether the hardware computes in a 16-bit dtype, or torch has to convert."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= (8 if dtype is torch.bfloat16 else 7)
    if device.type != "cpu" or not hasattr(torch.cpu, "get_capabilities"):
        return None
    wanted = "bf16" if dtype is torch.bfloat16 else "fp16"
    return any(has is True for name, has in torch.cpu.get_capabilities().items() if wanted in name)


# An error here would cost every check, so private classes are found through public ones.
BATCH_NORM: Any = torch.nn.BatchNorm1d.__base__
DROPOUT: Any = torch.nn.Dropout.__base__
CONVOLUTION: Any = torch.nn.Conv1d.__base__
LOSS: Any = torch.nn.MSELoss.__base__


def is_kernel_assertion(error: BaseException) -> bool:
    """Once a kernel's assertion has failed, every use of its device raises this."""
    return isinstance(error, RuntimeError) and "device-side assert" in str(error)


def loader_iterator() -> type:
    return torch.utils.data.dataloader._BaseDataLoaderIter


def insert_mode(mode: TorchFunctionMode) -> None:
    """Put a mode beneath the user's, whose `with` blocks pop whatever is on top."""
    stack = _pop_modes()
    # `set_default_device` insists on the very bottom. `with torch.device(...)` pushes the same kind
    # of mode without entering it, and pops the top like any other.
    floor = int(bool(stack) and hasattr(stack[0], "old_device"))
    for other in [*stack[:floor], mode, *stack[floor:]]:
        _C._push_on_torch_function_stack(other)


def remove_mode(mode: TorchFunctionMode) -> None:
    for other in _pop_modes():
        if other is not mode:
            _C._push_on_torch_function_stack(other)


def _pop_modes() -> list[TorchFunctionMode]:
    return [_C._pop_torch_function_stack() for _ in range(_C._len_torch_function_stack())][::-1]


def hide_from_compiler(function: SomeFunction) -> SomeFunction:
    """Keep torch.compile from taking this function for a frame of the user's."""
    module: Any = _eval_frame
    if hasattr(module, "set_code_exec_strategy"):
        action = module._FrameAction
        strategy = module._FrameExecStrategy(action.SKIP, action.DEFAULT)
        module.set_code_exec_strategy(function.__code__, strategy)
    elif hasattr(module, "skip_code"):
        module.skip_code(function.__code__)
    return function
