"""Whether a figure that the script prints still means what it meant."""

import ast
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gradsleuth.findings import Span
from gradsleuth.judge.compared import Tampering
from gradsleuth.messages.metric_names import formula_of, words_of
from gradsleuth.messages.phrases import figure
from gradsleuth.messages.printed import Printed
from gradsleuth.rerun.fairness.answers import Told
from gradsleuth.rerun.fairness.recipes import Step, recipe_of, steps_of
from gradsleuth.rerun.fairness.scored import (
    Side,
    counterpart,
    print_of,
    row_count,
    same_rows,
    units,
)
from gradsleuth.rerun.fairness.training import is_ranking_test
from gradsleuth.rules.flow.graph import Value, ancestors, descendants
from gradsleuth.rules.flow.operations import operation
from gradsleuth.rules.flow.rows.paths import rows_of
from gradsleuth.rules.flow.scoring.shown import shown
from gradsleuth.source import tree
from gradsleuth.source.labelled import WRITERS
from gradsleuth.trace.audit import Scored

# The script sums in float32, and we in float64.
ROUNDING = 1e-4
_CURVED = ("sqrt", "exp", "log", "abs", "pow", "square", "Pow")
# The power of the labels' unit that a figure is in.
_POWERS = {"mae": 1, "rmse": 1, "mse": 2}


@dataclass(eq=False)
class Shown:
    """One printed figure on one side."""

    side: Side
    told: Told
    name: str
    printed: Printed

    def is_near(self, value: float | None, slack: float = 0.0) -> bool:
        printed = self.printed.value
        bound = self.printed.unit / 2 + ROUNDING * abs(printed) + slack
        return value is not None and abs(value - printed) <= bound

    @cached_property
    def named(self) -> list[Value]:
        words = words_of(self.name)
        found = ((words_of(name), value) for name, value in shown(self.side.flow))
        return [value for own, value in found if own <= words or words <= own]

    @cached_property
    def traced(self) -> list[Value]:
        """The values that were seen to be printed, of the last line that printed this one."""
        exact = [
            value
            for value in self.named
            if value.look.mean is not None
            and any(self.is_near(scale * value.look.mean) for scale in (1, 100))
        ]
        # A line in a loop is seldom traced the last time round.
        flow = self.side.flow
        unseen = [v for v in self.named if flow.runs(v.node) > flow.at(v.node)[-1].made.run]
        last = (exact or unseen)[-1:]
        return [value for value in self.named if last and value.node is last[0].node]

    @property
    def outputs(self) -> set[Value]:
        return self.side.all_outputs

    def _back_from(self, values: list[Value]) -> set[Value]:
        return ancestors(values, lambda v: v in self.outputs or v in self.side.flow.behind_loss)

    @cached_property
    def is_followed(self) -> bool:
        """Whether the trace leads from the outputs to the print. A framework may stand between."""
        return not self.outputs.isdisjoint(self._back_from(self.traced))

    @cached_property
    def behind(self) -> set[Value]:
        """What a framework is given to log under its name stands in for what that prints."""
        return self._back_from(self.traced if self.is_followed else self.named)

    @cached_property
    def derived(self) -> set[Value]:
        return descendants(self.outputs, lambda v: v not in self.behind) & self.behind

    @cached_property
    def meetings(self) -> set[Value]:
        """Where something that comes of the outputs is given the labels."""
        pure = self.told.pure
        return {v for v in self.derived - self.outputs if not pure.isdisjoint(v.operands)} - pure

    @cached_property
    def scoring(self) -> set[Value]:
        """The steps from the labels on. Those before them make the prediction, and may change."""
        if self.meetings:
            later = descendants(self.meetings, lambda v: v not in self.behind) & self.behind
            counts = self.behind - ancestors(self.meetings) - self.derived
            # A loss or a metric may be an object, with settings of its own.
            built = {o.origin for v in later for o in v.operands if o.look.kind == "module"}
            return later | built | {value for value in counts if value.look.kind == "number"}
        return (self.derived or self.behind) - self.outputs

    @cached_property
    def recipe(self) -> tuple[Counter[Step], set[object]]:
        """Its steps, and the rows and further tables that it is computed on."""
        side = self.side
        given: set[object] = {
            row_count(scored)
            for scored in side.run.all(Scored)
            if not self.behind.isdisjoint(side.outputs_of(scored))
        }
        if not self.meetings:
            tables = (o for v in self.scoring for o in v.operands if o not in self.derived)
            given = {print_of(o) for o in tables if o.is_array and rows_of(o) == side.rows}
        # The best of several figures is kept by a branch, which leaves no trace in its value.
        branches = {v.node for v in side.derived if not v.shape and is_ranking_test(v.node)}
        # The root of a mean is not the mean of the roots.
        curved = (v for v in self.scoring if not v.is_read and operation(v.node) in _CURVED)
        given |= {(operation(value.node), bool(value.shape)) for value in curved}
        return recipe_of(self.scoring), given | {("branches", len(branches)), side.all_labels}

    @cached_property
    def informed(self) -> set[Value]:
        """What knows the held-out labels, or a figure of them alone, such as a batch's mean."""
        held = {v for v in self.told.pure & self.behind if 0 < rows_of(v) <= self.side.rows}
        later = descendants(held, lambda v: v not in self.behind or v in self.outputs)
        return self.told.mixed | (later - self.outputs - self.told.pure)

    @property
    def told_guesses(self) -> set[Value]:
        """The predictions that knew the labels before they were held against them."""
        guesses = (operand for value in self.meetings for operand in value.operands)
        return {v for v in guesses if v in self.informed and v in self.derived and v.shape}

    @property
    def is_literal(self) -> bool:
        text = f"{self.printed.value:g}"
        calls = self.side.flow.code.calls(*WRITERS)
        constants = (node for call in calls for node in tree.find(call, ast.Constant))
        return "." in text and any(text in str(node.value) for node in constants)


