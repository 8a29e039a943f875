"""What the commands that produce a result have in common: settings, files, and the status."""

import argparse
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from gradsleuth.judge.config import Config, load_config
from gradsleuth.judge.result import Result
from gradsleuth.messages.errors import UsageError
from gradsleuth.report import one_line
from gradsleuth.report.json_report import render_json
from gradsleuth.report.terminal import Terminal, closing_lines
from gradsleuth.rules.catalogue import catalogue

if TYPE_CHECKING:
    from gradsleuth.integrations.tensorboard import Board


def config_from(arguments: argparse.Namespace) -> Config:
    stop_on, metric = (getattr(arguments, name, None) for name in ("stop_on", "metric"))
    chosen = (arguments.select, arguments.ignore, arguments.fail_on)
    return load_config(Path.cwd(), *chosen, stop_on, metric)


def check_outputs(arguments: argparse.Namespace) -> None:
    """Refuse a path that cannot be written now, and not after days of training."""
    files = [path for option in (*_FILES, "brief") if (path := getattr(arguments, option, None))]
    for path in files:
        if os.path.isdir(path):
            raise UsageError(f"cannot write {path}: it is a folder")
        if path.suffix.lower() in (".py", ".ipynb"):
            raise UsageError(f"will not write a report over {path}: give the option its own path")
        if sum(os.path.realpath(path) == os.path.realpath(other) for other in files) > 1:
            raise UsageError(f"cannot write two reports to {path}: give each its own path")
        _check_writable(path)
    if folder := getattr(arguments, "tensorboard", None):
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise UsageError(f"--tensorboard takes a folder, and {folder} is a file")
        if find_spec("tensorboard") is None:
            raise UsageError("--tensorboard needs an extra: pip install 'gradsleuth[tensorboard]'")
        _check_writable(folder)


def _check_writable(path: Path) -> None:
    existing = next(place for place in (path, *path.absolute().parents) if os.path.exists(place))
    if not os.access(existing, os.W_OK) or (existing != path and not existing.is_dir()):
        raise UsageError(f"cannot write {path}: {existing} is not a folder that you can write to")


def board_for(arguments: argparse.Namespace) -> "Board | None":
    if arguments.tensorboard:
        with _writing(arguments.tensorboard):
            from gradsleuth.integrations.tensorboard import Board

            return Board(arguments.tensorboard)
    return None


def write_outputs(
    result: Result, arguments: argparse.Namespace, board: "Board | None" = None
) -> None:
    for option, render in _FILES.items():
        write_file(getattr(arguments, option), functools.partial(render, result))
    if board := board or board_for(arguments):
        with _writing(arguments.tensorboard):
            board.finish(result)


def write_file(path: Path | None, render: Callable[[], str]) -> None:
    if path:
        with _writing(path):
            data = render().encode(errors="replace")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    """A report that fails must not cost the user the others, or the script's exit status."""
    try:
        yield
    except Exception as error:
        reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        Terminal(sys.stderr).show([f"gradsleuth: cannot write {path}: {reason}"])


@contextlib.contextmanager
def reporting_on(folder: Path) -> Iterator[None]:
    """Records that are each valid may not fit together, and that deserves a message too."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"cannot report on {folder} ({type(error).__name__}: {error}). "
            "Either it is damaged, or this is a bug in gradsleuth"
        ) from error


def _sarif(result: Result) -> str:
    from gradsleuth.report.sarif import render_sarif

    return render_sarif(result, {name: rule.page for name, rule in catalogue().items()})


def _html(result: Result) -> str:
    from gradsleuth.report.html.page import render_page
    from gradsleuth.report.suggestions import suggested_diffs

    return render_page(result, suggested_diffs(result))


_FILES: dict[str, Callable[[Result], str]] = {"json": render_json, "sarif": _sarif, "html": _html}


def show_result(result: Result, arguments: argparse.Namespace, terminal: Terminal) -> None:
    if arguments.output_format == "full":
        terminal.report(result, arguments.verbose)
        return
    # The script may have left a progress bar's line unfinished.
    terminal.show([] if arguments.command == "report" else [""])
    if arguments.output_format == "github":
        terminal.annotate(one_line.annotations(result))
    else:
        terminal.show(one_line.concise(result))
    if result.steps or result.findings:
        terminal.show(closing_lines(result))


def fails(result: Result, config: Config) -> bool:
    return config.fail_on is not None and (result.reaches(config.fail_on) or not result.steps)
