"""From runs to a result: apply the rules, fold their findings, and hide what the user asked to."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gradsleuth.analysis.ranks import jobs, missing_ranks
from gradsleuth.analysis.run import Run
from gradsleuth.findings import Check, Finding, Hypothesis, Ruling, Span, Verdict
from gradsleuth.judge import placing, triage
from gradsleuth.judge.config import Config, comment_hides, ignored_by, unknown_rule
from gradsleuth.judge.result import Result
from gradsleuth.messages.phrases import count, listed
from gradsleuth.rules.assistant.suggested_change import finding_of
from gradsleuth.rules.catalogue import catalogue
from gradsleuth.rules.rule import NotApplicable, NotChecked, Rule
from gradsleuth.source.code import Code
from gradsleuth.trace.process import SourceFile
from gradsleuth.trace.settings import Settings
from gradsleuth.trace.values import Untraced

# With nothing worse to report, advice beyond this many notes is noise.
MAX_NOTES = 2
BUG = "a bug in gradsleuth stopped it:"
# Rules that need one of these may find a fault around compiled code, but cannot clear it.
_LOOK_INSIDE = frozenset({"dataflow", "functional dropout"})
# Every rule rests on these hooks.
_CORE = ("forward", "backward", "step", "optimizers", "scaler")
# And some observers on others: without "graphs", training passes would pass for evaluations.
_RESTS_ON = {"evaluations": ("graphs",), "inputs": ("graphs",), "losses": ("loss", "objective")}
_NO_TRAINING = Check("skipped", "no training was seen")


def code_of(run: Run) -> Code:
    sites = run.sites.values()
    return Code(
        {source.path: source.text for source in run.all(SourceFile)},
        {s.id: Span(s.file, s.line, s.column, s.end_line, s.end_column) for s in sites},
        {site.id: site.caller for site in sites},
        next(iter(run.all(Settings)), None),
    )


def judge(
    runs: Sequence[Run],
    config: Config,
    live: bool = False,
    rulings: Sequence[Ruling] = (),
    hypotheses: Sequence[Hypothesis] = (),
) -> Result:
    """With `live`, only the rules whose findings are final on sight are applied."""
    rules = [rule for rule in catalogue().values() if rule.live or not live]
    found: list[Finding] = []
    checks = {rule.name: _NO_TRAINING for rule in rules}
    texts: dict[str, str] = {}
    for run in runs:
        code = code_of(run)
        texts |= code.texts
        ranks = (run.progress.rank,) if run.progress.world_size > 1 else ()
        for rule in rules:
            findings, check = _ruled(*_apply(rule, run, code), rulings)
            found += (replace(finding, ranks=finding.ranks or ranks) for finding in findings)
            checks[rule.name] = max(checks[rule.name], check, key=_weight)
    for suggested in (finding_of(one) for one in hypotheses if one.verdict == "confirmed"):
        found.append(suggested)
        checks[suggested.rule] = Check("failed")
    code = Code(texts)
    leads = [
        finding
        for finding in triage.merge(sorted(filter(is_lead, found), key=lambda f: -f.likelihood))
        if config.selects(finding.rule) and not config.ignores(finding.rule)
        if not _hidden_by_comment(finding, code)
    ]
    found = [finding for finding in found if not is_lead(finding)]
    shown = [
        finding
        for finding in triage.fold(f for f in found if config.selects(f.rule))
        if not config.ignores(finding.rule) and not _hidden_by_comment(finding, code)
    ]
    if shown and not live:
        shown, code = _placed(shown, max(runs, key=lambda run: run.steps), code)
    shown = triage.rank(shown, list(catalogue()))
    if all(finding.severity == "note" for finding in shown):
        shown = shown[:MAX_NOTES]
    for rule in rules:
        if not config.selects(rule.name) or config.ignores(rule.name):
            checks[rule.name] = Check("skipped", "switched off in the settings")
    places = {(finding.rule, finding.as_found.span) for finding in shown}
    hidden = sum((finding.rule, finding.span) not in places for finding in triage.fold(found))
    problems = (*_failures(runs), *_untraced(runs), *_absent(runs), *_typos(code))
    leads.sort(key=lambda finding: -finding.likelihood)
    return Result(tuple(shown), checks, runs, code, hidden, problems, leads=tuple(leads))


def _placed(findings: list[Finding], run: Run, code: Code) -> tuple[list[Finding], Code]:
    """Each where its value was set, unless a comment there hides it; and the texts to show."""
    own = code_of(run)
    findings = [placing.placed(finding, run, own) for finding in findings]
    code = Code(code.texts, others=placing.texts_of(findings, own))
    lines = (
        code.lines(f.span.file)[f.span.line - 1] if f.moved and f.span else "" for f in findings
    )
    pairs = zip(findings, lines, strict=True)
    return [finding for finding, line in pairs if not comment_hides(line, finding.rule)], code


def is_lead(finding: Finding) -> bool:
    return finding.likelihood < 1 and finding.verdict != "confirmed"


def _apply(rule: Rule, run: Run, code: Code) -> tuple[list[Finding], Check]:
    implied = [other for named in rule.needs for other in _RESTS_ON.get(named, ())]
    for need in (*_CORE, *rule.needs, *implied):
        if failure := run.failures.get(need):
            reason = failure.error if failure.expected else f"gradsleuth's watch on {need} failed"
            return [], Check("skipped", reason)
    if rule.whole_run and not run.complete:
        return [], Check("skipped", "it needs the run's full length, and the run was cut short")
    try:
        if findings := rule(run, code):
            return findings, Check("failed")
        check = Check("passed")
    except NotChecked as reason:
        check = Check("skipped", str(reason), applies=not isinstance(reason, NotApplicable))
    except Exception as error:
        return [], Check("skipped", f"{BUG} {type(error).__name__}: {error}")
    opaque = run.progress.compiled or any(model.opaque for model in run.models.values())
    if opaque and not _LOOK_INSIDE.isdisjoint(rule.needs):
        return [], Check("skipped", "compiled or scripted code cannot be seen into")
    return [], check if run.steps else _NO_TRAINING


def _weight(check: Check) -> tuple[bool, ...]:
    """Of the checks of several processes, the first that says the most speaks for all."""
    return check.status == "failed", check.status == "passed", check != _NO_TRAINING


def _ruled(
    findings: list[Finding], check: Check, rulings: Sequence[Ruling]
) -> tuple[list[Finding], Check]:
    kept = []
    for finding in findings:
        ruling = next((ruling for ruling in rulings if ruling.concerns(finding)), None)
        if ruling is None:
            kept.append(finding)
        elif ruling.verdict != "withdrawn":
            kept.append(_with_verdict(finding, ruling.verdict, ruling))
    if findings and not kept:
        return [], Check("passed", "it was suspected, but its remedy did not help")
    if kept and all(map(is_lead, kept)):
        if all(finding.verdict == "no-effect" for finding in kept):
            return kept, Check("passed", "it was suspected, but no edit helped")
        return kept, Check("skipped", "it was suspected, and that was not settled")
    return kept, check


def _with_verdict(finding: Finding, verdict: Verdict, ruling: Ruling) -> Finding:
    is_proven_lead = verdict == "confirmed" and finding.likelihood < 1
    cleared = (rule for rule in ruling.clears if rule != finding.rule)
    return replace(
        finding,
        severity="error" if is_proven_lead else finding.severity,
        verdict=verdict,
        proof=ruling.proof,
        explains=(*finding.explains, *cleared),
    )


def _hidden_by_comment(finding: Finding, code: Code) -> bool:
    for span in filter(None, (finding.span, *finding.related)):
        if "gradsleuth" not in code.texts.get(span.file, "").lower():
            continue
        # A formatter may spread the statement out, and leave the comment on its last line.
        statement = code.statement(span)
        simple = statement is not None and not hasattr(statement, "body")
        first, last = (statement.lineno, statement.end_lineno) if statement and simple else (0, 0)
        comments = code.comments(span.file)
        lines = range(first or span.line, max(last or 0, span.end_line, span.line) + 1)
        if any(comment_hides(comments.get(line, ""), finding.rule) for line in lines):
            return True
    return False


def _failures(runs: Sequence[Run]) -> Iterable[str]:
    failures = {name: failure for run in runs for name, failure in run.failures.items()}
    for reason in dict.fromkeys(f.error for f in failures.values() if f.expected):
        yield f"Most checks were not made: {reason}."
    for name, error in ((name, f.error) for name, f in failures.items() if not f.expected):
        yield (
            f"gradsleuth's watch on {name} failed ({error}), so the checks that need it were not "
            "made. The training was not affected."
        )


def _untraced(runs: Sequence[Run]) -> Iterable[str]:
    for record in dict.fromkeys(record for run in runs for record in run.all(Untraced)):
        yield (
            f"{record.path} ran untraced ({record.reason}), so no check followed the data "
            "through it."
        )


def _absent(runs: Sequence[Run]) -> Iterable[str]:
    for job in jobs(runs):
        if absent := missing_ranks(job):
            yield (
                f"{count(len(absent), 'rank')} of {job[0].progress.world_size:,} left no trace of "
                f"training here ({listed(map(str, absent))}). To see a job on several nodes, give "
                "each the same `--run-dir` on a shared disk."
            )


def _typos(code: Code) -> Iterable[str]:
    for file, text in code.texts.items():
        for line, comment in code.comments(file).items() if "gradsleuth" in text else ():
            for problem in filter(None, map(unknown_rule, ignored_by(comment) or ())):
                yield f"{file}:{line}: {problem}"
