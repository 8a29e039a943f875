"""A patch as text to read."""

import difflib

from gradsleuth.findings import COMMAND_LINE
from gradsleuth.report.text import shown_path
from gradsleuth.source.files import lines_of
from gradsleuth.source.patch import Patch

CONTEXT_LINES = 1


def diff_text(patch: Patch, root: str) -> str:
    lines: list[str] = []
    for path, text in patch.texts.items():
        name, before = shown_path(path, root), patch.before.get(path, "")
        old, new = lines_of(before), lines_of(text)
        lines += difflib.unified_diff(old, new, name, name, n=CONTEXT_LINES, lineterm="")
    for old_word, new_word in patch.words.values():
        lines += difflib.unified_diff(
            [old_word], [new_word], COMMAND_LINE, COMMAND_LINE, lineterm=""
        )
    return "".join(f"{line}\n" for line in lines)
