"""The commands and their options."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from gradsleuth import __version__

# The weights and Adam's state of 160 million parameters, or the weights alone of 500 million.
KEEP_LIMIT_MB = 2000
_LEVELS = ("error", "warning")
_TARGET_USAGE = "%(prog)s [OPTIONS] (script.py | notebook.ipynb | -m module | command) [ARGS...]"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gradsleuth",
        description="Tells you why your PyTorch training does not work.",
        epilog="Start with: gradsleuth run train.py",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"gradsleuth {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, usage: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=purpose, description=purpose, usage=usage, allow_abbrev=False
        )

    run = command("run", "watch a script as it trains; say what is wrong, and where", _TARGET_USAGE)
    _add_target(run)
    _add_reporting(run)
    run.add_argument("--steps", type=positive, metavar="N", help="stop after N weight updates")
    run.add_argument("--stop-on", choices=_LEVELS, help="stop as soon as such a finding is certain")
    run.add_argument("--run-dir", type=Path, metavar="DIR", help="save the run in this folder")
    run.add_argument(
        "--keep-failure",
        action="store_true",
        help="save the batch and weights of the first NaN or a large spike, for diagnose --from",
    )
    run.add_argument(
        "--keep-limit",
        type=positive,
        metavar="MB",
        help=f"the disk that --keep-failure may take (default: {KEEP_LIMIT_MB})",
    )

    diagnose = command(
        "diagnose", "also experiment on a script, and prove each finding", _TARGET_USAGE
    )
    _add_target(diagnose)
    _add_reporting(diagnose)
    _add_confinement(diagnose)
    diagnose.add_argument(
        "--from",
        dest="saved",
        metavar="RUN",
        help="examine the step at which this saved run broke; . is the latest",
    )
    _add_asking(diagnose)

    fix = command("fix", "show a patch that was tested; --write applies it", _TARGET_USAGE)
    _add_target(fix)
    _add_reporting(fix)
    _add_confinement(fix)
    _add_asking(fix)
    fix.add_argument("--write", action="store_true", help="apply it, and keep the originals")

    inspect = command(
        "inspect", "show what each line made, and a batch as the model sees it", _TARGET_USAGE
    )
    _add_target(inspect)
    _add_inspection(inspect)
    _add_confinement(inspect, judges=False)

    compare = command(
        "compare",
        "say whether a change made the training better or worse, and which part of it did",
        "%(prog)s [OPTIONS] (--patch FILE | --args TEXT | --rev REV) TARGET\n"
        "       %(prog)s [OPTIONS] --runs A B",
    )
    _add_target(compare)
    _add_sides(compare)
    _add_confinement(compare)

    report = command("report", "show a saved run again")
    report.add_argument("run", nargs="?", help="its name or folder (default: the latest)")
    report.add_argument("--list", action="store_true", help="list the saved runs, newest first")
    report.add_argument("--follow", action="store_true", help="show a running job until it ends")
    _add_reporting(report)

    explain = command("explain", "show a rule's page; with no name, list the rules")
    explain.add_argument("rule", nargs="?", help="a rule or a family")
    explain.add_argument("--markdown", action="store_true", help="print the whole reference")

    add = command("mcp", "offer these commands to an assistant, as an MCP server").add_argument
    add("--allow-unconfined", action="store_true", help="also where a script cannot be confined")
    add("--offline", action="store_true", help="give no execution the network")
    return parser


def _add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("target", nargs=argparse.REMAINDER, help="what to run, and its arguments")


def _add_sides(parser: argparse.ArgumentParser) -> None:
    side, add = parser.add_mutually_exclusive_group(required=True).add_argument, parser.add_argument
    side("--patch", metavar="FILE", help="the files with this unified diff applied; - is stdin")
    side("--args", metavar="TEXT", help="the command with these arguments added")
    side("--rev", metavar="REV", help="the working tree against this git revision")
    side("--runs", nargs=2, metavar=("A", "B"), help="two saved runs; nothing is executed")
    add("--seeds", type=positive, metavar="N", help="take N seeds, and not as many as are needed")
    add("--fail-on", choices=("worse",), help="exit with 1 if worse, and 2 if not comparable")
    add("-v", "--verbose", action="store_true", help="also show the report on the changed side")
    add("--json", type=Path, metavar="PATH", help="write the result as JSON")
    add("--html", type=Path, metavar="PATH", help="write a page with charts, which works offline")
    parser.set_defaults(select=None, ignore=None, sarif=None, tensorboard=None)


def with_args_joined(words: Sequence[str]) -> list[str]:
    """argparse would take the value in `--args --fast` for an option."""
    sides = ("--args", "--patch", "--rev", "--runs")
    first = next((at for at, word in enumerate(words) if word.partition("=")[0] in sides), 0)
    if [*words[:1], *words[first : first + 1]] != ["compare", "--args"] or not words[first + 1 :]:
        return list(words)
    return [*words[:first], f"--args={words[first + 1]}", *words[first + 2 :]]


def _add_reporting(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-v", "--verbose", action="store_true", help="also show the data, layers and every check")
    add("--select", action="append", metavar="NAMES", help="only these rules or families")
    add("--ignore", action="append", metavar="NAMES", help="not these rules or families")
    add("--fail-on", choices=_LEVELS, help="exit with 1 on such a finding, or if nothing trained")
    add("--json", type=Path, metavar="PATH", help="write the result as JSON")
    add("--html", type=Path, metavar="PATH", help="write a page with charts, which works offline")
    add("--sarif", type=Path, metavar="PATH", help="write SARIF 2.1.0, for code scanning")
    add("--tensorboard", type=Path, metavar="DIR", help="write findings and series for TensorBoard")
    add(
        "--output-format",
        choices=("full", "concise", "github"),
        default="full",
        help="concise is file:line:col for editors; github is annotations for GitHub Actions",
    )


def _add_asking(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--ask",
        metavar="COMMAND",
        help="give it a brief on stdin, and try each diff that it prints",
    )
    add("--brief", type=Path, metavar="PATH", help="write that brief; without --ask, send nothing")


def _add_inspection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--lines",
        action="append",
        default=[],
        metavar="FILE[:FIRST-LAST]",
        help="show only this part of the source",
    )
    add("--no-examples", action="store_true", help="show no row of the data")
    add("-v", "--verbose", action="store_true", help="show every line, and every part of each")
    add("--json", type=Path, metavar="PATH", help="write all of it as JSON")
    add("--html", type=Path, metavar="PATH", help="write a page, which works offline")


def _add_confinement(parser: argparse.ArgumentParser, judges: bool = True) -> None:
    for option, default, name, purpose in [
        ("--steps", 20_000, "N", "stop each execution after N weight updates"),
        ("--budget", 240, "SECONDS", "spend about this long in all"),
    ]:
        text = f"{purpose} (default: {default})"
        parser.add_argument(option, type=positive, default=default, metavar=name, help=text)
    if judges:
        parser.add_argument(
            "--metric",
            metavar="NAME:min|max",
            help="judge every change by this figure, which the script prints",
        )
    parser.add_argument(
        "--allow-unconfined",
        action="store_true",
        help="do not ask first where the script cannot be confined",
    )
    network = parser.add_mutually_exclusive_group()
    for option, reach, purpose in [
        ("--offline", "none", "give no execution the network, not even to download"),
        ("--allow-network", "all", "give every execution the network, and let it publish"),
    ]:
        network.add_argument(
            option, dest="network", action="store_const", const=reach, help=purpose
        )
    parser.set_defaults(network="downloads")


def target_of(arguments: argparse.Namespace) -> list[str]:
    """The script or command, with all that follows it."""
    target: list[str] = arguments.target
    if arguments.module is not None:
        return ["-m", *arguments.module, *target]
    return target[1:] if target[:1] == ["--"] else target


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
