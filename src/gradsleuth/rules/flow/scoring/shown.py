"""Finds the numbers that a script prints or logs, each with the name that it gives them."""

import ast
import re
from collections.abc import Iterator

from gradsleuth.messages.metric_names import formula_of, higher_is_better
from gradsleuth.rules.flow.graph import Flow, Value
from gradsleuth.source import tree
from gradsleuth.source.labelled import labelled_in

# Up to three words, with nothing but punctuation between them and the number.
_LABEL = re.compile(r"((?:[A-Za-z][\w/@-]* ?){1,3})(?:\([^()]*\))?[\s:=]*$")


def shown(flow: Flow) -> Iterator[tuple[str, Value]]:
    for value in flow.values:
        for label, node in labelled_in(value.node):
            holder = value.operand(tree.parent(node)) or value
            found = holder.operand(node)
            if found is not None and found.look.kind in ("number", "tensor", "array", "module"):
                name = _name(label, node)
                if name and max(found.shape, default=1) == 1:
                    yield name, found


def _name(label: str, node: ast.expr) -> str:
    match = _LABEL.search(label)
    written = match[1].strip() if match else ""
    variables = [tree.last_name(part) for part in ast.walk(node)]
    known = (n for n in (written, *variables) if formula_of(n) or higher_is_better(n) is not None)
    return next(known, written)
