"""Searches for edits that mend a script, and keeps those that a re-run bears out."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

from gradsleuth.diagnose.acceptance import Assessment, assess, is_gone, mending_of, terms_for
from gradsleuth.diagnose.changes import change_of
from gradsleuth.diagnose.search import floor_beside, search
from gradsleuth.findings import Finding
from gradsleuth.judge.apply import code_of
from gradsleuth.messages.errors import UsageError
from gradsleuth.report.diffs import diff_text
from gradsleuth.rerun.execution import Execution
from gradsleuth.rerun.executor import Executor
from gradsleuth.rerun.trial import OutOfBudget, Terms, Trial, trials
from gradsleuth.rules.remedies import patches_for
from gradsleuth.source.patch import Patch
from gradsleuth.source.project import Project

# More mistakes than this in one script is unlikely, and two edits might undo each other for ever.
MAX_REPAIRS = 12
# Edits that are kept on trial, because they only help together.
MAX_TOGETHER = 3
# Candidates for each further one, since the executions multiply.
MAX_FOLLOW_UPS = 3

NO_EDIT = "it has no mechanical edit here"


@dataclass(frozen=True)
class Repair:
    finding: Finding
    patch: Patch
    # Edits that were tested together share theirs.
    assessment: Assessment | None = None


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
    """A cause that the data leads to comes first, since tuning could hide it."""
    floor = floor_beside(baseline.result.findings)
    outcome = mended(executor, _searched(executor, baseline, floor))
    if outcome.version.repairs or not floor:
        return outcome
    searched = _searched(executor, baseline, 0.0)
    return mended(executor, searched) if searched.repairs else outcome


def _searched(executor: Executor, baseline: Execution, floor: float) -> Version:
    for one in search(executor, baseline, floor)[-1:]:
        attempt, proof = one.attempt, one.ruling.proof
        if one.ruling.verdict == "confirmed":
            assessment = Assessment(True, one.outcome, proof, "", one.ruling.clears)
            after = executor.execute(attempt.change, experiments=True)
            return Version(after, (Repair(attempt.lead, attempt.patch, assessment),), attempt.patch)
    return Version(baseline)


def mended(executor: Executor, version: Version) -> Outcome:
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
    with closing(_candidates(executor, start, finding, MAX_TOGETHER)) as candidates:
        for one in candidates:
            verdict = one if isinstance(one, str) else _judged(executor, start, one, finding)
            if isinstance(verdict, str):
                reasons.append(verdict)
            elif _new_alarms(start, verdict):
                fallback = fallback or verdict
            else:
                return verdict
    return fallback or next(iter(reasons), NO_EDIT)


def _candidates(
    executor: Executor, start: Version, finding: Finding, depth: int
) -> Generator[Version | str, None, None]:
    """Versions without a finding: by one edit, and then with edits for what that lays bare."""
    before = start.execution
    try:
        for version in _edited(executor, start, finding, depth < MAX_TOGETHER):
            if isinstance(version, str):
                yield version
                continue
            after = version.execution
            moved_on = not (before.works or after.works) and _crash_line(after) != _crash_line(
                before
            )
            if not (is_gone(finding, before.result, after.result) or moved_on or after.abandoned):
                edit = version.repairs[-1].patch.description
                yield f"with the edit to {edit}, the finding stayed"
                continue
            yield version
            if depth > 1 and (after.works or not before.works):
                for other in _alarms(version)[:1]:
                    deeper = _candidates(executor, version, other, depth - 1)
                    yield from (one for one in deeper if isinstance(one, Version))
    except OutOfBudget as why:
        yield str(why)
    except (OSError, UnicodeError, UsageError) as error:
        yield f"its edit could not be made: {error}"


def _edited(
    executor: Executor, start: Version, finding: Finding, follows_up: bool
) -> Iterator[Version | str]:
    """The script with each of the finding's edits, executed; or why an edit is not tried."""
    run = start.execution.result.main_run
    if run is None or len(start.repairs) >= MAX_REPAIRS:
        return
    project = Project(code_of(run), start.patch.texts, start.execution.result.command)
    proposed = patches_for(finding, run, project)[: MAX_FOLLOW_UPS if follows_up else None]
    yield from [patch.declined for patch in proposed if patch.declined][:1]
    patches = [patch for patch in proposed if not patch.declined]
    wholes = [patch.after(start.patch) for patch in patches]
    changes = map(change_of, wholes)
    with closing(trials(executor, start.execution, changes, _terms(finding))) as each:
        for patch, whole, made in zip(patches, wholes, each, strict=True):
            yield Version(made.after, (*start.repairs, Repair(finding, patch)), whole)


def _terms(finding: Finding) -> Terms:
    """A safe edit that does harm has laid bare another mistake, which must be seen to be mended."""
    return replace(terms_for(finding), experiments=True, patient=mending_of(finding).safe)


def _crash_line(execution: Execution) -> str:
    """Its text, since line numbers move under an edit."""
    run = execution.result.main_run
    code = code_of(run) if run else None
    span = code.at(run.crash.site) if code and run and run.crash else None
    return code.lines(span.file)[span.line - 1] if code and span else ""


def _judged(executor: Executor, start: Version, new: Version, finding: Finding) -> Version | str:
    before, after = start.execution, new.execution
    made, alarms = new.repairs[len(start.repairs) :], _new_alarms(start, new)
    edit = f"with the edit to {made[0].patch.description}"
    caused = [alarm.rule for alarm in alarms if not _was_hidden(alarm, start)]
    if caused and after.works and not after.cut_off:
        return f"{edit}, {caused[0]} was reported"
    # An honest figure is often a worse one, so no gain can be asked of it.
    mendings = [mending_of(repair.finding) for repair in made]
    must_gain = bool(alarms) or not all(one.safe or one.flatters for one in mendings)
    together = Trial(_terms(finding), ((before, after),))
    assessment = assess(executor, together, finding, before.result, must_gain=must_gain)
    if assessment.objection:
        return f"{edit}, {assessment.objection}"
    diff = "".join(diff_text(repair.patch, before.result.root) for repair in made)
    change = "; ".join(repair.patch.description for repair in made)
    assessment = replace(assessment, proof=replace(assessment.proof, change=change, diff=diff))
    proven = (replace(repair, assessment=assessment) for repair in made)
    return replace(new, repairs=(*start.repairs, *proven))


def _alarms(version: Version) -> list[Finding]:
    return [finding for finding in version.findings if finding.severity != "note"]


def _new_alarms(start: Version, new: Version) -> list[Finding]:
    known = {finding.rule for finding in _alarms(start)}
    return [finding for finding in _alarms(new) if finding.rule not in known]


def _was_hidden(alarm: Finding, start: Version) -> bool:
    """Whether it was folded under a cause before the edit, or the script never came that far."""
    checked = start.execution.result.checks.get(alarm.rule)
    cleared = checked is not None and (checked.status == "passed" or not checked.applies)
    return not (start.execution.works and cleared)
