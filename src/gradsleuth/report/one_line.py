"""One line for each finding: `file:line:col` for editors, and annotations for GitHub Actions."""

from collections.abc import Iterator

from gradsleuth.findings import Finding
from gradsleuth.judge.result import Result
from gradsleuth.report.diagnostic import location, remarks
from gradsleuth.report.places import in_files, place_of, repository_root, script_of
from gradsleuth.report.text import printable

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def concise(result: Result) -> Iterator[str]:
    for finding in in_files(result):
        whole = f"{script_of(result) or 'gradsleuth'}:1:1"
        where = location(finding.span, result) if finding.span else whole
        # So that editors still find the file, and no CI runner takes its name for a command.
        where = f"./{where}" if where.lstrip().startswith(":") else where
        yield printable(f"{where}: {finding.severity}: {finding.message} [{finding.rule}]")
    yield from (printable(f"gradsleuth: {problem}") for problem in result.problems)


def annotations(result: Result) -> Iterator[str]:
    root = repository_root(result)
    yield from (_annotation(finding, result, root) for finding in in_files(result))
    yield from (_command("warning", {"title": "gradsleuth"}, [text]) for text in result.problems)


def _annotation(finding: Finding, result: Result, root: str) -> str:
    lines = [finding.message, *(f"{label}: {text}" for label, text in remarks(finding))]
    lines += (f"{location(span, result)}: {span.label}" for span in finding.related)
    properties: dict[str, object] = {"title": f"gradsleuth ({finding.rule})"}
    if finding.span is not None:
        place = place_of(finding.span, result, root)
        properties["file"] = place.path
        if place.cell is not None:
            lines[0] = f"cell {place.cell}, line {place.line}: {lines[0]}"
        else:
            properties |= {"line": place.line, "endLine": place.end_line}
            # GitHub takes columns only within one line.
            if place.line == place.end_line:
                properties |= {"col": place.column, "endColumn": place.end_column}
    return _command(_LEVELS[finding.severity], properties, lines)


def _command(level: str, properties: dict[str, object], lines: list[str]) -> str:
    pairs = (f"{k}={printable(str(v)).translate(_IN_PROPERTY)}" for k, v in properties.items())
    message = "\n".join(map(printable, lines)).translate(_IN_MESSAGE)
    return f"::{level} {','.join(pairs)}::{message}"
