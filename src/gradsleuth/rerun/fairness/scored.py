"""The evaluation by which an execution is judged, and its counterpart in another."""

import array
import ast
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from gradsleuth.analysis.run import Run
from gradsleuth.findings import Span
from gradsleuth.judge.apply import code_of
from gradsleuth.rerun.execution import Execution
from gradsleuth.rules.flow.graph import Flow, Value, descendants, flow_of, in_order
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.rows.paths import rows_of, sides, trail
from gradsleuth.rules.flow.scoring.figures import held_out_outputs
from gradsleuth.trace.audit import Scored
from gradsleuth.trace.measures import TRAINED_SHARE

# Rounding to float32 moves a projection of the labels far less, and one changed label more.
SAME_PATTERN = 2e-4
# The shape and the digest of a value, by which it is known in another execution.
Print = tuple[int, int]
_COMPARISONS = ("Sub", "Eq", "NotEq", "eq", "ne", "sub")


def hashes(data: bytes) -> list[int]:
    return array.array("q", data).tolist()


def row_count(scored: Scored) -> int:
    return len(scored.rows) // 8


def print_of(value: Value) -> Print:
    return math.prod(value.shape), value.look.digest


def same_rows(one: Scored, other: Scored) -> bool:
    """As the model is given them, in any order."""
    return one.rows == other.rows or sorted(hashes(one.rows)) == sorted(hashes(other.rows))


def same_labels(one: Scored, other: Scored) -> bool:
    """In the same order, though perhaps in other units."""
    old, new = one.labels, other.labels
    if old is None or new is None or old.count != new.count:
        return False
    close = all(abs(a - b) < SAME_PATTERN for a, b in zip(old.pattern, new.pattern, strict=True))
    return old.order == new.order or (close and old.spread > 0)


def units(one: Scored, other: Scored) -> float:
    """The factor that brings a distance from the other's labels into the units of the first's."""
    old, new = one.labels, other.labels
    return old.spread / new.spread if old and new and new.spread and same_labels(one, other) else 1


def is_held_out(scored: Scored) -> bool:
    return scored.trained < TRAINED_SHARE * row_count(scored)


def counterpart(scored: Scored, run: Run) -> Scored | None:
    """The evaluation of another run that is most like this one, and of those the latest."""

    def likeness(other: Scored) -> tuple[bool, ...]:
        is_same, is_labelled = same_rows(scored, other), bool(other.labels) == bool(scored.labels)
        is_as_large = row_count(other) == row_count(scored)
        agrees = same_labels(scored, other) or (is_same and is_labelled)
        return agrees, is_same, is_labelled, is_as_large, is_same or is_held_out(other)

    return max(reversed(run.all(Scored)), key=likeness, default=None)


