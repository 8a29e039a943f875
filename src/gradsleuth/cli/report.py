"""`gradsleuth report`"""

import argparse
import shlex
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from gradsleuth.cli.follow import await_run, follow
from gradsleuth.cli.outputs import (
    check_outputs,
    config_from,
    fails,
    reporting_on,
    show_result,
    write_outputs,
)
from gradsleuth.judge.config import Config
from gradsleuth.judge.health import Health
from gradsleuth.judge.result import Result
from gradsleuth.messages.errors import UsageError
from gradsleuth.messages.phrases import figure, percent, size
from gradsleuth.report.terminal import Terminal, table, tally
from gradsleuth.store import saved
from gradsleuth.store.disk import size_of
from gradsleuth.trace.masking import masked_command


def main(arguments: argparse.Namespace) -> int:
    config, terminal = config_from(arguments), Terminal(sys.stdout)
    if arguments.list:
        options = ("run", "json", "html", "sarif", "tensorboard", "follow")
        if any(getattr(arguments, option) for option in options):
            raise UsageError("--list shows all saved runs: it takes no run, and writes no file")
        _list(terminal, config)
        return 0
    check_outputs(arguments)
    folder = (
        await_run(arguments.run, terminal) if arguments.follow else saved.find_run(arguments.run)
    )
    with reporting_on(folder):
        if arguments.follow:
            # Editors and CI would count a finding twice.
            follow(folder, config, terminal if arguments.output_format == "full" else None)
        result = saved.load_result(folder, config)
        if saved.is_lost(folder, result):
            raise UsageError(f"there is nothing to report. {' '.join(result.problems)}")
        write_outputs(result, arguments)
        if arguments.verbose and arguments.output_format == "full":
            terminal.show(table(list(_origin(saved.read_manifest(folder), result))))
        show_result(result, arguments, terminal)
    return int(fails(result, config))


def _list(terminal: Terminal, config: Config) -> None:
    rows = [_row(folder, config) for folder in reversed(saved.saved_runs())]
    if not rows:
        terminal.show([f"There is no saved run in {saved.HOME}."])
        return
    heading = ("run", "started", "commit", "steps", "result", "findings", "exit", "size", "command")
    terminal.show(table([heading, *rows]))


def _row(folder: Path, config: Config) -> tuple[str, ...]:
    try:
        with reporting_on(folder):
            manifest, result = saved.read_manifest(folder), saved.load_result(folder, config)
            outcome = _outcome(result.health)
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(manifest.started))
    except (UsageError, OverflowError, OSError) as error:
        return folder.name, "", "", "", "", "unreadable", "", size(size_of(folder)), str(error)
    return (
        folder.name,
        started,
        str(manifest.checkout or ""),
        f"{result.steps:,}",
        outcome,
        tally(result) or ("none" if result.steps else "no training"),
        "unfinished" if manifest.status is None else str(manifest.status),
        size(size_of(folder)),
        shlex.join(masked_command(manifest.command)),
    )


def _outcome(health: Health) -> str:
    """The figure that says most: a held-out one before the training's, and errors before a loss."""
    scored = health.validation if health.validation and health.validation.held_out else None
    if scored and scored.error is not None:
        return f"val {percent(scored.error)} wrong"
    if scored and scored.loss is not None:
        return f"val loss {figure(scored.loss)}"
    return f"train loss {figure(health.loss.last)}" if health.loss else ""


def _origin(manifest: saved.Manifest, result: Result) -> Iterator[tuple[str, str]]:
    yield "command", shlex.join(masked_command(manifest.command))
    if checkout := manifest.checkout:
        yield "commit", checkout.commit + (", with changes" if checkout.changed else "")
    # The manifest has them only once the run has ended.
    yield from ((name, str(value)) for name, value in saved.settings_of(result.runs).items())
