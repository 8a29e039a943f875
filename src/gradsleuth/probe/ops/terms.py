"""Reads the structure of a loss from the ops that made it."""

import math
from collections.abc import Container, Iterator

from gradsleuth.probe.ops.graph import BY_INPUT, Made, ancestry
from gradsleuth.trace.measures import Origin

RESHAPES = frozenset({"view", "reshape"})
CASTS = frozenset({"to", "float", "double", "half", "bfloat16", "type", "type_as", "clone"})
VIEWS = (
    CASTS
    | RESHAPES
    | {"contiguous", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "movedim"}
    | {"t", "T", "mT", "view_as", "reshape_as", "getitem", "cat", "stack", "split", "chunk"}
)
_TRANSPARENT = VIEWS | {"dropout", "clamp", "clip"}
SUMS = frozenset({"add", "radd", "iadd", "sub", "rsub", "isub", "subtract", "neg"})
PRODUCTS = frozenset({"mul", "rmul", "imul", "multiply"})
QUOTIENTS = frozenset({"div", "truediv", "itruediv", "divide", "true_divide"})
DIFFERENCES = frozenset({"sub", "rsub", "subtract"})
SQUARES = frozenset({"pow", "square", "norm", "linalg_norm", "linalg_vector_norm"})
_REDUCTIONS = frozenset({"mean", "sum", "sqrt"})
_RESIDUAL_OPS = (
    VIEWS
    | SUMS
    | PRODUCTS
    | QUOTIENTS
    | SQUARES
    | _REDUCTIONS
    | {"abs", "where", "maximum", "max", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}
)
_NORMALISING = ("softmax", "log_softmax", "sigmoid", "log_sigmoid", "logsigmoid")
_MAX_TERMS = 256


def terms(loss: Made) -> Iterator[tuple[Made, float]]:
    """The scalars that a loss is a weighted sum of, each with the size of its weight."""
    return ((made, weight) for made, weight, is_term in _linear_part(loss) if is_term)


def _linear_part(loss: Made) -> Iterator[tuple[Made, float, bool]]:
    pending = [(loss, 1.0)]
    for _ in range(_MAX_TERMS):
        if not pending:
            return
        made, weight = pending.pop()
        parents = [parent for parent in made.parents if parent.grad]
        factor = _factor(made, parents)
        yield made, weight, factor is None or not parents
        if factor is not None:
            pending += [(parent, weight * factor) for parent in parents]


def _factor(made: Made, parents: list[Made]) -> float | None:
    if made.name in SUMS or made.name in CASTS or made.name in ("stack", "squeeze", "view"):
        return 1.0
    if made.constant and made.name in PRODUCTS:
        return abs(made.constant)
    if made.constant and made.name in QUOTIENTS:
        return 1 / abs(made.constant)
    if made.name in ("sum", "mean") and parents and parents[0].name == "stack":
        return 1.0 if made.name == "sum" else 1 / max(len(parents[0].parents), 1)
    return None


def plain_paths(term: Made) -> Iterator[tuple[Made, str]]:
    """Ops that reach a term with no weighting or masking on the way.

    Each comes with "squared" or "absolute" if the way passed such an op.
    """
    pending = [(term, "")]
    for _ in range(_MAX_TERMS):
        if not pending:
            return
        made, kind = pending.pop()
        yield made, kind
        parents = [parent for parent in made.parents if parent.grad]
        squares_itself = len(parents) == 2 and parents[0] is parents[1]
        if made.name in SQUARES or (made.name in PRODUCTS and squares_itself):
            kind = kind or "squared"
        elif made.name == "abs":
            kind = kind or "absolute"
        elif made.name in PRODUCTS | QUOTIENTS:
            if made.constant is None:
                continue
        elif made.name not in VIEWS | _REDUCTIONS | SUMS or (kind and made.name in SUMS):
            continue
        pending += [(parent, kind) for parent in dict.fromkeys(parents)]