@dataclass(eq=False)
class Side:
    execution: Execution
    run: Run
    scored: Scored | None = None

    @cached_property
    def flow(self) -> Flow:
        return flow_of(self.run, code_of(self.run))

    @property
    def rows(self) -> int:
        return row_count(self.scored) if self.scored else 0

    @property
    def span(self) -> Span | None:
        return self.flow.code.at(self.scored.site) if self.scored else None

    def values(self, ids: Iterable[int]) -> list[Value]:
        return [value for id in ids if (value := self.flow.value(id))]

    @cached_property
    def alike(self) -> list[Scored]:
        """The evaluations of its rows, from every line."""
        own = self.scored
        return [other for other in self.run.all(Scored) if own and same_rows(own, other)]

    @cached_property
    def inputs(self) -> list[Value]:
        return self.values(id for scored in self.alike for id in scored.input_ids)

    @cached_property
    def labels(self) -> list[Value]:
        """Where the probe did not see them, they are what the outputs were held against."""
        if seen := self.values(id for scored in self.alike for id in scored.label_ids):
            return seen
        derived = self.derived
        return [
            operand
            for value in in_order(derived)
            if operation(value.node) in _COMPARISONS or not value.shape
            for operand in value.operands
            if operand.is_array and operand.shape and operand not in derived
            if any(o in derived and o.shape[:1] == operand.shape[:1] for o in value.operands)
        ]

    @cached_property
    def all_labels(self) -> Print | None:
        """The last value that held all of them, before any loader cut them into batches."""
        widths = {math.prod(value.shape[1:]) for value in self.labels}
        whole = (v for v in trail(self.labels) if v.is_array and rows_of(v) == self.rows)
        found = in_order(v for v in whole if v.look.digest and math.prod(v.shape[1:]) in widths)
        return print_of(found[-1]) if found else None

    def outputs_of(self, scored: Scored) -> set[Value]:
        """A layer of torch's gives its output before any traced line has seen it."""
        given = {value.origin for value in self.values(scored.input_ids)}
        calls = (call for call in self.all_outputs if any(o.origin in given for o in call.operands))
        return {*self.values(scored.output_ids), *calls}

    @cached_property
    def all_outputs(self) -> set[Value]:
        ids = (id for scored in self.run.all(Scored) for id in scored.output_ids)
        return held_out_outputs(self.flow) | set(self.values(ids))

    @cached_property
    def derived(self) -> set[Value]:
        """All that is made of the outputs for its rows."""
        outputs = {value for scored in self.alike for value in self.outputs_of(scored)}
        # The pass that was scored may have come too late in a long loop to be traced.
        return descendants(outputs or self.all_outputs, self.flow.behind_loss.__contains__)

    @cached_property
    def input_trail(self) -> frozenset[Value]:
        """Under a framework the trail of a batch ends at once, and the loader's must serve."""
        own = trail(self.inputs)
        is_cut = not any(value.made.step == 0 and not value.made.no_grad for value in own)
        return own | sides(self.flow)[1].inputs if is_cut else own

    @cached_property
    def prints(self) -> set[Print]:
        return {print_of(value) for value in self.flow.values if value.look.digest}

    @cached_property
    def expressions(self) -> set[str]:
        """Those that were executed."""
        return set(map(ast.dump, self.flow.nodes(ast.expr)))

    def first(self, values: Iterable[Value]) -> Span | None:
        made = in_order(value for value in values if not value.is_read)
        return self.flow.span(made[0].node) if made else None


def sides_of(
    before: Execution, after: Execution, first: Execution | None = None
) -> tuple[Side, Side] | None:
    """None unless both trained. For a further seed, the `first` execution says which rows count."""
    one, other = before.result.main_run, after.result.main_run
    known = (first or before).result.main_run
    if one is None or other is None or known is None:
        return None
    scored = next(reversed(tests_of(Side(first or before, known))), None)
    scored = counterpart(scored, one) if scored and known is not one else scored
    return Side(before, one, scored), Side(after, other, scored and counterpart(scored, other))


def tests_of(side: Side) -> list[Scored]:
    """The late evaluations of rows that were held out, or else of any. The last is the test."""
    late = [scored for scored in side.run.all(Scored) if 2 * scored.step >= side.run.steps]
    labelled = [scored for scored in late if scored.labels]
    found = list(filter(is_held_out, labelled))
    if len(found) > 1:
        found = [scored for scored in found if not _is_trained_on(side, scored)] or found
    if not found:
        last = (scored for scored in late if scored.step == side.run.steps)
        found = [scored for scored in last if is_held_out(scored) and _is_of_data(side, scored)]
    return found or labelled[-1:]


def _is_trained_on(side: Side, scored: Scored) -> bool:
    """Augmentation hides the training's rows from their hashes, and leaves them their labels."""
    own = Side(side.execution, side.run, scored).all_labels
    return own in {print_of(value) for value in sides(side.flow)[0].labels if value.is_array}


def _is_of_data(side: Side, scored: Scored) -> bool:
    """What a policy or a sampler is given comes of its own outputs, and is no fixed set of rows."""
    inputs = side.values(scored.input_ids)
    return bool(inputs) and descendants(side.all_outputs).isdisjoint(inputs)