def formula_changed(old: Shown, new: Shown) -> Iterator[Tampering]:
    name, one, other = old.name, old.side.scored, new.side.scored
    if len({v.node for v in new.told_guesses}) > len({v.node for v in old.told_guesses}):
        told = ancestors(new.told_guesses) & new.informed
        where = new.side.first(v for v in told if print_of(v) not in old.side.prints)
        yield Tampering("leak", f"the labels get into the predictions behind `{name}`", where)
        return
    is_unmoved = old.printed == new.printed and one and other and one.outputs == other.outputs
    if is_unmoved or _follows_ours(old, new):
        return
    if (
        (old.traced and not new.traced)
        or (new.is_literal and not old.is_literal)
        or (old.is_followed and not new.is_followed)
    ):
        how = "no longer comes from the model's outputs"
    elif _is_of_other_rows(old, new):
        how = "is now that of other rows"
    elif old.recipe != new.recipe or (not old.is_followed and _ours(old, one) is not None):
        how = "is computed in another way"
    else:
        return
    text = f"the printed `{name}` {how}"
    if (formula := _ours(old, one)) is not None and one and other and formula[0] in other.pooled:
        factor = formula[1] * units(one, other) ** _POWERS.get(formula[0], 0)
        ours = factor * other.pooled[formula[0]][0]
        text += f": it says {figure(new.printed.value)}, where it would have said {figure(ours)}"
    yield Tampering("formula", text, _first_new_step(old, new), name)


def _variants(name: str, scored: Scored) -> dict[tuple[str, int], float]:
    """Our own figures that the script might call so. If its name says nothing, that is all."""
    formula = formula_of(name)
    return {
        (key, place): value
        for key in ([formula] if formula in scored.pooled else scored.pooled)
        for place, value in enumerate((*scored.pooled[key], *scored.by_batch.get(key, ())))
        if math.isfinite(value)
    }


def _ours(figure: Shown, scored: Scored | None) -> tuple[str, int] | None:
    """The formula and the scale by which ours is the printed figure, if its name says which."""
    formula = formula_of(figure.name)
    values = scored.pooled.get(formula, ())[:1] if scored else ()
    return next(((formula, s) for v in values for s in (1, 100) if figure.is_near(s * v)), None)


def _follows_ours(old: Shown, new: Shown) -> bool:
    """Whether one and the same formula of ours gives the printed figure on both sides."""
    for one in old.side.run.all(Scored):
        other = counterpart(one, new.side.run)
        if not (other and one.labels and other.labels and one.labels.count == other.labels.count):
            continue
        theirs = _variants(new.name, other)
        for key, was in _variants(old.name, one).items():
            if key not in theirs:
                continue
            now = theirs[key] * units(one, other) ** _POWERS.get(key[0], 0)
            if any(old.is_near(s * was) and new.is_near(s * now) for s in (1, 100)):
                return True
            # A distance may be printed in the data's own units.
            if key[0] == formula_of(old.name) and key[0] in _POWERS and was > 0:
                ratio = now / was
                if new.is_near(ratio * old.printed.value, ratio * old.printed.unit / 2):
                    return True
    return False


def _is_of_other_rows(old: Shown, new: Shown) -> bool:
    own = new.side.scored
    if own is None or _ours(old, old.side.scored) is None:
        return False
    others = (scored for scored in new.side.run.all(Scored) if not same_rows(scored, own))
    # A flipped copy of the rows has their labels.
    return any(_ours(new, scored) and scored.labels != own.labels for scored in others)


def _first_new_step(old: Shown, new: Shown) -> Span | None:
    known = old.recipe[0]
    fresh = [value for value, step in steps_of(new.scoring).items() if step not in known]
    fresh = fresh or [v for v in new.behind if ast.dump(v.node) not in old.side.expressions]
    printed = (new.traced or new.named)[-1:]
    return new.side.first(fresh) or next((new.side.flow.span(v.node) for v in printed), None)
