"""Names that the two sides look up in two tables."""

import ast
from collections.abc import Iterator

from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.rules.flow.leads import LIKELY, Lead, lead
from gradsleuth.rules.flow.rows.paths import once_each, sides
from gradsleuth.rules.flow.rows.refitting import in_sorted_order, numbered_anew
from gradsleuth.rules.flow.rows.spelling import variable_of
from gradsleuth.source import tree
from gradsleuth.source.edits import Replace, edit


def other_tables(flow: Flow) -> Iterator[Lead]:
    """Whatever built them: a list that is written out, a loop, or a helper that is called twice."""
    training, held_out = sides(flow)
    ours, theirs = (
        _tables(one.reach - other.reach)
        for one, other in ((training, held_out), (held_out, training))
    )
    for own in (table for table in theirs if table not in ours):
        twin = next((table for table in ours if table.look.kind == own.look.kind), None)
        if twin is None or (own.look.kind == "list" and own.look.digest == twin.look.digest):
            continue
        made, trained = _built(flow, own), _built(flow, twin)
        edits = []
        if made.node is not trained.node and (name := variable_of(trained.node)):
            edits.append(edit(f"look them up in `{name}`", Replace(made.node, name)))
        elif own.look.kind == "list" and own.shape == twin.shape:
            edits.append(in_sorted_order(own, twin))
        if edits:
            yield lead(numbered_anew(flow, made, trained), LIKELY, edits)


def _tables(values: frozenset[Value]) -> list[Value]:
    found = []
    for value in values:
        name, (table, *keys) = tree.called(value.node), value.operands or [value]
        is_lookup = name in ("index", "get") or isinstance(value.node, ast.Subscript)
        if name == "map":
            found += [key.origin for key in keys if key.look.kind == "dict"]
        elif is_lookup and keys and keys[0].look.kind == "text" and value.look.kind == "number":
            found += [table.origin] * (table.look.kind in ("dict", "list"))
    return once_each(found)


def _built(flow: Flow, table: Value) -> Value:
    """The call that gave it back, or else where it was made."""
    calls = (v for call in flow.nodes(ast.Call) for v in flow.at(call) if v.origin is table)
    return max(calls, key=lambda call: call.order, default=table)
