import ast
from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.analysis.standing import standing_of
from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value, descendants
from gradsleuth.rules.flow.leads import UNLIKELY, Lead, flow_rule, lead
from gradsleuth.rules.flow.slips import Slip, slips_of
from gradsleuth.rules.rule import Mending, NotApplicable, finding
from gradsleuth.source import tree

# More than a budget has trials for.
MAX_LINES = 40


@flow_rule(
    subject=lambda flow: flow.behind_loss,
    absent="no loss was traced",
    mending=Mending(safe=False, inferred=True, changes_loss=True),
)
def wrong_operation(flow: Flow) -> Iterator[Lead]:
    """The run learns far less than it should, and a change of one token in the step mends it.

    Where a run ends near chance, loses to a cheap learner or keeps much of a constant's error,
    `diagnose` tries slips of the pen on each line that the loss comes from: another sign, operator,
    axis, index or sibling function, swapped arguments, or another variable of the same shape. It
    never changes a size, a rate, a layer or the amount of noise. Under a loss of several terms,
    such as a VAE's, the run must have learnt next to nothing.

    It is a finding only if the edit removes half of the error on the same held-out rows, does so
    again on a fresh seed, brings no leak, and does better than another learning rate.

    ```diff
    - loss = F.relu(d_negative - d_positive + margin).mean()
    + loss = F.relu(d_positive - d_negative + margin).mean()
    ```
    """
    if standing_of(flow.run) in ("fair", "excellent"):
        raise NotApplicable("the run learnt most of what there is to learn")
    if standing_of(flow.run) == "poor" and _has_several_aims(flow):
        raise NotApplicable("the loss has several terms, and the others are paid for in accuracy")
    noise = _noise(flow)
    by_line: dict[tuple[str, int], list[Slip]] = defaultdict(list)
    after_model = descendants(flow.used_as("output"))
    for value in (value for value in _in_the_step(flow) if value.node not in noise):
        for slip in slips_of(flow, value, value in after_model):
            by_line[tree.file_of(slip.node).path, tree.start(slip.node)[0]].append(slip)
    ranked = [sorted(slips, key=lambda slip: -slip.weight) for slips in by_line.values()]
    for slips in sorted(ranked, key=lambda slips: -slips[0].weight)[:MAX_LINES]:
        found = finding(
            "warning",
            "this line does not compute what the task needs",
            flow.span(_line_of(slips[0].node)),
            seen="the run learns far less than it should, and the loss comes by way of this line",
            help="make the change below, if it is what you meant",
        )
        yield lead(found, 0.99 * UNLIKELY * slips[0].weight, (slip.edit for slip in slips))


def _has_several_aims(flow: Flow) -> bool:
    sums = (value for value in ops.named(flow, "Add", "Sub") if value in flow.behind_loss)
    return any(not v.shape and sum(part.look.grad for part in v.operands) > 1 for v in sums)


def _noise(flow: Flow) -> set[ast.AST]:
    """The statements that draw noise or set its size. Less of it would pass for a repair."""
    draws = [v for v in ops.computed(flow) if ops.name_of(v).startswith(("rand", "normal"))]
    products = [use for draw in draws for use in ops.users(draw) if ops.name_of(use) == "Mult"]
    factors = (part.origin for product in products for part in product.operands)
    statements = {tree.statement(value.node) for value in (*products, *factors)}
    return {node for own in statements if not hasattr(own, "body") for node in ast.walk(own)}


def _in_the_step(flow: Flow) -> Iterator[Value]:
    """One value of each expression that runs again and again on the way to the loss.

    The set-up is left alone, since an edit there could make the task itself easier.
    """
    for node in flow.nodes(ast.AST):
        values = flow.trained(node)
        if len({value.made.step for value in values}) > 2:
            yield values[1]


def _line_of(node: ast.AST) -> ast.AST:
    """The widest part of its statement that lies on its line."""
    line, own = tree.start(node)[0], tree.statement(node)
    around = [n for n in tree.ancestors(node) if tree.holds(own, n) and tree.end(n)[0] == line]
    return next((n for n in reversed(around) if tree.start(n)[0] == line), node)
