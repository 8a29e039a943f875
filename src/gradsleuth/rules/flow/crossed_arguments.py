import ast
import itertools
import math
from collections.abc import Iterator, Sequence

from gradsleuth.messages.metric_names import words_of
from gradsleuth.messages.phrases import figure
from gradsleuth.rules.experiment.results import proven
from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, POSSIBLE, Lead, flow_rule, lead
from gradsleuth.rules.rule import Mending, finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Edit, edit, exchange
from gradsleuth.trace.contents import Asymmetric, role_of

# torch's losses that treat their two arguments differently.
_ASYMMETRIC = (
    *("kl_div", "cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits"),
    *("KLDivLoss", "CrossEntropyLoss", "BCELoss", "BCEWithLogitsLoss"),
    *("poisson_nll_loss", "PoissonNLLLoss"),
)
_RESULTS = {"std_mean": ["std", "mean"], "var_mean": ["var", "mean"], "aminmax": ["min", "max"]}
_PARAMETERS = {
    "triplet_margin_loss": ["anchor", "pos", "neg"],
    "TripletMarginLoss": ["anchor", "pos", "neg"],
    "MultiheadAttention": ["query", "key", "value"],
}
_LEVELS = frozenset({"q", "qs", "quantile", "quantiles", "tau", "taus"})
# Two figures that are closer than this differ by rounding or by a smoothing constant.
SAME = 0.02


@flow_rule(
    subject=lambda flow: flow.used_as("loss"),
    absent="no loss was computed by traced code",
    needs=("asymmetry",),
    mending=Mending(changes_loss=True, changes_data=True),
)
def crossed_arguments(flow: Flow) -> Iterator[Lead]:
    """Two values are passed or unpacked in each other's places.

    A loss that takes `(target, prediction)` is given the prediction first, two variables are named
    as each other's parameters, or `mean, std` receives `std, mean`. A loss of the script's own is
    run again with its arguments exchanged, and is reported on sight if that matters. So is a
    quantile loss whose difference is the wrong way round. The others are reported only if the edit
    makes the model clearly better.

    ```diff
      def pinball(target, prediction): ...
    - loss = pinball(model(x), y)
    + loss = pinball(y, model(x))
    ```
    """
    crossed, turned = set[ast.AST | None](), list[tuple[ast.AST, Lead]]()
    for node in flow.nodes(ast.Call):
        calls = [call for call in flow.at(node) if not call.made.no_grad]
        if call := max(calls, key=lambda one: one.look.grad, default=None):
            function = _definition(flow, call)
            if roles := list(_roles(flow, call, function)):
                crossed.add(function)
            yield from roles or _names(flow, call, function)
            yield from _unpacked(flow, call, function)
            yield from _grids(flow, call)
            turned += [(tree.scope(node), one) for one in _other_quantile(flow, call)]
    # A loss that is right as written is turned round by its caller.
    yield from (one for function, one in turned if function not in crossed)


def _definition(flow: Flow, call: Value) -> ast.FunctionDef | None:
    """The user's function that a call ran."""
    *_, owner, name = ["", *call.made.callee.split(".")]
    if not name or call.made.callee.startswith(("torch.", "numpy.", "builtins.")):
        return None
    method = "__init__" if tree.called(call.node) == name else "forward"
    found = [
        function
        for function in flow.code.find(ast.FunctionDef)
        for holder in [getattr(tree.parent(function), "name", owner)]
        if (holder, function.name) in ((owner, name), (name, method))
    ]
    return found[0] if len(found) == 1 else None


def _parameters(function: ast.FunctionDef) -> list[str]:
    names = [one.arg for one in (*function.args.posonlyargs, *function.args.args)]
    return names[1:] if names[:1] in (["self"], ["cls"]) else names


def _exchange(one: ast.AST, other: ast.AST) -> Edit:
    return edit("exchange the two", *exchange(one, other))


def _roles(flow: Flow, call: Value, function: ast.FunctionDef | None) -> Iterator[Lead]:
    assert isinstance(call.node, ast.Call)
    names = _parameters(function) if function else ["output", "target"]
    if function is None and ops.name_of(call) not in _ASYMMETRIC:
        return
    given = {
        (role_of(name), value.look.grad): (name, value)
        for name, node in zip(names, call.node.args, strict=False)
        if (value := call.operand(node)) and value.is_array
    }
    if given.keys() & {("truth", False), ("prediction", True)}:
        return
    if not given.keys() >= {("truth", True), ("prediction", False)}:
        return
    (name, output), (_, labels) = given["truth", True], given["prediction", False]
    found = finding(
        "error",
        "the prediction and the truth are in each other's places",
        flow.span(call.node),
        flow.span(function and function.args.args[-1], "the parameters"),
        seen=f"{flow.quote(output.node, 'the prediction')} is passed as `{name}`",
        help="exchange the two arguments",
    )
    edits = [_exchange(output.node, labels.node)]
    tests = [t for t in flow.run.all(Asymmetric) if flow.value(t.value) in flow.at(call.node)]
    if not tests:
        yield lead(found, LIKELY, edits)
    elif not math.isclose(tests[0].given, tests[0].exchanged, rel_tol=SAME):
        ratio = tests[0].given / (tests[0].exchanged or math.nan)
        yield lead(proven(found, "loss as given, over that as named", ratio), CERTAIN, edits)


