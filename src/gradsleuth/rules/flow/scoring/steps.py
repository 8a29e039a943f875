"""Small questions about one step of a computation."""

import ast
import itertools

from gradsleuth.messages.metric_names import word_set, words_of
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.operations import argument, number, operation
from gradsleuth.source import tree

# These hand the numbers on as they are, in another shape, type or container.
HANDS_ON = word_set(
    "Name Attribute Subscript List Tuple ListComp GeneratorExp Dict append array asarray cat "
    "clone concatenate contiguous copy cpu detach double extend flatten float hstack item numpy "
    "ravel reshape squeeze stack tensor to tolist unsqueeze view view_as vstack zip arg"
)
# These may set every row of one array against every row of another.
PAIRINGS = word_set(
    "MatMult Sub cdist cosine_similarity dot einsum euclidean_distances matmul mm "
    "pairwise_distances"
)


def inputs(value: Value) -> list[Value]:
    """Its operands, without a loss or another module that was called."""
    return [operand for operand in value.operands if operand.look.kind != "module"]


def words(node: ast.AST | None) -> frozenset[str]:
    """Those of all the names in an expression."""
    parts = ast.walk(node) if node is not None else ()
    keys = (getattr(part, "value", "") for part in tree.find(node, ast.Constant))
    names = [*map(tree.last_name, parts), *(key for key in keys if isinstance(key, str))]
    return words_of(" ".join(names))


def is_root(value: Value) -> bool:
    node = value.node
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        return number(value, node.right) == 0.5
    return operation(node) == "sqrt" or (operation(node) == "pow" and _power(value) == 0.5)


def _power(value: Value) -> float | None:
    return number(value, argument(value, 0, "exponent"))


def repeats_within_a_step(flow: Flow, node: ast.AST) -> bool:
    """Whether it ran twice with no weight update in between, as it does for each batch."""
    pairs = itertools.pairwise(value.made for value in flow.at(node))
    return any(one.step == next_one.step and one.run != next_one.run for one, next_one in pairs)


def trains(loop: ast.AST) -> bool:
    return bool(tree.calls(loop, "backward", "step", "fit"))


def iterated(loop: ast.For) -> ast.expr:
    """`loader` in `enumerate(tqdm(loader))`."""
    rows = loop.iter
    while isinstance(rows, ast.Call) and tree.called(rows) in ("enumerate", "tqdm") and rows.args:
        rows = rows.args[0]
    return rows
