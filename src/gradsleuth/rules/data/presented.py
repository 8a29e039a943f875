"""Whether a script presents the figure of an evaluation as a held-out one, by its own words."""

import ast
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from gradsleuth.source import tree
from gradsleuth.source.code import Code

TRAINED, HELD_OUT = "trained", "held out"
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TRAINED = re.compile(r"tr|trn|train(ing|ed|set|loader|data)?")
_HELD_OUT = re.compile(r"(val|valid|test)(set|loader|data)?|validation|dev|h[eo]ld(out)?|unseen")
# `loss_val` is a value, `valid_tokens` a mask and `std_dev` a spread, unless a measure follows.
_UNCLEAR = ("val", "valid", "dev", "hold", "held")
_FIGURE = re.compile(r"out|loss(es)?|acc(uracy|s)?|err(or)?|score|correct|r?mse|mae|f|auc|ppl|bpc")
# A test of the code, or of the fit, is meant to use the training rows.
_OF_THE_CODE = re.compile(r"(?i)overfit|sanity|smoke|memori[sz]|in.sample")


def as_held_out(code: Code, site: int, training_site: int, loader_site: int = 0) -> bool:
    """The outermost call that takes a side decides, first by its result and then by its data.

    So `test(train_loader)` is honest whatever `test` prints, and `val_acc = score(train_loader)`
    is not. Calls that also lead to the training say nothing of this one evaluation.
    """
    for node in _own_calls(code, site, training_site):
        if sides := set(_result_sides(node)) or _sides(_data_names(node)):
            return sides == {HELD_OUT}
    if sides := _sides(_fetched_by(code.node(code.at(site)))):
        return sides == {HELD_OUT}
    built = code.node(code.at(loader_site))
    entry = tree.parent(built)
    keys = zip(entry.keys, entry.values, strict=True) if isinstance(entry, ast.Dict) else ()
    names = [word for key, value in keys if value is built for word in _words_in(key)]
    return _sides(names or [tree.last_name(tree.target(built))]) == {HELD_OUT}


def mistaken_data(code: Code, site: int, training_site: int) -> list[ast.expr]:
    """The names of training data that go into a call whose result is presented as held out."""
    for node in _own_calls(code, site, training_site):
        names = (part for part in _given(node) if isinstance(part, ast.Name | ast.Attribute))
        if found := [name for name in names if _sides([tree.last_name(name)]) == {TRAINED}]:
            return list(found)
    return []


def held_out_twins(name: ast.AST | None) -> Iterator[dict[ast.expr, str]]:
    """Ways to put held-out data in the place of the training data in a name's statement."""
    if not isinstance(name, ast.Name | ast.Attribute):
        return
    line = tree.statement(name)
    parts = tree.find(line.iter if isinstance(line, ast.For) else line, ast.expr)
    given = [p for p in parts if isinstance(p, type(name)) and isinstance(p.ctx, ast.Load)]
    trained = [part for part in given if "train" in tree.last_name(part)]
    known = set(_words_in(tree.file_of(name).tree))
    for side in ("val", "valid", "validation", "dev", "test"):
        if trained and all(tree.last_name(p).replace("train", side) in known for p in trained):
            yield {part: side.join(tree.text(part).rsplit("train", 1)) for part in trained}


def built_for_phases(built: ast.AST | None) -> bool:
    """Whether a comprehension builds it for a training phase, and then for a held-out one."""
    for holder in tree.ancestors(built):
        for loop in getattr(holder, "generators", ()):
            sides = [_sides([word]) for word in _words_in(loop.iter) if word]
            return sides[:2] == [{TRAINED}, {HELD_OUT}]
    return False


def _own_calls(code: Code, site: int, training_site: int) -> list[ast.AST]:
    """The outermost first."""
    shared = set(code.stack(training_site))
    nodes = [code.node(span) for span in code.stack(site) if span not in shared]
    return list(filter(None, reversed(nodes)))


def _sides(texts: Iterable[str], of_figure: bool = False) -> set[str]:
    """The sides that some names or texts mention."""
    sides = set()
    for text in texts:
        words = [word.lower() for word in _WORD.findall(text)]
        if _OF_THE_CODE.search(text) or any(map(_TRAINED.fullmatch, words)):
            sides.add(TRAINED)
        for word, following in pairwise([*words, ""]):
            unclear = of_figure and word in _UNCLEAR and not _FIGURE.fullmatch(following)
            if _HELD_OUT.fullmatch(word) and not unclear:
                sides.add(HELD_OUT)
    return sides


