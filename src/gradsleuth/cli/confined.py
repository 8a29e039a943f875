"""What the commands that execute a script in a shadow have in common."""

import argparse
import sys

from gradsleuth.cli.parser import target_of
from gradsleuth.config import Config
from gradsleuth.errors import UsageError
from gradsleuth.rerun.execution import Executor
from gradsleuth.rerun.progress import Progress
from gradsleuth.sandbox.confine import why_unconfined


def executor_for(arguments: argparse.Namespace, config: Config) -> Executor:
    """Where the system cannot confine the script, this asks first."""
    reason = why_unconfined()
    executor = Executor(
        target_of(arguments),
        config,
        steps=arguments.steps,
        budget=arguments.budget,
        confined=reason is None,
        progress=Progress(sys.stderr),
    )
    if reason is not None and not arguments.allow_unconfined:
        _ask(
            f"the script cannot be confined here: {reason}. It would run in a shadow directory "
            "with Python's writes redirected, but native code and subprocesses could still change "
            "your files and use the network."
        )
    return executor


def _ask(warning: str) -> None:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise UsageError(f"{warning} Pass --allow-unconfined to go on.")
    print(f"gradsleuth: {warning}\nGo on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("nothing was run")
