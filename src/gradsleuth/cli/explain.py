"""`gradsleuth explain`"""

import argparse
import sys
from collections.abc import Iterator

from rich.text import Text

from gradsleuth.config import rule_names
from gradsleuth.report.terminal import Terminal, table
from gradsleuth.rules.catalogue import catalogue, families
from gradsleuth.rules.rule import Rule


def main(arguments: argparse.Namespace) -> int:
    terminal, rules = Terminal(sys.stdout), catalogue()
    names = rule_names([arguments.rule or ""], "explain")
    if arguments.markdown:
        terminal.show(reference().splitlines())
    elif names and names[0] in rules:
        rule = rules[names[0]]
        terminal.show([Text(f"{rule.name} ({rule.family})", "bold"), "", *_page(rule).splitlines()])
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
    if rule.live:
        return f"{rule.page}\n\nIt is reported while the script runs."
    if rule.whole_run:
        return f"{rule.page}\n\nIt is skipped when the run is cut short."
    return rule.page


def reference() -> str:
    """The text of docs/rules.md."""
    parts = ["# Rules", "Generated from the rules' docstrings by `make docs`."]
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
