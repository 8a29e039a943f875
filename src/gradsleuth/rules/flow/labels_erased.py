import ast
from collections.abc import Iterator

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value, ancestors, in_order
from gradsleuth.rules.flow.leads import CERTAIN, Lead, flow_rule, lead
from gradsleuth.rules.rule import Mending, finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit

# One batch may hold a single class by chance.
MIN_BATCHES = 4


@flow_rule(
    subject=lambda flow: flow.used_as("labels"),
    absent="no labels were made by traced code",
    explains=("input-ignored", "class-imbalance"),
    mending=Mending(flatters=True, changes_data=True, changes_loss=True),
)
def labels_erased(flow: Flow) -> Iterator[Lead]:
    """A cast, a division or a threshold makes all labels alike.

    A mask whose foreground is 254 becomes all background when it is divided by 255 and cast to an
    integer, and so does a mask of 0 and 1 that is compared with 127. The loss then falls to zero
    and the score looks perfect.

    It is silent on labels that are constant from the start, as a GAN's are.

    ```diff
    - mask = (mask / 255).astype(np.int64)
    + mask = (mask > 127).astype(np.int64)
    ```
    """
    labels = flow.used_as("labels")
    if len(labels) < MIN_BATCHES or len({(v.look.low, v.look.high) for v in labels}) > 1:
        return
    if labels[0].look.distinct != 1:
        return
    # The walk ends where the values still differ, so that it passes only through constants.
    behind = ancestors(labels, stop=lambda value: value.is_array and value.look.distinct > 1)
    for node in dict.fromkeys(value.node for value in in_order(behind) if _is_rounding(value)):
        results = [value for value in flow.at(node) if not value.is_read]
        sources = [s for value in results if (s := ops.subject(value)) and s.look.distinct > 1]
        if not sources or any(value.look.distinct != 1 for value in results):
            continue
        low, high = min(s.look.low or 0 for s in sources), max(s.look.high or 0 for s in sources)
        code = _thresholded(results[0], sources[0], float(f"{(low + high) / 2:.2g}"))
        found = finding(
            "error",
            "this makes all labels alike",
            flow.span(node),
            flow.span(labels[0].node, "the labels"),
            seen=f"values from {low:.3g} to {high:.3g} all become {results[0].look.low:g}",
            help=f"use `{code}` if there are two classes",
        )
        yield lead(found, CERTAIN, [edit(f"use `{code}`", Replace(node, code))])
        return


def _is_rounding(value: Value) -> bool:
    is_threshold = isinstance(value.node, ast.Compare) and not isinstance(value.node.ops[0], ast.Lt)
    return value.is_array and (is_threshold or ops.name_of(value) in (*ops.CASTS, "FloorDiv"))


def _thresholded(value: Value, source: Value, middle: float) -> str:
    test = f"({tree.atom(source.node)} > {middle:g})"
    if value.look.dtype == "bool":
        return test
    is_tensor = value.look.kind == "tensor"
    return test + (f".to(torch.{value.look.dtype})" if is_tensor else f'.astype("{value.look.dtype}")')
