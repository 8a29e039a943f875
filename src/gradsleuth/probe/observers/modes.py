"""Steps that learn from a model in eval mode, and passes under autocast."""

import torch

from gradsleuth.probe.events import Call, Forward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops import terms
from gradsleuth.probe.ops.graph import Op, ancestry
from gradsleuth.probe.state import Probe
from gradsleuth.probe.torch_api import internals
from gradsleuth.trace.loop import AttentionDropout, Autocast, EvalModeStep, Traversal

_DRAWS = ("rand", "rand_like", "bernoulli", "uniform")


class Modes(Observer):
    name = "modes"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._autocast: tuple[int, torch.device, torch.dtype] | None = None

    def after_forward(self, forward: Forward, call: Call) -> None:
        if not forward.training and not forward.grad and (owner := forward.model.ref()) is not None:
            self.probe.registry.info(owner).evaluated = True
        if forward.grad and self.probe.schedule.credit and call.input is not None:
            self._note_autocast(forward.site, call.input.device)

    def on_op(self, op: Op) -> None:
        if op.output is None or not op.made.grad:
            return
        if op.made.params:
            self._note_autocast(op.made.site, op.output.device)
        elif op.name == "scaled_dot_product_attention" and op.argument(4, "dropout_p", 0) > 0:
            self.probe.count(AttentionDropout(op.made.site))
        elif self.probe.local.forward is not None and not op.made.layer_site and _drops_units(op):
            self.probe.count(AttentionDropout(op.made.site, by_hand=True))

    def _note_autocast(self, site: int, device: torch.device) -> None:
        kind = device.type
        enabled = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        if enabled and self._autocast is None:
            self._autocast = (site, device, torch.get_autocast_dtype(kind))

    def after_step(self, step: Step) -> None:
        if not step.backwards:
            return
        last = step.backwards[-1]
        if len(self.probe.fits.live) > 1:
            for model in {f.model.id for backward in step.backwards for f in backward.forwards}:
                self.probe.count(Traversal(step.fit.id, model))
        if self._autocast is not None:
            (site, device, dtype), self._autocast = self._autocast, None
            name, native = str(dtype).removeprefix("torch."), internals.has_native(device, dtype)
            self.probe.count(Autocast(site, device.type, name, native, last.scaled))
        if any(forward.layers_off for forward in last.forwards):
            self._note_eval_mode(step, [f for f in last.forwards if f.model.fit is step.fit])

    def _note_eval_mode(self, step: Step, forwards: list[Forward]) -> None:
        for model in dict.fromkeys(forward.model for forward in forwards):
            own, owner = [f for f in forwards if f.model is model], model.ref()
            if owner is None or owner.training or any(f.layers_on or f.training for f in own):
                continue
            if off := [forward for forward in own if forward.layers_off]:
                info = self.probe.registry.info(owner)
                self.probe.count_for(
                    step,
                    EvalModeStep(
                        fit=step.fit.id,
                        model=model.id,
                        site=off[-1].site,
                        eval_site=info.eval_site,
                        layers=" and ".join(sorted({k for f in off for k in f.layers_off})),
                        whole=not any(forward.training for forward in forwards),
                        after_evaluation=info.evaluated,
                    ),
                )


def _drops_units(op: Op) -> bool:
    if op.name == "dropout":
        return bool(op.argument(1, "p", 0.5)) and op.argument(2, "train") is True
    masks = [p for p in op.made.parents if not p.grad and p.shape == op.made.shape]
    behind = ancestry(*masks, follow=lambda made: not made.grad)
    return op.name in terms.PRODUCTS and any(made.name in _DRAWS for made in behind)
