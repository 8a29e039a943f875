"""Turns what the user typed into a command, and its environment."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from gradsleuth.launch.notebook_file import read_cells
from gradsleuth.messages.errors import UsageError
from gradsleuth.trace.plan import FOLDER_VARIABLE

_INJECT = Path(__file__).with_name("inject")


def command_for(target: Sequence[str]) -> list[str]:
    """`script.py ...`, `-m module ...`, or a command on PATH."""
    if not target or list(target) == ["-m"]:
        raise UsageError("name a script, as in `gradsleuth run train.py`")
    name, path = target[0], Path(target[0])
    if name == "-m" or (path.suffix.lower() in (".py", ".pyw") and path.is_file()):
        return [sys.executable, *target]
    if path.suffix.lower() == ".ipynb" and path.is_file():
        return _notebook_command(target)
    if path.suffix.lower() != ".py":
        # An environment need not be activated for its own commands to be found.
        program = shutil.which(name) or shutil.which(name, path=os.path.dirname(sys.executable))
        if program is not None:
            return [program, *target[1:]]
        if path.is_file() or (path / "__main__.py").is_file():
            return [sys.executable, *target]
    if path.is_dir():
        raise UsageError(f"{name} is a folder: name the script inside it")
    kind = "file" if path.suffix or os.sep in name else "file or command"
    raise UsageError(f"cannot run {name}: there is no such {kind}")


def _notebook_command(target: Sequence[str]) -> list[str]:
    if not any(cell.source.strip() for cell in read_cells(Path(target[0]))):
        raise UsageError(f"cannot run {target[0]}: it has no code")
    if find_spec("IPython") is None:
        raise UsageError(f"running {target[0]} needs IPython: pip install 'gradsleuth[notebook]'")
    return [sys.executable, "-P", "-m", "gradsleuth.launch.notebook", *target]


def watched_environment(folder: Path, base: Mapping[str, str]) -> dict[str, str]:
    """An environment in which every Python loads the probe, and writes to this folder."""
    search_path = os.pathsep.join(filter(None, [str(_INJECT), base.get("PYTHONPATH")]))
    return {**base, "PYTHONPATH": search_path, FOLDER_VARIABLE: str(folder.resolve())}
