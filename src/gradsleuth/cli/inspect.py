"""`gradsleuth inspect`"""

import argparse
import contextlib
import sys
from dataclasses import replace
from pathlib import Path

from gradsleuth.cli.confined import executor_for
from gradsleuth.cli.diagnose import INTERRUPTED_STATUS
from gradsleuth.cli.outputs import check_outputs, write_file
from gradsleuth.inspection.whole import part_of
from gradsleuth.judge.config import load_config
from gradsleuth.launch.signals import exit_like
from gradsleuth.report.html.inspection import render_inspection_page
from gradsleuth.report.inspection import show_inspection
from gradsleuth.report.json_inspection import render_inspection_json
from gradsleuth.report.terminal import Terminal
from gradsleuth.rerun.inspecting import inspect


def main(arguments: argparse.Namespace) -> int:
    config, parts = replace(load_config(Path.cwd()), metric=None), [*map(part_of, arguments.lines)]
    check_outputs(arguments)
    # The listing is what this command is for, so it has stdout to itself.
    with executor_for(arguments, config) as executor, contextlib.redirect_stdout(sys.stderr):
        executor.progress.say("in a shadow directory: train, and trace each line")
        inspection = inspect(executor, parts, examples=not arguments.no_examples, echo=True)
    write_file(arguments.json, lambda: render_inspection_json(inspection))
    write_file(arguments.html, lambda: render_inspection_page(inspection, arguments.verbose))
    show_inspection(inspection, Terminal(sys.stdout), arguments.verbose)
    status = INTERRUPTED_STATUS if executor.interrupted.is_set() else inspection.result.status or 0
    if status < 0:
        exit_like(status)
    return status
