import ast
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from gradsleuth.rules.flow import operations as ops
from gradsleuth.rules.flow.graph import Flow, Value, descendants
from gradsleuth.rules.flow.layout import JOINS, TILINGS, Axis, layout, repeats_each
from gradsleuth.rules.flow.leads import LIKELY, POSSIBLE, UNLIKELY, Lead, flow_rule, lead
from gradsleuth.rules.flow.reorderings import crossings, inverse, moves_an_axis, orders, permuting
from gradsleuth.rules.rule import Mending, finding
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit

_RESHAPES = ("reshape", "view", "reshape_as", "view_as")
_ATTENDING = ("MultiheadAttention", "Transformer")
# Further orders are hardly ever the one that was meant.
MAX_ORDERS = 2


@dataclass(frozen=True)
class Scramble:
    value: Value
    source: Value
    # The source's sizes, with a merged axis given as its parts if that is what shows the fault.
    sizes: tuple[int, ...]
    likelihood: float
    repairs: tuple[str, ...]


@flow_rule(
    subject=lambda flow: ops.named(flow, *ops.RESHAPES, *TILINGS),
    absent="nothing is reshaped or repeated",
    explains=("batch-mixing", "labels-misaligned", "input-ignored"),
    mending=Mending(changes_data=True),
    checklist="outputs and shapes",
)
def scrambled_axes(flow: Flow) -> Iterator[Lead]:
    """A reshape stands where axes should be swapped, or an axis is merged in the wrong order.

    `reshape` and `view` keep the elements in their order, so they can only split an axis or merge
    neighbours. From (rows, time, channels) to (rows, channels, time) they interleave the two, and
    no shape check fails. The same happens to images with their channels last, to attention heads
    and to the states of a bidirectional layer. Likewise, `repeat` gives `a b a b` where a flattened
    partner needs `a a b b`.

    It is reported only if the edit makes the model clearly better.

    ```diff
    - x = x.reshape(len(x), 6, 128)
    + x = x.transpose(1, 2)
    ```
    """
    yield from _merged_unlike(flow)
    waiting = [found for value in ops.named(flow, *_RESHAPES) if (found := _scramble(flow, value))]
    waiting.sort(key=lambda one: -one.likelihood)
    while waiting:
        group = [other for other in waiting if _belong_together(waiting[0], other)]
        waiting = [other for other in waiting if other not in group]
        yield _lead(flow, group)


def _belong_together(one: Scramble, other: Scramble) -> bool:
    """Training and evaluation make the same slip, as do the split and the merge of heads."""
    scope = tree.scope(one.value.node)
    is_near = isinstance(scope, ast.FunctionDef) and scope is tree.scope(other.value.node)
    is_alike = (one.sizes[1:], one.value.shape[1:]) == (other.sizes[1:], other.value.shape[1:])
    return one.likelihood == other.likelihood and (is_near or is_alike)


def _lead(flow: Flow, group: list[Scramble]) -> Lead:
    first, *others = group
    found = finding(
        "error",
        "this reshape interleaves axes that it should swap",
        flow.span(
            first.value.node, f"reads the elements in their old order as {first.value.shape}"
        ),
        flow.span(first.source.origin.node, str(first.source.shape)),
        *(flow.span(other.value.node, "and so does this") for other in others),
        seen=f"{first.sizes} becomes {first.value.shape}, but a reshape can only split an axis or "
        "merge neighbours",
        help=f"use `{first.repairs[0]}`",
        before=list(first.sizes),
        after=list(first.value.shape),
    )
    edits = [
        edit(f"use `{code}`", *(Replace(s.value.node, s.repairs[at]) for s in some))
        for at, code in enumerate(first.repairs)
        for some in (group, [first])
        if all(at < len(scramble.repairs) for scramble in some)
    ]
    return lead(found, first.likelihood, edits)


