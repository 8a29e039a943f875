"""`gradsleuth compare`"""

import argparse
import contextlib
import os
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from gradsleuth.cli.confined import executor_for
from gradsleuth.cli.diagnose import INTERRUPTED_STATUS
from gradsleuth.cli.outputs import check_outputs, config_from, reporting_on, write_outputs
from gradsleuth.cli.parser import target_of
from gradsleuth.compare.loop import Request, compare, compare_saved
from gradsleuth.judge.compared import Compared
from gradsleuth.judge.config import Config
from gradsleuth.judge.result import Result
from gradsleuth.launch.target import command_for
from gradsleuth.messages.errors import UsageError
from gradsleuth.report.terminal import Terminal
from gradsleuth.rerun.execution import Change, Execution
from gradsleuth.rerun.versions import commits_since, edits_of_diff, edits_of_revision
from gradsleuth.store import saved

WORSE_STATUS, NOT_COMPARABLE_STATUS = 1, 2


def main(arguments: argparse.Namespace) -> int:
    config, interrupted = replace(config_from(arguments), fail_on=None), False
    check_outputs(arguments)
    if arguments.runs:
        result = _of_saved_runs(arguments, config)
        write_outputs(result, arguments)
    else:
        request = _request(arguments)
        with executor_for(arguments, config) as executor:
            after, compared = compare(executor, request)
            with contextlib.suppress(OSError):  # A full disk costs the saved run alone.
                shutil.copytree(after.folder, saved.new_folder(), dirs_exist_ok=True)
            result = replace(after.result, comparison=compared)
            write_outputs(result, arguments)
            interrupted = executor.interrupted.is_set()
    assert result.comparison is not None
    Terminal(sys.stdout).comparison(result, arguments.verbose)
    if interrupted:
        return INTERRUPTED_STATUS
    return _status(result.comparison) if arguments.fail_on else 0


def _status(compared: Compared) -> int:
    if compared.crashed or compared.verdict == "not-comparable":
        return NOT_COMPARABLE_STATUS
    return WORSE_STATUS if compared.verdict == "worse" else 0


def _request(arguments: argparse.Namespace) -> Request:
    if not target_of(arguments):
        raise UsageError("name a script too, as in `gradsleuth compare --rev main train.py`")
    command_for(target_of(arguments))
    root, seeds = os.getcwd(), arguments.seeds
    if arguments.rev is not None:
        before = Change(f"revision {arguments.rev}", edits_of_revision(arguments.rev, root))
        commits = tuple(commits_since(arguments.rev, root))
        return Request(before, Change("the working tree"), commits, seeds)
    if arguments.patch is not None:
        after = Change("the patched files", edits_of_diff(_diff(arguments.patch), root))
        return Request(Change("the files as they are"), after, seeds=seeds)
    try:
        words = tuple(shlex.split(arguments.args))
    except ValueError as error:
        raise UsageError(f"--args cannot be split as a shell would: {str(error).lower()}") from None
    after = Change("the command with the added arguments", arguments=words)
    return Request(Change("the command as it is"), after, seeds=seeds)


def _diff(name: str) -> bytes:
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the patch {name}: {error.strerror}") from None
    if not data.strip():
        raise UsageError("the patch is empty" if name == "-" else f"the patch {name} is empty")
    return data


def _of_saved_runs(arguments: argparse.Namespace, config: Config) -> Result:
    if target_of(arguments) or arguments.seeds or arguments.metric:
        raise UsageError("--runs executes nothing, so it takes no script, --seeds or --metric")
    before, after = (_saved(name, config) for name in arguments.runs)
    with reporting_on(after.folder):
        return replace(after.result, comparison=compare_saved(before, after))


def _saved(name: str, config: Config) -> Execution:
    with reporting_on(folder := saved.find_run(name)):
        result = saved.load_result(folder, config)
    halted = result.ending == "stop"
    return Execution(Change(f"run {folder.name}"), result, folder, "", "", 0.0, halted, False)
