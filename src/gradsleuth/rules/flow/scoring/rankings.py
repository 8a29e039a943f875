"""Scores that are ranked from the wrong end, never decided, or made by weights long gone."""

import ast
from collections.abc import Iterator

from gradsleuth.messages.metric_names import higher_is_better, word_set
from gradsleuth.rules.flow.graph import Value, ancestors, descendants, in_order
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.scoring.figures import Figure
from gradsleuth.rules.flow.scoring.flaws import Flaw
from gradsleuth.rules.flow.scoring.steps import PAIRINGS, words
from gradsleuth.rules.flow.scoring.units import MIN_SKILL
from gradsleuth.source import tree
from gradsleuth.source.edits import Move, Replace, edit

# From the wrong end, a share of hits is below this.
NEAR_NOTHING = 0.15
# Chance gives an area of a half, and seldom less than this.
INVERTED_AREA = 0.3
_ALIKE = word_set("cosine logit logits prob probs score scores sim similarities similarity sims")
_APART = word_set("cdist dist distance distances dists")


def wrong_end(figure: Figure) -> Iterator[Flaw]:
    """The lowest similarities, or the largest distances, are taken for the best matches."""
    last = figure.shown[-1].look.mean
    if last is None or last > NEAR_NOTHING or not higher_is_better(figure.name):
        return
    for value in figure.made_by("argsort", "topk", "argmax", "argmin"):
        scores = value.operands[0]
        said = words(scores.node) | words(scores.origin.node)
        is_turned = any(operation(n) in ("USub", "Sub") for n in ast.walk(scores.origin.node))
        is_alike = bool(said & _ALIKE) or operation(scores.origin.node) == "MatMult"
        if is_turned or not (is_alike or said & _APART):
            continue
        if _takes_highest(figure, value) is bool(said & _APART):
            what = "farthest" if said & _APART else "lowest"
            yield Flaw(
                value.node,
                "takes the worst matches for the best",
                f"this picks the {what}",
                "rank from the other end",
                LIKELY,
                [
                    edit(
                        "rank from the other end",
                        Replace(scores.node, f"(-{tree.atom(scores.node)})"),
                    )
                ],
            )


def inverted_area(figure: Figure) -> Iterator[Flaw]:
    """A model that has learnt ranks the rows far worse than chance only if the sign is wrong."""
    last, training = figure.shown[-1].look.mean, figure.flow.run.main_training
    has_learnt = training is not None and (training.skill or 0) >= MIN_SKILL
    if figure.formula != "auc" or last is None or last > INVERTED_AREA or not has_learnt:
        return
    for value in figure.made_by("roc_auc_score", "roc_curve"):
        given = value.operand(tree.argument(value.node, 1, "y_score"))
        if given is None or given.look.kind == "list":
            continue
        signs = [step for step in figure.between(given) if operation(step.node) == "USub"]
        place = signs[-1].node if signs else given.node
        code = (
            tree.text(place.operand) if isinstance(place, ast.UnaryOp) else f"-{tree.atom(place)}"
        )
        yield Flaw(
            place,
            "ranks the positive rows last",
            "this is low where the label is 1",
            "pass a score that is high for the positive class",
            LIKELY,
            [edit("turn the score round", Replace(place, code))],
        )


def _takes_highest(figure: Figure, rank: Value) -> bool | None:
    name = operation(rank.node)
    if name != "argsort":
        flag = tree.argument(rank.node, None, "largest")
        return name != "argmin" if flag is None else getattr(flag, "value", None)
    flag = tree.argument(rank.node, None, "descending")
    later = descendants([rank]) & figure.behind
    slices = [
        s
        for v in later
        if isinstance(v.node, ast.Subscript)
        for s in tree.find(v.node.slice, ast.Slice)
    ]
    is_turned = any(s.step or s.lower for s in slices) or any(
        "flip" in operation(v.node) for v in later
    )
    if is_turned or not any(s.upper for s in slices):
        return None
    return False if flag is None else getattr(flag, "value", None)


