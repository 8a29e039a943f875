"""Takes apart the tensor given to backward on a deep step, and finds losses written by hand."""

import math
from collections import deque

import torch

from gradsleuth.probe.data.scoring import ABSOLUTE, SQUARED, Comparison, Task
from gradsleuth.probe.events import Backward, Loss
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.observers.loss_facts import misread_as_logs
from gradsleuth.probe.observers.losses import Losses
from gradsleuth.probe.ops import terms
from gradsleuth.probe.ops.comparisons import Candidate, candidate, moves, unbiased, with_softmax
from gradsleuth.probe.ops.graph import Made, Op, ancestry
from gradsleuth.probe.state import Probe
from gradsleuth.probe.tensors import readable
from gradsleuth.trace.loop import Objective, RawDivergence, Softmax

# The loss comes last, so only the latest comparisons are worth their memory.
MAX_CANDIDATES = 8
# Other terms this small beside the supervised ones are regularisers, and leave skill meaningful.
MINOR_SHARE = 0.25
_ONE_SIDED = ("maximum", "max", "minimum", "min", "relu", "where", "clamp", "exp")
_SOFTMAXES = ("softmax", "log_softmax")


class Objectives(Observer):
    name = "objective"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._comparisons: deque[Candidate] = deque(maxlen=MAX_CANDIDATES)
        # torch's losses in this trace: whether each is a mean, and whether its targets move.
        self._built_in: dict[Made, tuple[bool, bool]] = {}
        # The products that weigh a tensor of the loss, each with its weights.
        self._weights: deque[tuple[Made, torch.Tensor]] = deque(maxlen=MAX_CANDIDATES)
        self._plain_values: list[float] = []
        self._divergences: dict[Made, RawDivergence] = {}

    def on_op(self, op: Op) -> None:
        made, output = op.made, op.output
        if output is None or not made.grad:
            return
        if op.name in _SOFTMAXES:
            dim = op.argument(1, "dim")
            if isinstance(dim, int) and output.dim():
                made.dim = dim % output.dim()
                trivial = output.shape[dim] == 1
                shape = made.shape if trivial else ()
                self.probe.count(Softmax(made.site, made.layer_site, trivial, dim, shape))
        elif op.name in terms.PRODUCTS or op.name in terms.QUOTIENTS:
            made.constant = _constant(op)
        elif op.name == "kl_div" and self.probe.flow.tracing:
            given, target = op.argument(0, "input"), op.argument(1, "target")
            if (probabilities := misread_as_logs(given, target)) is not None:
                origin = terms.origin(self.probe.flow.made(given))
                site = origin.layer_site or origin.site
                self._divergences[made] = RawDivergence(made.site, site, probabilities)
        if output.numel() == 1 and (scalar := readable(output)) is not None:
            made.value = scalar.item()
        own = not made.layer_site and len(op.inputs) >= 2 and self.probe.flow.tracing
        if own and (found := candidate(op, self.probe.flow, self._comparisons)):
            self._comparisons.append(found)
        if own and op.name in terms.PRODUCTS and made.constant is None:
            fixed = (readable(tensor) for tensor in op.inputs if not tensor.requires_grad)
            self._weights.extend((made, weights) for weights in fixed if weights is not None)

    def on_loss(self, loss: Loss) -> None:
        if not self.probe.schedule.credit or not loss.prediction.requires_grad:
            return
        if (made := self.probe.flow.made(loss.result)) is not None:
            mean = loss.options.get("reduction", "mean") == "mean"
            self._built_in[made] = (mean, moves(self.probe.flow, loss.target))
        elif isinstance(value := self.probe.number(loss.result), float):
            self._plain_values = [*self._plain_values[-MAX_CANDIDATES:], value]

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        if not backward.deep:
            return
        made = self.probe.flow.made(loss)
        if made is not None and made.grad and made.parents:
            self._take_apart(backward, made)
        elif isinstance(backward.value, float):
            # With no ops to go by, a loss is known only as one of torch's, or a share of it.
            ratios = [value / backward.value for value in self._plain_values if backward.value]
            known = any(abs(ratio - round(ratio)) < 0.1 < ratio for ratio in ratios if ratio < 1e6)
            self.probe.count(Objective(backward.site, other_terms=not known))
        self._comparisons.clear()
        self._weights.clear()
        self._divergences.clear()
        self._built_in, self._plain_values = {}, []

    def _take_apart(self, backward: Backward, loss: Made) -> None:
        supervised = other = 0.0
        means: list[float] = []
        own: list[Made] = []
        moving = found_any = False
        for term, weight in terms.terms(loss):
            found = self._supervision(backward, term)
            size = abs(weight * (term.value or 0.0))
            if found is not None:
                supervised, moving, found_any = supervised + size, moving or found, True
            elif not terms.is_penalty(term):
                other += size
                own.append(term)
            else:
                continue
            if self._built_in[term][0] if term in self._built_in else term.name == "mean":
                means.append(weight)
        if not found_any and not backward.scores:
            self._score_roughly(backward, own)
        for made in self._divergences.keys() & ancestry(loss) if self._divergences else ():
            self.probe.count(self._divergences[made])
        weight = max(means, default=math.nan)
        self.probe.count(
            Objective(
                backward.site,
                float(f"{weight:.3g}") if math.isfinite(weight) else None,
                other_terms=not found_any or other > MINOR_SHARE * supervised,
                moving_targets=moving,
            )
        )

    def _supervision(self, backward: Backward, term: Made) -> bool | None:
        """Score the comparison behind a term. Says if its targets move; None if it has none."""
        by_op = {found.made: found for found in self._comparisons if not found.rough}
        paths = list(terms.plain_paths(term))
        for made, kind in paths:
            if made in self._built_in:
                return self._built_in[made][1]
            found = by_op.get(made)
            if found is None or (found.task is None) != bool(kind):
                continue
            for other, _ in paths:
                if other.name == "logsumexp" and found.source in other.parents:
                    found = with_softmax(found, other)
            self._score(backward, found, SQUARED if kind == "squared" else ABSOLUTE)
            return found.moving
        return None

    def _score_roughly(self, backward: Backward, terms_of_its_own: list[Made]) -> None:
        """Under a loss such as a quantile's or a hinge, score the output by the nearest measure."""
        by_op = {found.made: found for found in self._comparisons if not found.moving}
        # Weights of either sign are a policy's advantages, and its actions are no labels.
        weights = {made: w for made, w in self._weights if bool((w >= 0).all())}
        for term in terms_of_its_own:
            path = list(terms.unweighted(term, but=weights))
            found = next(
                (by_op[m] for m in path if m in by_op and _is_output(by_op[m].source)), None
            )
            if found is None:
                continue
            applied = {
                made: weights[made] for made in path if made in weights and made not in by_op
            }
            masks = [w > 0 for w in applied.values() if not bool((w > 0).all())]
            if any(mask.shape != found.target.shape for mask in masks):
                continue
            counted = torch.stack(masks).all(0) if masks else None
            by_miss = any(p.source and not p.grad for made in applied for p in made.parents)
            if found.task is None and (by_miss or any(made.name in _ONE_SIDED for made in path)):
                found = unbiased(found, counted)
            self._score(backward, found, ABSOLUTE, counted)
            return

    def _score(
        self,
        backward: Backward,
        found: Candidate,
        distance: str,
        counted: torch.Tensor | None = None,
    ) -> None:
        if (losses := self.probe.observer(Losses)) is not None:
            self.probe.schedule.needs_deep_scores = True
            comparison = Comparison(
                found.task or Task(distance), found.prediction, found.target, counted
            )
            losses.by_hand(backward, found.made.site, comparison, found.source)


def _is_output(made: Made | None) -> bool:
    """Whether it is a model's output, in another shape or through an activation."""
    while made is not None and not made.output and made.operands == 1 and made.parents:
        if made.name not in terms.VIEWS and made.name not in (*_SOFTMAXES, "sigmoid", "log"):
            return False
        made = made.parents[0]
    return made is not None and made.output


def _constant(op: Op) -> float | None:
    """The other operand of a product or quotient, if it is one number that carries no gradient."""
    first, second = op.argument(0, "input"), op.argument(1, "other")
    if op.name in terms.PRODUCTS and not getattr(first, "requires_grad", False):
        second = first
    if isinstance(second, torch.Tensor) and second.numel() == 1 and not second.requires_grad:
        second = scalar.item() if (scalar := readable(second)) is not None else None
    return float(second) if isinstance(second, int | float) else None
