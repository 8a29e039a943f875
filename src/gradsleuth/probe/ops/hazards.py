"""Finds the graph node that made a NaN or Inf, and the user's line behind a node."""

import bisect
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch

from gradsleuth.probe.ops import autograd
from gradsleuth.probe.ops.graph import Made, ancestry
from gradsleuth.probe.ops.terms import QUOTIENTS
from gradsleuth.probe.tensors import all_finite, readable
from gradsleuth.probe.torch_api import internals

# Ops whose backward can be infinite where their forward is finite, or is hidden by a `where`.
_STEEP = re.compile(
    r"(Sqrt|Rsqrt|Log|Log2|Log10|Log1P|Acos|Asin|Atanh|Atan2|Reciprocal|Std|Exp|Pow|Div"
    r"|Linalg(Svd|Eigh|Cholesky\w*))Backward"
)
_UNDEFINED = frozenset({"log", "log2", "log10", "log1p", "sqrt", "rsqrt", "acos", "asin", "logit"})
# Watching one costs about 10 microseconds a step. The nearest to the loss are taken.
MAX_HAZARDS = 8
MAX_DEPTH = 60

_Test = Callable[[dict[str, torch.Tensor]], bool]
# Whether an op's saved inputs lie where it has no finite value.
_OUT_OF_DOMAIN: dict[str, _Test] = {
    "Log": lambda saved: bool((saved["self"] <= 0).any()),
    "Log2": lambda saved: bool((saved["self"] <= 0).any()),
    "Log10": lambda saved: bool((saved["self"] <= 0).any()),
    "Log1P": lambda saved: bool((saved["self"] <= -1).any()),
    "Acos": lambda saved: bool((saved["self"].abs() > 1).any()),
    "Asin": lambda saved: bool((saved["self"].abs() > 1).any()),
    "Atanh": lambda saved: bool((saved["self"].abs() >= 1).any()),
    "Div": lambda saved: bool((saved["other"] == 0).any()),
}


@dataclass(frozen=True, slots=True)
class Hazard:
    node_name: str
    route: autograd.Route
    op: str
    site: int
    # A constant is added first, as in a norm, so it is watched only on watched steps.
    guarded: bool


@dataclass(frozen=True, slots=True)
class Origin:
    op: str
    site: int
    # The op's own inputs were seen to be finite.
    certain: bool = False
    # Set if the value came from outside the graph.
    data: torch.Tensor | None = None
    role: str = ""


@dataclass(slots=True)
class GraphMap:
    """The ops behind a deep step's graph. A later step's graph is matched to it by order."""

    made: dict[tuple[str, int], tuple[str, int]] = field(default_factory=dict)
    hazards: list[Hazard] = field(default_factory=list)

    @classmethod
    def of(cls, loss: torch.Tensor, ops: list[tuple[int, Made]]) -> "GraphMap":
        numbers = [number for number, _ in ops]

        def describe(node: autograd.Node) -> tuple[str, int]:
            index = bisect.bisect_right(numbers, internals.sequence_nr(node))
            if index == len(ops) or isinstance(node, torch.autograd.function.BackwardCFunction):
                return _short(node), ops[min(index, len(ops) - 1)][1].site
            return ops[index][1].name, ops[index][1].site

        found = cls({key: describe(node) for key, node in _ordered(loss)})
        for node, route in autograd.routes(loss, MAX_DEPTH):
            if len(found.hazards) < MAX_HAZARDS and _is_hazard(node):
                name, guarded = type(node).__name__, _is_guarded(node)
                found.hazards.append(Hazard(name, route, *describe(node), guarded))
        return found

    def nodes_in(self, loss: torch.Tensor, guarded: bool) -> Iterator[tuple[Hazard, autograd.Node]]:
        for hazard in self.hazards:
            if hazard.guarded and not guarded:
                continue
            node = autograd.follow(loss, hazard.route)
            if type(node).__name__ == hazard.node_name:
                yield hazard, node

    def first_non_finite(self, output: torch.Tensor, finite_output: bool) -> Origin | None:
        """The earliest op that shows a NaN or Inf in what the graph has saved.

        `finite_output` says that the model's own output was seen to be finite.
        """
        keys = {node: key for key, node in _ordered(output)}

        def origin(node: autograd.Node, certain: bool = False) -> Origin:
            return Origin(*self.made.get(keys.get(node, ("", 0)), (_short(node), 0)), certain)

        for node in keys:
            saved = dict(internals.saved_tensors(node))
            values = {name: v for name, t in saved.items() if (v := readable(t)) is not None}
            bad = [name for name, value in values.items() if not _is_harmless(value)]
            for name in bad:
                producer = saved[name].grad_fn
                if producer is None and not name.startswith(("result", "output")):
                    role = "targets" if name == "target" or not _is_weighted(node) else "inputs"
                    place = origin(node)
                    return Origin(place.op, place.site, data=values[name], role=role)
            inputs = [name for name in bad if not name.startswith(("result", "output"))]
            if inputs:
                producer = saved[inputs[0]].grad_fn
                place = origin(producer)
                # A difference saves nothing, so targets show only in its result.
                if finite_output and _subtracts_constant(producer):
                    return Origin(place.op, place.site, data=values[inputs[0]], role="targets")
                return place
            test = _OUT_OF_DOMAIN.get(type(node).__name__.partition("Backward")[0])
            if bad or (test is not None and _holds(test, values)) or _is_bad_power(node, values):
                return origin(node, certain=not bad)
        return origin(output.grad_fn) if output.grad_fn is not None else None