def _scramble(flow: Flow, value: Value) -> Scramble | None:
    source = ops.subject(value)
    if source is None or not source.is_array or not math.prod(source.shape) > 0:
        return None
    if math.prod(source.shape) != math.prod(value.shape):
        return None
    axes, sizes = layout(flow, source), source.shape
    if not crossings(sizes, value.shape):
        sizes = tuple(leaf.size for axis in axes for leaf in axis.leaves)
        if not moves_an_axis(sizes, value.shape) or any(map(_is_tiled, axes)):
            return None
    is_moved = moves_an_axis(sizes, value.shape)
    patches = list(_as_patches(value, source))
    reordered = list(_reordered(value, source, sizes))[:MAX_ORDERS]
    repairs = [*reordered, *patches] if is_moved else [*patches, *reordered]
    likelihood = LIKELY if is_moved else POSSIBLE if patches or len(sizes) > 4 else UNLIKELY
    return Scramble(value, source, sizes, likelihood, tuple(repairs)) if repairs else None


def _sizes_as_written(value: Value) -> list[str]:
    given = ops.listed(value)
    is_plain = len(given) == len(value.shape) and not any(isinstance(g, ast.Starred) for g in given)
    if is_plain and ops.name_of(value) in ("view", "reshape"):
        return list(map(tree.text, given))
    return ["-1", *map(str, value.shape[1:])]


def _reordered(value: Value, source: Value, sizes: tuple[int, ...]) -> Iterator[str]:
    """Permute and then reshape, or reshape and then permute, whichever keeps more axes whole."""
    is_tensor, array = value.look.kind == "tensor", tree.atom(source.node)
    written = _sizes_as_written(value)
    is_viewed = is_tensor and any(ops.name_of(v) == "view" for v in descendants(value.children))
    dense = ".contiguous()" * is_viewed
    options = []
    for cost, order in orders(sizes, value.shape) if sizes == source.shape else ():
        is_done = tuple(sizes[axis] for axis in order) == value.shape
        rest = dense if is_done else f".reshape({', '.join(written)})"
        options.append((cost, 0, f"{array}{permuting(order, is_tensor)}{rest}"))
    is_permutation = bool(options) and sorted(sizes) == sorted(value.shape)
    for cost, order in () if is_permutation else orders(value.shape, sizes):
        split = ", ".join(written[axis] for axis in order)
        back = permuting(inverse(order), is_tensor)
        options.append((cost, 1, f"{array}.reshape({split}){back}{dense}"))
    return (code for *_, code in sorted(options))