def unweighted(term: Made, but: Container[Made] = ()) -> Iterator[Made]:
    """Ops that reach a term through any function, with no mask or weights but those of some ops."""

    def passes(made: Made) -> bool:
        graphed = sum(parent.grad for parent in made.parents)
        if made.name in PRODUCTS | QUOTIENTS:
            return made.constant is not None or graphed == made.operands or made in but
        if made.name == "where":
            return graphed == 2
        return not (made.output or made.params) and (made.name in SUMS or graphed == made.operands)

    seen, pending = {term}, [term]
    while pending and len(seen) < _MAX_TERMS:
        yield (made := pending.pop())
        fresh = [p for p in dict.fromkeys(made.parents) if p.grad and p not in seen]
        if passes(made):
            seen.update(fresh)
            pending += fresh


def is_filled(made: Made | None) -> bool:
    """Whether a tensor was made to hold one value."""
    while made is not None and made.name in VIEWS and made.parents:
        made = made.parents[0]
    return made is not None and any(word in made.name for word in ("zero", "ones", "full", "fill"))


def is_penalty(term: Made) -> bool:
    """Whether a term is made of the weights alone."""
    return all(made.source is None and made.name != "linear" for made in ancestry(term))


def constant_derivatives(loss: Made) -> Iterator[Made]:
    """Derivatives without a graph that are a term of the loss, or of a residual within it.

    One that scales a term, is a target for another model, or goes through a model is meant as a
    constant, and so is one that the script detaches.
    """
    for total in ancestry(loss, follow=lambda made: made.grad and made.name in _RESIDUAL_OPS):
        constants = [parent for parent in total.parents if not parent.grad]
        if total.name not in SUMS or not constants:
            continue
        behind = list(ancestry(*constants, follow=lambda made: not made.grad))
        if any(made.name == "detach" or made.cut or made.source is not None for made in behind):
            continue
        for made in (made for made in behind if made.derives):
            own = total.source is None or any(s.model is total.source.model for s in made.derives)
            if math.prod(total.shape) == 1 or (made.name == BY_INPUT and own):
                yield made


def summands(loss: Made) -> Iterator[Made]:
    """The sums that join the terms of a loss, and what each adds up, with a graph or without."""
    for total, _, _ in _linear_part(loss):
        if total.name in SUMS:
            yield from (total, *total.parents)


def discrete_terms(loss: Made) -> Iterator[Made]:
    """The comparisons and `argmax` calls that leave a whole term of the loss without a graph."""
    for term in (made for made in summands(loss) if not made.grad):
        behind = ancestry(term, follow=lambda made: not made.grad)
        cuts = [made for made in behind if made.cut or made.name == "detach"]
        if all(made.grad_mode and not made.floating for made in cuts):
            yield from cuts[:1]


def origin(made: Made | None) -> Origin:
    prefix, scrambled, direct = "", 0, True
    while made is not None and made.parents:
        if made.name == "log" and not prefix:
            prefix = "log of "
        elif made.name not in _TRANSPARENT and not (prefix and made.name in SUMS):
            break
        if made.name in RESHAPES and _scrambles(made):
            scrambled = made.site
        direct = direct and made.name in CASTS
        made = made.parents[0]
    if made is None:
        return Origin()
    op = prefix + made.name
    if first := _squashed_before(made):
        return Origin(op, first.site, first.layer_site, made.dim, made.shape, scrambled, True)
    scores = origin(made.parents[0]) if made.name in _NORMALISING and made.parents else None
    site, layer = made.site, made.layer_site
    return Origin(op, site, layer, made.dim, made.shape, scrambled, False, direct, scores)


def _squashed_before(made: Made) -> Made | None:
    """The softmax just before a softmax, or the sigmoid just before a sigmoid."""
    earlier = made
    while earlier.parents and (earlier := earlier.parents[0]).name in _TRANSPARENT:
        pass
    same = earlier is not made and earlier.name == made.name.removeprefix("log_")
    return earlier if same and earlier.name in ("softmax", "sigmoid") else None


def _scrambles(reshape: Made) -> bool:
    """Whether a reshape stands where a transpose is needed to bring the classes to axis 1."""
    before, after, source = reshape.input_shape, reshape.shape, reshape.parents[0].name
    if len(before) < 3 or len(after) < 2 or before[1] == before[-1] or 1 in before[1:]:
        return False
    if source == "linear":
        return len(after) >= 3 and after[:2] == (before[0], before[-1])
    return source.startswith("conv") and len(after) == 2 and after[1] == before[1]
