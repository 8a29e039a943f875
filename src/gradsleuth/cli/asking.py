"""`--ask` and `--brief`, which `diagnose` and `fix` share."""

import argparse

from gradsleuth.ask.command import words_of
from gradsleuth.ask.loop import Assistant
from gradsleuth.cli.confined import agrees, warnings_for
from gradsleuth.cli.outputs import write_file
from gradsleuth.report.text import inert, printable


def assistant_of(arguments: argparse.Namespace) -> Assistant | None:
    if arguments.ask is None and arguments.brief is None:
        return None
    is_confined = not warnings_for(arguments)

    def consents(diff: str) -> bool:
        # --allow-unconfined speaks for the user's own code, and not for a stranger's.
        shown = inert("\n".join(map(printable, diff.expandtabs(4).split("\n"))))
        return is_confined or agrees(f"this suggested change would run unconfined:\n{shown}")

    return Assistant(
        () if arguments.ask is None else words_of(arguments.ask),
        lambda brief: write_file(arguments.brief, lambda: brief),
        consents,
    )
