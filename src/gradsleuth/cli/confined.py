"""What the commands that execute a script in a shadow have in common."""

import argparse
import os
import sys

from gradsleuth.cli.parser import target_of
from gradsleuth.judge.config import Config
from gradsleuth.launch.target import command_for
from gradsleuth.messages.errors import UsageError
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.progress import Progress
from gradsleuth.sandbox.confine import why_unconfined
from gradsleuth.sandbox.daemons import daemon_in

_NETWORK_NOTICES = {
    "downloads": "the script may download; uploads are held back, but only --offline guarantees it",
    "all": "the script may publish, and will do so once for each execution",
}


def executor_for(arguments: argparse.Namespace, config: Config) -> Executor:
    """Where the script cannot be confined, this asks first."""
    target, warnings = target_of(arguments), warnings_for(arguments)
    daemon = daemon_in(command_for(target), os.getcwd(), os.environ)
    if warnings and not arguments.allow_unconfined:
        _ask(" Also, ".join(warnings))
    progress = Progress(sys.stderr)
    if arguments.network in _NETWORK_NOTICES:
        progress.say(_NETWORK_NOTICES[arguments.network])
    return Executor(
        target,
        config,
        steps=arguments.steps,
        budget=arguments.budget,
        confined=why_unconfined() is None,
        progress=progress,
        network=arguments.network,
        may_queue=arguments.allow_unconfined or daemon is not None,
    )


def warnings_for(arguments: argparse.Namespace) -> list[str]:
    """Each way in which the script could get out of its shadow."""
    target, reason = target_of(arguments), why_unconfined()
    daemon = daemon_in(command_for(target), os.getcwd(), os.environ)
    warnings = []
    if daemon is not None:
        warnings.append(
            f"{daemon} hands work to processes that gradsleuth cannot confine. They would change "
            "your files and publish for real, once for each execution. It is safer to start "
            "gradsleuth inside the job, in front of the script."
        )
    if reason is not None:
        warnings.append(
            f"the script cannot be confined here: {reason}. It would run in a shadow directory "
            "with Python's writes redirected, but native code and subprocesses could still change "
            "your files and use the network."
        )
    return warnings


def _has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def agrees(warning: str) -> bool:
    """False where there is nobody to ask."""
    if not _has_terminal():
        return False
    print(f"gradsleuth: {warning}\nGo on? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _ask(warning: str) -> None:
    if not _has_terminal():
        raise UsageError(f"{warning} Pass --allow-unconfined to go on.")
    if not agrees(warning):
        raise UsageError("nothing was run")
