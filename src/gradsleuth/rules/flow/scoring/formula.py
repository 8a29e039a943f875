"""A metric that is given the wrong things, or lacks a step that its name stands for."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Value
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, POSSIBLE
from gradsleuth.rules.flow.operations import operation, subject
from gradsleuth.rules.flow.scoring.figures import Figure
from gradsleuth.rules.flow.scoring.flaws import Flaw
from gradsleuth.rules.flow.scoring.meters import meters_of
from gradsleuth.rules.flow.scoring.steps import inputs, is_root
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit
from gradsleuth.source.names import spell, visible

# scikit-learn's metrics that change when their first two arguments change places.
_ASYMMETRIC = (
    *("r2_score", "explained_variance_score", "mean_absolute_percentage_error", "fbeta_score"),
    *("precision_score", "recall_score", "balanced_accuracy_score", "mean_pinball_loss"),
    *("precision_recall_fscore_support", "confusion_matrix", "ndcg_score"),
)
_RANKINGS = ("roc_auc_score", "average_precision_score", "roc_curve", "precision_recall_curve")
_DECISIONS = ("Gt", "GtE", "argmax", "round", "max")
_SQUARES = ("Pow", "pow", "square", "mse_loss", "MSELoss", "mean_squared_error")


def _is_sklearn(value: Value) -> bool:
    return value.made.callee.startswith("sklearn.metrics")


def swapped_sides(figure: Figure) -> Iterator[Flaw]:
    for value in filter(_is_sklearn, figure.made_by(*_ASYMMETRIC)):
        truth = value.operand(tree.argument(value.node, 0, "y_true"))
        guess = value.operand(tree.argument(value.node, 1, "y_pred", "y_score"))
        if truth is None or guess is None or figure.is_guess(guess):
            continue
        if figure.is_guess(truth):
            is_table = operation(value.node) == "confusion_matrix"
            is_seen = figure.reading is not None and figure.reading.equals
            swaps = (
                Replace(a.node, tree.text(b.node)) for a, b in ((truth, guess), (guess, truth))
            )
            yield Flaw(
                value.node,
                "takes the predictions for the truth",
                f"{figure.flow.quote(truth.node)} comes from the model, and the labels go first",
                "pass the labels first, and then the predictions",
                # A table may be meant to stand on its side.
                POSSIBLE if is_table and not is_seen else CERTAIN,
                [edit("pass the labels first", *swaps)],
            )


def ranked_decisions(figure: Figure) -> Iterator[Flaw]:
    """An area under a curve needs the scores of the positive class."""
    for value in filter(_is_sklearn, figure.made_by(*_RANKINGS)):
        given = value.operand(tree.argument(value.node, 1, "y_score", "probas_pred"))
        if given is None or given not in figure.derived:
            continue
        decided = [step for step in figure.between(given) if operation(step.node) in _DECISIONS]
        if decided and given.look.distinct <= 2:
            yield _from_decisions(figure, value, given, decided[-1])
    for value in figure.made_by("Subscript") if figure.formula in ("auc", "ap") else ():
        index = getattr(value.node, "slice", None)
        last = index.elts[-1] if isinstance(index, ast.Tuple) else None
        if last is not None and tree.number(last) == 0 and value.operands[0].shape[1:] == (2,):
            yield Flaw(
                value.node,
                "ranks the rows by the score of the negative class",
                "this is the score of class 0",
                "take column 1",
                LIKELY,
                [edit("rank by the score of class 1", Replace(last, "1"))],
            )


def _from_decisions(figure: Figure, metric: Value, given: Value, decision: Value) -> Flaw:
    scores, node = inputs(decision)[0], decision.node
    code = tree.text(scores.node)
    if operation(node) in ("argmax", "max"):
        code = f"{tree.atom(scores.node)}[:, 1] - {tree.atom(scores.node)}[:, 0]"
    # A cast after the decision goes with it.
    while operation(call := tree.parent(tree.parent(node)) or node) in ("long", "int", "astype"):
        node = call
    uses = (v for v in figure.derived if operation(v.node).endswith(("_score", "Eq")))
    shared = any(v.node is not metric.node and decision in figure.between(v) for v in uses)
    edits = [] if shared else [edit("keep the scores, and not the decisions", Replace(node, code))]
    if visible(metric.node, scores.node) and scores.shape[:1] == given.shape[:1]:
        edits.append(edit("rank by the scores", Replace(given.node, code)))
    places = [(node, "this leaves only 0 and 1"), (metric.node, "this needs scores to rank by")]
    (first, label), other = places[::-1] if shared else places
    return Flaw(
        first,
        "is computed from hard decisions, so its curve has a single point",
        label,
        "pass the scores or the probabilities",
        CERTAIN,
        edits,
        other,
    )


def missing_steps(figure: Figure) -> Iterator[Flaw]:
    computed = [value for value in figure.latest.values() if not value.is_read]
    names = {name for v in computed for name in (operation(v.node), v.made.callee.split(".")[-1])}
    scalars = [
        v for v in computed if not v.shape and operation(v.node) not in ("Name", "Attribute")
    ]
    if not scalars or not figure.is_plain:
        yield from _wrong_base(figure)
        return
    last, roots = scalars[-1].node, [value for value in computed if is_root(value)]
    is_library = any(v.made.callee.startswith("torchmetrics") for v in computed)
    keywords = any(tree.argument(value.node, None, "squared") for value in computed)
    if figure.formula == "rmse" and names & {*_SQUARES} and not (roots or is_library or keywords):
        code = f"{tree.atom(last)} ** 0.5"
        edits = [edit("take the root", Replace(last, code))] * isinstance(last, ast.expr)
        yield Flaw(
            last, "is a mean square with no root", "no root follows", "take it", LIKELY, edits
        )
    if figure.formula in ("mae", "rmse"):
        yield from _in_the_wrong_order(figure, roots)
    yield from _wrong_base(figure)


def _in_the_wrong_order(figure: Figure, roots: list[Value]) -> Iterator[Flaw]:
    for gap in (value for value in figure.made_by("Sub") if figure.sides(value)):
        pooled = [child for child in gap.children if operation(child.node) in ("mean", "sum")]
        if figure.formula == "mae" and pooled:
            yield Flaw(
                gap.node,
                "lets errors of opposite signs cancel",
                "this is added up with its signs",
                "take the absolute value of each error first",
                CERTAIN,
                [
                    edit(
                        "take each absolute value", Replace(gap.node, f"abs({tree.text(gap.node)})")
                    )
                ],
            )
    for root in roots if figure.formula == "rmse" else ():
        squares = inputs(root)[0]
        if root.shape and operation(squares.origin.node) in _SQUARES:
            code = f"{tree.atom(squares.node)}.mean() ** 0.5"
            yield Flaw(
                root.node,
                "takes the root before the mean, which gives the absolute error",
                "this undoes each square",
                "take the root of the mean",
                LIKELY,
                [edit("take the root of the mean", Replace(root.node, code))],
            )


def _wrong_base(figure: Figure) -> Iterator[Flaw]:
    if figure.formula != "perplexity":
        return
    converts = any("log" in tree.text(value.node) for value in figure.made_by("Div", "Mult"))
    for value in () if converts or figure.made_by("log2") else figure.made_by("Pow"):
        if isinstance(node := value.node, ast.BinOp) and tree.number(node.left) in (2, 10):
            code = f"{spell(node, 'math.exp')}({tree.text(node.right)})"
            yield Flaw(
                node,
                "raises the wrong base to the loss",
                "torch's losses are in nats",
                "use `math.exp`",
                LIKELY,
                [edit("use the natural base", Replace(node, code))],
            )
    for value in figure.made_by("exp"):
        given = subject(value)
        is_each = given is not None and given.shape and "cross_entropy" in _callees(figure, given)
        if given is not None and is_each and _only_mean_follows(value):
            code = f"{tree.atom(given.node)}.mean().exp()"
            yield Flaw(
                value.node,
                "is a mean of exponentials, which the worst rows rule",
                "this is taken of each loss",
                "take the exponential of the mean loss",
                LIKELY,
                [edit("average the loss first", Replace(value.node, code))],
            )


def _callees(figure: Figure, value: Value) -> set[str]:
    return {operation(step.node) for step in figure.between(value)}


def _only_mean_follows(value: Value) -> bool:
    return all(child.is_read or operation(child.node) == "mean" for child in value.children)


def unexplained(figure: Figure) -> Iterator[Flaw]:
    """With nothing else to go by, the last step of a plain figure that is not ours."""
    steps = [v for v in figure.made_by("Div", "mean") if not v.shape]
    is_ours = figure.formula not in ("", "loss", "error") and figure.reading is not None
    # A list with one entry for each evaluation gives a mean of epochs or folds.
    is_latest = all(meter.is_by_batch for meter in meters_of(figure))
    if steps and is_ours and figure.is_plain and is_latest:
        help_ = "check what is added up on the way to it, and what it is divided by"
        yield Flaw(
            steps[-1].node, "is not what its name says", "it is computed here", help_, POSSIBLE
        )
