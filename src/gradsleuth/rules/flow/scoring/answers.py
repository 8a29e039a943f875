"""Figures that are given their answer, or that come from other rows than their name says."""

import ast
from collections.abc import Iterator

from gradsleuth.messages.metric_names import word_set, words_of
from gradsleuth.rules.flow.graph import Flow, Value, ancestors, descendants
from gradsleuth.rules.flow.leads import CERTAIN, LIKELY
from gradsleuth.rules.flow.operations import is_true, operation
from gradsleuth.rules.flow.scoring.figures import Figure
from gradsleuth.rules.flow.scoring.flaws import Flaw
from gradsleuth.rules.flow.scoring.steps import HANDS_ON, PAIRINGS, inputs
from gradsleuth.source import tree
from gradsleuth.source.edits import Before, Keyword, Replace, edit, set_argument
from gradsleuth.source.names import spell

_RANKS = ("topk", "argmax", "argmin", "argsort", "sort", "max", "min", "argpartition")
# These keep the order within a row, or turn it round.
_MONOTONE = HANDS_ON | word_set("Pow USub abs clamp exp norm pow softmax sqrt sum")
_FORCING = frozenset({"teacher", "forcing", "tf"})
_GENERATED = word_set("bleu cer exact forecast generated rollout rouge seq sequence wer word")
PERFECT = (1, 100)


def own_gallery(figure: Figure) -> Iterator[Flaw]:
    """Every row is ranked against all the rows, its own among them."""
    yield from _own_index(figure)
    for rank in figure.made_by(*_RANKS):
        scores = rank.operands[0]
        if len(scores.shape) != 2 or not scores.shape[0] == scores.shape[1] > 2:
            continue
        pairing = _pairing(scores)
        if pairing is None or _drops_the_first(figure, rank):
            continue
        yield Flaw(
            pairing.node,
            "lets each query find itself",
            "each row meets itself on the diagonal, where nothing can be nearer",
            "mask the diagonal before ranking, or search another set of rows",
            _odds(figure),
            [
                edit("leave each query out of its own gallery", c)
                for c in _masks(rank, scores, pairing)
            ],
            (rank.node, "so it comes first here"),
            misleads_us=True,
        )


def _own_index(figure: Figure) -> Iterator[Flaw]:
    """scikit-learn leaves each row out of its own neighbours only if it is given no queries."""
    for search in figure.made_by("kneighbors"):
        index, queries = search.operands[0], search.operand(tree.argument(search.node, 0, "X"))
        if queries is None or _drops_the_first(figure, search):
            continue
        built = ancestors([index], lambda value: value.is_array)
        fits = (fit for call in figure.flow.calls("fit") for fit in figure.flow.at(call))
        rows = [fit.operands[1] for fit in fits if fit.operands[1:] and fit.operands[0] in built]
        if any(fitted.origin is queries.origin for fitted in rows):
            yield Flaw(
                search.node,
                "lets each query find itself",
                "the queries are the rows that were indexed",
                "call `kneighbors` without queries, which leaves each row out",
                _odds(figure),
                [edit("leave each query out of its own gallery", Replace(queries.node, "None"))],
                misleads_us=True,
            )


def _odds(figure: Figure) -> float:
    is_perfect = all(shown.look.mean in (*PERFECT, None) for shown in figure.shown)
    return CERTAIN if is_perfect and figure.shown[0].look.mean else LIKELY


def _pairing(scores: Value) -> Value | None:
    """The step that sets some rows against themselves, if nothing since has masked anything."""
    value = scores.origin
    while True:
        name, arrays = operation(value.node), [o for o in inputs(value) if len(o.shape) > 1]
        is_pair = name in PAIRINGS and (len(arrays) == 2 or name not in ("Sub", "MatMult"))
        if is_pair and len({_source(array) for array in arrays}) == 1:
            return value
        is_scaled = name in ("Div", "Mult", "Sub", "Add") and len(value.operands) <= 2
        if len(arrays) != 1 or not (name in _MONOTONE or is_scaled) or value.sources:
            return None
        value = arrays[0].origin


def _source(value: Value) -> Value:
    value = value.origin
    turns = HANDS_ON | {"t", "transpose", "normalize"}
    while operation(value.node) in turns and value.operands and not _picks(value):
        value = value.operands[0].origin
    return value


def _picks(value: Value) -> bool:
    whole = value.operands[0]
    sizes = [sorted(n for n in one.shape if n > 1) for one in (value, whole)]
    return len(value.operands) > 1 or sizes[0] != sizes[1] or not whole.is_array


def _drops_the_first(figure: Figure, rank: Value) -> bool:
    rows = next((one.shape[0] for one in rank.operands if one.shape), -1)
    for value in descendants([rank]) & figure.behind:
        index = getattr(value.node, "slice", None)
        last = index.elts[-1] if isinstance(index, ast.Tuple) else None
        last = index if isinstance(index, ast.Slice) else last
        bounds = [last.lower, last.upper] if isinstance(last, ast.Slice) else [last, None]
        if (bounds[0] is not None and tree.number(bounds[0]) != 0) or tree.number(bounds[1]) == -1:
            return True
        others = ancestors(
            [o for o in value.operands if o not in figure.derived], lambda v: not v.is_read
        )
        is_by_place = any(v.look.distinct == rows for v in others)
        name = operation(value.node)
        if name in ("NotEq", "ne") or (name == "Eq" and is_by_place):
            return True
    return False


