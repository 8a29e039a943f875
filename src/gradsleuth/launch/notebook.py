"""`python -m gradsleuth.launch.notebook FILE`: runs a notebook's cells in this process.

They run in IPython, so magics work. There is no kernel, so output, input, signals and the exit
status are those of a script.
"""

import os
import sys
import tempfile
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.error import UsageError as MagicError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from gradsleuth.launch.cell_code import lines_above, timing, unwrapped
from gradsleuth.launch.notebook_file import Cell, read_cells
from gradsleuth.trace.cells import cell_file
from gradsleuth.trace.plan import FOLDER_VARIABLE

_MACHINERY = ("IPython", "codeop")


class _Compiler(CachingCompiler):
    name = source = ""

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        # `%run` brings in the cells of other notebooks.
        if raw_code.strip() not in self.source:
            return super().get_code_name(raw_code, transformed_code, number)
        return self.name


class _Shell(InteractiveShell):
    compile: _Compiler

    def transform_cell(self, raw_cell: str) -> str:
        code: str = super().transform_cell(raw_cell)
        return "\n" * lines_above(raw_cell, self.compile.source) + code

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        error = exc_tuple[1] if exc_tuple else sys.exception()
        if isinstance(error, MagicError):
            print(f"{self.compile.name}: {error}", file=sys.stderr)
        elif error is not None and not isinstance(error, SystemExit):
            _print_traceback(error)

    def showsyntaxerror(self, *args: Any, **kwargs: Any) -> None:
        self.showtraceback()

    showindentationerror = showsyntaxerror

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        return None, os.environ["MPLBACKEND"]

    def enable_gui(self, gui: str | None = None) -> None:
        pass

    def ask_exit(self) -> None:
        raise SystemExit

    def system(self, cmd: str) -> None:
        sys.stdout.flush()
        self.system_raw(cmd)


def _print_traceback(error: BaseException) -> None:
    """As Python prints it, from the first of the user's frames."""
    from gradsleuth.probe.tracebacks import remove_our_frames

    entry = remove_our_frames(error)
    while entry and entry.tb_frame.f_globals.get("__name__", "").startswith(_MACHINERY):
        entry = entry.tb_next
    traceback.print_exception(type(error), error, entry)


def _run(shell: _Shell, path: Path, cell: Cell) -> BaseException | None:
    shell.compile.source = cell.source
    shell.compile.name = cell_file(str(path), cell.number)
    body, timed = unwrapped(cell.source)
    with timing(timed):
        result = shell.run_cell(body, store_history=True)
    error: BaseException | None = result.error_before_exec or result.error_in_exec
    return error


def main(arguments: Sequence[str]) -> int:
    path = Path(arguments[0]).absolute()
    cells = read_cells(path)
    # As in Jupyter, the notebook's folder is the working directory and can be imported from.
    os.chdir(path.parent)
    sys.path.insert(0, os.getcwd())
    sys.argv = [str(path), *arguments[1:]]
    # `plt.show()` must not wait for someone to close a window.
    os.environ.setdefault("MPLBACKEND", "Agg")
    warnings.filterwarnings("ignore", "To exit: use")
    # A halted process cleans nothing up, so IPython's files go where the run's do.
    with tempfile.TemporaryDirectory(dir=os.environ.get(FOLDER_VARIABLE)) as profile:
        config = Config({"HistoryManager": {"enabled": False}})
        shell = _Shell.instance(config=config, ipython_dir=profile, compiler_class=_Compiler)
        for cell in cells:
            if "skip-execution" in cell.tags:
                continue
            error = _run(shell, path, cell)
            if isinstance(error, SystemExit):
                raise error
            if error is not None and not (
                "raises-exception" in cell.tags and isinstance(error, Exception)
            ):
                # The probe learns how the process ended from where the interpreter would leave it.
                sys.last_value = error
                return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
