"""From scores to decisions, and from those to hits: thresholds, axes and broadcasts."""

import ast
import math
from collections.abc import Iterator

from gradsleuth.messages.phrases import shape
from gradsleuth.rules.flow.graph import Value
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY
from gradsleuth.rules.flow.operations import argument, number, operation
from gradsleuth.rules.flow.scoring.figures import Figure
from gradsleuth.rules.flow.scoring.flaws import Flaw
from gradsleuth.rules.flow.scoring.steps import inputs, words
from gradsleuth.source import tree
from gradsleuth.source.edits import Keyword, Remove, Replace, edit
from gradsleuth.trace.measures import Score

_SQUASHES = ("sigmoid", "softmax", "expit", "Sigmoid", "Softmax")
_MEETINGS = ("Eq", "NotEq", "Sub", "eq", "mse_loss", "l1_loss", "MSELoss", "L1Loss")


def _tasks(figure: Figure) -> set[str]:
    return {score.kind for score in figure.flow.run.all(Score)}


def _is_probability(value: Value) -> bool:
    low, high = value.look.low, value.look.high
    return low is not None and high is not None and 0 <= low < high <= 1


def _is_logit(figure: Figure, value: Value) -> bool:
    is_trained_so = _tasks(figure) == {"binary"} or "logits" in words(value.node)
    return is_trained_so and (value.look.low or 0) < 0 and not figure.between(value)


def thresholds(figure: Figure) -> Iterator[Flaw]:
    for value in figure.made_by("Gt", "GtE", "gt", "ge"):
        node, scores = value.node, value.operands[0]
        limit = node.comparators[0] if isinstance(node, ast.Compare) else argument(value, 0)
        limits = {number(other, limit) for other in figure.flow.at(node)}
        if limit is None or not scores.shape or scores not in figure.derived:
            continue
        if limits == {0.5} and _is_logit(figure, scores):
            yield Flaw(
                node,
                "decides at a logit of 0.5, which is a probability of 0.62",
                "these are logits, and not probabilities",
                "compare a logit with 0",
                CERTAIN,
                [edit("compare the logits with 0", Replace(limit, "0"))],
            )
        elif limits == {0} and _is_probability(scores) and _tasks(figure) == {"binary"}:
            if scores.look.distinct > 2 and value.look.low == 1:
                yield Flaw(
                    node,
                    "counts every row as positive",
                    "these are probabilities, so all are above 0",
                    "compare a probability with 0.5",
                    CERTAIN,
                    [edit("compare the probabilities with 0.5", Replace(limit, "0.5"))],
                )
        elif limits == {0.5} and value.look.low == 1:
            yield from _squashed_twice(figure, scores)
    for value in figure.made_by("round"):
        scores = value.operands[0]
        if scores.shape and _is_logit(figure, scores):
            code = f"({tree.atom(scores.node)} > 0) * 1.0"
            yield Flaw(
                value.node,
                "takes rounded logits for classes",
                "these are logits, which round to more than 0 and 1",
                "compare a logit with 0",
                CERTAIN,
                [edit("compare the logits with 0", Replace(value.node, code))],
            )


def _squashed_twice(figure: Figure, scores: Value) -> Iterator[Flaw]:
    for step in figure.between(scores)[-1:]:
        given = inputs(step)[:1]
        if operation(step.node) in _SQUASHES and given and _is_probability(given[0]):
            yield Flaw(
                step.node,
                "counts every row as positive",
                "these are probabilities already, so all come out above 0.5",
                "apply the sigmoid once",
                CERTAIN,
                [edit("drop the second sigmoid", Replace(step.node, tree.text(given[0].node)))],
            )


