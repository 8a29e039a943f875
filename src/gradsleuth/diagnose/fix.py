"""Searches for edits that mend a script, and keeps those that a re-run bears out."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gradsleuth.diagnose.changes import edited_files
from gradsleuth.diagnose.exhibits import curves_of
from gradsleuth.diagnose.verdicts import LEAKS, is_gone
from gradsleuth.errors import UsageError
from gradsleuth.findings import Finding
from gradsleuth.judge.apply import code_of
from gradsleuth.report.diffs import diff_text
from gradsleuth.rerun.comparison import Comparison, compare
from gradsleuth.rerun.execution import Change, Execution, Executor
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.remedies import patches_for
from gradsleuth.source.patch import Patch

# More mistakes than this in one script is unlikely, and two edits might undo each other for ever.
MAX_REPAIRS = 12
# Edits that are kept on trial, because they only help together.
MAX_TOGETHER = 3
# Candidates for each further one, since the executions multiply.
MAX_FOLLOW_UPS = 3
# These judge by the harm that was done, so an edit that does not undo the harm has mended nothing.
_BY_HARM_FAMILIES = ("signal", "data", "outcome")
_BY_HARM_RULES = ("batchnorm-stats-mismatch", "lr-collapsed")

NO_EDIT = "it has no mechanical edit here"


@dataclass(frozen=True)
class Repair:
    finding: Finding
    patch: Patch
    # Edits that were tested together share theirs.
    comparison: Comparison | None = None


@dataclass(frozen=True)
class Version:
    """The script after some repairs, and its execution."""

    execution: Execution
    repairs: tuple[Repair, ...] = ()
    patch: Patch = field(default_factory=lambda: Patch("", {}))

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.execution.result.findings


@dataclass(frozen=True)
class Outcome:
    version: Version
    # Each finding that remains, with the reason.
    left: tuple[tuple[Finding, str], ...]


def fix(executor: Executor, baseline: Execution) -> Outcome:
    version = Version(baseline)
    while True:
        left = []
        for finding in version.findings:
            result = _mend(executor, version, finding)
            if isinstance(result, Version):
                version = result
                break
            left.append((finding, result))
        else:
            return Outcome(version, tuple(left))


def _mend(executor: Executor, start: Version, finding: Finding) -> Version | str:
    """The first version that is better with nothing left over, or the reason for having none."""
    fallback, reasons = None, []
    for trial in _trials(executor, start, finding, MAX_TOGETHER):
        verdict = trial if isinstance(trial, str) else _judged(executor, start, trial, finding)
        if isinstance(verdict, str):
            reasons.append(verdict)
        elif _new_alarms(start, verdict):
            fallback = fallback or verdict
        else:
            return verdict
    return fallback or next(iter(reasons), NO_EDIT)


def _trials(
    executor: Executor, start: Version, finding: Finding, depth: int
) -> Iterator[Version | str]:
    """Versions without a finding: by one edit, and then with edits for what that lays bare."""
    run, before = start.execution.result.main_run, start.execution
    if run is None or len(start.repairs) >= MAX_REPAIRS:
        return
    patches = patches_for(finding, run, code_of(run), start.patch.texts)
    for patch in patches if depth == MAX_TOGETHER else patches[:MAX_FOLLOW_UPS]:
        if not executor.can_afford():
            yield executor.why_spent
            return
        whole = Patch(
            "", {**start.patch.texts, **patch.texts}, {**patch.before, **start.patch.before}
        )
        executor.progress.say(f"re-running for {finding.rule}: {patch.description}")
        try:
            change = Change(patch.description, edited_files(whole))
            after = executor.execute(change, experiments=True)
        except (OSError, UnicodeError, UsageError) as error:
            yield f"its edit could not be made: {error}"
            continue
        version = Version(after, (*start.repairs, Repair(finding, patch)), whole)
        moved_on = (
            not before.works and not after.works and _crash_line(after) != _crash_line(before)
        )
        if not is_gone(finding, before.result, after.result) and not moved_on:
            yield f"the finding stayed with the edit to {patch.description}"
            continue
        yield version
        if depth > 1 and (after.works or not before.works):
            for other in _alarms(version)[:1]:
                deeper = _trials(executor, version, other, depth - 1)
                yield from (trial for trial in deeper if isinstance(trial, Version))


def _crash_line(execution: Execution) -> str:
    """Its text, since line numbers move under an edit."""
    run = execution.result.main_run
    code = code_of(run) if run else None
    span = code.at(run.crash.site) if code and run and run.crash else None
    return code.lines(span.file)[span.line - 1] if code and span else ""


def _judged(executor: Executor, start: Version, trial: Version, finding: Finding) -> Version | str:
    before, after = start.execution, trial.execution
    made = trial.repairs[len(start.repairs) :]
    edit = f"with the edit to {made[0].patch.description}"
    if after.cut_off:
        return f"the re-run {edit} was cut off (--budget gives more time)"
    if not after.works:
        return f"{edit}, the script failed with {after.last_error}"
    if not is_gone(finding, before.result, after.result):
        return f"the finding stayed {edit}"
    alarms = _new_alarms(start, trial)
    if caused := [alarm.rule for alarm in alarms if not _was_hidden(alarm, start)]:
        return f"{caused[0]} was reported {edit}"
    must_gain = bool(alarms) or any(_is_by_harm(repair.finding) for repair in made)
    comparison = compare(executor, before, after, finding, more_seeds=must_gain)
    if comparison.outcome == "worse" and finding.rule not in LEAKS:
        return f"training got worse {edit}"
    if must_gain and comparison.outcome != "better":
        return f"training got no better {edit}"
    diff = "".join(diff_text(repair.patch, before.result.root) for repair in made)
    change = "; ".join(repair.patch.description for repair in made)
    curves = curves_of(finding, before.result, after.result)
    proof = replace(comparison.proof, change=change, diff=diff, curves=curves)
    comparison = replace(comparison, proof=proof)
    proven = (replace(repair, comparison=comparison) for repair in made)
    return replace(trial, repairs=(*start.repairs, *proven))


def _alarms(version: Version) -> list[Finding]:
    return [finding for finding in version.findings if finding.severity != "note"]


def _new_alarms(start: Version, trial: Version) -> list[Finding]:
    known = {finding.rule for finding in _alarms(start)}
    return [finding for finding in _alarms(trial) if finding.rule not in known]


def _was_hidden(alarm: Finding, start: Version) -> bool:
    """Whether it was folded under a cause before the edit, or the script never came that far."""
    checked = start.execution.result.checks.get(alarm.rule)
    return not start.execution.works or checked is None or checked.status != "passed"


def _is_by_harm(finding: Finding) -> bool:
    family = catalogue()[finding.rule].family
    return finding.severity == "warning" and (
        family in _BY_HARM_FAMILIES or finding.rule in _BY_HARM_RULES
    )
