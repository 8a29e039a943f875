"""A printed figure, the steps from the model's held-out output to it, and our own beside it."""

import ast
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from gradsleuth.analysis.ranks import fellows, over_all_rows, with_other_shares
from gradsleuth.messages.metric_names import OVER_TIME, formula_of, word_set, words_of
from gradsleuth.rules.flow.graph import Flow, Value, ancestors, descendants, in_order, once
from gradsleuth.rules.flow.operations import number, operation
from gradsleuth.rules.flow.scoring.confusions import confusions
from gradsleuth.rules.flow.scoring.shown import shown
from gradsleuth.rules.flow.scoring.steps import HANDS_ON
from gradsleuth.source import tree
from gradsleuth.trace.figures import Rescored
from gradsleuth.trace.values import TracedFile

# These are on the scale of the labels or of the loss, and all the other formulas give shares.
UNBOUNDED = ("loss", "mae", "mse", "rmse", "perplexity")
# Two shares this far apart, or two other figures by this ratio, would lead a reader astray.
CLEAR_SHARE, CLEAR_RATIO = 0.03, 1.1
# Where only some batches were measured, our figure is so many times less exact.
SAMPLED = 3.0
_PLAIN = HANDS_ON | word_set(
    "Add Div Eq Mult Pow Sub abs argmax astype eq exp int long max mean softmax sqrt square sum "
    "type accuracy_score f1_score mean_absolute_error mean_squared_error r2_score roc_auc_score "
    "compute update add cross_entropy mse_loss l1_loss"
)
_COUNTS = ("len", "size", "numel", "Subscript")
_NOT_MODELS = ("torchmetrics", "torch.nn.modules.loss")


@dataclass(frozen=True)
class Reading:
    """What the script gave for one evaluation, and the nearest variant of our own figure."""

    printed: float
    ours: float
    rescored: Rescored
    is_clear: bool
    # Another metric, if the script's figure is exactly that.
    equals: str = ""


@dataclass(eq=False)
class Figure:
    flow: Flow
    name: str
    # Each time that it was seen to be printed.
    shown: list[Value]
    # The model's held-out outputs, and all that is made of them, for any figure.
    outputs: set[Value]
    derived: set[Value]

    @cached_property
    def formula(self) -> str:
        return formula_of(self.name)

    @cached_property
    def behind(self) -> set[Value]:
        return ancestors(self.shown, lambda v: v in self.outputs or v in self.flow.behind_loss)

    @cached_property
    def steps(self) -> list[Value]:
        """From the outputs to the print, with the calls of the user's functions among them."""
        own = self.behind & self.derived
        calls = {c for v in own for c in v.children if c.is_read and isinstance(c.node, ast.Call)}
        return in_order(value for value in own | calls if value.origin not in self.outputs)

    @cached_property
    def latest(self) -> dict[ast.AST, Value]:
        """The last value that each step's expression made, the earliest expression first."""
        # A call that stands alone also gives its receiver a new state, which has no operands.
        kept = (v for v in self.steps if v.operands or not isinstance(v.node, ast.Call))
        return {value.node: value for value in kept}

    def made_by(self, *operations: str) -> list[Value]:
        return [value for node, value in self.latest.items() if operation(node) in operations]

    def between(self, value: Value) -> list[Value]:
        """The steps that compute something, from the outputs up to a value."""
        found = ancestors([value], lambda v: v in self.outputs or v not in self.derived)
        steps = (v for v in found & self.derived if not v.is_read and v not in self.outputs)
        return in_order(v for v in steps if operation(v.node) not in HANDS_ON)

    def sides(self, value: Value) -> tuple[Value, Value] | None:
        """Of two arrays that meet, the one from the model and the one that is not."""
        both = [o for o in value.operands if o.shape and o.look.kind in ("tensor", "array", "list")]
        # Lists that are added only follow each other.
        if len(both) < 2 or (operation(value.node) == "Add" and both[0].look.kind == "list"):
            return None
        if self.is_guess(both[0]) == self.is_guess(both[1]):
            return None
        return (both[0], both[1]) if self.is_guess(both[0]) else (both[1], both[0])

    def is_guess(self, value: Value) -> bool:
        """What an untraced pass put in a pair seems to come of both, so the first pass decides."""
        earlier = (v for v in self.flow.at(value.node) if v.made.no_grad == value.made.no_grad)
        return value in self.derived and next(earlier) in self.derived

    @cached_property
    def is_plain(self) -> bool:
        """No step picks rows, sets a threshold or changes units, so ours must be the same."""
        for value in (value for value in self.latest.values() if not value.is_read):
            indices = value.operands[1:] if isinstance(value.node, ast.Subscript) else []
            is_loss = value.made.callee.startswith(_NOT_MODELS)
            if any(i.shape for i in indices) or not (is_loss or operation(value.node) in _PLAIN):
                return False
        return not self.is_rescaled

    @cached_property
    def is_rescaled(self) -> bool:
        if self.formula not in ("mae", "mse", "rmse"):
            return False
        factors = [o for v in self.made_by("Mult") for o in v.operands if o not in self.derived]
        literal = any(len(value.operands) == 1 for value in self.made_by("Mult"))
        is_count = all(_is_count(factor.origin) for factor in factors)
        return literal or not is_count or bool(self.made_by("exp", "expm1", "inverse_transform"))

    @cached_property
    def scale(self) -> int:
        """100 for a percentage."""
        literals = (n for v in self.made_by("Mult") for n in ast.iter_child_nodes(v.node))
        return 100 if 100 in map(tree.number, literals) else 1

    @cached_property
    def reading(self) -> Reading | None:
        """For the last evaluation of which both figures are known."""
        if self.is_rescaled or words_of(self.name) & OVER_TIME:
            return None
        for value in reversed(self.shown):
            if value.look.mean is None or value.origin.made.step != value.made.step:
                continue
            printed = value.look.mean / self.scale
            ours = [
                (variant, rescored)
                for rescored in self.flow.run.all(Rescored)
                if rescored.step == value.made.step and not self._is_of_one_batch(rescored)
                for variant in rescored.pooled.get(self.formula, ())
                if math.isfinite(variant)
            ]
            if ours:
                nearest, rescored = min(ours, key=lambda one: abs(one[0] - printed))
                if (of_job := self._over_ranks(printed, nearest, rescored)) is not None:
                    return of_job
                for what, right in confusions(self.name, printed, rescored.pooled):
                    if rescored.is_whole and self.differ(printed, right) and not self._is_tuned:
                        return Reading(printed, right, rescored, True, what)
                clear = self.differ(printed, nearest, 1 if rescored.is_whole else SAMPLED)
                return Reading(printed, nearest, rescored, clear)
        return None

    def _is_of_one_batch(self, rescored: Rescored) -> bool:
        """One batch among several estimates a mean over the rows, and no other figure."""
        both = (figures.get(self.formula) for figures in (rescored.pooled, rescored.by_batch))
        is_mean = self.formula in (*UNBOUNDED, "accuracy", "error")
        return not (rescored.is_whole or is_mean) and len(set(both)) == 1

    def _over_ranks(self, printed: float, own: float, rescored: Rescored) -> Reading | None:
        """Where ranks split the rows, any figure among theirs may be the gathered one."""
        run = self.flow.run
        if sum(bool(other.all(TracedFile)) for other in fellows(run)) < run.progress.world_size - 1:
            return Reading(printed, own, rescored, False)
        shares = with_other_shares(run, rescored)
        means = [mean for mean in over_all_rows(shares, self.formula) if math.isfinite(mean)]
        if len(shares) == 1 or not means:
            return None if len(shares) == 1 else Reading(printed, own, rescored, False)
        each = [min(s.pooled[self.formula], key=lambda v: abs(v - printed)) for s in shares]
        edge = min(max(printed, min(each)), max(each))
        clear = self.differ(printed, edge, 1 if all(s.is_whole for s in shares) else SAMPLED)
        return Reading(printed, min(means, key=lambda mean: abs(mean - printed)), rescored, clear)

    @property
    def _is_tuned(self) -> bool:
        """At another threshold, a ratio of small counts may equal any of ours by chance."""
        tests = (v for v in self.made_by("Gt", "GtE", "Lt", "LtE") if v.shape)
        return any(
            number(v, v.node.comparators[0]) not in (0, 0.5)
            for v in tests
            if isinstance(v.node, ast.Compare)
        )

    def differ(self, one: float, other: float, times: float = 1) -> bool:
        if self.formula not in UNBOUNDED:
            return abs(one - other) >= times * CLEAR_SHARE
        low, high = sorted((abs(one), abs(other)))
        return high > low * math.pow(CLEAR_RATIO, times)


