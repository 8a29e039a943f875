"""`gradsleuth report`"""

import argparse
import sys

from gradsleuth import saved
from gradsleuth.cli.outputs import check_outputs, config_from, fails, write_outputs
from gradsleuth.report.terminal import Terminal


def main(arguments: argparse.Namespace) -> int:
    config = config_from(arguments)
    check_outputs(arguments)
    result = saved.load_result(saved.find_run(arguments.run), config)
    write_outputs(result, arguments)
    Terminal(sys.stdout).report(result, arguments.verbose)
    return int(fails(result, config))