def class_axes(figure: Figure) -> Iterator[Flaw]:
    """The best class is the highest of a row's own scores."""
    tasks = _tasks(figure)
    for value in figure.made_by("argmax", "argmin", "max", "softmax", "log_softmax", "topk"):
        node, name, scores = value.node, operation(value.node), value.operands[0]
        if len(scores.shape) != 2 or scores.shape[0] < 2 or not isinstance(node, ast.Call):
            continue
        if scores not in figure.derived or any(
            operation(step.node) not in _SQUASHES for step in figure.between(scores)
        ):
            continue
        written = argument(value, int(name == "topk"), "dim", "axis")
        axis, text = number(value, written), tree.atom(scores.node)
        classes = {score.classes for score in figure.flow.run.all(Score)}
        if tasks == {"binary"} and scores.shape[1] == 1 and axis in (1, -1) and name != "topk":
            cut = 0.5 if _is_probability(scores) else 0
            code = f"{text}.sigmoid()" if "softmax" in name else f"({text}[:, 0] > {cut}) * 1"
            yield Flaw(
                node,
                "is the same whatever the model predicts",
                "there is one score in each row, so the result is constant",
                "compare the one score with a threshold",
                CERTAIN,
                [edit("decide by a threshold", Replace(node, code))],
            )
        elif tasks == {"binary"} and name == "softmax" and figure.reading is not None:
            yield Flaw(
                node,
                "makes the labels of a row compete",
                "each label was trained on its own, so its score needs a sigmoid",
                "apply a sigmoid",
                LIKELY,
                [edit("apply a sigmoid", Replace(node, f"{text}.sigmoid()"))],
            )
        elif tasks != {"classes"} or scores.shape[1] not in classes:
            continue
        elif axis == 0 and written is not None and scores.shape[0] != scores.shape[1]:
            yield Flaw(
                node,
                "compares rows with each other, and not a row's classes",
                f"axis 0 of {shape(scores.shape)} holds the rows",
                "use axis 1",
                LIKELY,
                [edit("work along the classes", Replace(written, "1"))],
            )
        elif name == "argmax" and written is None:
            yield Flaw(
                node,
                "takes one class for the whole batch",
                f"with no axis, this is a place in all of {shape(scores.shape)}",
                "use axis 1",
                CERTAIN,
                [edit("work along the classes", Keyword(node, "axis", "1"))],
            )
        elif name == "argmin" or _is_false(tree.argument(node, None, "largest")):
            flag = tree.argument(node, None, "largest")
            other = ast.unparse(node).replace("argmin(", "argmax(")
            change = Remove(flag) if flag else Replace(node, other)
            yield Flaw(
                node,
                "takes the least likely class for the prediction",
                "this picks the lowest score",
                "pick the highest",
                LIKELY,
                [edit("pick the highest score", change)],
            )


def _is_false(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is False


def all_pairs(figure: Figure) -> Iterator[Flaw]:
    """A column meets a row, so that every prediction is set against every label."""
    for value in figure.latest.values():
        name = operation(value.node)
        name = name if name in _MEETINGS else value.made.callee.rpartition(".")[2]
        sides = figure.sides(value) if name in _MEETINGS else None
        if sides is None or value.node in figure.flow.nodes_behind_loss:
            continue
        column, row = sorted(sides, key=lambda side: -len(side.shape))
        rows = math.prod(row.shape)
        if column.shape != (*row.shape, 1) and column.shape != (rows, 1, *row.shape[1:]):
            continue
        if rows < 2 or row.shape[0] < 2 or math.prod(value.shape) == rows:
            continue
        # A kernel or a ranking widens one side on the spot, and means to.
        if not figure.formula and operation(column.node) in ("Subscript", "unsqueeze"):
            continue
        if any(_keeps_rows(child) for child in value.children):
            continue
        code = f"{tree.atom(column.node)}.reshape({tree.atom(row.node)}.shape)"
        yield Flaw(
            value.node,
            "sets every prediction against every label",
            f"{shape(sides[0].shape)} and {shape(sides[1].shape)} broadcast into all pairs",
            "give both sides the same shape",
            CERTAIN if figure.formula else LIKELY,
            [edit("give both sides the same shape", Replace(column.node, code))],
            (column.origin.node, f"this is {shape(column.shape)}"),
        )


def _keeps_rows(value: Value) -> bool:
    return operation(value.node) in ("any", "all", "diag", "diagonal", "argmin", "Subscript")
