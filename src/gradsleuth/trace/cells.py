"""How a notebook's cell is named where a file's path would stand."""

import re

_CELL = re.compile(r"(.*):cell (\d+)", re.DOTALL)


def cell_file(notebook: str, number: int) -> str:
    """Cells count from 1, and text cells count too."""
    return f"{notebook}:cell {number}"


def split_cell(file: str) -> tuple[str, int | None]:
    """The file on disk, and the cell within it if it is a notebook."""
    match = _CELL.fullmatch(file)
    return (match[1], int(match[2])) if match else (file, None)
