"""`gradsleuth diagnose`"""

import argparse
import os
import shlex
import sys
from functools import partial

from gradsleuth.ask.loop import ask
from gradsleuth.cli.asking import assistant_of
from gradsleuth.cli.confined import executor_for
from gradsleuth.cli.outputs import (
    check_outputs,
    config_from,
    fails,
    reporting_on,
    show_result,
    write_outputs,
)
from gradsleuth.cli.parser import target_of
from gradsleuth.diagnose.late import break_in, diagnose_late
from gradsleuth.diagnose.loop import diagnose
from gradsleuth.judge.config import Config
from gradsleuth.launch.signals import exit_like
from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.phrases import count, figure
from gradsleuth.report.terminal import Terminal
from gradsleuth.store import saved
from gradsleuth.trace.masking import MASK

INTERRUPTED_STATUS = 130


def main(arguments: argparse.Namespace) -> int:
    config, budget = config_from(arguments), arguments.budget
    check_outputs(arguments)
    if arguments.saved is not None and (status := _from_saved(arguments, config)) is not None:
        return status
    assistant = assistant_of(arguments)
    with executor_for(arguments, config) as executor:
        executor.progress.say(
            f"in a shadow directory: train for up to {count(arguments.steps, 'step')}, "
            f"experiment, and re-run with each remedy, all within {figure(budget)} s"
        )
        asking = partial(ask, executor, assistant=assistant) if assistant else None
        result = diagnose(executor, saved.new_folder(), asking)
        write_outputs(result, arguments)
    show_result(result, arguments, Terminal(sys.stderr))
    status = INTERRUPTED_STATUS if executor.interrupted.is_set() else result.status or 0
    if status < 0:
        exit_like(status)
    return status or int(fails(result, config))


def _from_saved(arguments: argparse.Namespace, config: Config) -> int | None:
    """None for a run that broke at no one step, whose command is then diagnosed from its start."""
    terminal = Terminal(sys.stderr)
    with reporting_on(folder := saved.find_run(arguments.saved)):
        manifest, broke = saved.read_manifest(folder), break_in(saved.load_result(folder, config))
    if not (named := target_of(arguments)):
        arguments.target = _command_of(manifest)
        terminal.show([f"gradsleuth: the run's command is {shlex.join(manifest.command)}"])
    if broke is None:
        terminal.show(["gradsleuth: it has no NaN and no spike, so it is diagnosed from its start"])
        return None
    if arguments.ask is not None or arguments.brief is not None:
        raise UsageError("--ask and --brief need a diagnosis from the start: leave out --from")
    with executor_for(arguments, config) as executor:
        result = diagnose_late(executor, folder, broke, named)
        write_outputs(result, arguments)
    show_result(result, arguments, terminal)
    return INTERRUPTED_STATUS if executor.interrupted.is_set() else int(fails(result, config))


def _command_of(manifest: saved.Manifest) -> list[str]:
    instead = "give the command after the run's name"
    if any(MASK in word for word in manifest.command):
        raise UsageError(f"the run's command was saved with its secrets masked: {instead}")
    if os.path.isdir(manifest.root) and not os.path.samefile(manifest.root, os.curdir):
        raise UsageError(f"the run was started in {manifest.root}: go there, or {instead}")
    return list(manifest.command)
