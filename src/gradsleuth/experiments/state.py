"""Let an experiment use a process and a model, and leave both as they were."""

import copy
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gradsleuth.probe.torch_api import replaying


@contextmanager
def private_randomness(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Restore the generators of Python, numpy, the CPU and these tensors' devices."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        for device in {t.device for t in tensors if t.device.type not in ("cpu", "meta")}:
            backend = torch.get_device_module(device)
            stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        yield


@contextmanager
def no_autocast(tensors: Iterable[Tensor]) -> Iterator[None]:
    """A tape holds its own casts, so the user's autocast must not add more."""
    with ExitStack() as stack:
        for kind in {tensor.device.type for tensor in tensors}:
            if torch.amp.is_autocast_available(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def borrowed(modules: Iterable[nn.Module], others: Iterable[Tensor] = ()) -> Iterator[None]:
    """Point the modules' tensors at copies of their values, and put everything back afterwards.

    The originals are never written to, so they survive an error or an interrupt.
    """
    parts = [part for module in modules for part in module.modules()]
    tensors = {id(tensor): tensor for tensor in others}
    for part in parts:
        held = [*part.parameters(recurse=False), *part.buffers(recurse=False), *vars(part).values()]
        tensors.update({id(t): t for t in held if isinstance(t, Tensor) and _is_owned(t)})
    with ExitStack() as stack:
        stack.enter_context(private_randomness(tensors.values()))
        for part in parts:
            stack.callback(_restore_attributes, part, dict(vars(part)), _contents(part))
        for tensor in tensors.values():
            stack.callback(_restore_tensor, tensor, tensor.data, tensor.grad, tensor.requires_grad)
            tensor.data, tensor.grad = tensor.data.clone(), None
            # A graph that the user has yet to run backward through checks this counter.
            stack.enter_context(replaying.same_version(tensor))
        yield


def clone_optimizer(optimizer: Optimizer, stand_ins: Mapping[int, Tensor]) -> Optimizer:
    """The same kind, settings and state, with no hooks, for `stand_ins[id(parameter)]`."""
    memo: dict[int, Any] = {id(p): p for p in parameters_of(optimizer)}
    memo.update(stand_ins)
    # `deepcopy` keeps three attributes, and a subclass may need others. A scheduler's `step`
    # would step the original.
    attributes = {
        name: value
        for name, value in vars(optimizer).items()
        if name != "step" and not name.endswith("_hooks")
    }
    clone = object.__new__(type(optimizer))
    Optimizer.__setstate__(clone, copy.deepcopy(attributes, memo))
    return clone


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _is_owned(tensor: Tensor) -> bool:
    return tensor.is_leaf and not tensor.is_inference()


def _contents(module: nn.Module) -> list[tuple[Any, Any]]:
    return [(v, copy.copy(v)) for v in vars(module).values() if isinstance(v, dict | list | set)]


def _restore_attributes(
    module: nn.Module, attributes: dict[str, Any], contents: list[tuple[Any, Any]]
) -> None:
    vars(module).clear()
    vars(module).update(attributes)
    for container, items in contents:
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(items)


def _restore_tensor(tensor: Tensor, data: Tensor, grad: Tensor | None, trainable: bool) -> None:
    tensor.grad = None
    tensor.data, tensor.grad = data, grad
    if tensor.is_leaf:
        tensor.requires_grad_(trainable)