def spoiler_of(data: Made | None) -> Made | None:
    """The one op on the way to a batch that can make a NaN, if all that it came from is finite."""
    behind = list(ancestry(data)) if data is not None else []
    risky = [m for m in behind if m.name in _UNDEFINED or (m.name in QUOTIENTS and m.operands > 1)]
    if len({made.site for made in risky}) != 1:
        return None
    sources = [readable(ref()) for made in behind for ref in made.data]
    finite = all(source is not None and all_finite(source) for source in sources)
    return risky[0] if finite else None


def _ordered(output: torch.Tensor) -> Iterator[tuple[tuple[str, int], autograd.Node]]:
    seen: Counter[str] = Counter()
    inner = (node for node in autograd.nodes(output) if not autograd.is_leaf(node))
    for node in sorted(inner, key=internals.sequence_nr):
        name = type(node).__name__
        seen[name] += 1
        yield (name, seen[name]), node


def _short(node: autograd.Node) -> str:
    return type(node).__name__.partition("Backward")[0].lower()


def _is_weighted(node: autograd.Node) -> bool:
    return type(node).__name__.startswith(
        ("Addmm", "Mm", "Bmm", "Conv", "Mkldnn", "Cudnn", "Native")
    )


def _subtracts_constant(node: autograd.Node) -> bool:
    constant = any(parent is None for parent, _ in node.next_functions)
    return type(node).__name__.startswith("Sub") and constant


def _is_hazard(node: autograd.Node) -> bool:
    name = type(node).__name__
    if isinstance(node, torch.autograd.function.BackwardCFunction):
        return not name.startswith(("Compiled", "Checkpoint"))
    if name.startswith("Pow"):
        exponent = internals.saved_number(node, "exponent")
        return exponent is None or exponent < 1
    if name.startswith("Div"):
        divisor = dict(internals.saved_tensors(node)).get("other")
        return divisor is not None and (divisor.requires_grad or divisor.numel() > 1)
    return _STEEP.match(name) is not None


def _is_guarded(node: autograd.Node) -> bool:
    """Whether the steep operand is `x + epsilon`, or a root of that."""
    name = type(node).__name__
    if not name.startswith(("Sqrt", "Rsqrt", "Log", "Pow", "Div", "Reciprocal")):
        return False
    operand = node.next_functions[-1 if name.startswith("Div") else 0][0]
    if operand is None:
        return True
    if type(operand).__name__.startswith(("Sqrt", "Pow")) and name.startswith("Div"):
        return _is_guarded(operand)
    constant = any(parent is None for parent, _ in operand.next_functions)
    return type(operand).__name__.startswith("AddBackward") and constant


def _is_harmless(value: torch.Tensor) -> bool:
    """A mask puts minus infinity into healthy scores, and through log_softmax."""
    return all_finite(value) or not bool((value.isnan() | value.isposinf()).any())


def _holds(test: _Test, values: dict[str, torch.Tensor]) -> bool:
    try:
        return test(values)
    except KeyError:
        return False


def _is_bad_power(node: autograd.Node, values: dict[str, torch.Tensor]) -> bool:
    exponent = internals.saved_number(node, "exponent") if "self" in values else None
    return exponent is not None and not all_finite(values["self"].pow(exponent))
