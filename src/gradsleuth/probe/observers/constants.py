"""Parts of the loss that come from the model, and through which no gradient can pass."""

import torch

from gradsleuth.probe.events import Backward
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.ops import terms
from gradsleuth.probe.ops.graph import Made, Op, ancestry
from gradsleuth.probe.state import Probe
from gradsleuth.trace.loop import ConstantTerm


class ConstantTerms(Observer):
    name = "constant terms"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        # `.item()` gives a plain float, which can be known again only by its value.
        self._read: dict[float, Made] = {}
        # Each op that was given such a float, with the `.item()` behind it.
        self._returned: dict[Made, Made] = {}

    def on_op(self, op: Op) -> None:
        made = op.made
        if op.name == "item" and made.parents and self.probe.flow.tracing:
            if (value := made.parents[0].value) and not float(value).is_integer():
                self._read[value] = made
        elif self._read and (op.name in terms.SUMS or op.name == "tensor"):
            for given in op.args:
                if type(given) is float and given in self._read:
                    self._returned[made] = self._read[given]

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        made = self.probe.flow.made(loss) if backward.deep else None
        if made is not None and made.grad:
            found = {(cut.site, "") for cut in terms.constant_derivatives(made)}
            cuts = (*terms.discrete_terms(made), *self._floats_in(made))
            for site, name in found | {(cut.site, cut.name) for cut in cuts}:
                self.probe.count(ConstantTerm(site, backward.site, name))
        if self._read:
            self._read, self._returned = {}, {}

    def _floats_in(self, loss: Made) -> list[Made]:
        if not self._returned:
            return []
        reads = [self._returned[made] for made in terms.summands(loss) if made in self._returned]
        # `soft + hard.item() - soft.item()` takes one term's value and another's gradient.
        learnt = set(ancestry(loss, follow=lambda made: made.grad))
        return [] if any(read.parents[0] in learnt for read in reads) else reads
