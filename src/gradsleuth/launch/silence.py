"""Says why a command showed no training."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from gradsleuth.trace.plan import FAILED, STARTED, TORCH_SEEN


def why_no_training(folder: Path, command: Sequence[str], status: int) -> str:
    if (folder / FAILED).exists():
        reason = (folder / FAILED).read_text(encoding="utf-8", errors="replace")
        return (
            f"The script ran unwatched, because its Python could not load gradsleuth ({reason}). "
            "Install gradsleuth in the environment that you train in."
        )
    if not (folder / STARTED).exists():
        return (
            "The command ran unwatched: no Python that it started loaded gradsleuth. "
            "`python -I`, `-E` and `-S` prevent that, "
            "and so does a launcher that resets PYTHONPATH."
        )
    if status and (problem := _syntax_error(command)):
        return f"Nothing ran, because of a syntax error in {problem}."
    if not (folder / TORCH_SEEN).exists():
        python = (folder / STARTED).read_text(encoding="utf-8", errors="replace")
        if python == sys.executable and find_spec("torch") is None:
            return (
                f"No training was seen: {python} has no torch. "
                "Install gradsleuth in the environment that you train in."
            )
        return "No training was seen: the script did not import torch."
    if status:
        return "No training was seen: the script ended before its first weight update."
    return "No training was seen: the script never updated a weight, so nothing was checked."


def _syntax_error(command: Sequence[str]) -> str:
    script = next((part for part in command[1:] if part.endswith(".py")), None)
    try:
        if script is not None:
            compile(Path(script).read_bytes(), script, "exec", dont_inherit=True)
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        return f"{script}{line}: {error.msg}"
    except (OSError, ValueError):
        pass
    return ""
