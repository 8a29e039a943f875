"""The private parts of FSDP that recording a sharded step leans on.

tests/stacks/test_diagnosed_ranks.py records such steps, and is their canary.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.patching import intercepted

_GROUPS = "torch.distributed.fsdp._fully_shard._fsdp_param_group"
# They move weights and gradients between the ranks, and compute nothing of the model's.
_TRANSFERS = ("unshard", "wait_for_unshard", "reshard", "post_backward")


def is_shard(tensor: Tensor) -> bool:
    return internals.local_shard(tensor) is not tensor


def is_fully_sharded(model: nn.Module) -> bool:
    """Whether FSDP2 looks after some part of it."""
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    return bool(kind) and any(isinstance(module, kind) for module in model.modules())


def is_flattened(parameter: Tensor) -> bool:
    """The first FSDP changes the memory behind such a parameter several times in a step."""
    return any(getattr(parameter, flag, False) for flag in ("_is_flat_param", "_fsdp_flattened"))


@contextmanager
def transfers(
    around: Callable[..., Any], on_gathered: Callable[[Tensor, Tensor], None]
) -> Iterator[None]:
    """Send FSDP2's transfers to `around`, and tell each shard with its whole, while that is filled.

    The whole is one parameter for the rest of the run. Only its memory comes and goes.
    """

    def waited(wait: Callable[..., Any], group: Any, *args: Any, **kwargs: Any) -> Any:
        result = wait(group, *args, **kwargs)
        for parameter in group.fsdp_params if group.is_unsharded else ():
            on_gathered(parameter.sharded_param, parameter.unsharded_param)
        return result

    groups = sys.modules[_GROUPS].FSDPParamGroup
    with ExitStack() as stack:
        stack.enter_context(intercepted(groups, "wait_for_unshard", waited))
        for name in _TRANSFERS:
            stack.enter_context(intercepted(groups, name, around))
        yield
