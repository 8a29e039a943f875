"""Reads and edits the code cells of a Jupyter notebook, however it was saved."""

import difflib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradsleuth.messages.errors import UsageError


@dataclass(frozen=True)
class Cell:
    # From 1, counting text cells too.
    number: int
    source: str
    tags: tuple[str, ...]


def read_cells(path: Path) -> list[Cell]:
    document = _document(path)
    try:
        metadata = document.get("metadata") or {}
        language = (metadata.get("kernelspec") or {}).get("language") or "python"
        if not language.strip().lower().startswith("python"):
            raise UsageError(f"cannot run {path}: its language is {language}, not Python")
        cells = enumerate(_all_cells(document), 1)
        return [_cell(number, cell) for number, cell in cells if cell["cell_type"] == "code"]
    except (AttributeError, KeyError, TypeError):
        raise UsageError(f"cannot run {path}: it is JSON, but not a notebook's cells") from None


def with_cell_edited(data: bytes, number: int, before: str, after: str) -> bytes:
    """A notebook with the edit from `before` to `after`, which are one cell's code as it ran.

    That code has Python in place of the magics, so only the lines that changed are carried over.
    """
    document = _parsed(_decoded(data))
    cell = _all_cells(document)[number - 1]
    lines, old, new = (text.split("\n") for text in (_cell(number, cell).source, before, after))
    edits = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    for kind, start, end, new_start, new_end in reversed(edits):
        if kind != "equal":
            if lines[start:end] != old[start:end]:
                raise UsageError(f"cannot edit cell {number}: the lines are not plain Python")
            lines[start:end] = new[new_start:new_end]
    cell["source"] = "\n".join(lines)
    return json.dumps(document).encode()


def _all_cells(document: Any) -> list[Any]:
    # Format 3 kept the cells in worksheets, and their code under "input".
    return [cell for sheet in document.get("worksheets") or [document] for cell in sheet["cells"]]


def _cell(number: int, cell: dict[str, Any]) -> Cell:
    source = "".join(cell["source"] if "source" in cell else cell["input"])
    tags = (cell.get("metadata") or {}).get("tags") or ()
    return Cell(number, re.sub(r"\r\n?", "\n", source), tuple(tags))


def _decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data))


def _parsed(text: str) -> Any:
    # Old Windows editors end a file with Ctrl-Z.
    return json.loads(text.rstrip("\x1a"), strict=False)


def _document(path: Path) -> Any:
    try:
        data = path.read_bytes()
        return _parsed(text := _decoded(data))
    except OSError as error:
        reason = error.strerror
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        reason = f"line {line} is not UTF-8. Save it as UTF-8"
    except RecursionError:
        reason = "it is nested too deeply to be a notebook"
    except json.JSONDecodeError as error:
        reason = f"it is not valid JSON (line {error.lineno}, column {error.colno}: {error.msg})"
        if text.startswith("version https://git-lfs"):
            reason = "it is a Git LFS pointer. Fetch the notebook with `git lfs pull`"
        elif re.search(r"^<{7} ", text, re.MULTILINE):
            reason = "it holds an unresolved merge conflict"
    raise UsageError(f"cannot run {path}: {reason}")
