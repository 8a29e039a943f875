"""What `fix` says: the diff, the lines for the terminal, and its part of the JSON."""

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from gradsleuth.diagnose.acceptance import mending_of
from gradsleuth.diagnose.fix import Outcome, Repair
from gradsleuth.findings import Finding, Proof, Ruling, Verdict
from gradsleuth.messages.phrases import count
from gradsleuth.report.diagnostic import proof_text
from gradsleuth.report.diffs import diff_text
from gradsleuth.report.text import printable
from gradsleuth.source.files import encode_like, lines_of
from gradsleuth.source.patch import Patch, unified_diff
from gradsleuth.trace.masking import masked_command

_VERDICTS: dict[str, Verdict] = {"better": "confirmed", "same": "no-effect"}


def is_in_files(patch: Patch) -> bool:
    """A notebook's cells are edited as the code that they ran, which is no file's text."""
    return all(map(os.path.isfile, patch.texts))


def folder_to_apply_in(patch: Patch, root: str) -> str:
    """git refuses a path that leads out of the folder in which it is run."""
    return os.path.commonpath([os.path.realpath(path) for path in (root, *patch.texts)])


def for_terminal(diff: bytes) -> bytes:
    """The user's lines may hold escape sequences and direction marks."""
    lines = lines_of(diff.decode(errors="backslashreplace").replace("\r\n", "\n"))
    return "".join("\t".join(map(printable, line.split("\t"))) + "\n" for line in lines).encode()


def diff_of(patch: Patch, root: str) -> bytes:
    if not is_in_files(patch):
        return diff_text(patch, root).encode(errors="replace")
    parts, root = [], folder_to_apply_in(patch, root)
    for path, text in sorted(patch.texts.items()):
        # git does not patch through a link.
        name = Path(os.path.relpath(os.path.realpath(path), root)).as_posix()
        old, new = encode_like(path, patch.before[path]), encode_like(path, text)
        parts.append(unified_diff(os.fsencode(name), old, new))
    return b"".join(parts)


def rulings(outcome: Outcome, findings: tuple[Finding, ...]) -> Iterator[Ruling]:
    """For the first execution's findings, whose lines the earlier edits may have moved."""
    waiting = list(findings)
    for repair in outcome.version.repairs:
        alike = [f for f in waiting if f.rule == repair.finding.rule]
        first = min(alike, key=lambda f: f.span != repair.finding.span, default=None)
        if first is not None and repair.assessment is not None:
            waiting.remove(first)
            if first.verdict != "confirmed":
                proof, clears = repair.assessment.proof, repair.assessment.clears
                found = first.as_found
                yield Ruling(found.rule, found.file, found.line, _verdict(repair), proof, clears)


def _verdict(repair: Repair) -> Verdict:
    assert repair.assessment is not None
    if mending_of(repair.finding).flatters or repair.finding.verdict == "confirmed":
        return "confirmed"
    return _VERDICTS.get(repair.assessment.outcome, "inconclusive")


def corrected_command(outcome: Outcome) -> str | None:
    if not outcome.version.patch.words:
        return None
    words = masked_command(outcome.version.execution.result.command)
    is_python = words[0] == "-m" or words[0].lower().endswith(".py")
    return shlex.join(["python"] * is_python + list(words))


def _proof(repair: Repair) -> Proof:
    assert repair.assessment is not None
    return replace(repair.assessment.proof, curves=None, change=None, diff=None)


def lines(outcome: Outcome) -> Iterator[str]:
    for repair in outcome.version.repairs:
        done, tested = "fixed", proof_text(_proof(repair))
        if _verdict(repair) == "inconclusive":
            done, tested = "edited", f"the finding is gone, but no gain is proven: {tested}"
        yield f"{done}[{repair.finding.rule}]: {repair.patch.description}"
        yield f"  = tested: {tested}"
    for finding, reason in outcome.left:
        yield f"not fixed[{finding.rule}]: {finding.message}"
        yield f"  = because: {reason}"
        yield f"  = help: {finding.help}"


def closing(outcome: Outcome, kept: Mapping[str, Path] | None) -> Iterator[str]:
    """`kept` says where each original is, once the files are written."""
    in_files = [repair for repair in outcome.version.repairs if repair.patch.texts]
    edits = count(len(in_files), "tested edit")
    if command := corrected_command(outcome):
        yield "A value to change is on the command line. This command was tested:"
        yield f"    {command}"
    if not outcome.version.repairs:
        yield "No edit to make." if not outcome.left else "No edit held up, so nothing is changed."
    elif not in_files:
        yield "No file needs to change."
    elif kept is None:
        can_write, root = is_in_files(patch := outcome.version.patch), os.getcwd()
        above = os.path.relpath(folder_to_apply_in(patch, root), root) if can_write else os.curdir
        where = "" if above == os.curdir else f" in the folder `{above}`"
        yield f"{edits}. " + (
            f"No file was changed: add --write, or give the diff to `git apply`{where}."
            if can_write
            else "Copy the changes into the notebook's cells."
        )
    else:
        yield f"{edits} written."
        for path, copy in kept.items():
            yield f"The original of {os.path.relpath(path)} is kept in {os.path.relpath(copy)}."


def document(outcome: Outcome, diff: bytes, kept: Mapping[str, Path] | None) -> dict[str, object]:
    return {
        "edits": [
            {
                "rule": repair.finding.rule,
                "description": repair.patch.description,
                "files": [os.path.relpath(path) for path in repair.patch.texts],
                "outcome": repair.assessment and repair.assessment.outcome,
                "proof": {k: v for k, v in asdict(_proof(repair)).items() if v is not None},
            }
            for repair in outcome.version.repairs
        ],
        "left": [
            {"rule": finding.rule, "message": finding.message, "why": why, "help": finding.help}
            for finding, why in outcome.left
        ],
        "diff": diff.decode(errors="replace"),
        "command": corrected_command(outcome),
        "written": kept is not None,
        "originals": {os.path.relpath(p): os.path.relpath(c) for p, c in (kept or {}).items()},
    }