def _masks(rank: Value, scores: Value, pairing: Value) -> Iterator[Before | Replace]:
    is_distance = "dist" in operation(pairing.node) or operation(pairing.node) == "Sub"
    node = scores.node
    while isinstance(node, ast.UnaryOp):
        node = node.operand
    for sign in ("", "-")[:: 1 if is_distance else -1]:
        far = f'float("{sign}inf")'
        if scores.look.kind != "tensor":
            yield Before(
                rank.node, f"{spell(node, 'numpy.fill_diagonal')}({tree.text(node)}, {far})"
            )
        elif isinstance(node, ast.Name):
            yield Before(rank.node, f"{node.id}.fill_diagonal_({far})")
        else:
            yield Replace(node, f"{tree.atom(node)}.fill_diagonal_({far})")


def teacher_forcing(figure: Figure) -> Iterator[Flaw]:
    """A decoder is fed the true tokens, and its figure is not a loss or a figure by token."""
    flow = figure.flow
    if figure.formula in ("loss", "perplexity") or words_of(figure.name) & {
        "token",
        "forced",
        "tf",
    }:
        return
    outputs = figure.outputs & figure.behind
    calls = {c.node: c for o in outputs for c in (o, *o.children) if isinstance(c.node, ast.Call)}
    for parameter in flow.nodes(ast.arg):
        function = tree.enclosing(parameter, ast.FunctionDef)
        given = [v for v in flow.at(parameter) if v.made.no_grad]
        if not words_of(parameter.arg) & _FORCING or function is None or not given:
            continue
        if not all(value.look.kind == "number" and value.look.mean != 0 for value in given):
            continue
        position = [arg for arg in function.args.args if arg.arg != "self"]
        for node, call in calls.items():
            if call.made.no_grad and call.operands and call.operands[0].look.kind == "module":
                place = position.index(parameter) if parameter in position else None
                passed = tree.argument(node, place, parameter.arg)
                # To force every token on purpose is the usual way to an accuracy by token.
                is_meant = passed is not None and given[0].look.mean == 1
                if is_meant and not words_of(figure.name) & _GENERATED:
                    continue
                change = set_argument(node, passed, parameter.arg, "0")
                yield Flaw(
                    node,
                    "is measured with the true sequence fed to the decoder",
                    f"`{parameter.arg}` is not 0 here",
                    "let the model run on its own predictions, as it will in use",
                    LIKELY,
                    [edit("evaluate without teacher forcing", change)],
                    misleads_us=True,
                )


def unshuffled_labels(figure: Figure) -> Iterator[Flaw]:
    """The labels did not go through the shuffle that the inputs did."""
    flow = figure.flow
    trained = {value.origin for value in flow.used_as("labels")}
    for value in figure.latest.values():
        if (sides := figure.sides(value)) is None:
            continue
        guess, labels = sides
        behind = ancestors([guess], lambda a: a.look.kind == "module")
        loaders = list(filter(_is_loader, behind))
        if len({loader.node for loader in loaders}) != 1 or labels.origin in trained:
            continue
        change = _unshuffling(flow, max(loaders, key=lambda loader: loader.order))
        if change is None or any(map(_is_loader, ancestors([labels]))):
            continue
        if guess.shape[:1] == labels.shape[:1] and operation(value.node) != "Subscript":
            yield Flaw(
                change.node,
                "sets shuffled predictions against labels in their first order",
                "the rows are predicted in a random order",
                "do not shuffle for an evaluation, or take the labels from the same batches",
                LIKELY
                if any(len(s.operands) > 1 for s in figure.made_by("Subscript", "Assign"))
                else CERTAIN,
                [edit("keep the rows in order", change)],
                (labels.node, "these were not shuffled"),
                misleads_us=True,
            )


def _is_loader(value: Value) -> bool:
    return operation(value.node) == "DataLoader"


def _unshuffling(flow: Flow, loader: Value) -> Replace | Keyword | None:
    """None if it does not shuffle. A function may have built it, and the training's too."""
    flag, function = tree.argument(loader.node, 2, "shuffle"), tree.scope(loader.node)
    if flag is None or not is_true(loader, flag):
        return None
    names = [one.arg for one in function.args.args] if isinstance(function, ast.FunctionDef) else []
    if not isinstance(flag, ast.Name) or flag.id not in names:
        return Replace(flag, "False")
    for call in flow.calls(getattr(function, "name", "")):
        if any(result.origin is loader for result in flow.at(call)):
            position = names.index(flag.id) - (names[0] == "self")
            given = tree.argument(call, position, flag.id)
            return set_argument(call, given, flag.id, "False")
    return None