def _words_in(node: ast.AST | None) -> Iterator[str]:
    return map(_word, tree.find(node, ast.expr))


def _word(part: ast.expr) -> str:
    is_text = isinstance(part, ast.Constant) and isinstance(part.value, str)
    return getattr(part, "value", "") if is_text else tree.last_name(part)


def _given(call: ast.AST) -> list[ast.expr]:
    """The parts of what a call is given, and of the loops that give it."""
    given = [*getattr(call, "args", ()), *(k.value for k in getattr(call, "keywords", ()))]
    parts = [part for argument in given for part in tree.find(argument, ast.expr)]
    for holder in tree.ancestors(call):
        for loop in getattr(holder, "generators", [holder]):
            is_loop = isinstance(loop, ast.For | ast.comprehension)
            if is_loop and not set(map(_word, parts)).isdisjoint(
                filter(None, _words_in(loop.target))
            ):
                parts += tree.find(loop.iter, ast.expr)
    return parts


def _data_names(call: ast.AST) -> list[str]:
    return [name for name in map(_word, _given(call)) if name not in _UNCLEAR]


def _fetched_by(call: ast.AST | None) -> list[str]:
    """The words of the statement just before a call that assigns what it is given."""
    names = set(_data_names(call)) if call else set()
    earlier = [
        line
        for line in (tree.block(tree.statement(call)) if call else ())
        if isinstance(line, ast.Assign) and call and tree.end(line) < tree.start(call)
        if not names.isdisjoint(filter(None, _words_in(line.targets[0])))
    ]
    return [w for line in earlier[-1:] for w in _words_in(line.value) if w not in _UNCLEAR]


def _result_sides(call: ast.AST) -> Iterator[str]:
    """Follow a call's result through its function, to each name or text that takes a side."""
    carried: set[str] = set()
    scope = tree.scope(call)
    for line in tree.find(scope, ast.stmt):
        if hasattr(line, "body") or tree.end(line) < tree.start(call):
            continue
        if tree.scope(line) is not scope:
            continue
        parts = tree.find(line, ast.expr)
        reads = [p for p in parts if isinstance(getattr(p, "ctx", None), ast.Load)]
        uses = [call] * (call in parts) + [p for p in reads if ast.unparse(p) in carried]
        targets = _targets(line, uses)
        stores = {ast.unparse(target) for target in targets}
        if not uses:
            carried -= stores if isinstance(line, ast.Assign) else set()
            continue
        # `out[val_mask]` is a part of the output, and that part may well be held out.
        picks = (pick.slice for pick in map(tree.parent, uses) if isinstance(pick, ast.Subscript))
        if _sides(word for pick in picks for word in _words_in(pick)):
            yield TRAINED
        named = _sides((word for target in targets for word in _words_in(target)), of_figure=True)
        if sides := named or {side for use in uses for side in _caption(line, use)}:
            yield from sides
        else:
            carried |= stores


def _targets(line: ast.stmt, uses: list[ast.AST]) -> list[ast.expr]:
    """Where a statement keeps what it computes."""
    value = getattr(line, "value", None)
    if tree.called(value) in ("append", "extend", "update") and isinstance(line, ast.Expr):
        return list(filter(None, [tree.receiver(value)]))
    stores = [tree.target(part) for part in uses or tree.find(value, ast.expr)]
    stores += [line.target] if isinstance(line, ast.AugAssign) else []
    return [part for store in filter(None, stores) for part in getattr(store, "elts", [store])]


def _caption(line: ast.stmt, use: ast.AST) -> set[str]:
    """The sides of the text that stands before a value: as printed, logged or used as a key."""
    texts = [part for part in tree.find(line, ast.Constant) if isinstance(part.value, str)]
    worded = [str(t.value) for t in texts if _precedes(t, use) and _WORD.search(str(t.value))]
    return _sides(worded[-1:])


def _precedes(text: ast.AST, use: ast.AST) -> bool:
    """Before Python 3.12 the parts of an f-string have no places of their own."""
    whole = tree.parent(text)
    if isinstance(whole, ast.JoinedStr) and tree.holds(whole, use):
        own = next(index for index, part in enumerate(whole.values) if tree.holds(part, use))
        return text in whole.values[:own]
    is_format = isinstance(tree.parent(whole), ast.FormattedValue)
    return not is_format and tree.end(text) <= tree.start(use)
