"""The figures that two executions are compared by: ours on the held-out rows, and the script's."""

from gradsleuth.compare.noise import Both
from gradsleuth.messages.metric_names import HELD_OUT, words_of
from gradsleuth.rerun.comparison import Pair
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.fairness.scored import Side, is_held_out, sides_of, units
from gradsleuth.rerun.figures import OWN, Figure, Measure, as_figure, figures, printed_by
from gradsleuth.rules.flow.graph import descendants
from gradsleuth.rules.flow.scoring.figures import figures_of
from gradsleuth.rules.flow.scoring.shown import shown

_DISTANCES = {"squared": ("mse", "squared error", 2), "absolute": ("mae", "absolute error", 1)}


def measured(pair: Pair, first: Execution | None = None) -> dict[str, Both]:
    """Ours comes first. With `--metric` there is only that. `first` is as for `sides_of`."""
    before, after = pair
    found = _printed(pair, same_loss=False) or _printed(pair, same_loss=True)
    if before.metric is not None and found:
        return found
    is_cut = before.halted or after.halted
    return (({} if is_cut else _on_all_rows(pair, first)) or _as_watched(pair, bool(found))) | found


def is_printed(name: str) -> bool:
    return name.startswith(OWN)


def judges(first: Pair) -> list[str]:
    """The names of those that have a say: the printed figures of the same rows as ours.

    A bare `acc` may be the training's, and a `val_acc` beside a `test_acc` may have been chosen by.
    """
    names, both = list(measured(first)), sides_of(*first)
    if both is None or first[0].metric is not None:
        return names
    if all(map(is_printed, names)):
        return [name for name in names if not _is_the_objective(name.removeprefix(OWN), both[0])]
    side, printed = both[0], printed_by(first[0]) | printed_by(first[0], same_loss=False)
    traced = [f for f in figures_of(side.flow) if not side.derived.isdisjoint(f.shown)]
    own = {
        OWN + name
        for name in printed
        if any(
            words_of(name) <= words_of(f.name) or words_of(f.name) <= words_of(name) for f in traced
        )
    } & set(names)
    trusted = own or {OWN + name for name in printed if printed[name].held_out}
    return [name for name in names if name in trusted or not is_printed(name)]


def _is_the_objective(name: str, side: Side) -> bool:
    """The training's own loss, under whatever name, falls when a change asks less of the model."""
    made = descendants(value.origin for value in side.flow.used_as("loss"))
    values = [value for own, value in shown(side.flow) if words_of(own) == words_of(name)]
    return not made.isdisjoint(values) and not words_of(name) & HELD_OUT


def rows_scored(pair: Pair) -> int:
    """The labels behind the figures; 0 if that is not known."""
    both = sides_of(*pair)
    if both is not None and (scored := both[0].scored) is not None:
        return scored.labels.count if scored.labels else both[0].rows
    shares = (old.scale for old, _ in measured(pair).values() if old.kind == "share")
    return int(next(shares, 0))


def _printed(pair: Pair, same_loss: bool) -> dict[str, Both]:
    if pair[0].metric is not None:
        same_loss = True
    old, new = (printed_by(side, same_loss) for side in pair)
    return {OWN + name: (as_figure(old[name]), as_figure(new[name])) for name in old if name in new}


def _on_all_rows(pair: Pair, first: Execution | None) -> dict[str, Both]:
    both = sides_of(*pair, first)
    old, new = (both[0].scored, both[1].scored) if both else (None, None)
    if not (old and new and old.labels and new.labels):
        return {}
    which = "held-out" if is_held_out(old) else "training"
    if "error" in old.pooled and "error" in new.pooled:
        one = Figure("share", old.pooled["error"][0], old.labels.count)
        other = Figure("share", new.pooled["error"][0], new.labels.count)
        return {f"{which} error rate": (one, other)}
    key, name, power = _DISTANCES.get(old.kind, ("", "", 0))
    if key not in old.pooled or key not in new.pooled:
        return {}
    constant = old.labels.spread**power
    one = Figure("loss", old.pooled[key][0], constant)
    other = Figure("loss", new.pooled[key][0] * units(old, new) ** power, constant)
    return {f"{which} {name}": (one, other)}


def _as_watched(pair: Pair, has_printed: bool) -> dict[str, Both]:
    """The most telling of those that any run has, also a saved one or one that was cut short."""
    old, new = (_ours(side, has_printed) for side in pair)
    return {_plainly(name): (old[name], new[name]) for name in [n for n in old if n in new][:1]}


def _ours(execution: Execution, has_printed: bool) -> dict[str, Figure]:
    found = figures(execution, Measure(same_loss=not has_printed))
    return {name: figure for name, figure in found.items() if not is_printed(name)}


def _plainly(name: str) -> str:
    return name.replace("the validation", "held-out").removeprefix("the ")
