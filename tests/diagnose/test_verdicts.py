"""Findings are made up here, so that each verdict is reached whatever the rules come to say."""

from dataclasses import replace

import pytest
from diagnose.executing import edit, executing
from toy_training import script

from gradsleuth.diagnose import verdicts
from gradsleuth.findings import Finding, Proof, Ruling
from gradsleuth.judge.apply import judge
from gradsleuth.judge.config import Config
from gradsleuth.report.diagnostic import remarks

pytestmark = pytest.mark.slow


def made_up(rule, severity):
    return Finding(rule, severity, "", None, "", "")


def test_what_a_useless_or_failing_remedy_does_to_a_fact_and_to_a_suspicion(tmp_path, monkeypatch):
    def verdict(finding, text):
        monkeypatch.setattr(verdicts, "changes_for", lambda *_: [edit(tmp_path, text)])
        return verdicts.rule_on(executor, baseline, finding)

    fact, suspicion = made_up("missing-zero-grad", "error"), made_up("lr-too-high", "warning")
    with executing(tmp_path, script()) as (executor, baseline):
        useless, failing = script(before="# nothing"), script(after="open('nowhere')")
        ruling = verdict(fact, useless)
        assert ruling.verdict == "no-effect"
        # The script sets no seed, and yet two executions agree to the last digit.
        assert ruling.proof.before == ruling.proof.after
        assert verdict(suspicion, useless).verdict == "withdrawn"
        ruling = verdict(suspicion, failing)
        assert ruling.verdict == "inconclusive"
        assert "FileNotFoundError" in ruling.proof.measure
        executor.budget = 0
        assert "--budget" in verdict(suspicion, useless).proof.measure


def test_a_gain_that_leaves_the_fault_confirms_nothing_and_a_ruling_is_applied(
    tmp_path, monkeypatch
):
    with executing(tmp_path, script(clear="")) as (executor, baseline):
        assert baseline.works, baseline.stderr + str(baseline.result.problems)
        [finding] = baseline.result.findings
        gentler = script(clear="").replace("lr=0.1, momentum=0.9", "lr=0.01")
        monkeypatch.setattr(verdicts, "changes_for", lambda *_: [edit(tmp_path, gentler)])
        ruling = verdicts.rule_on(executor, baseline, finding)
    assert ruling.verdict == "inconclusive"
    assert ruling.proof.after < ruling.proof.before
    withdrawn = Ruling(finding.rule, finding.file, finding.line, "withdrawn", Proof(""))
    result = judge(baseline.result.runs, Config(), rulings=[withdrawn])
    assert finding.rule not in [other.rule for other in result.findings]
    assert result.checks[finding.rule].status == "passed"
    elsewhere = judge(baseline.result.runs, Config(), rulings=[replace(withdrawn, line=1)])
    assert elsewhere.findings == baseline.result.findings


def test_a_finding_without_a_remedy_is_given_the_reason(monkeypatch):
    monkeypatch.setattr(verdicts, "_remedies_tried", lambda *_: iter(()))
    ruling = verdicts.rule_on(None, None, finding := made_up("missing-zero-grad", "error"))
    ruled = replace(finding, verdict=ruling.verdict, proof=ruling.proof)
    assert "no remedy" in dict(remarks(ruled))["untested"]
