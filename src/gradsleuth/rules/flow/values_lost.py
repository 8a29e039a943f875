import ast
import itertools
from collections import defaultdict
from collections.abc import Iterator

from gradsleuth.rules.experiment.results import proven
from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.conversions import conversions
from gradsleuth.rules.flow.graph import Flow, Value, descendants
from gradsleuth.rules.flow.leads import CERTAIN, POSSIBLE, Lead, flow_rule, lead
from gradsleuth.rules.flow.overwrites import overwritten
from gradsleuth.rules.flow.scoring.figures import figures_of
from gradsleuth.rules.rule import Mending, finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit
from gradsleuth.trace.contents import Wrapped

# Fewer elements than this may be a rare extreme that does the training no harm.
MIN_WRAPPED = 0.02
_MODULAR = ("Mod", "BitAnd", "BitXor", "BitOr", "RShift", "LShift")


@flow_rule(
    subject=lambda flow: flow.used_as("input"),
    absent="no model was given a batch by traced code",
    needs=("wrapping",),
    explains=("input-ignored", "unscaled-inputs"),
    mending=Mending(changes_data=True),
)
def values_lost(flow: Flow) -> Iterator[Lead]:
    """The data loses its contents on the way to the model, or to a printed figure.

    Arithmetic on 8- or 16-bit integers wraps around, and a dataset that is augmented in place
    decays as it is read: these two are reported on sight. The others are reported only if the edit
    makes the model clearly better: a cast or a clamp that leaves few values, timestamps that are
    rounded to float32, fractions stored into an integer array, one buffer appended again and again,
    data that is scaled twice, a marker such as -999 that is taken for a number, and class labels
    that are resized by interpolation.

    It is silent on hashes, which wrap on purpose.

    ```diff
    - power = (pcm**2).mean()
    + power = (pcm.astype("int64") ** 2).mean()
    ```
    """
    return itertools.chain(_wrapped(flow), overwritten(flow), conversions(flow))


def _wrapped(flow: Flow) -> Iterator[Lead]:
    shares: dict[ast.AST, list[float]] = defaultdict(list)
    for record in flow.run.all(Wrapped):
        if value := flow.value(record.value):
            shares[value.node].append(record.share)
    tainted: set[ast.AST] = set()
    counted = flow.nodes_behind_loss | {v.node for one in figures_of(flow) for v in one.behind}
    for node, found in shares.items():
        value, share = flow.at(node)[0], sum(found) / len(flow.at(node))
        if node in tainted or node not in counted or share < MIN_WRAPPED:
            continue
        after = descendants(flow.at(node))
        statement = tree.statement(node)
        together = [other for other in shares if tree.holds(statement, other)]
        changes = [change for other in together for change in _widened(flow.at(other)[0], together)]
        tainted |= {*together, *(one.node for one in after)}
        if any(ops.name_of(user) in _MODULAR for user in ops.users(value)):
            continue
        report = finding(
            "error",
            f"this {value.look.dtype} arithmetic wraps around",
            flow.span(node),
            *(flow.span(array.origin.node, array.look.dtype) for array in ops.arrays_in(value)[:1]),
            seen=f"{share:.0%} of its results do not fit into {value.look.dtype}",
            help="convert to a wider type first",
            share=share,
        )
        # Wider types wrap in hashes and in random number generators.
        is_certain = not value.look.dtype.endswith("32") and not ops.is_simulated(node)
        report = proven(report, "share of results that wrap", share) if is_certain else report
        yield lead(report, CERTAIN if is_certain else POSSIBLE, [edit("widen the type", *changes)])


def _widened(value: Value, together: list[ast.AST]) -> Iterator[Replace]:
    node, wider = value.node, ".long()" if value.look.kind == "tensor" else '.astype("int64")'
    if isinstance(node, ast.AugAssign):
        name, sign = tree.text(node.target), "+" if isinstance(node.op, ast.Add) else "-"
        yield Replace(node, f"{name} = {name}{wider} {sign} {tree.atom(node.value)}")
    elif not any(other is not node and tree.holds(node, other) for other in together):
        for array in ops.arrays_in(value)[:1]:
            yield Replace(array.node, f"{tree.atom(array.node)}{wider}")
