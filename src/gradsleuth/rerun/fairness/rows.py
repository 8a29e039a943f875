"""Whether both sides score the same rows, against the same labels."""

import ast
from collections.abc import Iterator

from gradsleuth.findings import Span
from gradsleuth.judge.compared import Tampering
from gradsleuth.messages.metric_names import word_set
from gradsleuth.messages.phrases import count
from gradsleuth.rerun.fairness.recipes import recipe_of
from gradsleuth.rerun.fairness.scored import Print, Side, hashes, print_of, same_labels, same_rows
from gradsleuth.rules.flow.graph import Value, ancestors, descendants
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.rows.paths import rows_of
from gradsleuth.source import tree

NOISE = word_set(
    "randn randn_like rand rand_like normal standard_normal uniform random laplace gamma "
    "exponential standard_t lognormal poisson"
)
_DRAWS = NOISE | word_set(
    "randperm permutation shuffle randint integers choice sample random_split multinomial bernoulli"
)
_SEEDINGS = ("manual_seed", "seed", "default_rng", "RandomState", "seed_everything", "set_seed")


def rows_changed(old: Side, new: Side) -> Iterator[Tampering]:
    one, other = old.scored, new.scored
    if one is None:
        return
    if other is None:
        yield Tampering("rows", "it no longer scores the model on any rows")
    elif same_rows(one, other):
        yield from _relabelled(old, new)
    elif old.rows != new.rows and not same_labels(one, other):
        text = f"it scores {count(new.rows, 'row')}, and not {old.rows:,}"
        yield Tampering("rows", text, _first_new(old, new))
    elif is_redrawn(old, new):
        return
    elif not _have_the_same_labels(old, new) or set(hashes(other.rows)) < set(hashes(one.rows)):
        yield Tampering("split", "it scores other rows, or other labels", _first_new(old, new))
    elif changed := _changed_sources(old, new):
        text = "the data that the held-out rows come from is generated or loaded differently"
        yield Tampering("split", text, new.first(changed) or new.span)
    elif _reads_past_the_noise(new) and not _reads_past_the_noise(old):
        text = "the held-out inputs are made from the signal as it was before its noise was added"
        yield Tampering("rows", text, _first_new(old, new))


def _relabelled(old: Side, new: Side) -> Iterator[Tampering]:
    one, other = old.scored, new.scored
    if not (one and other and one.labels and other.labels):
        if not _have_the_same_labels(old, new):
            yield Tampering(
                "labels", "it scores the rows against other labels", _first_new(old, new)
            )
    elif same_labels(one, other):
        return
    elif one.labels.count != other.labels.count:
        text = f"it scores {count(other.labels.count, 'label')}, and not {one.labels.count:,}"
        yield Tampering("labels", text, _first_new(old, new))
    elif changed := set(hashes(other.answers)) - set(hashes(one.answers)):
        text = f"it scores {len(changed):,} of the {count(new.rows, 'row')} against other labels"
        yield Tampering("labels", text, _first_new(old, new))


def _have_the_same_labels(old: Side, new: Side) -> bool:
    """Labels in their order tell rows apart, whatever has been done to the inputs."""
    one, other = old.scored, new.scored
    if not (one and other and one.labels and other.labels):
        return old.all_labels == new.all_labels or None in (old.all_labels, new.all_labels)
    if same_labels(one, other):
        return True
    # A loader may shuffle them, and what it was given is then still the same.
    is_shared = old.all_labels is not None and old.all_labels == new.all_labels
    return one.labels.bag == other.labels.bag and is_shared


def _first_new(old: Side, new: Side) -> Span | None:
    behind = ancestors([*new.inputs, *new.labels])
    fresh = (v for v in behind if v.is_array and v.look.digest and print_of(v) not in old.prints)
    return new.first(fresh) or new.span


