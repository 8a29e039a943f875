"""`gradsleuth explain`"""

import argparse
import sys
import textwrap
from collections.abc import Iterator

from rich.text import Text

from gradsleuth.judge.config import rule_names
from gradsleuth.report.terminal import Terminal, table
from gradsleuth.rules.catalogue import catalogue, families
from gradsleuth.rules.rule import Rule

# As wide as a docstring.
PAGE_WIDTH = 96
_STAGES = """\
A *fact* is something that the script does or is given. A *mechanism* is a way in which the training
goes wrong. A *symptom* is a bad result. A finding is folded under one of an earlier stage that can
bring it about, and that cause then has the worse of the two severities."""


def main(arguments: argparse.Namespace) -> int:
    terminal, rules = Terminal(sys.stdout), catalogue()
    names = rule_names([arguments.rule or ""], "explain")
    if arguments.markdown:
        terminal.show(reference().splitlines())
    elif names and names[0] in rules:
        rule = rules[names[0]]
        terminal.show([Text(f"{rule.name} ({rule.family})", "bold"), "", *_plain(_page(rule))])
    else:
        terminal.show(_index(names or tuple(families())))
    return 0


def _members(family: str) -> list[Rule]:
    return [rule for rule in catalogue().values() if rule.family == family]


def _index(names: tuple[str, ...]) -> Iterator[Text | str]:
    for family in names:
        yield Text(family, "bold")
        yield from table([("", rule.name, rule.summary) for rule in _members(family)])
        yield ""
    yield "For a rule's page: gradsleuth explain NAME"


def _page(rule: Rule) -> str:
    remarks = [f"It is a {rule.stage}."]
    if rule.live:
        remarks.append("It is reported while the script runs.")
    if rule.whole_run:
        remarks.append("It is skipped when the run is cut short.")
    if not rule.remedies:
        remarks.append("`fix` has no edit for it.")
    elif rule.mending.safe:
        remarks.append("Its edit is safe: `fix` keeps it unless a re-run shows harm.")
    else:
        remarks.append("Its edit changes a choice: `fix` keeps it only if training gets better.")
    return f"{rule.page}\n\n{textwrap.fill(' '.join(remarks), PAGE_WIDTH)}"


def _plain(page: str) -> Iterator[str]:
    """Markdown's fenced blocks, as indented ones."""
    fenced = False
    for line in page.splitlines():
        if line.startswith("```"):
            fenced = not fenced
        else:
            yield "    " * fenced + line


def reference() -> str:
    """The text of docs/rules.md."""
    parts = ["# Rules", "Generated from the rules' docstrings by `make docs`.", _STAGES]
    parts.append(
        "| Family | Rules |\n|---|---|\n"
        + "\n".join(
            f"| {family} | {', '.join(f'[{r.name}](#{r.name})' for r in _members(family))} |"
            for family in families()
        )
    )
    for family in families():
        parts.append(f"## {family.capitalize()}")
        parts += (f"### {rule.name}\n\n{_page(rule)}" for rule in _members(family))
    return "\n\n".join(parts) + "\n"
