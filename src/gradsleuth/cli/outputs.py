"""What the commands that produce a result have in common: settings, files, and the status."""

import argparse
import os
import sys
from pathlib import Path

from gradsleuth.config import Config, load_config
from gradsleuth.errors import UsageError
from gradsleuth.report.json_report import render_json
from gradsleuth.result import Result


def config_from(arguments: argparse.Namespace) -> Config:
    stop_on = getattr(arguments, "stop_on", None)
    return load_config(Path.cwd(), arguments.select, arguments.ignore, arguments.fail_on, stop_on)


def check_outputs(arguments: argparse.Namespace) -> None:
    """Refuse a path that cannot be written now, and not after days of training."""
    for path in filter(None, [arguments.json]):
        if path.is_dir():
            raise UsageError(f"cannot write {path}: it is a folder")
        if path.suffix.lower() in (".py", ".ipynb"):
            raise UsageError(f"will not write a report over {path}: give the option its own path")
        existing = next(place for place in (path, *path.absolute().parents) if place.exists())
        if not os.access(existing, os.W_OK) or (existing != path and not existing.is_dir()):
            raise UsageError(
                f"cannot write {path}: {existing} is not a folder that you can write to"
            )


def write_outputs(result: Result, arguments: argparse.Namespace) -> None:
    if arguments.json:
        _write(arguments.json, render_json(result))


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        print(f"gradsleuth: cannot write {path}: {error.strerror}", file=sys.stderr)


def fails(result: Result, config: Config) -> bool:
    return config.fail_on is not None and (result.reaches(config.fail_on) or not result.steps)
