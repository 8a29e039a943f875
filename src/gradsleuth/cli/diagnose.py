"""`gradsleuth diagnose`"""

import argparse
import sys

from gradsleuth.cli.confined import executor_for
from gradsleuth.cli.outputs import check_outputs, config_from, fails, show_result, write_outputs
from gradsleuth.diagnose.loop import diagnose
from gradsleuth.launch.signals import exit_like
from gradsleuth.messages.phrases import count, figure
from gradsleuth.report.terminal import Terminal
from gradsleuth.store import saved

INTERRUPTED_STATUS = 130


def main(arguments: argparse.Namespace) -> int:
    config, budget = config_from(arguments), arguments.budget
    check_outputs(arguments)
    with executor_for(arguments, config) as executor:
        executor.progress.say(
            f"in a shadow directory: train for up to {count(arguments.steps, 'step')}, "
            f"experiment, and re-run with each remedy, all within {figure(budget)} s"
        )
        result = diagnose(executor, saved.new_folder())
        write_outputs(result, arguments)
    show_result(result, arguments, Terminal(sys.stderr))
    status = INTERRUPTED_STATUS if executor.interrupted.is_set() else result.status or 0
    if status < 0:
        exit_like(status)
    return status or int(fails(result, config))
