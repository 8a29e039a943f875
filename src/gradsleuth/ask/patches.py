"""From a proposed diff to a patch of the user's own files, and what can be said of it unrun."""

import ast
import difflib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from gradsleuth.ask.hunks import Piece, Unusable, applied, pieces_of
from gradsleuth.findings import Span
from gradsleuth.judge.apply import code_of
from gradsleuth.judge.result import Result
from gradsleuth.report.text import shown_path
from gradsleuth.sandbox.mirror import is_within
from gradsleuth.source.files import lines_of, read_text
from gradsleuth.source.patch import Patch
from gradsleuth.trace.cells import split_cell
from gradsleuth.trace.masking import MASK

DESCRIPTION = "make the suggested change"
# Placing a change takes time in proportion to this, and no small repair comes near it.
MAX_DIFF_LINES = 400
# A whole number up to this is more likely an axis, an index or an offset than a setting.
MAX_AXIS = 3
_OURS = "gradsleuth"
_EDITABLE = (".py", ".yaml", ".yml", ".toml")
_NUMBER = re.compile(r"(?<![\w.])(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?")
_SAYS_LITTLE = re.compile(r"\s*(#|$|import |from \S+ import )")


def known_texts(result: Result) -> dict[str, str]:
    """The files that the run is known to have used. A config file has its secrets masked."""
    if (run := result.main_run) is None:
        return {}
    code = code_of(run)
    configs = {file.path: file.text for file in code.settings.files}
    return {**configs, **{file.path: file.text for file in code.settings.modules}, **code.texts}


def patch_of(diff: str, result: Result, edited: Mapping[str, str] | None = None) -> Patch:
    """`edited` holds texts that stand in for files."""
    return patch_in(diff, result.root, known_texts(result), edited)


def patch_in(
    diff: str,
    root: str,
    known: Mapping[str, str] | None = None,
    edited: Mapping[str, str] | None = None,
) -> Patch:
    if diff.count("\n") > MAX_DIFF_LINES:
        raise Unusable(f"it has more than {MAX_DIFF_LINES} lines")
    known, by_file = known or {}, defaultdict[str, list[Piece]](list)

    def text_of(path: str) -> str:
        text = known.get(path) if split_cell(path)[1] is not None else read_text(path)
        if (text := (edited or {}).get(path, text)) is None:
            raise Unusable(f"{shown_path(path, root)} cannot be read as text")
        return text

    for piece in pieces_of(diff):
        paths = _paths(piece.file, known, root)
        fitting = [path for path in paths if len(paths) == 1 or _fits(piece, text_of(path))]
        if len(fitting) != 1:
            raise Unusable("it does not say which file it is for")
        by_file[fitting[0]].append(piece)
    before, texts = {path: text_of(path) for path in by_file}, {}
    for path, pieces in by_file.items():
        text = "\n".join(applied(pieces, lines_of(before[path]))) + "\n"
        if text.count(MASK) > before[path].count(MASK):
            raise Unusable("it rewrites a line that holds a secret")
        if text.lower().count(_OURS) > before[path].lower().count(_OURS):
            raise Unusable("it names gradsleuth, and could switch off the checks that judge it")
        if _meaning(path, text) != _meaning(path, before[path]):
            texts[path] = text
    return Patch(DESCRIPTION, texts, {path: before[path] for path in texts})


def _paths(name: str, known: Mapping[str, str], root: str) -> list[str]:
    """The files that a name may mean. With no name, that is all that ran."""
    if not name:
        return list(known)
    name, root = name.replace("\\", "/"), root or os.getcwd()
    if "\0" in name:
        raise Unusable("the name of its file is no path")
    names = [name, name[2:]] if name.startswith(("a/", "b/")) else [name]
    paths = [os.path.normpath(os.path.join(root, one)) for one in names]
    if not all(is_within(os.path.realpath(path), os.path.realpath(root)) for path in paths):
        raise Unusable(f"{names[-1]} is outside the project")
    for path in paths:
        is_hidden = any(part[0] == "." for part in PurePath(os.path.relpath(path, root)).parts)
        if path in known or (path.endswith(_EDITABLE) and os.path.isfile(path) and not is_hidden):
            return [path]
    if alike := [path for path in known if path.endswith(os.sep + os.path.normpath(names[-1]))]:
        return alike
    raise Unusable(f"{names[-1]} is no source or config file of the project")


def _fits(piece: Piece, text: str) -> bool:
    try:
        return bool(applied([piece], lines_of(text)))
    except Unusable:
        return False


def _meaning(path: str, text: str) -> str:
    """The same for two texts that differ only in comments and layout."""
    if not path.endswith(".py"):
        return text.rstrip()
    try:
        return ast.dump(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Unusable(f"it leaves no valid Python ({getattr(error, 'msg', 'too deep')})") from None


def _changes(patch: Patch) -> Iterator[tuple[str, list[str], range, Sequence[str]]]:
    """The file, its old lines, those of them that go, and those that come."""
    for path, text in patch.texts.items():
        old, new = lines_of(patch.before[path]), lines_of(text)
        matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
        for kind, i, j, k, m in matcher.get_opcodes():
            if kind != "equal":
                yield path, old, range(i, j), new[k:m]


def spans_of(patch: Patch) -> tuple[Span, ...]:
    """The lines that it changes, then those after which it inserts, and imports last."""
    ranked = []
    for path, old, gone, added in _changes(patch):
        changed = [at for at in gone if not _SAYS_LITTLE.match(old[at])]
        above = (at for at in reversed(range(gone.start)) if old[at].strip()[:1] not in "#")
        line = changed[0] if changed else next(above, 0)
        is_slight = not changed and all(map(_SAYS_LITTLE.match, added))
        ranked.append(((is_slight, not changed), Span(path, line + 1)))
    return tuple(span for _, span in sorted(ranked, key=lambda pair: pair[0]))


def changes_a_setting(patch: Patch) -> bool:
    """Whether it puts one number for another, as for a rate, a width or a count of epochs."""
    for _, old, gone, added in _changes(patch):
        was, now = _numbers([old[at] for at in gone]), _numbers(added)
        swapped = [*(was - now), *(now - was)] if was - now and now - was else []
        if any(number > MAX_AXIS or not number.is_integer() for number in swapped):
            return True
    return False


def _numbers(lines: Sequence[str]) -> Counter[float]:
    found = (text for line in lines for text in _NUMBER.findall(line.partition("#")[0]))
    return Counter(float(text.replace("_", "")) for text in found)
