"""The metrics that are commonly computed in the place of another."""

import math
from collections.abc import Iterator, Mapping

from gradsleuth.messages.metric_names import formula_of, words_of

# Rounding and the usual epsilons move a figure by less, and chance seldom brings two so near.
SAME = 3e-4
BY_ROWS, HALF, GUESSES = (
    "an average over the rows",
    "half the Dice or F1 score",
    "a share of all the guesses",
)
_CONFUSED = {
    "precision": ("recall",),
    "recall": ("precision",),
    "accuracy": ("error",),
    "error": ("accuracy",),
    "iou": ("dice",),
    "dice": ("iou",),
    "mae": ("mse", "rmse"),
    "mse": ("mae", "rmse"),
    "rmse": ("mae",),
}
# Where each average stands among a formula's variants.
_MACRO, _WEIGHTED = -3, -2
Pooled = Mapping[str, tuple[float, ...]]


def confusions(name: str, printed: float, ours: Pooled) -> Iterator[tuple[str, float]]:
    """What a figure is exactly, where it is not its name, with what the name stands for."""
    formula = formula_of(name)
    own = ours[formula]
    if words_of(name) & {"macro", "balanced"} and formula in (
        "accuracy",
        "f1",
        "precision",
        "recall",
    ):
        right, others = (
            (own[1], own[:1]) if formula == "accuracy" else (own[_MACRO], own[_WEIGHTED:])
        )
        yield from ((BY_ROWS, right) for other in others if _is(printed, other))
    if any(_is(printed, variant) for variant in own):
        return
    candidates = {f"the {other}": ours.get(other, ()) for other in _CONFUSED.get(formula, ())}
    if formula in ("f1", "dice", "iou"):
        candidates[HALF] = tuple(value / 2 for value in ours["f1"])
    elif formula.startswith("top"):
        candidates[GUESSES] = (own[0] / int(formula[3:]),)
        candidates["the top-1 accuracy"] = ours["accuracy"][:1]
    for what, values in candidates.items():
        pairs = zip(values, own, strict=False)
        yield from ((what, right) for other, right in pairs if _is(printed, other))


def _is(one: float, other: float) -> bool:
    # A poor model gives 0 or 1 under many formulas.
    return other not in (0, 1) and math.isclose(one, other, rel_tol=SAME)
