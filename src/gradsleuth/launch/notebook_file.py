"""Reads the code cells of a Jupyter notebook, however it was saved."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradsleuth.errors import UsageError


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
        if not language.lower().startswith("python"):
            raise UsageError(f"cannot run {path}: its language is {language}, not Python")
        # Format 3 kept the cells in worksheets, and their code under "input".
        sheets = document.get("worksheets") or [document]
        cells = [cell for sheet in sheets for cell in sheet["cells"]]
        return [_cell(n, cell) for n, cell in enumerate(cells, 1) if cell["cell_type"] == "code"]
    except (AttributeError, KeyError, TypeError):
        raise UsageError(f"cannot run {path}: it is JSON, but not a notebook's cells") from None


def _cell(number: int, cell: dict[str, Any]) -> Cell:
    source = "".join(cell["source"] if "source" in cell else cell["input"])
    tags = (cell.get("metadata") or {}).get("tags") or ()
    return Cell(number, re.sub(r"\r\n?", "\n", source), tuple(tags))


def _document(path: Path) -> Any:
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        # Old Windows editors end a file with Ctrl-Z.
        return json.loads(text.rstrip("\x1a"), strict=False)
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