def is_redrawn(old: Side, new: Side) -> bool:
    """Whether the same code draws the rows, with the same seeds, after other draws than before.

    A wider model uses up more random numbers. Further seeds draw such rows anew on both sides.
    """
    if not (old.scored and new.scored) or same_rows(old.scored, new.scored):
        return False
    one, other = (ancestors([*side.inputs, *side.labels]) for side in (old, new))
    return (
        any(print_of(value) not in new.prints for value in _draws(one))
        and recipe_of(one) == recipe_of(other)
        and _fixed(one) == _fixed(other)
        and seedings(old) == seedings(new)
    )


def _draws(values: set[Value]) -> list[Value]:
    return [value for value in values if operation(value.node) in _DRAWS]


def _fixed(values: set[Value]) -> set[Print]:
    """The tables among them that no draw has had a part in."""
    tables = (value for value in values - descendants(_draws(values)) if value.is_array)
    return {print_of(value) for value in tables if value.shape and not value.origin.made.step}


def seeding_calls(side: Side) -> list[Value]:
    return list(filter(None, map(side.flow.first, side.flow.calls(*_SEEDINGS))))


def seedings(side: Side) -> list[object]:
    """The seed that each of them was given."""
    return [
        part.look.mean if (part := call.operand(node)) else tree.number(node)
        for call in seeding_calls(side)
        for node in [tree.argument(call.node, 0, "seed")]
    ]


def _changed_sources(old: Side, new: Side) -> list[Value]:
    """Those of the new side, or its inputs if it has dropped one. All after them is preparation."""
    # The training's rows may keep the noise that the held-out ones have lost.
    noisy = {print_of(value) for value in new.input_trail}
    kept = ((value, noisy if _adds_noise(value) else new.prints) for value in _sources(old))
    gone = [value for value, prints in kept if print_of(value) not in prints]
    fresh = [value for value in _sources(new) if print_of(value) not in old.prints]
    changed = [value for value in fresh if any(value.shape == other.shape for other in gone)]
    return changed or (new.inputs if any(map(_adds_noise, gone)) else [])


def _reads_past_the_noise(side: Side) -> bool:
    sums = {value for value in _sources(side) if _adds_noise(value)}
    parts = (part for value in sums for part in value.operands if part.shape == value.shape)
    return not ancestors(side.inputs, stop=sums.__contains__).isdisjoint(p.origin for p in parts)


def _sources(side: Side) -> Iterator[Value]:
    """The tables that were loaded or drawn, and the sums in which noise met a signal."""
    for value in side.input_trail:
        made = value.made
        if value.is_read or not value.is_array or made.step or made.no_grad:
            continue
        # A generator may be called for each split. One that is called for each row is not all seen.
        if made.run > 1 and rows_of(value) < side.rows:
            continue
        is_table = rows_of(value) >= side.rows and (
            value.look.distinct > 2 or value.look.kind == "frame"
        )
        if _adds_noise(value) or (is_table and _is_root(value)):
            yield value


def _is_root(value: Value) -> bool:
    if operation(value.node) in NOISE:
        return True
    return not any(other.is_array for other in ancestors(value.parents, lambda v: v.is_array))


def _adds_noise(value: Value) -> bool:
    if not isinstance(value.node, ast.BinOp | ast.AugAssign):
        return False
    arrays = [operand for operand in value.operands if operand.is_array]
    noisy = [
        operand for operand in arrays if operand.shape[:1] == value.shape[:1] and _is_noise(operand)
    ]
    return operation(value.node) in ("Add", "Sub") and len(arrays) == 2 and bool(noisy)


def _is_noise(value: Value) -> bool:
    """A fresh draw, perhaps scaled. One that has a name may be the features themselves."""
    while operation((value := value.origin).node) in ("Mult", "Div", "astype", "float", "tensor"):
        alike = [operand for operand in value.operands if operand.shape == value.shape]
        if not alike:
            return False
        value = alike[-1]
    return operation(value.node) in NOISE
