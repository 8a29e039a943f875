"""A figure that is exactly another metric than the one that it is called."""

import ast
import re
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Value
from gradsleuth.rules.flow.leads import CERTAIN
from gradsleuth.rules.flow.operations import argument, operation
from gradsleuth.rules.flow.scoring.confusions import BY_ROWS, GUESSES, HALF
from gradsleuth.rules.flow.scoring.figures import Figure
from gradsleuth.rules.flow.scoring.flaws import Flaw
from gradsleuth.rules.flow.scoring.steps import HANDS_ON, words
from gradsleuth.source import tree
from gradsleuth.source.edits import Change, Keyword, Replace, edit
from gradsleuth.source.names import spell

_CELLS = ("tn", "fp", "fn", "tp")


def another_metric(figure: Figure) -> Iterator[Flaw]:
    computed = [v for v in figure.latest.values() if not v.is_read and v.operands]
    steps = [v for v in computed if operation(v.node) not in HANDS_ON]
    if figure.reading is None or not (what := figure.reading.equals) or not steps:
        return
    node, changes = next(_repairs(figure, what, steps), (steps[-1].node, []))
    yield Flaw(
        node,
        f"is {what}",
        f"this makes it {what}",
        "compute what the name says",
        CERTAIN,
        [edit("compute what the name says", *changes)],
    )


def _repairs(
    figure: Figure, what: str, steps: list[Value]
) -> Iterator[tuple[ast.AST, list[Change]]]:
    formula = figure.formula
    ratios = [v.node for v in steps if isinstance(v.node, ast.BinOp) and operation(v.node) == "Div"]
    for value in (v for v in steps if v.made.callee.startswith("sklearn.metrics")):
        if isinstance(node := value.node, ast.Call):
            yield from ((node, [change]) for change in _other_call(node, formula, what))
    if what == HALF:
        for node in ratios[:1] if formula != "f1" else [r for r in ratios if _is_harmonic(r)]:
            above, below = tree.text(node.left), tree.text(node.right)
            shared = getattr(node.left, "left", node.left)
            code = f"{tree.atom(node.left)} / ({below} - {tree.atom(shared)})"
            yield node, [Replace(node, code if formula == "iou" else f"2 * ({above}) / ({below})")]
    elif formula in ("precision", "recall"):
        yield from _other_margin(figure, ratios)
    elif what == GUESSES:
        for value in (v for v in figure.made_by("Eq", "eq") if len(v.shape) == 2):
            axis = value.shape.index(int(formula[3:])) if int(formula[3:]) in value.shape else 1
            yield value.node, [Replace(value.node, f"{tree.atom(value.node)}.any({axis})")]
    elif formula in ("accuracy", "error"):
        for value in figure.made_by("Eq", "NotEq")[-1:]:
            if isinstance(node := value.node, ast.Compare):
                sign = "!=" if operation(node) == "Eq" else "=="
                code = f"{tree.atom(node.left)} {sign} {tree.atom(node.comparators[0])}"
                yield node, [Replace(node, code)]


def _is_harmonic(ratio: ast.BinOp) -> bool:
    return operation(ratio.left) == "Mult" or {"fp", "fn"} <= words(ratio.right)


def _other_call(call: ast.Call, formula: str, what: str) -> Iterator[Change]:
    names = {"mae": "mean_absolute_error", "mse": "mean_squared_error"}
    names |= {name: f"{name}_score" for name in ("precision", "recall")}
    if what == BY_ROWS and formula != "accuracy":
        yield Keyword(call, "average", '"macro"')
        return
    name = "balanced_accuracy_score" if what == BY_ROWS else names.get(formula)
    if name not in (None, tree.called(call)) and tree.called(call).endswith(("score", "error")):
        yield Replace(call.func, spell(call, f"sklearn.metrics.{name}"))


def _other_margin(
    figure: Figure, ratios: list[ast.BinOp]
) -> Iterator[tuple[ast.AST, list[Change]]]:
    """Precision and recall differ only in what the hits are divided by."""
    wrong, right = ("fn", "fp") if figure.formula == "precision" else ("fp", "fn")
    for ratio in ratios[:1]:
        names = tree.find(ratio.right, ast.expr)
        for name in (n for n in names if tree.last_name(n).lower() == wrong):
            other = right.upper() if tree.last_name(name).isupper() else right
            yield ratio, [Replace(name, tree.text(name)[:-2] + other)]
        stores = figure.flow.code.find(ast.Name)
        cells = [n for n in stores if n.id in (wrong, right) and _is_a_count(n)]
        if len(cells) == 2 and right in words(ratio.right):
            swaps = (Replace(one, other.id) for one, other in zip(cells, cells[::-1], strict=True))
            yield tree.statement(cells[0]), list(swaps)
    for value in figure.made_by("sum"):
        axis, shape = argument(value, 0, "dim", "axis"), value.operands[0].shape
        if axis and (along := tree.number(axis)) is not None and shape == shape[:1] * 2:
            yield value.node, [Replace(axis, "0" if along else "1")]


def _is_a_count(name: ast.Name) -> bool:
    value = getattr(tree.parent(name), "value", None)
    return isinstance(name.ctx, ast.Store) and bool(tree.calls(value, "sum"))


def misread_table(figure: Figure) -> Iterator[Flaw]:
    """scikit-learn's table of two classes holds tn, fp, fn and tp, in that order."""
    for value in figure.made_by("confusion_matrix"):
        names = tree.find(tree.target(value.node), ast.Name)
        given = tuple(name.id.lower() for name in names)
        is_plain = value.made.callee.startswith("sklearn") and len(value.operands) == 2
        is_plain &= not tree.argument(value.node, None, "labels")
        is_plain &= not re.search(r"\.T\b|flip|::", tree.text(tree.statement(value.node)))
        if is_plain and given != _CELLS and sorted(given) == sorted(_CELLS):
            ordered = sorted(names, key=lambda name: _CELLS.index(name.id.lower()))
            changes = (Replace(old, new.id) for old, new in zip(names, ordered, strict=True))
            yield Flaw(
                tree.statement(value.node),
                "reads the confusion matrix in the wrong order",
                "its cells come as tn, fp, fn, tp",
                "unpack them in that order",
                CERTAIN,
                [edit("unpack the cells in their order", *changes)],
            )