def _as_patches(value: Value, source: Value) -> Iterator[str]:
    """A reshape of an image to (rows, patches, pixels) cuts strips, and not squares."""
    if len(source.shape) not in (3, 4) or len(value.shape) != 3:
        return
    height, width = source.shape[-2:]
    channels = math.prod(source.shape[1:-2])
    side = math.isqrt(value.shape[2] // channels)
    if side > 1 and side**2 * channels == value.shape[2] and not (height % side or width % side):
        grid = f"-1, {channels}, {height // side}, {side}, {width // side}, {side}"
        gather = permuting((0, 2, 4, 1, 3, 5), value.look.kind == "tensor")
        written = ", ".join(_sizes_as_written(value))
        yield f"{tree.atom(source.node)}.reshape({grid}){gather}.reshape({written})"


def _is_tiled(axis: Axis) -> bool:
    return axis.merged_by is not None and ops.name_of(axis.merged_by) in TILINGS


def _sizes(axis: Axis) -> list[int]:
    return [part.size for part in axis.parts]


def _merged_unlike(flow: Flow) -> Iterator[Lead]:
    """An axis is merged in one order, and meets or is split into the same sizes in another."""
    blamed = set()
    for value in ops.computed(flow):
        for axis, sizes, partner in _disagreements(flow, value):
            merge = axis.merged_by
            if merge is None or merge.node in blamed or not (code := _other_order(merge, axis)):
                continue
            blamed.add(merge.node)
            found = finding(
                "error",
                "this lays out its elements in another order than the one in which they are used",
                flow.span(merge.node, f"runs through {tuple(_sizes(axis))}"),
                flow.span(partner.node, f"runs through {tuple(sizes)}"),
                seen=f"an axis of {axis.size} is {' by '.join(map(str, _sizes(axis)))} here and "
                f"{' by '.join(map(str, sizes))} there, so most elements meet the wrong partner",
                help=f"use `{code}`",
            )
            is_odd_one = _is_tiled(axis) or not axis.parts[0].is_rows
            change = edit(f"use `{code}`", Replace(merge.node, code))
            yield lead(found, LIKELY if is_odd_one else POSSIBLE, [change])
    for value in ops.named(flow, *TILINGS):
        if value.node not in blamed and value in flow.behind_loss:
            yield from _rows_interleaved(flow, value)


def _rows_interleaved(flow: Flow, tiling: Value) -> Iterator[Lead]:
    """torch's attention wants a mask for each row and head, with the heads of a row together."""
    after = (user for value in descendants([tiling]) for user in ops.users(value))
    masked = (user for user in after if ops.name_of(user).startswith(_ATTENDING))
    for axis in layout(flow, tiling)[:1] if len(tiling.shape) == 3 and not tiling.look.grad else ():
        if axis.merged_by is not tiling or len(axis.parts) != 2 or repeats_each(tiling):
            continue
        if (user := next(masked, None)) and (code := _other_order(tiling, axis)):
            found = finding(
                "error",
                "this repeats the whole batch, where each row's mask should be repeated",
                flow.span(tiling.node, f"runs through {tuple(_sizes(axis))}"),
                flow.span(user.node, f"runs through {tuple(_sizes(axis)[::-1])}"),
                seen="most heads get the mask of another row",
                help=f"use `{code}`",
            )
            yield lead(found, LIKELY, [edit(f"use `{code}`", Replace(tiling.node, code))])


def _disagreements(flow: Flow, value: Value) -> Iterator[tuple[Axis, list[int], Value]]:
    given = [*ops.arrays_in(value)] if not isinstance(value.node, ast.stmt) else []
    merged = [(array, axis) for array in given for axis in layout(flow, array) if axis.parts]
    for (array, axis), (other, theirs) in itertools.permutations(merged, 2):
        is_unlike = _sizes(axis) != _sizes(theirs) and sorted(_sizes(axis)) == sorted(
            _sizes(theirs)
        )
        if array is not other and is_unlike and (_is_tiled(axis) or not _is_tiled(theirs)):
            yield axis, _sizes(theirs), theirs.merged_by or value
    for _, axis in merged if ops.name_of(value) in _RESHAPES else ():
        swapped = _sizes(axis)[::-1]
        is_split = any(tuple(swapped) == pair for pair in itertools.pairwise(value.shape))
        if is_split and _is_tiled(axis) and swapped != _sizes(axis):
            yield axis, swapped, value


def _other_order(merge: Value, axis: Axis) -> str:
    source, name = ops.subject(merge), ops.name_of(merge)
    if source is None or not isinstance(merge.node, ast.Call) or axis.size not in merge.shape:
        return ""
    array, at = tree.atom(source.node), merge.shape.index(axis.size)
    is_tensor = merge.look.kind == "tensor"
    library = tree.text(tree.receiver(merge.node) or merge.node.func)
    if name in JOINS:
        return f"{library}.stack({array}, {at + 1}).flatten({at}, {at + 1})" if is_tensor else ""
    if name not in TILINGS:
        pairs = list(itertools.pairwise(source.shape))
        sizes = _sizes(axis)
        if (sizes[0], sizes[1]) not in pairs or not ops.is_method(merge):
            return ""
        first = pairs.index((sizes[0], sizes[1]))
        swap = f".{'transpose' if is_tensor else 'swapaxes'}({first}, {first + 1})"
        given = ", ".join(map(tree.text, [*merge.node.args, *merge.node.keywords]))
        return f"{array}{swap}.{'reshape' if name == 'view' else name}({given})"
    counts = ops.listed(merge)
    if not counts:
        return ""
    if not repeats_each(merge):
        count = tree.text(counts[at] if len(counts) == len(merge.shape) else counts[-1])
        method = "repeat_interleave({}, dim={})" if is_tensor else "repeat({}, axis={})"
        if source.is_array:
            return f"{array}.{method.format(count, at)}"
        return f"{library}.repeat({array}, {count})"
    each = ", ".join(tree.text(counts[0]) if n == at else "1" for n in range(len(merge.shape)))
    if is_tensor:
        return f"{array}.repeat({each})"
    return f"{'np' if ops.is_method(merge) else library}.tile({array}, [{each}])"