def undecided(figure: Figure) -> Iterator[Flaw]:
    """An accuracy compares the scores themselves with the labels."""
    for value in figure.made_by("Eq", "eq") if figure.formula == "accuracy" else ():
        if (sides := figure.sides(value)) is None or sides[1].look.distinct < 2:
            continue
        steps = figure.between(sides[0])
        names = {operation(step.node) for step in steps} - {"long", "int", "astype", "type"}
        if names <= {"sigmoid"} and (scores := _scores(figure, sides[0])):
            cut = 0.5 if 0 <= (scores.look.low or 0) <= (scores.look.high or 0) <= 1 else 0
            change = Replace(scores.node, f"({tree.atom(scores.node)} > {cut})")
            label, help_ = (
                "these are scores, and not classes",
                "compare them with a threshold first",
            )
            yield Flaw(
                scores.node,
                "compares scores with labels",
                label,
                help_,
                LIKELY,
                [edit(help_, change)],
                misleads_us=True,
            )
        for step in steps if names - {"softmax"} == {"max"} else ():
            if operation(step.node) == "max" and (place := _values_of(step, sides[0])):
                label, help_ = "this is the highest score, and not its class", "take the indices"
                yield Flaw(
                    step.node,
                    "compares scores with labels",
                    label,
                    help_,
                    CERTAIN,
                    [edit(help_, place)],
                )


def _scores(figure: Figure, guess: Value) -> Value | None:
    """The last value on the way that still has the fractions of a model's output."""
    found = in_order(ancestors([guess], lambda v: v in figure.outputs) & figure.derived)
    fine = [
        v for v in found if "float" in v.look.dtype and v.look.distinct > 2 and len(v.shape) < 3
    ]
    is_output = any("float" in v.look.dtype for v in found if v in figure.outputs)
    expressions = [v for v in fine if isinstance(getattr(v.node, "ctx", ast.Load()), ast.Load)]
    fractional = [value for value in expressions if (value.look.low or 0) % 1]
    return fractional[-1] if is_output and fractional else None


def _values_of(step: Value, guess: Value) -> Replace | None:
    """The change from the first of `max`'s two results to the second, if the first is used."""
    above, target = tree.parent(step.node), tree.target(step.node)
    if isinstance(above, ast.Subscript) and tree.number(above.slice) == 0:
        return Replace(above.slice, "1")
    if isinstance(above, ast.Attribute) and above.attr == "values":
        return Replace(above, f"{tree.text(step.node)}.indices")
    if isinstance(above, ast.Assign) and isinstance(target, ast.Tuple) and len(target.elts) == 2:
        first, second = target.elts
        if any(value.node is first for value in ancestors([guess])):
            return Replace(target, f"{tree.text(second)}, {tree.text(first)}")
    return None


def stale_gallery(figure: Figure) -> Iterator[Flaw]:
    """One model's outputs from before the training are matched with its outputs from after it."""
    for value in figure.made_by(*PAIRINGS - {"Sub"}):
        sides = [o for o in value.operands if len(o.shape) > 1 and o in figure.derived]
        outputs = [ancestors([s], lambda v: v in figure.outputs) & figure.outputs for s in sides]
        steps = [max((output.made.step for output in side), default=0) for side in outputs]
        if len(sides) != 2 or min(steps) or not max(steps):
            continue
        old = sides[steps.index(0)]
        inputs = [
            {o.look.digest for v in side for o in v.operands if o.is_array} for side in outputs
        ]
        callees = [{output.made.callee for output in side} for side in outputs]
        made = [
            v
            for v in in_order(ancestors([old], lambda v: v in figure.outputs) & figure.derived)
            if not v.made.step
        ]
        calls = [c for v in made for c in (v, *v.children) if not c.made.step]
        stores = [tree.statement(v.node) for v in in_order(calls) if tree.target(v.node)]
        # The same rows before and after show how far the model has moved.
        if not stores or inputs[0] & inputs[1] or callees[0] != callees[1]:
            continue
        home = tree.scope(stores[-1])
        whole = [tree.enclosing(s, ast.With) or s for s in stores if tree.scope(s) is home]
        reads = [
            n for n in tree.mentions(home, tree.target(stores[-1]) or home) if tree.scope(n) is home
        ]
        moves = [Move(one, a, after=False) for a in reads[:1] for one in dict.fromkeys(whole)]
        yield Flaw(
            stores[-1],
            "matches the trained model's outputs with those of the untrained one",
            "this is computed only before the training",
            "compute both sides with the same weights",
            LIKELY,
            [edit("compute it again for each evaluation", *moves)],
            (value.node, "they meet here"),
            misleads_us=True,
        )
