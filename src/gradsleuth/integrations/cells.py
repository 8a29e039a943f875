"""Names a running notebook's cells as the user sees them, where the kernel makes up file names."""

import functools
import linecache
import re
import sys
from typing import Any

from msgspec.structs import replace

from gradsleuth.launch.cell_code import lines_above
from gradsleuth.trace.base import Record
from gradsleuth.trace.cells import split_cell
from gradsleuth.trace.process import Site, SourceFile

_NUMBERED = re.compile(r"<ipython-input-(\d+)-")


def running_shell() -> Any:
    """IPython's shell, or None. This never imports IPython."""
    module = sys.modules.get("IPython")
    return module.get_ipython() if module else None


def typed_cells(shell: Any) -> list[str]:
    """What was typed into each cell, by the number in its `In[ ]`."""
    return list(shell.history_manager.input_hist_raw) if shell.history_manager else [""]


class CellNames:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._origin = functools.cache(self._find_origin)

    def rename(self, record: Record) -> Record:
        if isinstance(record, SourceFile):
            name, shift = self._origin(record.path)
            return SourceFile(name, "\n" * shift + record.text)
        if isinstance(record, Site):
            name, shift = self._origin(record.file)
            end_line = record.end_line and record.end_line + shift
            return replace(record, file=name, line=record.line + shift, end_line=end_line)
        return record

    def _find_origin(self, file: str) -> tuple[str, int]:
        """A file's name, and how many of the cell's lines IPython dropped from its top."""
        number = getattr(self._shell.compile, "_filename_map", {}).get(file)
        if match := _NUMBERED.match(file):
            number = int(match[1])
        if number is None or split_cell(file)[1] is not None:
            return file, 0
        code = "".join(linecache.getlines(file))
        cells = dict(enumerate(typed_cells(self._shell)))
        # The body of a magic such as `%%capture` may be numbered as the cell after its own.
        holder = next((n for n in (number, number - 1) if code.strip() in cells.get(n, "")), None)
        cell = cells.get(holder or number, "")
        above = lines_above(code if holder else cell, cell)
        return f"Cell In[{holder or number}]", max(above - lines_above(code, code), 0)