def _other_quantile(flow: Flow, call: Value) -> Iterator[Lead]:
    """`max(q * gap, (q - 1) * gap)` is least at the quantile q only if `gap` is truth - output."""
    products = [side.origin for side in ops.arrays_in(call) if ops.name_of(side.origin) == "Mult"]
    if ops.name_of(call) not in ("max", "maximum") or len(products) != 2:
        return
    gaps = {o.origin for product in products for o in product.operands if o.look.grad}
    levels = [o for product in products for o in product.operands if not o.look.grad]
    named = [level for level in levels if _LEVELS & words_of(tree.last_name(level.node))]
    if len(gaps) != 1 or len(levels) != 2 or len(named) != 1 or call not in flow.behind_loss:
        return
    gap, low, high = gaps.pop(), named[0].look.low or 0, named[0].look.high or 0
    is_pinball = (
        math.isclose(min(level.look.low or 0 for level in levels), low - 1, abs_tol=SAME)
        and 0 < low <= high < 1
    )
    is_turned = [side.look.grad for side in gap.operands] == [True, False]
    if is_pinball and is_turned and ops.name_of(gap) == "Sub" and not low == high == 0.5:
        found = finding(
            "error",
            f"this loss fits the quantile {figure(1 - high)}, and not {figure(high)}",
            flow.span(gap.node, "the prediction minus the truth"),
            flow.span(named[0].node, "weighs a prediction that is too high"),
            seen="a quantile's level must weigh the predictions that are too low",
            help="subtract the prediction from the truth",
        )
        change = _exchange(*(side.node for side in gap.operands))
        yield lead(proven(found, "the quantile of the least loss", 1 - high), CERTAIN, [change])


def _is_named(node: ast.AST, name: str) -> bool:
    own = tree.last_name(node).lower()
    return (
        bool(name) and f"_{name.lower()}" in f"_{own}" and (len(name) > 2 or name in own.split("_"))
    )


def _crossed(nodes: Sequence[ast.AST], names: list[str]) -> Iterator[tuple[ast.AST, ast.AST, str]]:
    for (one, its), (other, theirs) in itertools.combinations(zip(nodes, names, strict=False), 2):
        is_straight = _is_named(one, its) and _is_named(other, theirs)
        if _is_named(one, theirs) and _is_named(other, its) and not is_straight:
            first, second = tree.text(one), tree.text(other)
            yield one, other, f"`{first}` stands for `{its}`, and `{second}` for `{theirs}`"


def _lead(flow: Flow, crossing: tuple[ast.AST, ast.AST, str], what: str, odds: float) -> Lead:
    one, other, seen = crossing
    spans = (flow.span(one), flow.span(other))
    message = f"these two {what} are named as each other"
    found = finding("error", message, *spans, seen=seen, help="exchange the two")
    return lead(found, odds, [_exchange(one, other)])


def _names(flow: Flow, call: Value, function: ast.FunctionDef | None) -> Iterator[Lead]:
    assert isinstance(call.node, ast.Call)
    names = _parameters(function) if function else _PARAMETERS.get(ops.name_of(call), [])
    for crossing in _crossed(call.node.args, names):
        # A symmetric loss calls its half twice, once each way round.
        is_twice = len(tree.calls(tree.statement(call.node), tree.called(call.node))) > 1
        yield _lead(flow, crossing, "arguments", POSSIBLE if is_twice else LIKELY)


def _grids(flow: Flow, call: Value) -> Iterator[Lead]:
    """With `ij`, the first grid runs down the rows, which in an image is y."""
    targets = getattr(tree.target(call.node), "elts", [])
    if ops.name_of(call) != "meshgrid" or len(targets) != 2 or not flow.reaches(call):
        return
    default = "ij" if call.made.callee.startswith("torch") else "xy"
    order = getattr(tree.argument(call.node, None, "indexing"), "value", default)
    named = "".join(a for t in targets for a in "xy" if a in tree.last_name(t).lower())
    if named == ("xy" if order == "ij" else "yx"):
        seen = f"with `{order}`, the first grid varies along axis {int(order == 'xy')}"
        yield _lead(flow, (targets[0], targets[1], seen), "grids", POSSIBLE)


def _unpacked(flow: Flow, call: Value, function: ast.FunctionDef | None) -> Iterator[Lead]:
    statement = tree.parent(call.node)
    if not isinstance(statement, ast.Assign) or not isinstance(statement.targets[0], ast.Tuple):
        return
    names = _RESULTS.get(ops.name_of(call), [])
    for result in tree.find(function, ast.Return)[-1:]:
        names = list(map(tree.last_name, getattr(result.value, "elts", [])))
    for crossing in _crossed(statement.targets[0].elts, names):
        yield _lead(flow, crossing, "results", LIKELY)
