"""`gradsleuth run`"""

import argparse
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from gradsleuth import saved
from gradsleuth.cli.live import Live
from gradsleuth.cli.outputs import check_outputs, config_from, fails, show_result, write_outputs
from gradsleuth.cli.parser import target_of
from gradsleuth.errors import UsageError
from gradsleuth.launch import process
from gradsleuth.launch.machine import note_illegal_instruction
from gradsleuth.launch.signals import exit_like
from gradsleuth.launch.silence import why_no_training
from gradsleuth.launch.target import command_for, watched_environment
from gradsleuth.report.terminal import Terminal
from gradsleuth.shared_folder import joined
from gradsleuth.trace.plan import Plan, write_plan


def main(arguments: argparse.Namespace) -> int:
    config, target = config_from(arguments), target_of(arguments)
    command = command_for(target)
    check_outputs(arguments)
    plan, place = Plan(launcher_pid=os.getpid(), steps=arguments.steps), ExitStack()
    folder = _prepare(arguments.run_dir, plan, place)
    manifest = saved.Manifest(command=tuple(target), root=os.getcwd(), started=time.time())
    saved.write_manifest(folder, manifest)

    terminal = Terminal(sys.stderr)
    # Editors and CI would count a finding twice if it were also printed as the script runs.
    live = Live(
        folder, config, terminal if arguments.output_format == "full" else None, manifest.root
    )
    with place:
        child = process.start(command, watched_environment(folder, os.environ))
        ending = process.follow(child, folder, live.poll)

    status = int(live.asked_to_stop) if ending.halted else ending.status
    note_illegal_instruction(folder, status)
    manifest = replace(manifest, status=status)
    if not any(run.steps for run in live.traces.runs()):
        manifest = replace(manifest, problems=(why_no_training(folder, command, status),))
    saved.write_manifest(folder, manifest)
    result = saved.result_of(live.traces, manifest, config)
    write_outputs(result, arguments)
    show_result(result, arguments, terminal)
    if status < 0:
        exit_like(status)
    return status or int(fails(result, config))


def _prepare(chosen: Path | None, plan: Plan, place: ExitStack) -> Path:
    try:
        folder = place.enter_context(joined(chosen.resolve())) if chosen else saved.new_folder()
        write_plan(folder, plan)
    except OSError as error:
        raise UsageError(f"cannot save the run in {error.filename}: {error.strerror}") from None
    return folder
