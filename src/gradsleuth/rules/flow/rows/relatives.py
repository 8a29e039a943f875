"""Rows that belong together and lie on both sides of a split: groups, windows and times."""

import re
from collections.abc import Iterator

from gradsleuth.findings import Finding
from gradsleuth.messages.phrases import percent
from gradsleuth.rules.experiment.results import proven
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY, POSSIBLE, Lead, lead
from gradsleuth.rules.flow.rows.columns import fed_columns, label_names
from gradsleuth.rules.flow.rows.paths import rows_of, sides
from gradsleuth.rules.flow.rows.spelling import holder_before, variable_of
from gradsleuth.rules.flow.rows.splitting import (
    Split,
    by_groups,
    in_blocks,
    is_window,
    random_split,
    shared_rows,
)
from gradsleuth.rules.rule import finding
from gradsleuth.source.edits import edit
from gradsleuth.source.names import spell
from gradsleuth.trace.tables import Declared, Grouping, Windows

# What is measured several times, and of which a model will meet new ones.
_SUBJECT = re.compile(
    r"(?i)patient|subject|speaker|participant|person|donor|animal|specimen|writer|wearer|^groups$"
)
_ID = re.compile(r"(?i)(^|_)(ids?|groups?|users?|sessions?|recordings?|serial)($|_)|[a-z]Id$")
# What a class is made of is rightly on both sides.
_KIND = re.compile(r"(?i)cluster|class|component|mode|topic|kind|type|categor|label|digit|species")
# With no name to go by, fewer groups may be the finer classes behind coarse labels.
MIN_NAMELESS_GROUPS = 20
# Enough for each class to be on both sides, and few enough for their seams not to count.
BLOCKS = 24


def declared(flow: Flow) -> Declared:
    return next(iter(flow.run.all(Declared)), Declared())


def unknown_columns(flow: Flow) -> list[str]:
    """Those that the settings name, and no frame or variable has."""
    names = [name for name in (declared(flow).groups, declared(flow).time) if name]
    values = flow.values if names else []
    known = {name for value in values for name in (*value.look.columns, variable_of(value.node))}
    return [name for name in names if name not in known]


def groups_on_both_sides(flow: Flow) -> Iterator[Lead]:
    if (split := random_split(flow)) is None:
        return
    leads = (_grouped(flow, split, group) for group in reversed(flow.run.all(Grouping)))
    yield from sorted(filter(None, leads), key=lambda one: (-one.finding.likelihood, not one.edits))


def _grouped(flow: Flow, split: Split, group: Grouping) -> Lead | None:
    value, training = flow.value(group.value), sides(flow)[0]
    if value is None or value.order >= split.draw.order or split.rows not in (0, group.rows):
        return None
    held = holder_before([value], split.draw)
    name = group.column or (held[0] if held else variable_of(value.node))
    if group.column and value not in shared_rows(flow):
        return None
    labels = {str(v.origin.made.id) for v in training.labels if len(v.shape) == 1} | label_names(
        flow
    )
    fixes = not labels.isdisjoint(group.fixes)
    is_declared = bool(name) and name == declared(flow).groups
    likelihood = CERTAIN if is_declared else _likelihood(group, name, fixes, bool(held))
    if not likelihood or (not is_declared and _is_given(flow, group, value)):
        return None
    found = _leaks(
        flow,
        split,
        f"rows of the same `{name or 'group'}` are on both sides of the split",
        f"{group.rows:,} rows come from {group.groups:,} groups"
        + (", each of which has one label, so recognising it is enough" if fixes else ""),
        "keep each group on one side, as `GroupShuffleSplit` does",
    )
    if likelihood == CERTAIN:
        found = proven(found, "rows to a group", group.rows / group.groups)
    code = held and (f"{held[0]}[{name!r}]" if group.column else held[0])
    changes = by_groups(flow, split, code) if code else []
    return lead(found, likelihood, [edit(f"keep each `{name}` on one side", *changes)])


def _likelihood(group: Grouping, name: str, fixes: bool, is_at_hand: bool) -> float:
    if fixes and (_SUBJECT.search(name) or _ID.search(name)):
        return LIKELY
    is_unit = group.in_runs and group.groups >= MIN_NAMELESS_GROUPS and not _KIND.search(name)
    return POSSIBLE if is_at_hand and (_SUBJECT.search(name) or (fixes and is_unit)) else 0.0


def _is_given(flow: Flow, group: Grouping, value: Value) -> bool:
    """Whether the model reads it, or is to name it."""
    if group.column:
        return group.column in {*fed_columns(flow), *label_names(flow)}
    columns = (g.column for g in flow.run.all(Grouping) if g.groups == group.groups)
    if not fed_columns(flow).isdisjoint(columns):
        return True
    training, shared = sides(flow)[0], shared_rows(flow)
    # An array that the rows were only made from is not itself dealt out.
    parts = (v for v in training.rows - shared if len(v.shape) == 1 and v.is_array)
    return value in training.rows and any(
        2 * v.look.distinct > group.groups for v in parts if "int" in v.look.dtype
    )


def _leaks(flow: Flow, split: Split, message: str, seen: str, advice: str) -> Finding:
    at = flow.span(split.call, "this deals single rows out at random")
    return finding("warning", message, at, seen=seen, help=advice)


def windows_on_both_sides(flow: Flow) -> Iterator[Lead]:
    if (split := random_split(flow)) is None:
        return
    inputs = sides(flow)[0].inputs
    shared = shared_rows(flow) & inputs
    tables = [w.shared for w in flow.run.all(Windows) if flow.value(w.value) in shared]
    if not tables and (split.rows or not any(map(is_window, inputs))):
        return
    found = _leaks(
        flow,
        split,
        "windows that overlap are split at random",
        f"each window repeats {percent(tables[0]) if tables else 'most'} of the one before it, "
        "so what a held-out window holds was trained on",
        "split the series first, by time or by recording, and take the windows of each part",
    )
    changes = in_blocks(split)
    # Recordings are often stored class by class, where a single cut would part the classes.
    if split.rows and all("float" not in v.look.dtype for v in flow.used_as("labels")):
        blocks = f"{spell(split.call, 'numpy.arange')}({split.rows}) // {split.rows // BLOCKS + 1}"
        changes = by_groups(flow, split, blocks)
    yield lead(found, LIKELY, [edit("keep neighbouring windows on one side", *changes)])


def times_on_both_sides(flow: Flow) -> Iterator[Lead]:
    """Only the user knows whether the model is to forecast."""
    name, split = declared(flow).time, random_split(flow)
    tables = [value for value in shared_rows(flow) if name in value.look.columns]
    if split is not None and tables:
        found = _leaks(
            flow,
            split,
            "the model is trained on rows that are later than those that it is scored on",
            f"the settings say that `{name}` holds the time, and the split takes no notice of it",
            f"sort by `{name}`, and hold out the latest rows",
        )
        rows = split.rows or max(map(rows_of, tables))
        yield lead(proven(found, "rows that are split without regard to time", rows), CERTAIN)
