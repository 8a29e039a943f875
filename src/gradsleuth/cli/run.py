"""`gradsleuth run`"""

import argparse
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from gradsleuth.analysis.run import Run
from gradsleuth.cli.live import Live
from gradsleuth.cli.outputs import (
    board_for,
    check_outputs,
    config_from,
    fails,
    reporting_on,
    show_result,
    write_outputs,
)
from gradsleuth.cli.parser import KEEP_LIMIT_MB, target_of
from gradsleuth.launch import process
from gradsleuth.launch.machine import note_illegal_instruction
from gradsleuth.launch.signals import exit_like
from gradsleuth.launch.silence import why_no_training
from gradsleuth.launch.target import command_for, watched_environment
from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.phrases import listed, size
from gradsleuth.report.terminal import Terminal
from gradsleuth.store import disk, saved
from gradsleuth.store.checkout import checkout_of
from gradsleuth.store.shared_folder import joined
from gradsleuth.trace.late import Kept
from gradsleuth.trace.loop import NonFinite
from gradsleuth.trace.plan import KEEPER, Keeping, Plan, write_plan

# Up to about here the probe watches closely enough to need no second look.
LATE_STEP = 50


def main(arguments: argparse.Namespace) -> int:
    config, target = config_from(arguments), target_of(arguments)
    command = command_for(target)
    check_outputs(arguments)
    plan, place = _plan(arguments), ExitStack()
    terminal = Terminal(sys.stderr)
    folder = _join(arguments.run_dir, plan, place) if arguments.run_dir else _own_folder(plan)
    if folder is None:
        terminal.show(["gradsleuth: there is nowhere to save the run, so it goes unwatched."])
        ending = process.follow(process.start(command, os.environ), Path(saved.HOME), list)
        exit_like(ending.status or int(config.fail_on is not None))
    manifest = saved.Manifest(command=tuple(target), root=os.getcwd(), started=time.time())
    manifest = replace(manifest, checkout=checkout_of(manifest.root))
    saved.write_manifest(folder, manifest)

    # Editors and CI would count a finding twice if it were also printed as the script runs.
    shown, board = terminal if arguments.output_format == "full" else None, board_for(arguments)
    live = Live(folder, config, shown, manifest.root, board)
    with place:
        child = process.start(command, watched_environment(folder, os.environ))
        ending = process.follow(child, folder, live.poll)

    status = int(live.asked_to_stop) if ending.halted else ending.status
    note_illegal_instruction(folder, status)
    live.traces.read()
    runs = live.traces.runs()
    manifest = replace(manifest, status=status, settings=saved.settings_of(runs))
    if problem := _why_unsaved(folder, runs):
        manifest = replace(manifest, unsaved=problem)
    elif not any(run.steps for run in runs):
        manifest = replace(manifest, problems=(why_no_training(folder, command, status),))
    saved.write_manifest(folder, manifest)
    try:
        with reporting_on(folder):
            result = saved.result_of(live.traces, manifest, config)
            write_outputs(result, arguments, board)
            show_result(result, arguments, terminal)
            terminal.show(_about_failures(folder, runs))
    except UsageError as error:
        terminal.show([f"gradsleuth: {error}"])
        exit_like(status or int(config.fail_on is not None))
    if not arguments.run_dir and folder.parent != Path(saved.HOME).resolve():
        again = shlex.join(["gradsleuth", "report", str(folder)])
        terminal.show([f"gradsleuth: cannot write to {saved.HOME}. To see this run again: {again}"])
    if status < 0:
        exit_like(status)
    return status or int(fails(result, config))


def _plan(arguments: argparse.Namespace) -> Plan:
    if not arguments.keep_failure:
        if arguments.keep_limit:
            raise UsageError("--keep-limit is the limit of --keep-failure, which was not given")
        return Plan(steps=arguments.steps)
    keeping = Keeping(limit=(arguments.keep_limit or KEEP_LIMIT_MB) * 1_000_000)
    return Plan(steps=arguments.steps, observers=(KEEPER,), keeping=keeping)


def _about_failures(folder: Path, runs: Sequence[Run]) -> Iterator[str]:
    """What was kept, and the command that looks into it."""
    late = any(event.step >= LATE_STEP for run in runs for event in run.all(NonFinite)[:1])
    for record in sorted((r for run in runs for r in run.all(Kept)[-1:]), key=lambda r: r.step)[:1]:
        step, late = f"gradsleuth: step {record.step + 1:,}", True
        if record.file:
            without = f", without {listed(record.left_out)}" if record.left_out else ""
            yield f"{step} is kept with its examples{without} ({size(record.size)})."
        else:
            yield f"{step} could not be kept: {record.left_out[0]}. See --keep-limit."
    if late:
        name = folder.name if folder.parent == Path(saved.HOME).resolve() else str(folder)
        command = shlex.join(["gradsleuth", "diagnose", "--from", name])
        yield f"gradsleuth: to examine the step at which it broke: {command}"


def _why_unsaved(folder: Path, runs: Sequence[Run]) -> str:
    if runs and all(run.progress.ending for run in runs):
        return ""
    reason = disk.why_unwritable(folder)
    return reason and f"The run could not be saved to its end ({reason}). The script went on."


def _own_folder(plan: Plan) -> Path | None:
    """A full or read-only disk is no reason to keep the script from running."""
    for make in (saved.new_folder, saved.spare_folder):
        with suppress(OSError):
            if not disk.why_unwritable(folder := make()):
                write_plan(folder, plan)
                return folder
            shutil.rmtree(folder)
    return None


def _join(chosen: Path, plan: Plan, place: ExitStack) -> Path:
    try:
        folder = place.enter_context(joined(chosen.resolve()))
        write_plan(folder, plan)
    except OSError as error:
        raise UsageError(f"cannot save the run in {error.filename}: {error.strerror}") from None
    return folder
