"""Backward passes."""

import functools
from typing import Any

import torch

from gradsleuth.probe.backlog import Backlog
from gradsleuth.probe.events import Backward, Glimpse
from gradsleuth.probe.hooks.base import Args, Hook, Kwargs, Outlet, argument, guarded
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import Number, first_tensor, tensors_in
from gradsleuth.probe.torch_api import internals
from gradsleuth.probe.torch_api.internals import hide_from_compiler
from gradsleuth.probe.torch_api.patching import Patches

# Stands for any backward pass that goes into the backlog.
_PLAIN = Backward(0, None, False, False)


class BackwardCall(Hook):
    name = "backward"
    # Its first argument is the loss of a training step, if the last one's was.
    plain = True

    @hide_from_compiler
    def before(self, args: Args, kwargs: Kwargs) -> Any:
        probe = self.outlet.probe
        # Tensor.backward calls torch.autograd.backward.
        if probe is None or (local := probe.local).in_backward:
            return None
        if (backlog := probe.backlog) is not None and probe.backward is None and self.plain:
            probe.backward, probe.backward_thread = _PLAIN, local.thread
            loss = local.unscaled if local.unscaled is not None else args[0] if args else None
            if (value := _plain_value(loss, backlog)) is not None:
                backlog.losses.append(value)
                if probe.wants_calls:
                    guarded(probe, self.name, Probe.tell_calls, catch_up=False)
                local.calls, local.labels, local.unscaled, local.in_backward = {}, None, None, True
                return _PLAIN, loss
            probe.backward = None
        return Hook.before(self, args, kwargs)

    @hide_from_compiler
    def after(self, token: Any, result: Any) -> None:
        if token[0] is not _PLAIN:
            Hook.after(self, token, result)
        elif (probe := self.outlet.probe) is not None:
            probe.backward, probe.local.in_backward = None, False

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        loss = first_tensor(args[0] if args else kwargs.get("tensors", kwargs.get("outputs")))
        if loss is None or not internals.is_real():
            return None
        probe.check_alone()
        local, site = probe.local, probe.sites.here()
        unscaled, local.unscaled = local.unscaled, None
        if unscaled is not None:
            loss = unscaled
        backward = Backward(site, probe.number(loss), unscaled is not None, False)
        if probe.wake_for(site):
            probe.sleep.note(site)
            backward.deep = probe.schedule.credit > 0
            probe.losses_at_hand = probe.is_at_hand(loss)
            probe.flow.leave()
            probe.emit("prepare_backward", loss)
            probe.note_backward(backward)
            probe.emit("before_backward", backward, loss)
        else:
            labels = (
                functools.partial(local.labels[0], *local.labels[1:])
                if local.labels
                else _no_labels
            )
            probe.tell_calls()
            glimpse = Glimpse(backward, loss, local.calls, labels)
            local.calls, local.labels = {}, None
            probe.note_backward(backward)
            probe.emit("on_unwatched_backward", glimpse)
        probe.backward, probe.backward_thread, local.in_backward = backward, local.thread, True
        return backward, loss

    def leave(self, probe: Probe, token: Any, result: Any) -> None:
        backward, probe.backward, probe.local.in_backward = token[0], None, False
        if not probe.awake:
            probe.schedule.backward_done()
            if probe.schedule.sampled:
                probe.wake()
            return
        probe.emit("after_backward", backward)
        probe.flow.close()
        probe.schedule.backward_done()
        # With no module to announce the next forward pass, its ops are followed from here.
        probe.flow.moduleless = not backward.forwards
        if probe.flow.moduleless and probe.schedule.credit and probe.local.step is None:
            probe.flow.trace()
        probe.tick()

    def abort(self, probe: Probe, token: Any, error: BaseException) -> None:
        probe.backward, probe.local.in_backward = None, False
        probe.emit("on_error", "backward", error, token[1])
        probe.flow.close()


@hide_from_compiler
def _plain_value(loss: Any, backlog: Backlog) -> Number | None:
    """None for a loss that an observer may want to look at."""
    if type(loss) is not torch.Tensor or len(backlog.losses) >= backlog.backwards:
        return None
    try:
        with internals.no_function_modes():
            if internals.dispatch_modes():
                return None
            if not backlog.at_hand:
                return loss.detach().clone() if loss.numel() == 1 else None
            value = loss.item()
    except RuntimeError:
        return None
    return value if type(value) is float and 0 < abs(value) < backlog.ceiling else None


def _no_labels() -> None: ...


class GradCall(BackwardCall):
    """`torch.autograd.grad`, where it stands in for backward."""

    plain = False

    def enter(self, probe: Probe, args: Args, kwargs: Kwargs) -> Any:
        inputs = list(tensors_in(argument(args, kwargs, 1, "inputs")))
        if argument(args, kwargs, 4, "create_graph") or not probe.sites.called_by_user():
            return None
        if not inputs or not all(tensor.is_leaf for tensor in inputs):
            return None
        # A gradient for the input alone is an attack or a saliency map.
        if probe.registry.models and probe.registry.find(inputs[0]) is None:
            return None
        return super().enter(probe, args, kwargs)


def install(patches: Patches, outlet: Outlet) -> None:
    if internals.Packing.needed:
        internals.Packing().install(patches)
    patches.wrap(torch.Tensor, "backward", BackwardCall(outlet))
    patches.wrap(torch.autograd, "backward", BackwardCall(outlet))
    patches.wrap(torch.autograd, "grad", GradCall(outlet))
