"""The command line. A command's own module is imported only when it runs, so `--help` is quick."""

import importlib
import sys
from collections.abc import Sequence

from gradsleuth.cli.parser import build_parser, with_args_joined
from gradsleuth.messages.errors import UsageError

USAGE_STATUS = 2


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(with_args_joined(sys.argv[1:] if argv is None else argv))
    try:
        status: int = importlib.import_module(f"{__name__}.{arguments.command}").main(arguments)
    except UsageError as error:
        from gradsleuth.report.text import inert, printable

        print(f"gradsleuth: {inert(printable(str(error)))}", file=sys.stderr)
        return USAGE_STATUS
    except KeyboardInterrupt:
        return 130
    return status