def _is_count(value: Value) -> bool:
    return value.look.type == "int" and operation(value.node) in _COUNTS


@once
def figures_of(flow: Flow) -> list[Figure]:
    """Those that come from a held-out output. Every rule reads the same ones."""
    outputs = held_out_outputs(flow)
    derived = descendants(outputs, lambda value: value in flow.behind_loss) - flow.behind_loss
    found: dict[tuple[str, ast.AST], list[Value]] = defaultdict(list)
    for name, value in shown(flow):
        if value in derived:
            found[name, value.node].append(value)
    return [Figure(flow, key[0], values, outputs, derived) for key, values in found.items()]


def held_out_outputs(flow: Flow) -> set[Value]:
    """Also those of a model's other methods, and the predictions that Trainer hands over."""
    marked, found = {value.origin for value in flow.used_as("output", held_out=True)}, set()
    fed = {value.origin for value in flow.used_as("input", held_out=True)} - flow.behind_loss
    for value in model_calls(flow):
        # A library's model gives its output before any traced line has seen it.
        is_fed = any(operand.origin in fed for operand in value.operands)
        if value.made.no_grad or value.origin in marked or is_fed:
            parts = value.origin.operands if isinstance(value.origin.node, ast.Tuple) else []
            found |= {value.origin, *(part.origin for part in parts)}
    for value in flow.values:
        if value.look.dtype.startswith("float") and len(value.shape) > 1 and not value.is_read:
            is_handed = operation(value.node) in ("Name", "Attribute", "Subscript")
            if is_handed and getattr(tree.scope(value.node), "name", "") == "compute_metrics":
                found.add(value)
    return found - flow.behind_loss


def model_calls(flow: Flow) -> list[Value]:
    models = {value.look.type for value in flow.values if value.look.kind == "module"}
    return [value for value in flow.values if _is_model_call(value, models)]


def _is_model_call(value: Value, models: set[str]) -> bool:
    if not isinstance(value.node, ast.Call) or not value.operands or not value.shape:
        return False
    callee = value.made.callee
    is_called = callee.rpartition(".")[2] in models
    is_method = value.operands[0].look.kind == "module" and not callee.endswith("state_dict")
    return (
        (is_called or is_method)
        and value.look.kind in ("tensor", "list", "dict")
        and not callee.startswith(_NOT_MODELS)
        and getattr(tree.scope(value.node), "name", "") != "forward"
    )
